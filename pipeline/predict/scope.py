"""Whether an input is like those that the model was trained on, or belongs to none of its labels."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.targets.predictions import Predictions
from chunkwise.pipeline.targets.target import Target

SCOPE_VECTORS = "scope/vectors"  # of training rows, in 8 bits
_LARGEST = 127
_ROWS_AT_ONCE = 256


class Scope(Struct, frozen=True):
    false_alarms: float  # the share of ordinary rows to mark
    quantiles: list[float]  # of the familiarity of ordinary rows that the model was not trained on
    other_label: str | None  # the label whose rows are examples of what is out of scope
    likeness_weight: float  # A row's familiarity is its lead, plus this times its likeness to a training row.

    def scores(self, leads: Array, likeness: Array | float) -> Array:
        """Return the share of ordinary rows that are less familiar than each of these."""
        steps, familiarity = len(self.quantiles), leads + self.likeness_weight * likeness
        return np.interp(familiarity, self.quantiles, np.arange(1, steps + 1) / (steps + 1), left=0, right=1)


def leads_of(target: Target, predictions: Predictions, other: int | None) -> Array:
    """Return how far the best real label stands out."""
    ranking = predictions.ranking
    return target.leads(ranking if other is None else np.delete(ranking, other, axis=1))


def in_eight_bits(vectors: Array) -> Array:
    """Products of such vectors are exact in float32, so a row's answer never depends on the other rows."""
    return np.asarray(np.rint(vectors * _LARGEST), np.int8)


class Neighbours:
    def __init__(self, stored: Array) -> None:
        self._stored = stored.astype(np.float32).T

    def cosines(self, vectors: Array) -> Iterator[Array]:
        """Yield, for a few of the unit vectors at a time, their cosines with every stored one."""
        for start in range(0, len(vectors), _ROWS_AT_ONCE):
            own = in_eight_bits(vectors[start : start + _ROWS_AT_ONCE]).astype(np.float32)
            yield own @ self._stored / _LARGEST**2

    def likeness(self, vectors: Array) -> Array:
        return np.concatenate([each.max(axis=1) for each in self.cosines(vectors)])
