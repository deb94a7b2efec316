"""Whether a model's confidence can be trusted, and what routing by it would bring."""

import math

import numpy as np
from msgspec import Struct

from chunkwise.pipeline.predict.classifier import Classifier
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
