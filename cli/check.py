"""`chunkwise check`."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from chunkwise.cli.options import Commands, add_command, add_flags, from_flags
from chunkwise.cli.printing import print_json, print_table, warn
from chunkwise.pipeline.rows.settings import DataSettings
from chunkwise.pipeline.settings import SOURCE_HELP, TEST_HELP

if TYPE_CHECKING:
    from chunkwise.pipeline.rows.survey import Survey

_BAR_WIDTH = 30


def add_parser(commands: Commands) -> None:
    add_source_flags(
        add_command(commands, "check", _check, "Show how a source is read, and what is wrong with it.")
    )


def add_source_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help=SOURCE_HELP)
    parser.add_argument("--test", metavar="SOURCE", help=TEST_HELP)
    add_flags(parser, DataSettings)


@contextmanager
def surveyed(options: argparse.Namespace) -> Iterator["Survey"]:
    from chunkwise.pipeline.fetch.opening import open_source
    from chunkwise.pipeline.rows.survey import Survey

    settings = from_flags(DataSettings, options)
    with ExitStack() as stack:
        source = stack.enter_context(open_source(options.source, selection=settings))
        sources = (options.source, options.test)
        test = stack.enter_context(open_source(options.test, sources)) if options.test else None
        yield Survey(source, test, settings)


def _check(options: argparse.Namespace) -> None:
    with surveyed(options) as survey:
        result = survey.result
    if options.json:
        print_json(result)
    else:
        lengths, unit = result.lengths, "characters" if result.columns.kind.is_plain_text else "bytes"
        spread = f"median {lengths.median:,}, 95% within {lengths.p95:,}"
        print_table(
            [
                *(("read", f"{file}: {form}") for file, form in result.files.items()),
                *((f"{role} column", name) for role, name in result.columns.by_role().items()),
                ("rows", f"{result.rows:,} ({result.split})"),
                ("lengths", f"{lengths.min:,} to {lengths.max:,} {unit}; {spread}"),
                (
                    "duplicates",
                    f"{result.duplicates:,} rows; {result.conflicts:,} inputs with conflicting labels",
                ),
                ("fingerprint", result.fingerprint),
            ]
        )
        print()
        _print_labels(result.labels)
    sys.stdout.flush()  # The warnings then come last, where they are seen.
    warn(result.warnings)


def _print_labels(labels: dict[str, int]) -> None:
    total, most = sum(labels.values()), max(labels.values())
    rows = [
        (label, f"{count:,}", f"{count / total:.1%}", "#" * round(_BAR_WIDTH * count / most))
        for label, count in sorted(labels.items(), key=lambda each: -each[1])
    ]
    print_table([("label", "rows", "share", ""), *rows])
