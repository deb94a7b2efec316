"""`chunkwise evaluate`."""

import argparse

from chunkwise.cli.options import MODEL_HELP, Commands, add_column_flags, add_command
from chunkwise.cli.printing import metrics_line, print_json, print_table, warn

_MOST_CONFUSIONS = 10


def add_parser(commands: Commands) -> None:
    parser = add_command(commands, "evaluate", _evaluate, "score a model on labelled rows")
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument(
        "source", metavar="SOURCE", help="all its rows are used, or its test part if it has one"
    )
    add_column_flags(parser, "text", "label")


def _evaluate(options: argparse.Namespace) -> None:
    from chunkwise.pipeline import load_model
    from chunkwise.pipeline.evaluation.evaluate import evaluate
    from chunkwise.pipeline.evaluation.report import most_confused
    from chunkwise.pipeline.sources.opening import open_source
    from chunkwise.pipeline.sources.reading import read_batches

    with open_source(options.source) as (path, name):
        batches = read_batches(path, name, prefer_test=True)
        result = evaluate(load_model(options.model), batches, name, options.text_column, options.label_column)
    warn(result["warnings"])
    if options.json:
        print_json(result)
        return
    per_label = [
        (label, scores["rows"], *(f"{scores[name]:.1%}" for name in ("precision", "recall", "f1")))
        for label, scores in result["per_label"].items()
    ]
    print_table([("label", "rows", "precision", "recall", "F1"), *per_label])
    if confusions := most_confused(result["confusion"], _MOST_CONFUSIONS):
        print()
        print_table([("true label", "taken for", "rows"), *confusions])
    print(f"\n{metrics_line(result)} on {result['rows']:,} rows")
