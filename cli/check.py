"""`chunkwise check`."""

import argparse

from chunkwise.cli.options import Commands, add_column_flags, add_command
from chunkwise.cli.printing import print_json, print_table, warn


def add_parser(commands: Commands) -> None:
    parser = add_command(commands, "check", _check, "show how a source is read, without training")
    parser.add_argument("source", metavar="SOURCE")
    add_column_flags(parser, "text", "label")


def _check(options: argparse.Namespace) -> None:
    from chunkwise.pipeline.sources.opening import open_source
    from chunkwise.pipeline.sources.summary import summarize

    with open_source(options.source) as (path, name):
        summary = summarize(path, name, options.text_column, options.label_column)
    warn(summary["warnings"])
    if options.json:
        print_json(summary)
        return
    sides = ", ".join(f"{rows:,} {side}" for side, rows in summary["split"].items())
    columns = [(f"{role} column", name) for role, name in summary["columns"].items()]
    print_table(
        [("rows", f"{summary['rows']:,} ({sides})"), *columns, ("fingerprint", summary["fingerprint"])]
    )
    print()
    print_table([("label", "rows"), *sorted(summary["labels"].items(), key=lambda each: -each[1])])
