"""`chunkwise split`."""

import argparse
from pathlib import Path

from chunkwise.cli.check import add_source_flags
from chunkwise.cli.options import Commands, add_command, from_flags
from chunkwise.cli.printing import print_json, print_table, warn
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.rows.settings import DataSettings


def add_parser(commands: Commands) -> None:
    parser = add_command(
        commands, "split", _split, "Write the training, validation and test rows to three files."
    )
    add_source_flags(parser)
    parser.add_argument("folder", metavar="FOLDER", type=Path, help="Write the files into this folder.")
    parser.add_argument(
        "--format",
        choices=("jsonl", "csv", "parquet"),
        default="jsonl",
        help="Write this format. (default: %(default)s)",
    )


def _split(options: argparse.Namespace) -> None:
    from chunkwise.pipeline.commands.check import surveyed
    from chunkwise.pipeline.data.formats.writing import write_batches
    from chunkwise.pipeline.data.rows.split import SIDES

    paths = {side: options.folder / f"{side}.{options.format}" for side in SIDES}
    # It may well be the source. Resolving finds it behind a folder that is yet to be made, as in `new/..`.
    if taken := [path for path in paths.values() if path.resolve().exists()]:
        raise InputError(f"{taken[0]} exists already. Remove it, or give a new folder.")
    with surveyed(options.source, options.test, from_flags(DataSettings, options)) as survey:
        for side, path in paths.items():
            write_batches(survey.rows_of(side), str(path))
    warn(survey.result.warnings)
    rows = survey.result.split.by_side()
    if options.json:
        print_json({"rows": rows, "files": {side: str(path.absolute()) for side, path in paths.items()}})
    else:
        print_table([(path, f"{rows[side]:,} rows") for side, path in paths.items()])
