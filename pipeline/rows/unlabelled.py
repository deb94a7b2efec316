"""A model's answer for every row of a source, in its order."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from chunkwise.pipeline.fetch.local_files import LocalSource
from chunkwise.pipeline.formats.context import Reading
from chunkwise.pipeline.formats.reading import read_batches
from chunkwise.pipeline.inputs.batches import Batch
from chunkwise.pipeline.inputs.column_roles import (
    ColumnHint,
    first_match,
    inputs_of,
    joined_texts,
    require_kind,
    text_columns,
)
from chunkwise.pipeline.inputs.kind import IMAGE, TABLE, Input, input_kind
from chunkwise.pipeline.inputs.table import Fields
from chunkwise.pipeline.predict.classifier import Classifier


class UnlabelledBatch(NamedTuple):
    """Rows to label, and which of their columns make the input."""

    batch: Batch
    text_names: list[str]
    fields: Fields | None = None

    @classmethod
    def of(cls, texts: list[str]) -> "UnlabelledBatch":
        return cls(Batch("--text", {"text": texts}, range(len(texts))), ["text"])

    def inputs(self) -> Iterable[Input]:
        return self.fields.pack(self.batch) if self.fields else inputs_of(self.batch, self.text_names)

    def shown(self) -> list[str]:
        """What a person would know each row by."""
        if self.fields or self.batch.kind == IMAGE:
            return list(map(self.batch.place, range(len(self.batch))))
        return joined_texts(self.batch, self.text_names)


def unlabelled_batches(
    source: LocalSource, columns: dict[str, str], reading: Reading
) -> Iterator[UnlabelledBatch]:
    """`columns` are the model's. There is always one question, so that an empty output has its header."""
    reading = replace(reading, known_names=list(columns.values()), needs_labels=False)
    wanted = ColumnHint(reading.form.text_column, columns.get("text"))
    fields = Fields.of(columns) if input_kind(columns) == TABLE else None
    if fields:
        reading.known_names += [*fields.numbers, *fields.categories]
        fields = fields._replace(text=fields.text and (reading.form.text_column or fields.text))
    file, names = None, [""]
    for batch in read_batches(source, reading):
        require_kind(batch, columns)
        if batch.file != file and batch.kind != IMAGE and not fields:
            names = text_columns(batch, wanted, [first_match(batch.names, [columns["label"]])])
        file = batch.file
        yield UnlabelledBatch(batch, names, fields)
    if file is None:
        reading.warn(f"{source.name} has no rows.")
        yield UnlabelledBatch.of([])


def answers(
    model: Classifier, inputs: Iterable[Any], top: int | None, is_flat: bool = False
) -> dict[str, list[Any]]:
    """As columns. The `top` labels are one column of lists, or if `is_flat`, `label_2` and so on."""
    probabilities = model.predict_proba(inputs)
    ranks = (
        np.argsort(-probabilities, axis=1, kind="stable")[:, :top]
        if top
        else probabilities.argmax(axis=1)[:, None]
    )
    labels, values = np.array(model.labels, object)[ranks], np.take_along_axis(probabilities, ranks, 1)
    columns = {"label": labels[:, 0].tolist(), "probability": values[:, 0].tolist()}
    if model.threshold is not None:
        columns["unsure"] = (values[:, 0] < model.threshold).tolist()
    columns["version"] = [model.version] * len(probabilities)
    if top and is_flat:
        for rank in range(1, ranks.shape[1]):
            columns[f"label_{rank + 1}"] = labels[:, rank].tolist()
            columns[f"probability_{rank + 1}"] = values[:, rank].tolist()
    elif top:
        columns["top"] = [
            [{"label": label, "probability": value} for label, value in zip(*row, strict=True)]
            for row in zip(labels.tolist(), values.tolist(), strict=True)
        ]
    return columns


def answered(model: Classifier, question: UnlabelledBatch, top: int | None, is_flat: bool) -> Batch:
    return question.batch.with_columns(answers(model, question.inputs(), top, is_flat))
