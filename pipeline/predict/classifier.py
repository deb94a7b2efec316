"""A trained model, as its users hold it."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from chunkwise.pipeline.arrays import Array
from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.inputs.image import as_picture
from chunkwise.pipeline.inputs.kind import IMAGE, TABLE, Input, Inputs, input_kind
from chunkwise.pipeline.inputs.table import Fields
from chunkwise.pipeline.inputs.text import strip_mail
from chunkwise.pipeline.models.protocol import Predictor, log_softmax
from chunkwise.pipeline.rows.in_memory import table_batches

_BATCH_ROWS, _BATCH_IMAGES = 2048, 128


class Classifier:
    """Nothing in it changes after loading, so any number of threads may call it."""

    def __init__(
        self,
        predictor: Predictor,
        labels: Sequence[str],
        temperature: float,
        columns: dict[str, str],
        name: str | None = None,
        version: int | None = None,
        routing: dict[str, float] | None = None,
        strips_mail: bool = False,
    ) -> None:
        self.labels = list(labels)
        self.name, self.version = name, version
        self.columns = columns  # the names that its inputs and label had in training, by role
        self.kind, self._fields = input_kind(columns), Fields.of(columns)
        self.threshold = routing["threshold"] if routing else None  # an answer below it is unsure
        self.target_precision = routing["target_precision"] if routing else None
        self._predictor, self._temperature, self._strips_mail = predictor, temperature, strips_mail

    def __repr__(self) -> str:
        return f"<chunkwise model {self.name}/{self.version}, {len(self.labels)} labels>"

    def predict(self, inputs: Iterable[Any]) -> list[str]:
        """The likeliest label of each text, image or row of a table."""
        return [
            self.labels[best] for batch in self._batches(inputs) for best in batch.argmax(axis=1).tolist()
        ]

    def predict_proba(self, inputs: Iterable[Any]) -> Array:
        """Probabilities of shape (inputs, labels), in the order of `labels`."""
        return np.concatenate([np.empty((0, len(self.labels))), *map(np.exp, self._batches(inputs))])

    def log_probabilities(self, texts: Inputs) -> Array:
        if self._strips_mail:
            before = len(self._fields.numbers) + len(self._fields.categories)
            rows = (text.split("\t", before) for text in texts.strings())
            texts = Inputs.of("\t".join([*cells, strip_mail(text)]) for *cells, text in rows)
        return log_softmax(self._predictor.logits(texts).astype(np.float64) / self._temperature)

    def _batches(self, inputs: Iterable[Any]) -> Iterator[Array]:
        if self.kind == TABLE:
            packed = [inputs] if isinstance(inputs, Inputs) else map(self._fields.pack, table_batches(inputs))
            yield from map(self.log_probabilities, packed)
            return
        # Iterating over either of these would answer for each letter, or for each column's name.
        if isinstance(inputs, str | bytes) or not isinstance(inputs, Iterable):
            raise InputError("Give a list of texts or images, not a single one: predict([text]).")
        if hasattr(inputs, "columns"):
            raise InputError("Give the table's column of texts, not the whole table.")
        cells = map(as_picture if IMAGE in self.columns else _as_text, inputs)
        while batch := list(itertools.islice(cells, _BATCH_IMAGES if IMAGE in self.columns else _BATCH_ROWS)):
            yield self.log_probabilities(Inputs.of(batch))


def _as_text(value: object) -> Input:
    if isinstance(value, str):
        return value
    if value is None or (isinstance(value, float) and np.isnan(value)) or type(value).__name__ == "NAType":
        return ""
    raise InputError(f"A text must be a string, not {type(value).__name__}: {value!r:.60}")
