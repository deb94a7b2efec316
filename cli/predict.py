"""`chunkwise predict`."""

import argparse
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from chunkwise.cli.options import Commands, add_command, add_flags, from_flags, positive
from chunkwise.cli.printing import printable, warn
from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.fetch.urls import absolute_place
from chunkwise.pipeline.formats.settings import FormSettings
from chunkwise.pipeline.predict import model_folder
from chunkwise.pipeline.settings import MODEL_HELP, TOP_HELP, TRUST_HELP

if TYPE_CHECKING:
    from chunkwise.pipeline.predict.classifier import Classifier
    from chunkwise.pipeline.rows.unlabelled import UnlabelledBatch

_SHOWN_CHARACTERS = 80


def add_parser(commands: Commands) -> None:
    parser = add_command(commands, "predict", _predict, "Label texts, images or a table's rows with a model.")
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument(
        "source",
        metavar="SOURCE",
        nargs="*",
        help="Label the rows of these sources. A file may have one text a line, and - is standard input.",
    )
    parser.add_argument("--text", action="append", help="Label this text. You can repeat the flag.")
    parser.add_argument(
        "--output",
        metavar="FILE",
        help="Write the input's columns and the answers to this .csv, .jsonl or .parquet file.",
    )
    parser.add_argument("--top", metavar="K", type=positive, help=TOP_HELP)
    parser.add_argument("--trust-code", action="store_true", help=TRUST_HELP)
    add_flags(parser, FormSettings)


def _predict(options: argparse.Namespace) -> None:
    if bool(options.source) == bool(options.text):
        raise InputError("Give one of SOURCE, - (standard input) and --text.")
    from chunkwise.pipeline import load_model
    from chunkwise.pipeline.cluster.threads import in_threads
    from chunkwise.pipeline.fetch.opening import open_source
    from chunkwise.pipeline.fetch.overwriting import refuse_to_replace
    from chunkwise.pipeline.formats.context import Reading
    from chunkwise.pipeline.formats.writing import WRITERS, write_pieces, writer_for
    from chunkwise.pipeline.rows.unlabelled import UnlabelledBatch, unlabelled_batches

    output = options.output and absolute_place(options.output, Path.cwd())
    has_own_format = output and (not options.json or Path(output).suffix.lower() in WRITERS)
    writer = writer_for(output if has_own_format else "lines.jsonl")
    if output:
        refuse_to_replace(output, [*options.source, model_folder(options.model)])
    reading = Reading(from_flags(FormSettings, options))
    with ExitStack() as stack:
        sources = [
            stack.enter_context(open_source(source, options.source, reading.form))
            for source in options.source
        ]
        model = load_model(options.model, trust_code=options.trust_code)
        if options.text and not model.kind.is_plain_text:
            raise InputError(
                f"{options.model} takes {model.kind.name}s. Give a file or a folder in place of --text."
            )
        read = (batch for source in sources for batch in unlabelled_batches(source, model.columns, reading))
        batches = read if sources else iter([UnlabelledBatch.of(options.text)])
        pieces = in_threads(
            lambda each: writer.encode(each.answered(model, options.top, writer.is_flat)), batches
        )
        if output:
            write_pieces(pieces, output, writer)
        elif options.json:
            writer.join(pieces, sys.stdout.buffer)
        else:
            _print_lines(model, batches, options.top)
    warn(reading.warnings)


def _print_lines(model: "Classifier", batches: Iterable["UnlabelledBatch"], top: int | None) -> None:
    shown_labels = {label: printable(label) for label in model.labels}
    for batch in batches:
        answered, cells = model.answers(batch.inputs(), top, is_flat=True), []
        for rank in range(1, min(top or 1, len(model.labels)) + 1):
            suffix = f"_{rank}" * (rank > 1)
            cells.append([shown_labels[label] for label in answered[f"label{suffix}"]])
            cells.append([f"{probability:.3f}" for probability in answered[f"probability{suffix}"]])
        if "unsure" in answered:
            cells.append(["unsure" if is_unsure else "sure" for is_unsure in answered["unsure"]])
        texts = batch.kind.captions(batch.cells)
        cells.append(
            [printable(text[:_SHOWN_CHARACTERS]) + "…" * (len(text) > _SHOWN_CHARACTERS) for text in texts]
        )
        print("\n".join([*map("\t".join, zip(*cells, strict=True)), ""]), end="")
