"""A trained model, as its users hold it."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Protocol

import numpy as np
from msgspec import Meta, Struct

from chunkwise.pipeline.arrays import Array, log_softmax
from chunkwise.pipeline.inputs.kind import Columns
from chunkwise.pipeline.inputs.packed import Inputs
from chunkwise.pipeline.inputs.text import strip_mail


class Threshold(Struct, frozen=True):
    """An answer with a lower probability is unsure."""

    target_precision: float
    threshold: float


class UsedEncoder(Struct, frozen=True):
    name: str
    digest: Annotated[str, Meta(pattern=r"^[0-9a-f]{32}\Z")]  # of its file, whose name holds it


class ModelDescription(Struct, frozen=True, omit_defaults=True):
    """The content of `model.json`."""

    written_by: str
    kind: str  # the value of --model
    configuration: Any  # a record of the model's own, which its predictor reads with `msgspec.convert`
    labels: list[str]
    temperature: float
    routing: Threshold | None
    columns: Columns
    mail_rules: int | None  # their version, if the model strips mail
    weights_sha256: str
    name: str | None = None  # Only an exported folder knows these two.
    version: int | None = None
    encoders: tuple[UsedEncoder, ...] = ()


class Predictor(Protocol):
    """It is made from a ModelDescription and its arrays, and raises ValueError if they do not fit."""

    def logits(self, inputs: Inputs) -> Array:
        """Return an array of shape (rows, labels). Several threads may call this at once."""


class Classifier:
    """Nothing in it changes after loading, so any number of threads may call it."""

    def __init__(self, description: ModelDescription, predictor: Predictor) -> None:
        self.description, self._predictor = description, predictor
        self.labels, self.name, self.version = description.labels, description.name, description.version
        self.columns, self.kind = description.columns, description.columns.kind
        self.threshold = description.routing.threshold if description.routing else None

    def __repr__(self) -> str:
        return f"<chunkwise model {self.name}/{self.version}, {len(self.labels)} labels>"

    def predict(self, inputs: Iterable[Any]) -> list[str]:
        """Return the likeliest label of each text, image or row of a table."""
        return [
            self.labels[best] for batch in self._batches(inputs) for best in batch.argmax(axis=1).tolist()
        ]

    def predict_proba(self, inputs: Iterable[Any]) -> Array:
        """Return probabilities of shape (inputs, labels), in the order of `labels`."""
        return np.concatenate([np.empty((0, len(self.labels))), *map(np.exp, self._batches(inputs))])

    def answers(
        self, inputs: Iterable[Any], top: int | None = None, is_flat: bool = False
    ) -> dict[str, list[Any]]:
        """Return the columns of an output. With `is_flat`, the `top` labels go into `label_2` and so on."""
        probabilities = self.predict_proba(inputs)
        ranks = (
            np.argsort(-probabilities, axis=1, kind="stable")[:, :top]
            if top
            else probabilities.argmax(axis=1)[:, None]
        )
        labels, values = np.array(self.labels, object)[ranks], np.take_along_axis(probabilities, ranks, 1)
        columns = {"label": labels[:, 0].tolist(), "probability": values[:, 0].tolist()}
        if self.threshold is not None:
            columns["unsure"] = (values[:, 0] < self.threshold).tolist()
        columns["version"] = [self.version] * len(probabilities)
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

    def log_probabilities(self, inputs: Inputs) -> Array:
        if self.description.mail_rules:
            rows = (row.split("\t", len(self.kind.slots) - 1) for row in inputs.strings())
            inputs = Inputs.of("\t".join([*cells, strip_mail(text)]) for *cells, text in rows)
        return log_softmax(self._predictor.logits(inputs).astype(np.float64) / self.description.temperature)

    def _batches(self, inputs: Iterable[Any]) -> Iterator[Array]:
        batches = (
            inputs.in_parts(self.kind.rows_at_once)
            if isinstance(inputs, Inputs)
            else self.kind.from_python(inputs)
        )
        return map(self.log_probabilities, batches)
