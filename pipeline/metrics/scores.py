"""A model's answer for each labelled row, reduced to the few numbers that the metrics and the gate need."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from chunkwise.pipeline.cluster.threads import in_threads
from chunkwise.pipeline.core.arrays import Array, log_softmax
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.predict.predictions import Predictions, chance_all_right, logs_of_not
from chunkwise.pipeline.targets.label_arrays import (
    codes_of,
    from_indicator,
    has_any,
    has_several,
    indicator,
    joined,
    renumbered,
)

MOST_LOSS = -np.log(1e-15)  # for a row whose label the model does not know
_BATCH_BYTES, _MOST_LOGITS = 1 << 20, 1 << 18


@dataclass(frozen=True)
class Scores:
    """`true` and `predicted` are positions in a list of labels that holds all of the model's. With several
    labels a row they have two dimensions, as `targets.py` describes."""

    true: Array
    predicted: Array
    loss: Array
    last_probability: Array  # of the model's last label, for the AUC
    confidence: Array  # the probability of the whole answer
    weight: Array
    is_out_of_scope: Array | None = None  # if the model marks rows
    # With several labels a row, these two tell of each row's likeliest label.
    likeliest_probability: Array | None = None
    has_likeliest: Array | None = None

    @property
    def multi_label(self) -> bool:
        return has_several(self.true)

    @property
    def correct(self) -> Array:
        """With several labels, an answer is right only if it has all of them and no other."""
        return np.asarray(codes_of(self.true) == codes_of(self.predicted))

    def likeliest(self) -> tuple[Array, Array]:
        """Return the probability of each row's likeliest label, and whether the row has that label."""
        if self.likeliest_probability is None or self.has_likeliest is None:
            return self.confidence, self.correct
        return self.likeliest_probability, self.has_likeliest

    def take(self, rows: Array) -> "Scores":
        return replace(self, **{name: each[rows] for name, each in vars(self).items() if each is not None})

    @classmethod
    def join(cls, parts: Sequence["Scores"]) -> "Scores":
        names = [name for name, column in vars(parts[0]).items() if column is not None]
        return cls(**{name: joined([vars(part)[name] for part in parts]) for name in names})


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

    def scores_of(logs: Array, predictions: Predictions, rows: slice) -> Scores:
        logs, own = logs[:, columns] if among else logs, renumbered(true[rows], column_of_label)
        if not has_several(true):
            logs = log_softmax(logs) if among or model.multi_label else logs
            return _scores_of_one(logs, own, row_weights[rows])
        found = scores_of_several(logs, predictions.given[:, columns], own, row_weights[rows])
        if among is not None:
            return found
        unknown = (true[rows] >= 0).sum(axis=1) - (own >= 0).sum(axis=1)
        return replace(found, loss=found.loss + MOST_LOSS * unknown)  # A label that it lacks costs the most.

    def scored(batch: Inputs, rows: slice) -> Scores:
        predictions = model.predictions(batch)
        found = scores_of(predictions.logs, predictions, rows)
        if predictions.unweighted is not None:
            found = replace(found, loss=scores_of(predictions.unweighted, predictions, rows).loss)
        return replace(
            found,
            true=renumbered(found.true, label_of_column) if among and has_several(true) else true[rows],
            predicted=renumbered(found.predicted, label_of_column),
            is_out_of_scope=predictions.is_out_of_scope,
        )

    return Scores.join(list(in_threads(lambda batch: scored(*batch), batches())))


def _scores_of_one(logs: Array, true: Array, weights: Array) -> Scores:
    best, each = logs.argmax(axis=1), np.arange(len(logs))
    loss = np.where(true >= 0, np.minimum(-logs[each, true], MOST_LOSS), MOST_LOSS)
    return Scores(true, best, loss, np.exp(logs[:, -1]), np.exp(logs[each, best]), weights)


def scores_of_several(logs: Array, given: Array, true: Array, weights: Array) -> Scores:
    has_label = indicator(true, logs.shape[1])
    losses = np.minimum(-np.where(has_label, logs, logs_of_not(logs)), MOST_LOSS)
    return Scores(
        true,
        from_indicator(given),
        losses.sum(axis=1),
        np.exp(logs[:, -1]),
        chance_all_right(logs, given),
        weights,
        likeliest_probability=np.exp(logs.max(axis=1)),
        has_likeliest=has_label[np.arange(len(logs)), logs.argmax(axis=1)],
    )


def baseline_scores(true: Array, weights: Array, shares: Array) -> Scores:
    """Score the baseline. It answers the commonest training label, with label shares as probabilities."""
    commonest, probability = np.full(len(true), shares.argmax()), np.full(len(true), shares.max())
    with np.errstate(divide="ignore"):
        losses = np.minimum(-np.log(shares), MOST_LOSS)
    if not has_several(true):
        return Scores(true, commonest, losses[true], np.zeros(len(true)), probability, weights)
    absent = -logs_of_not(-losses)
    loss = absent.sum() + np.append(losses - absent, 0)[true].sum(axis=1)
    scores = Scores(true, commonest[:, None], loss, np.zeros(len(true)), probability, weights)
    return replace(scores, likeliest_probability=probability, has_likeliest=has_any(true, commonest[:1]))
