"""Whether a model's confidence can be trusted, and what routing by it would bring."""

import math
from typing import Any

import numpy as np

from chunkwise.pipeline.evaluation.scores import Scores
from chunkwise.pipeline.predict.classifier import Classifier

BINS = 15
_CURVE_POINTS = 100


def calibration(scores: Scores) -> dict[str, Any]:
    """The expected calibration error over equal-width bins, those bins, and precision by the share routed."""
    bins = np.minimum((scores.confidence * BINS).astype(int), BINS - 1)
    rows, weight = np.bincount(bins, None, BINS), np.bincount(bins, scores.weight, BINS)
    confidence, right = (
        np.bincount(bins, each * scores.weight, BINS) for each in (scores.confidence, scores.correct)
    )
    count = np.arange(1, len(bins) + 1)
    precision = np.cumsum(scores.correct[np.argsort(-scores.confidence, kind="stable")]) / count
    points = np.unique(np.linspace(0, len(bins) - 1, _CURVE_POINTS + 1).astype(int)[1:])
    return {
        "error": float(np.abs(confidence - right).sum() / weight.sum()),
        "bins": [
            {
                "confidence": confidence[at] / weight[at],
                "accuracy": right[at] / weight[at],
                "rows": int(rows[at]),
            }
            for at in np.flatnonzero(rows)
        ],
        "precision_by_share": [[count[at] / len(bins), precision[at]] for at in points],
    }


def routing(model: Classifier, scores: Scores) -> dict[str, Any] | None:
    """The `share` of the rows that the model is sure of, and its `precision` on them."""
    if model.threshold is None:
        return None
    is_sure = scores.confidence >= model.threshold
    return {
        "target_precision": model.target_precision,
        "threshold": model.threshold,
        "share": float(is_sure.mean()),
        "precision": float(scores.correct[is_sure].mean()) if is_sure.any() else None,
    }


def confidence_line(result: dict[str, Any]) -> str:
    """From a result's `calibration_error` and `routing`, for a person."""
    line, routed = f"calibration error {result['calibration_error']:.3f}", result["routing"]
    if routed and routed["precision"] is None:
        return f"{line}; no row is sure enough for a precision of {routed['target_precision']:.1%}"
    if routed:
        return (
            f"{line}; {routed['share']:.1%} of the rows are sure, and {routed['precision']:.1%} of those "
            f"right (target {routed['target_precision']:.1%})"
        )
    return line


def routing_warnings(routed: dict[str, Any] | None, rows: int) -> list[str]:
    if not routed or routed["precision"] is None:
        return []
    target = routed["target_precision"]
    if target - routed["precision"] <= 2 * math.sqrt(target * (1 - target) / (routed["share"] * rows)):
        return []
    return [
        f"The sure rows are {routed['precision']:.1%} right, short of the target of {target:.1%}: these rows "
        "are harder than the validation rows. If they are newer, --time-column validates on new rows too."
    ]
