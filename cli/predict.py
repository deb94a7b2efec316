"""`chunkwise predict`."""

import argparse
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from chunkwise.cli.options import MODEL_HELP, Commands, add_column_flags, add_command, positive
from chunkwise.cli.printing import printable
from chunkwise.pipeline.errors import InputError

if TYPE_CHECKING:
    from chunkwise.pipeline.prediction_files import Batches

_SHOWN_CHARACTERS = 80


def add_parser(commands: Commands) -> None:
    parser = add_command(commands, "predict", _predict, "label texts with a model")
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument(
        "source",
        metavar="SOURCE",
        nargs="?",
        help="any source, a file with one text a line, or - for standard input",
    )
    parser.add_argument("--text", action="append", help="a text to label; may be repeated")
    parser.add_argument(
        "--output", metavar="FILE", type=Path, help="write a .csv or .jsonl file, with the input's columns"
    )
    parser.add_argument("--top", metavar="K", type=positive, help="give the K likeliest labels")
    add_column_flags(parser, "text")


def _predict(options: argparse.Namespace) -> None:
    if (options.source is None) == (options.text is None):
        raise InputError("Give one of SOURCE, - (standard input) and --text.")
    from chunkwise.pipeline import load_model
    from chunkwise.pipeline.prediction import predict_source, predict_texts
    from chunkwise.pipeline.prediction_files import write_file, write_json_lines
    from chunkwise.pipeline.sources.opening import open_source

    with ExitStack() as stack:
        source = None if options.source is None else stack.enter_context(open_source(options.source))
        model = load_model(options.model)
        batches: Batches
        if source:
            batches = predict_source(model, *source, options.text_column, options.top)
        else:
            batches = [predict_texts(model, options.text, options.top)]
        if options.output:
            write_file(batches, options.output, options.json)
        elif options.json:
            write_json_lines(batches, sys.stdout)
        else:
            _print_lines(batches)


def _print_lines(batches: "Batches") -> None:
    for batch in batches:
        for text, answer, _ in batch:
            best = [
                f"{printable(each['label'])}\t{each['probability']:.3f}"
                for each in answer.get("top", [answer])
            ]
            print(
                *best, printable(text[:_SHOWN_CHARACTERS]) + "…" * (len(text) > _SHOWN_CHARACTERS), sep="\t"
            )
