"""What a model makes of some rows. Predictions, scores and explanations all start from this."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from chunkwise.pipeline.core.arrays import Array, log_sigmoid, log_softmax
from chunkwise.pipeline.targets.label_arrays import indicator


class Predictions(NamedTuple):
    logs: Array  # of each label's probability, in the shape (rows, labels)
    chosen: Array | None = None  # If a row may have several labels, whether each is given.
    vectors: Array | None = None  # from the model's first encoder, centred and of length 1
    scope_scores: Array | None = None
    is_out_of_scope: Array | None = None
    unweighted: Array | None = None  # For the gate: what `logs` would be without class weights.

    @classmethod
    def of(cls, logits: Array, temperature: float, rules: "LabelRules | None") -> "Predictions":
        scaled = logits.astype(np.float64) / temperature
        logs = rules.logs(scaled) if rules else log_softmax(scaled)
        return cls(logs, rules.chosen(logs) if rules else None)

    def take(self, rows: slice | Array) -> "Predictions":
        return Predictions._make(None if each is None else each[rows] for each in self)

    @property
    def chances(self) -> Array:
        """Return how often such a row really has each label."""
        return np.asarray(np.exp(self.logs if self.unweighted is None else self.unweighted))

    @property
    def likeliest(self) -> Array:
        return np.asarray(self.logs.argmax(axis=1))

    @property
    def given(self) -> Array:
        """Tell for each label whether it is in the answer, be that one label or several."""
        return indicator(self.likeliest, self.logs.shape[1]) if self.chosen is None else self.chosen

    @property
    def confidence(self) -> Array:
        """Return the probability that a row's whole answer is right."""
        if self.chosen is None:
            return np.asarray(np.exp(self.logs.max(axis=1)))
        return chance_all_right(self.logs, self.chosen)

    def label_lists(self, names: Sequence[str]) -> list[list[str]]:
        """Return each row's given labels, the likeliest first."""
        rows, labels = np.nonzero(self.given)
        order = np.lexsort((-self.logs[rows, labels], rows))
        lists: list[list[str]] = [[] for _ in self.logs]
        for row, label in zip(rows[order].tolist(), labels[order].tolist(), strict=True):
            lists[row].append(names[label])
        return lists


class LabelRules(Struct, frozen=True):
    """A label's probability is the sigmoid of its logit over the temperature, plus its bias."""

    biases: list[float]
    thresholds: list[float]  # A label is given if its probability is at least this.
    at_least_one: bool  # If every training row had a label, the likeliest is given when none passes.

    def logs(self, logits: Array) -> Array:
        return log_sigmoid(logits + np.array(self.biases))

    def chosen(self, logs: Array) -> Array:
        return self.completed(np.exp(logs) >= self.thresholds, logs)

    def completed(self, chosen: Array, logs: Array) -> Array:
        if self.at_least_one:
            empty = np.flatnonzero(~chosen.any(axis=1))
            chosen[empty, logs[empty].argmax(axis=1)] = True
        return chosen


def logs_of_not(logs: Array) -> Array:
    """Given the logarithms of probabilities, return those of their complements."""
    return np.asarray(np.log((-np.expm1(logs)).clip(1e-15)))


def chance_all_right(logs: Array, chosen: Array) -> Array:
    """Return each row's probability that just the chosen labels apply, if labels are independent."""
    return np.asarray(np.exp(np.where(chosen, logs, logs_of_not(logs)).sum(axis=1)))
