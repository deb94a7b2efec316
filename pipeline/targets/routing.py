"""The confidence above which a model meets `--target-precision`."""

import logging
import math

import numpy as np
from msgspec import Struct

from chunkwise.pipeline.core.arrays import Array

log = logging.getLogger(__name__)

NEVER_SURE = math.nextafter(1, 2)
_STANDARD_ERRORS = 1  # A margin is needed, because the lowest threshold that passes is the luckiest one.
_LATEST_STANDARD_ERRORS = 1.645  # The rows to come are later still, so the bound is a one-sided 95% one.
_LATEST_SHARE, _FEWEST_LATEST = 0.25, 300


class Threshold(Struct, frozen=True):
    """An answer with a lower probability is unsure."""

    target_precision: float
    threshold: float


def routing_threshold(
    confidence: Array, is_right: Array, target: float, times: Array | None = None
) -> Threshold:
    """The target must hold on all these held-out rows, and on the latest ones too."""
    threshold, rows = lowest_threshold(confidence, is_right, target), f"{len(confidence):,}"
    if times is not None and threshold != NEVER_SURE:
        count = max(int(_LATEST_SHARE * len(times)), _FEWEST_LATEST)
        is_late = times >= np.sort(times)[-count:][0]
        confidence, is_right = confidence[is_late], is_right[is_late]
        rows = rows if is_late.all() else f"{len(confidence):,} latest"
        latest = lowest_threshold(confidence, is_right, target, _LATEST_STANDARD_ERRORS)
        if latest > confidence.min():  # If all of them pass, they set no limit.
            threshold = max(threshold, latest)
    if threshold == NEVER_SURE:
        log.warning(
            "No confidence reaches --target-precision %g on the %s validation rows, so every answer will be "
            "unsure. Lower it, or add rows.",
            target,
            rows,
        )
    return Threshold(target, threshold)


def lowest_threshold(confidence: Array, is_right: Array, target: float, z: float = _STANDARD_ERRORS) -> float:
    """Return the lowest threshold at which Wilson's bound, z standard errors low, meets the target."""
    order = np.argsort(-confidence, kind="stable")
    confidence, rows = confidence[order], np.arange(1, len(order) + 1)
    precision = np.cumsum(is_right[order]) / rows
    margin = z * np.sqrt(precision * (1 - precision) / rows + (z / rows) ** 2 / 4)
    lower = (precision + z**2 / (2 * rows) - margin) / (1 + z**2 / rows)
    ends_a_tie = np.diff(confidence, append=-1) < 0
    passing = np.flatnonzero((lower >= target) & ends_a_tie)
    return float(confidence[passing[-1]]) if len(passing) else NEVER_SURE
