"""`chunkwise check`."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from chunkwise.cli.options import Commands, add_command, add_flags, from_flags
from chunkwise.cli.printing import print_json, print_table, warn
from chunkwise.pipeline.environment import temporary_folder
from chunkwise.pipeline.errors import InputError, redact
from chunkwise.pipeline.fetch.urls import absolute_place
from chunkwise.pipeline.rows.settings import DataSettings
from chunkwise.pipeline.search.settings import EffortSettings
from chunkwise.pipeline.settings import SOURCE_HELP, TEST_HELP

if TYPE_CHECKING:
    from chunkwise.pipeline.rows.survey import CheckResult, Survey

_BAR_WIDTH = 30


def add_parser(commands: Commands) -> None:
    parser = add_command(commands, "check", _check, "Show how a source is read, and what is wrong with it.")
    parser.add_argument(
        "--suspects",
        metavar="FILE",
        help="Write the rows whose labels are likeliest to be wrong to this file.",
    )
    parser.add_argument("--encoder", help="Find the suspects with this encoder, or faster with none.")
    add_source_flags(parser)


def add_source_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help=SOURCE_HELP)
    parser.add_argument("--test", metavar="SOURCE", help=TEST_HELP)
    add_flags(parser, DataSettings)


@contextmanager
def surveyed(options: argparse.Namespace, folder: str | None = None) -> Iterator["Survey"]:
    from chunkwise.pipeline.fetch.opening import open_source
    from chunkwise.pipeline.rows.survey import Survey

    settings = from_flags(DataSettings, options)
    with ExitStack() as stack:
        source = stack.enter_context(open_source(options.source, selection=settings))
        sources = (options.source, options.test)
        test = stack.enter_context(open_source(options.test, sources)) if options.test else None
        yield Survey(source, test, settings, folder)


def _check(options: argparse.Namespace) -> None:
    if options.suspects:
        result = _with_suspects(options)
    elif options.encoder:
        raise InputError("--encoder is for finding suspects. Pass --suspects FILE too, or leave it out.")
    else:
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
                (
                    "rows",
                    f"{result.rows:,} ({result.split})" + ", with several labels a row" * result.multi_label,
                ),
                ("lengths", f"{lengths.min:,} to {lengths.max:,} {unit}; {spread}"),
                (
                    "duplicates",
                    f"{result.duplicates:,} rows; {result.conflicts:,} inputs with conflicting labels",
                ),
                ("fingerprint", result.fingerprint),
                *(
                    [("suspects", f"{result.suspects:,} rows, in {redact(options.suspects)}")]
                    if options.suspects
                    else []
                ),
            ]
        )
        print()
        _print_labels(result.labels, result.rows)
    sys.stdout.flush()  # The warnings then come last, where they are seen.
    warn(result.warnings)


def _with_suspects(options: argparse.Namespace) -> "CheckResult":
    from chunkwise.pipeline.fetch.overwriting import refuse_to_replace
    from chunkwise.pipeline.formats.writing import write_batches, writer_for
    from chunkwise.pipeline.suspects import suspect_rows

    writer_for(output := absolute_place(options.suspects, Path.cwd()))
    refuse_to_replace(output, [options.source, options.test, options.label_map])
    with temporary_folder() as folder, surveyed(options, str(folder)) as survey:
        suspects = suspect_rows(survey, from_flags(EffortSettings, options))
    write_batches(suspects, output)
    return structs.replace(survey.result, suspects=sum(map(len, suspects)))


def _print_labels(labels: dict[str, int], total: int) -> None:
    most = max(labels.values(), default=1)
    rows = [
        (label, f"{count:,}", f"{count / total:.1%}", "#" * round(_BAR_WIDTH * count / most))
        for label, count in sorted(labels.items(), key=lambda each: -each[1])
    ]
    print_table([("label", "rows", "share", ""), *rows])
