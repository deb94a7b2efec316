"""What a model makes of many rows: its logits for held-out ones, its predictions, and their scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.targets.label_arrays import codes_of, indicator, joined
from chunkwise.pipeline.targets.losses import Priors

MOST_LOSS = -np.log(1e-15)  # for a row whose label the model does not know


class HeldOutLogits(NamedTuple):
    """A model's logits for rows that it was not trained on."""

    logits: Array
    labels: Array  # as `Target.learned` gives them
    weights: Array
    keys: Array
    priors: Priors = 0.0
    times: Array | None = None

    @classmethod
    def join(cls, parts: Sequence["HeldOutLogits"]) -> "HeldOutLogits":
        """The folds of one search have the same priors, since those count the validation rows too."""
        logits, labels, weights, keys, priors, times = zip(*parts, strict=True)
        own = np.concatenate(logits), joined(labels), np.concatenate(weights), np.concatenate(keys)
        return cls(*own, priors[0], None if times[0] is None else np.concatenate(times))

    def take(self, rows: Array) -> "HeldOutLogits":
        own = self.logits[rows], self.labels[rows], self.weights[rows], self.keys[rows]
        return HeldOutLogits(*own, self.priors, None if self.times is None else self.times[rows])

    def logits_for(self, keys: Array) -> Array:
        """Return the logits of the rows with these keys, all of which must be here."""
        order = np.argsort(self.keys, kind="stable")
        return np.asarray(self.logits[order[np.searchsorted(self.keys, keys, sorter=order)]])


class Predictions(NamedTuple):
    """Answers, scores and explanations all start from this."""

    logs: Array  # of each label's probability, in the shape (rows, labels)
    answers: Array  # the labels that are given, as `label_arrays.py` describes them
    confidence: Array  # the probability that the whole answer is right
    ranking: Array  # Labels are ranked by this. It is `logs`, but for paths and for costs.
    # From the model's first encoder, centred and of length 1. A cascade gives none.
    vectors: Array | None = None
    scope_scores: Array | None = None
    is_out_of_scope: Array | None = None
    unweighted: Array | None = None  # For the gate: what `logs` would be without class weights.
    goes_on: Array | None = None  # From a cascade's first stage: whether the row needs the second.

    @classmethod
    def join(cls, parts: Sequence["Predictions"]) -> "Predictions":
        return cls._make(None if each[0] is None else joined(each) for each in zip(*parts, strict=True))

    def take(self, rows: slice | Array) -> "Predictions":
        return Predictions._make(None if each is None else each[rows] for each in self)

    @property
    def chances(self) -> Array:
        """Return how often such a row really has each label."""
        return np.asarray(np.exp(self.logs if self.unweighted is None else self.unweighted))

    @property
    def likeliest(self) -> Array:
        return np.asarray(self.ranking.argmax(axis=1))

    @property
    def given(self) -> Array:
        """Tell for each label whether it is in the answer."""
        return indicator(self.answers, self.logs.shape[1])


@dataclass(frozen=True)
class Scores:
    """The few numbers for each labelled row that the metrics and the gate need. `true` and `predicted` are
    positions in a list of labels that holds all of the model's."""

    true: Array
    predicted: Array
    loss: Array
    last_probability: Array  # of the model's last label, for the metrics of ranking
    confidence: Array  # the probability of the whole answer
    weight: Array
    is_out_of_scope: Array | None = None  # if the model marks rows
    miss_cost: Array | None = None  # of a wrong answer to each row, if the model has costs
    # Where an answer is a list, these two tell of each row's likeliest label.
    likeliest_probability: Array | None = None
    has_likeliest: Array | None = None

    @property
    def correct(self) -> Array:
        """A list is right only if it has all of the row's labels and no other."""
        return np.asarray(codes_of(self.true) == codes_of(self.predicted))

    def likeliest(self) -> tuple[Array, Array]:
        """Return the probability of each row's likeliest label, and whether the row has that label."""
        if self.likeliest_probability is None or self.has_likeliest is None:
            return self.confidence, self.correct
        return self.likeliest_probability, self.has_likeliest

    def priced_as(self, other: "Scores") -> "Scores":
        """Two models of the same rows must be compared at the same costs."""
        return replace(self, miss_cost=other.miss_cost)

    def take(self, rows: Array) -> "Scores":
        return replace(self, **{name: each[rows] for name, each in vars(self).items() if each is not None})

    @classmethod
    def join(cls, parts: Sequence["Scores"]) -> "Scores":
        names = [name for name, column in vars(parts[0]).items() if column is not None]
        return cls(**{name: joined([vars(part)[name] for part in parts]) for name in names})
