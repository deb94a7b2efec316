"""A model's answer for every record of a source, in its order."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from chunkwise.pipeline.models.classifier import Classifier
from chunkwise.pipeline.sources.batches import Batch, Record
from chunkwise.pipeline.sources.columns import TEXT_NAMES, Wanted, first_match, text_column
from chunkwise.pipeline.sources.delimited import header_of, read_delimited
from chunkwise.pipeline.sources.json_lines import read_json_lines
from chunkwise.pipeline.sources.reading import Reader, read_batches


class Prediction(NamedTuple):
    text: str
    answer: dict[str, Any]  # `label`, `probability`, `version`, and `top` if asked for
    record: Record | None = None

    def with_input(self) -> dict[str, Any]:
        """The input's columns, then the answer. A column with one of the answer's names gets `input_`."""
        cells = self.record.cells if self.record else {"text": self.text}
        if self.record and self.record.json:
            cells = json.loads(self.record.json, strict=False, parse_constant=lambda name: None)
        row = {}
        for name, cell in cells.items():
            new_name = name
            while new_name in self.answer or (new_name != name and new_name in cells):
                new_name = f"input_{new_name}"
            row[new_name] = cell
        return row | self.answer


def predict_texts(model: Classifier, texts: list[str], top: int | None) -> list[Prediction]:
    probabilities = model.predict_proba(texts)
    ranks = (
        np.argsort(-probabilities, axis=1, kind="stable")[:, :top]
        if top
        else probabilities.argmax(axis=1)[:, None]
    )
    ranked = zip(texts, ranks.tolist(), np.take_along_axis(probabilities, ranks, 1).tolist(), strict=True)
    predictions = []
    for text, columns, values in ranked:
        best = [
            {"label": model.labels[column], "probability": value}
            for column, value in zip(columns, values, strict=True)
        ]
        predictions.append(
            Prediction(text, {**best[0], "version": model.version, **({"top": best} if top else {})})
        )
    return predictions


def predict_source(
    model: Classifier, path: Path, name: str, column: str | None, top: int | None
) -> Iterator[list[Prediction]]:
    wanted = Wanted(column, model.columns["text"])

    def guess_reader(first_line: str) -> Reader:
        """A file whose name tells nothing is a table if it starts like one. Else each line is a text."""
        if first_line.startswith('{"'):
            return read_json_lines
        header = header_of(first_line)[1]
        names = [wanted.usual, *(TEXT_NAMES if len(header) > 1 and " " not in "".join(header) else ())]
        return read_delimited if column or first_match(header, names) else _read_lines

    file, chosen = "", ""
    for batch in read_batches(path, name, guess=guess_reader):
        if batch.file != file:
            file, chosen = batch.file, _text_column(batch, wanted, model)
        predictions = predict_texts(model, batch.strings(chosen), top)
        yield [each._replace(record=record) for each, record in zip(predictions, batch.records, strict=True)]


def _text_column(batch: Batch, wanted: Wanted, model: Classifier) -> str:
    return text_column(batch, wanted, besides=[first_match(batch.names, [model.columns["label"]])])


def _read_lines(lines: Iterable[str], file: str) -> Iterator[Record]:
    return (Record(number, {"text": line.rstrip("\r\n")}, len(line)) for number, line in enumerate(lines, 1))
