"""Whether a model's confidence can be trusted, and how well it marks the unsure and the foreign rows."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.targets.label_arrays import has_any
from chunkwise.pipeline.targets.predictions import Scores
from chunkwise.pipeline.targets.routing import Threshold

BINS = 15
_CURVE_POINTS = 100


class ConfidenceBin(Struct, frozen=True):
    confidence: float
    accuracy: float
    rows: int


class Calibration(Struct, frozen=True):
    error: float  # the expected calibration error, over bins of equal width
    bins: list[ConfidenceBin]
    precision_by_share: list[tuple[float, float]]  # the precision on each surest share of the rows


class Routing(Threshold, frozen=True):
    share: float  # of the rows that the model is sure of
    precision: float | None  # on those rows, if there are any


def calibration_of(scores: Scores) -> Calibration:
    probabilities, is_right = scores.likeliest()
    bins = np.minimum((probabilities * BINS).astype(int), BINS - 1)
    rows, weight = np.bincount(bins, None, BINS), np.bincount(bins, scores.weight, BINS)
    confidence, right = (np.bincount(bins, each * scores.weight, BINS) for each in (probabilities, is_right))
    count = np.arange(1, len(bins) + 1)
    precision = np.cumsum(scores.correct[np.argsort(-scores.confidence, kind="stable")]) / count
    points = np.unique(np.linspace(0, len(bins) - 1, _CURVE_POINTS + 1).astype(int)[1:])
    return Calibration(
        float(np.abs(confidence - right).sum() / weight.sum()),
        [
            ConfidenceBin(float(confidence[at] / weight[at]), float(right[at] / weight[at]), int(rows[at]))
            for at in np.flatnonzero(rows)
        ],
        [(float(count[at] / len(bins)), float(precision[at])) for at in points],
    )


def routing_of(model: Classifier, scores: Scores) -> Routing | None:
    if not (rule := model.description.routing):
        return None
    is_sure = scores.confidence >= rule.threshold
    precision = float(scores.correct[is_sure].mean()) if is_sure.any() else None
    return Routing(rule.target_precision, rule.threshold, float(is_sure.mean()), precision)


def confidence_line(calibration_error: float, routed: Routing | None) -> str:
    line = f"calibration error {calibration_error:.3f}"
    if routed and routed.precision is None:
        return f"{line}; no row is sure enough for a precision of {routed.target_precision:.1%}"
    if routed:
        return (
            f"{line}; {routed.share:.1%} of the rows are sure, and {routed.precision:.1%} of those "
            f"right (target {routed.target_precision:.1%})"
        )
    return line


def routing_warnings(routed: Routing | None, rows: int) -> list[str]:
    if not routed or routed.precision is None:
        return []
    target = routed.target_precision
    if target - routed.precision <= 2 * math.sqrt(target * (1 - target) / (routed.share * rows)):
        return []
    return [
        f"The sure rows are {routed.precision:.1%} right, short of the target of {target:.1%}: these rows "
        "are harder than the validation rows. If they are newer, pass --time-column, so that the threshold "
        "is chosen on the latest rows. If you did, or the rows have no time, raise --target-precision."
    ]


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
