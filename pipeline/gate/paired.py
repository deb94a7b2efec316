"""What the new model and the champion make of the same rows."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.gate.findings import Cells, shown_labels
from chunkwise.pipeline.targets.predictions import Scores


@dataclass(frozen=True)
class Paired:
    numbers: Array  # They ascend.
    labels: list[str]  # The scores give their labels as positions in this list.
    new: Scores
    old: Scores

    def take(self, chosen: Array) -> "Paired":
        return Paired(self.numbers[chosen], self.labels, self.new.take(chosen), self.old.take(chosen))

    @property
    def newly_wrong(self) -> Array:
        """Return the numbers of the rows that only the champion has right, the clearest first."""
        return self._lost(self.new, self.old)

    @property
    def newly_right(self) -> Array:
        return self._lost(self.old, self.new)

    @property
    def answers(self) -> dict[str, Cells]:
        """Return both models' answers, to show beside the labels."""

        def cells(scores: Scores, numbers: Array) -> list[str]:
            return shown_labels(scores.predicted[np.searchsorted(self.numbers, numbers)], self.labels)

        return {"champion's answer": partial(cells, self.old), "new answer": partial(cells, self.new)}

    def _lost(self, loser: Scores, winner: Scores) -> Array:
        order = np.argsort(winner.loss - loser.loss, kind="stable")
        return np.asarray(self.numbers[order][(winner.correct & ~loser.correct)[order]])
