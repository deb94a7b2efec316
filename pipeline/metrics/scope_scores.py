"""How well a model marks the rows that are out of its scope."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.targets.label_arrays import has_any
from chunkwise.pipeline.targets.predictions import Scores


class ScopeScores(Struct, frozen=True):
    """A row is foreign if it has the model's other label, or only labels that the model lacks."""

    false_alarms: float  # the share of ordinary rows that the model is set to mark
    ordinary_marked: float | None
    ordinary_right: float | None  # the share of them that is not marked, and is answered right
    foreign_rows: int
    foreign_marked: float | None

    def __str__(self) -> str:
        parts = []
        if self.ordinary_marked is not None:
            parts.append(
                f"{self.ordinary_marked:.1%} of the ordinary rows are marked out of scope, and "
                f"{self.ordinary_right:.1%} are unmarked and right"
            )
        if self.foreign_marked is not None:
            parts.append(f"{self.foreign_marked:.1%} of the {self.foreign_rows:,} foreign rows are marked")
        return "; ".join(parts)


def scope_scores(model: Classifier, scores: Scores, labels: Sequence[str]) -> ScopeScores | None:
    if not (scope := model.description.scope) or (is_marked := scores.is_out_of_scope) is None:
        return None
    real = set(model.labels) - {scope.other_label}
    is_ordinary = has_any(scores.true, (number for number, label in enumerate(labels) if label in real))
    is_ordinary |= ~has_any(scores.true, range(len(labels)))

    def share(counts: Array, among: Array) -> float | None:
        return float(np.average(counts[among], weights=scores.weight[among])) if among.any() else None

    return ScopeScores(
        scope.false_alarms,
        share(is_marked, is_ordinary),
        share(~is_marked & scores.correct, is_ordinary),
        int(np.count_nonzero(~is_ordinary)),
        share(is_marked, ~is_ordinary),
    )
