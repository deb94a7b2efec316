"""A model's answer for each labelled row, reduced to the few numbers that the metrics and the gate need."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from chunkwise.pipeline.arrays import Array, log_softmax
from chunkwise.pipeline.cluster.threads import in_threads
from chunkwise.pipeline.inputs.packed import Inputs
from chunkwise.pipeline.predict.classifier import Classifier

MOST_LOSS = -np.log(1e-15)  # for a row whose label the model does not know
_BATCH_BYTES, _MOST_LOGITS = 1 << 20, 1 << 18


@dataclass(frozen=True)
class Scores:
    """`true` and `predicted` are positions in a list of labels that holds all of the model's."""

    true: Array
    predicted: Array
    loss: Array
    last_probability: Array  # of the model's last label, for the AUC
    confidence: Array  # the probability of the predicted label
    weight: Array

    @property
    def correct(self) -> Array:
        return np.asarray(self.true == self.predicted)

    def take(self, rows: Array) -> "Scores":
        return Scores(*(column[rows] for column in vars(self).values()))

    @classmethod
    def join(cls, parts: Sequence["Scores"]) -> "Scores":
        return cls(
            *(
                np.concatenate(columns)
                for columns in zip(*(vars(part).values() for part in parts), strict=True)
            )
        )


def score(
    model: Classifier,
    inputs: Iterable[Inputs],
    true: Array,
    labels: Sequence[str],
    among: Collection[str] | None = None,
    weights: Array | None = None,
) -> Scores:
    """With `among`, the model has to choose among those labels only."""
    columns = [column for column, label in enumerate(model.labels) if among is None or label in among]
    position = {label: number for number, label in enumerate(labels)}
    label_of_column = np.array([position[model.labels[column]] for column in columns])
    column_of_label = np.full(len(labels), -1)
    column_of_label[label_of_column] = np.arange(len(columns))
    row_weights = np.ones(len(true)) if weights is None else weights.astype(float)

    def batches() -> Iterator[tuple[Inputs, slice]]:
        done = 0
        for part in inputs:
            size = max(
                min(_BATCH_BYTES * len(part) // max(len(part.content), 1), _MOST_LOGITS // len(labels)), 1
            )
            for batch in part.in_parts(size):
                yield batch, slice(done, done := done + len(batch))

    def scored(batch: Inputs, rows: slice) -> Scores:
        logs = model.log_probabilities(batch)
        logs = logs if among is None else log_softmax(logs[:, columns])
        column, best, each = column_of_label[true[rows]], logs.argmax(axis=1), np.arange(len(batch))
        loss = np.where(column >= 0, np.minimum(-logs[each, column], MOST_LOSS), MOST_LOSS)
        last, highest = np.exp(logs[:, -1]), np.exp(logs[each, best])
        return Scores(true[rows], label_of_column[best], loss, last, highest, row_weights[rows])

    return Scores.join(list(in_threads(lambda batch: scored(*batch), batches())))


def baseline_scores(true: Array, weights: Array, training_counts: Array) -> Scores:
    """Score the baseline. It answers the commonest training label, with label shares as probabilities."""
    shares = training_counts / training_counts.sum()
    with np.errstate(divide="ignore"):
        loss = np.minimum(-np.log(shares[true]), MOST_LOSS)
    return Scores(
        true,
        np.full(len(true), shares.argmax()),
        loss,
        np.zeros(len(true)),
        np.full(len(true), shares.max()),
        weights,
    )
