"""How well a model of two labels ranks the rows, wherever the cut between the labels lies."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from chunkwise.pipeline.core.arrays import Array, effective_rows
from chunkwise.pipeline.targets.predictions import Scores

RANKING_METRICS = ("auc", "average_precision")
_CUTS = np.linspace(0.01, 0.99, 99).round(2)


class Cut(Struct, frozen=True):
    """What happens if the rarer label is the answer from this probability on."""

    probability: float
    precision: float | None  # None if no row gets the label
    recall: float


class Cuts(Struct, frozen=True):
    label: str  # the rarer one
    rows: int  # that have it
    used: Cut  # by the model
    curve: list[Cut]


class Ranking(NamedTuple):
    """The rows in the order of the rarer label's probability. Rows that tie share a rank."""

    label: int  # the rarer one
    probabilities: Array
    ranks: Array  # 0 is the likeliest
    rare: Array  # each row's weight if it has that label, or else 0
    common: Array  # likewise

    @classmethod
    def of(cls, scores: Scores) -> "Ranking | None":
        """Return None if the rows lack one of the two labels."""
        weights = [scores.weight * (scores.true == label) for label in (0, 1)]
        if not (weights[0].any() and weights[1].any()):
            return None
        label = int(weights[1].sum() <= weights[0].sum())
        probabilities = scores.last_probability if label else 1 - scores.last_probability
        ranks = np.unique(-probabilities, return_inverse=True)[1]
        return cls(label, probabilities, ranks, weights[label], weights[1 - label])

    @property
    def rare_rows(self) -> float:
        return effective_rows(self.rare)

    @property
    def chance_error(self) -> float:
        """Return the standard error of the AUC of a model that guesses (Mann and Whitney)."""
        rare, common = self.rare_rows, effective_rows(self.common)
        return math.sqrt((rare + common + 1) / (12 * rare * common))

    def value_and_amounts(self, metric: str) -> tuple[float, Array]:
        """Also return by how much each row moves the value."""
        return self._auc() if metric == "auc" else self._average_precision()

    def cuts(self, labels: Sequence[str], costs: Sequence[float]) -> Cuts:
        """`costs` are those of missing each of the two labels."""
        order = np.argsort(self.ranks, kind="stable")
        found, wrong = (np.append(0.0, np.cumsum(each[order])) for each in (self.rare, self.common))
        ascending = -self.probabilities[order]

        def at(probability: float) -> Cut:
            rows = np.searchsorted(ascending, -probability, "right")
            given = found[rows] + wrong[rows]
            return Cut(
                probability, float(found[rows] / given) if given else None, float(found[rows] / found[-1])
            )

        used, curve = at(costs[1 - self.label] / (costs[0] + costs[1])), list(map(at, _CUTS.tolist()))
        return Cuts(labels[self.label], int(np.count_nonzero(self.rare)), used, curve)

    def _auc(self) -> tuple[float, Array]:
        """This is how often a rare row ranks above a common one. A tie counts half."""
        rare, common = self.rare / self.rare.sum(), self.common / self.common.sum()
        rare_at, common_at = np.bincount(self.ranks, rare), np.bincount(self.ranks, common)
        rare_above = np.cumsum(rare_at) - rare_at / 2
        common_below = 1 - np.cumsum(common_at) + common_at / 2
        auc = float(common_at @ rare_above)
        return auc, rare * (common_below[self.ranks] - auc) + common * (rare_above[self.ranks] - auc)

    def _average_precision(self) -> tuple[float, Array]:
        rare_at, total = np.bincount(self.ranks, self.rare), self.rare.sum()
        given = np.cumsum(np.bincount(self.ranks, self.rare + self.common)).clip(1e-300)
        precision = np.cumsum(rare_at) / given
        value = float(rare_at @ precision / total)
        # A row also changes the precision at each rare row that ranks no higher.
        raised = np.cumsum((rare_at * (1 - precision) / given)[::-1])[::-1]
        lowered = np.cumsum((rare_at * precision / given)[::-1])[::-1]
        amounts = self.rare * (precision - value + raised)[self.ranks] - self.common * lowered[self.ranks]
        return value, amounts / total
