"""What a model makes of some rows. Predictions, scores and explanations all start from this."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.arrays import Array
from chunkwise.pipeline.predict.label_rules import chance_all_right
from chunkwise.pipeline.targets import indicator


class Beliefs(NamedTuple):
    logs: Array  # of each label's probability, in the shape (rows, labels)
    chosen: Array | None = None  # If a row may have several labels, whether each is given.
    vectors: Array | None = None  # from the model's first encoder, centred and of length 1
    scope_scores: Array | None = None
    is_out_of_scope: Array | None = None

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
