"""What a model said of each labelled row: all that the metrics and the gate need, in a few numbers a row."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from chunkwise.pipeline.arrays import Array
from chunkwise.pipeline.models.classifier import Classifier
from chunkwise.pipeline.models.protocol import log_softmax
from chunkwise.pipeline.sources.inputs import Inputs

MOST_LOSS = -np.log(1e-15)  # for a row whose label the model does not know
_BATCH_ROWS = 4096


@dataclass(frozen=True)
class Scores:
    """`true` and `predicted` are positions in a list of labels that holds all of the model's."""

    true: Array
    predicted: Array
    loss: Array
    last_probability: Array  # of the model's last label, for the AUC
    confidence: Array  # the probability of the predicted label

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
    texts: Iterable[Inputs],
    true: Array,
    labels: Sequence[str],
    among: Collection[str] | None = None,
) -> Scores:
    """With `among`, the model has to choose among those labels only."""
    columns = [column for column, label in enumerate(model.labels) if among is None or label in among]
    position = {label: number for number, label in enumerate(labels)}
    label_of_column = np.array([position[model.labels[column]] for column in columns])
    column_of_label = np.full(len(labels), -1)
    column_of_label[label_of_column] = np.arange(len(columns))
    parts, done = [], 0
    for part in texts:
        for start in range(0, len(part), _BATCH_ROWS):
            batch = part.take(np.arange(start, min(start + _BATCH_ROWS, len(part))))
            logs = log_softmax(model.log_probabilities(batch)[:, columns])
            own = true[done : done + len(batch)]
            column = column_of_label[own]
            loss = np.where(column >= 0, -logs[np.arange(len(batch)), column], MOST_LOSS)
            predicted = label_of_column[logs.argmax(axis=1)]
            last, highest = np.exp(logs[:, -1]), np.exp(logs.max(axis=1))
            parts.append(Scores(own, predicted, np.minimum(loss, MOST_LOSS), last, highest))
            done += len(batch)
    return Scores.join(parts)


def baseline_scores(true: Array, training_counts: Array) -> Scores:
    """Always the commonest training label, with the labels' shares as probabilities."""
    shares = training_counts / training_counts.sum()
    with np.errstate(divide="ignore"):
        loss = np.minimum(-np.log(shares[true]), MOST_LOSS)
    return Scores(
        true, np.full(len(true), shares.argmax()), loss, np.zeros(len(true)), np.full(len(true), shares.max())
    )
