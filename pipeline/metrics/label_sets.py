"""F1 and its standard error, for rows with one label or several."""

from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.core.arrays import Array, as_table, is_among
from chunkwise.pipeline.targets.label_arrays import pairs_of
from chunkwise.pipeline.targets.predictions import Scores


class Tally(NamedTuple):
    """Pairs of a row and a label: those that are true, those that were predicted, and those that are both."""

    true: tuple[Array, Array]
    predicted: tuple[Array, Array]
    hits: tuple[Array, Array]
    weights: Array  # of the rows
    labels: int

    @classmethod
    def of(cls, scores: Scores, labels: int = 0) -> "Tally":
        true, predicted = pairs_of(scores.true), pairs_of(scores.predicted)
        is_hit = is_among(_codes(*true), _codes(*predicted))
        most = max(labels, int(scores.true.max(initial=0)) + 1, int(scores.predicted.max(initial=0)) + 1)
        return cls(true, predicted, (true[0][is_hit], true[1][is_hit]), scores.weight, most)

    @property
    def _pairs(self) -> list[tuple[Array, Array]]:
        return [self.true, self.predicted, self.hits]

    def counts(self) -> list[Array]:
        """Return each label's true rows, predicted rows and hits, without weights."""
        return [np.bincount(labels, None, self.labels) for _, labels in self._pairs]

    def f1(self, is_macro: bool) -> tuple[float, Array]:
        """Return the F1, and how much each row adds to it. The root of the summed squares of those amounts
        is its standard error, by the delta method."""
        true, predicted, hits = (
            np.bincount(own, self.weights[rows], self.labels) for rows, own in self._pairs
        )
        both = true + predicted
        if not both.any():
            return 1.0, np.zeros(len(self.weights))
        if is_macro:
            each, scale = 2 * hits / both.clip(1e-300), 1 / (both.clip(1e-300) * np.count_nonzero(both))
        else:
            each, scale = (
                np.full(self.labels, 2 * hits.sum() / both.sum()),
                np.full(self.labels, 1 / both.sum()),
            )
        effects = (-each * scale, -each * scale, 2 * scale)
        amounts = sum(
            np.bincount(rows, effect[own], len(self.weights))
            for (rows, own), effect in zip(self._pairs, effects, strict=True)
        )
        return float(each[both > 0].mean()), amounts * self.weights


def confused_pairs(scores: Scores) -> tuple[Array, Array]:
    """Return true and predicted labels in pairs. A hit is paired with itself, and a missed label with each
    label that the row was wrongly given."""
    tally, true, predicted = Tally.of(scores), as_table(scores.true), as_table(scores.predicted)
    rows, missed = (each[~is_among(_codes(*tally.true), _codes(*tally.hits))] for each in tally.true)
    at, given = pairs_of(predicted[rows])
    is_wrong = ~(true[rows[at]] == given[:, None]).any(axis=1)
    return np.append(tally.hits[1], missed[at][is_wrong]), np.append(tally.hits[1], given[is_wrong])


def _codes(rows: Array, labels: Array) -> Array:
    return np.asarray(rows.astype(np.int64) << 16 | labels)
