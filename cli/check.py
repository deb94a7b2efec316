"""`chunkwise check`."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from chunkwise.cli.options import Commands, add_command, add_flags, from_flags
from chunkwise.cli.printing import print_json, print_table, warn
from chunkwise.pipeline.settings import SOURCE_HELP, DataSettings

if TYPE_CHECKING:
    from chunkwise.pipeline.rows.survey import Survey

_BAR_WIDTH = 30


def add_parser(commands: Commands) -> None:
    add_source_flags(
        add_command(commands, "check", _check, "show how a source is read, and what is wrong with it")
    )


def add_source_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help=SOURCE_HELP)
    parser.add_argument("--test", metavar="SOURCE", help="a source of test rows, as for train")
    add_flags(parser, DataSettings)


@contextmanager
def surveyed(options: argparse.Namespace) -> Iterator["Survey"]:
    from chunkwise.pipeline.fetch.opening import open_source
    from chunkwise.pipeline.rows.survey import Survey

    settings = from_flags(DataSettings, options)
    with ExitStack() as stack:
        source = stack.enter_context(open_source(options.source))
        test = stack.enter_context(open_source(options.test)) if options.test else None
        yield Survey(source, test, settings)


def _check(options: argparse.Namespace) -> None:
    from chunkwise.pipeline.formats.context import how_read

    with surveyed(options) as survey:
        summary = survey.summary()
    if options.json:
        print_json(summary)
    else:
        sides = ", ".join(f"{rows:,} {side}" for side, rows in summary["split"].items())
        lengths = "{min:,} to {max:,} {unit}; median {median:,}, 95% within {p95:,}".format(
            unit="characters" if summary["columns"].keys() == {"text", "label"} else "bytes",
            **summary["lengths"],
        )
        print_table(
            [
                *(("read", how_read(file, how)) for file, how in summary["files"].items()),
                *((f"{role} column", name) for role, name in summary["columns"].items()),
                ("rows", f"{summary['rows']:,} ({sides})"),
                ("lengths", lengths),
                (
                    "duplicates",
                    "{duplicates:,} rows; {conflicts:,} inputs with conflicting labels".format(**summary),
                ),
                ("fingerprint", summary["fingerprint"]),
            ]
        )
        print()
        _print_labels(summary["labels"])
    sys.stdout.flush()  # so that the warnings come last, where they are seen
    warn(summary["warnings"])


def _print_labels(labels: dict[str, int]) -> None:
    total, most = sum(labels.values()), max(labels.values())
    rows = [
        (label, f"{count:,}", f"{count / total:.1%}", "#" * round(_BAR_WIDTH * count / most))
        for label, count in sorted(labels.items(), key=lambda each: -each[1])
    ]
    print_table([("label", "rows", "share", ""), *rows])
