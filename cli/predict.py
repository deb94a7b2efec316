"""`chunkwise predict`."""

import argparse
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from chunkwise.cli.options import Commands, add_command, add_flags, from_flags, positive
from chunkwise.cli.printing import printable, warn
from chunkwise.pipeline.core.errors import InputError, cut_short
from chunkwise.pipeline.core.setting_fields import absolute_place
from chunkwise.pipeline.data.formats.settings import FormSettings
from chunkwise.pipeline.predict import model_folder
from chunkwise.pipeline.settings import FALSE_ALARMS_HELP, MODEL_HELP, TOP_HELP, TRUST_HELP

if TYPE_CHECKING:
    from chunkwise.pipeline.data.formats.writing import EncodedBatch
    from chunkwise.pipeline.data.rows.unlabelled import UnlabelledBatch
    from chunkwise.pipeline.kinds.packed import Inputs
    from chunkwise.pipeline.predict.categories import UnknownCategories
    from chunkwise.pipeline.predict.classifier import Classifier
    from chunkwise.pipeline.predict.explanations import Explainer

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
    parser.add_argument(
        "--explain",
        action="store_true",
        help="Also give the words or fields that weighed most, and similar training rows.",
    )
    parser.add_argument("--false-alarms", metavar="X", type=float, help=FALSE_ALARMS_HELP)
    parser.add_argument("--trust-code", action="store_true", help=TRUST_HELP)
    add_flags(parser, FormSettings, common=("text_column",))


def _predict(options: argparse.Namespace) -> None:
    if bool(options.source) == bool(options.text):
        raise InputError("Give one of SOURCE, - (standard input) and --text.")
    from chunkwise.pipeline import load_model
    from chunkwise.pipeline.cluster.executor import in_threads
    from chunkwise.pipeline.data.fetch.opening import open_source
    from chunkwise.pipeline.data.fetch.overwriting import refuse_inside, refuse_to_replace
    from chunkwise.pipeline.data.formats.context import Reading
    from chunkwise.pipeline.data.formats.writing import WRITERS, write_pieces, writer_for
    from chunkwise.pipeline.data.rows.unlabelled import UnlabelledBatch, unlabelled_batches
    from chunkwise.pipeline.predict.categories import UnknownCategories

    output = options.output and absolute_place(options.output, Path.cwd())
    has_own_format = output and (not options.json or Path(output).suffix.lower() in WRITERS)
    writer = writer_for(output if has_own_format else "lines.jsonl")
    if output:
        refuse_to_replace(output, [*options.source, model_folder(options.model)])
        refuse_inside(output, options.source)
    reading = Reading(from_flags(FormSettings, options))
    with ExitStack() as stack:
        sources = [
            stack.enter_context(open_source(source, options.source, reading.form))
            for source in options.source
        ]
        model = load_model(options.model, trust_code=options.trust_code).with_false_alarms(
            options.false_alarms
        )
        explainer = _explainer(model, options.model) if options.explain else None
        if options.text and not model.kind.is_plain_text:
            raise InputError(
                f"{options.model} takes {model.kind.name}s. Give a file or a folder in place of --text."
            )
        read = (batch for source in sources for batch in unlabelled_batches(source, model.columns, reading))
        categories = UnknownCategories()
        batches = _with_inputs(read if sources else [UnlabelledBatch.of(options.text)], model, categories)

        def encoded(pair: tuple[UnlabelledBatch, "Inputs"]) -> "EncodedBatch":
            batch, inputs = pair
            return writer.encode(batch.answered(inputs, model, options.top, writer.is_flat, explainer))

        pieces = in_threads(encoded, batches)
        if output:
            write_pieces(pieces, output, writer)
        elif options.json:
            writer.join(pieces, sys.stdout.buffer)
        else:
            _print_lines(model, batches, options.top, explainer)
    warn(reading.warnings + categories.warnings() + model.warnings)


def _with_inputs(
    batches: Iterable["UnlabelledBatch"], model: "Classifier", categories: "UnknownCategories"
) -> Iterator[tuple["UnlabelledBatch", "Inputs"]]:
    """Also add to `categories` those that the model does not know."""
    for batch in batches:
        inputs = batch.inputs()
        categories.add(categories.of(model, inputs))
        yield batch, inputs


def _explainer(model: "Classifier", place: str) -> "Explainer":
    from chunkwise.pipeline.predict.explanations import Explainer

    if not model.has_vectors or model_folder(place):  # A folder needs no registry.
        return Explainer(model)
    from chunkwise.pipeline.registry.examples import read_examples

    return Explainer(model, read_examples(model))


def _print_lines(
    model: "Classifier",
    batches: Iterable[tuple["UnlabelledBatch", "Inputs"]],
    top: int | None,
    explainer: "Explainer | None",
) -> None:
    from chunkwise.pipeline.predict.classifier import LIST_COLUMNS, flattened

    marks = {"unsure": ("sure", "unsure"), "out_of_scope": ("in scope", "out of scope")}
    for batch, inputs in batches:
        answered, cells = model.answers(inputs, top), []
        for name in (name for name in LIST_COLUMNS if name in answered):
            cells.append([printable(_shown_list(cell)) for cell in answered[name]])
        answered = flattened(answered, model.ranks(top))
        for rank in range(1, model.ranks(top or (0 if cells else 1)) + 1):
            suffix = f"_{rank}" * (rank > 1)
            cells.append(list(map(printable, answered[f"label{suffix}"])))
            cells.append([f"{probability:.3f}" for probability in answered[f"probability{suffix}"]])
        cells += [
            [words[mark] for mark in answered[name]] for name, words in marks.items() if name in answered
        ]
        texts = batch.kind.captions(batch.cells)
        cells.append([printable(cut_short(text, _SHOWN_CHARACTERS)) for text in texts])
        lines = list(map("\t".join, zip(*cells, strict=True)))
        for name, column in (explainer.columns(inputs, is_flat=True) if explainer else {}).items():
            for row, cell in enumerate(column):
                lines[row] += "".join(f"\n  {name:8}{printable(line)}" for line in cell.splitlines())
        print("\n".join([*lines, ""]), end="")


def _shown_list(cell: list[str] | list[float]) -> str:
    return "|".join(each if isinstance(each, str) else f"{each:.3f}" for each in cell) or "(none)"
