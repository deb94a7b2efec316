"""The averaging rules. Each works feature by feature, so it gives the same on any part of the state."""

import math
from collections.abc import Callable

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.models.averaging.settings import Rule

# A feature that a chunk's step uses far more often than this has all but settled within that step.
SETTLING_USES = 30
MOST_SETTLED_FACTOR = 1.5  # At 2 or more, each overshoot would be larger than the last.
# These three were chosen with 128 chunks, on held-out training rows of texts and clicks.
_FEW_CHUNKS, _MOST_BOOST, _BOOSTED_USES = 8, 2.0, 3


def _scaled(touching: Array, uses: Array, rows: int, chunks: int) -> Array:
    """Move a rare feature sqrt(m) times the mean of m chunks' changes, as AdaGrad would on their rows in
    turn. A settled feature gets a smaller factor, or it would overshoot further in every round."""
    root = np.sqrt(np.maximum(touching * chunks / rows, 1))
    if chunks > _FEW_CHUNKS:
        root = root * _boost(root, uses / chunks)
    settled = np.minimum(root, MOST_SETTLED_FACTOR)
    return np.asarray(touching / (settled + (root - settled) / (1 + uses / chunks / SETTLING_USES)))


def _boost(root: Array, uses_a_chunk: Array) -> Array:
    """AdaGrad's first steps on a feature hardly shrink. So where many chunks take only a step or two each,
    their changes nearly add up, and the root falls short. A learner that counts no uses gets no boost."""
    most = np.clip(root / math.sqrt(_FEW_CHUNKS), 1, _MOST_BOOST)
    return np.asarray(1 + (most - 1) * (uses_a_chunk > 0) / (1 + uses_a_chunk / _BOOSTED_USES))


def damping(uses: Array | None, chunks: int, delay: int, swinging_uses: int) -> Array:
    """Return what a delayed change is divided by. Delayed rounds all correct the same error of a settled
    feature, which swings ever further from a factor of about pi / (2 delay + 1) on. Stay at half of that."""
    settled = 1.0 if uses is None else uses / (uses + chunks * swinging_uses)
    return np.asarray(1 + 2 * delay * settled, np.float32)


# A rule returns the divisor for the row-weighted sum of a feature's changes. It gets the training rows of the
# chunks that touched it, the rows that used it, the rows of all chunks, and the number of chunks with rows.
RULES: dict[Rule, Callable[[Array, Array, int, int], Array]] = {
    "mean": lambda touching, uses, rows, chunks: np.full_like(touching, rows),
    "touched": lambda touching, uses, rows, chunks: touching,
    "scaled": _scaled,
}
