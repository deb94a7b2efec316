"""From logits to an answer with several labels."""

import numpy as np
from msgspec import Struct

from chunkwise.pipeline.arrays import Array, log_sigmoid


class LabelRules(Struct, frozen=True):
    """A label's probability is the sigmoid of its logit over the temperature, plus its bias."""

    biases: list[float]
    thresholds: list[float]  # A label is given if its probability is at least this.
    at_least_one: bool  # If every training row had a label, the likeliest is given when none passes.

    def logs(self, logits: Array) -> Array:
        return log_sigmoid(logits + np.array(self.biases))

    def chosen(self, logs: Array) -> Array:
        chosen = np.asarray(np.exp(logs) >= self.thresholds)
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
