"""With several labels a row: calibrating each label's probability, and choosing its threshold."""

import numpy as np

from chunkwise.pipeline.core.arrays import Array, sigmoid

_NEWTON_STEPS = 25
_TRUSTED_ROWS = 50  # With this many rows of a label, they count as much as the model's probabilities.


def calibrated(
    logits: Array, has_label: Array, weights: Array, priors: Array, temperature: float
) -> tuple[float, Array]:
    """Fit one temperature and a bias for each label. A weak penalty holds both near where they start, which
    matters for a label with few rows."""
    start = 1 / temperature
    slope, biases, weights = start, priors.astype(np.float64), weights / weights.mean()
    for _ in range(_NEWTON_STEPS):
        sums = np.array(
            [
                _newton_sums(z, has, weights, slope, bias)
                for z, has, bias in zip(logits.T, has_label.T, biases, strict=True)
            ]
        )
        by_bias, by_slope, bias_bias, bias_slope, slope_slope = sums.T
        by_bias, bias_bias = by_bias + biases - priors, bias_bias + 1
        # Each bias is tied only to the slope, so the system of equations is solved by substitution.
        gradient = by_slope.sum() + (slope - start) / start**2 - (bias_slope * by_bias / bias_bias).sum()
        step = gradient / (slope_slope.sum() + 1 / start**2 - (bias_slope**2 / bias_bias).sum())
        step = np.clip(step, -slope / 2, slope / 2)
        moves = ((by_bias - bias_slope * step) / bias_bias).clip(-1, 1)
        slope, biases = slope - step, biases - moves
        if max(abs(step) / slope, np.abs(moves).max()) < 1e-3:
            break
    return float(1 / slope), biases


def _newton_sums(logits: Array, has: Array, weights: Array, slope: float, bias: float) -> list[float]:
    logits = logits.astype(np.float64)
    chances = sigmoid(slope * logits + bias)
    errors, curves = weights * (chances - has), weights * chances * (1 - chances)
    parts = (errors, errors * logits, curves, curves * logits, curves * logits * logits)
    return [float(each.sum()) for each in parts]


def best_threshold(chances: Array, has: Array, weights: Array) -> float:
    """Return the threshold with the best F1 for one label.

    The best cut of a few rows is mostly luck. So each row counts partly by its label, and partly by its
    calibrated probability.
    """
    order, trust = np.argsort(-chances, kind="stable"), has.sum() / (has.sum() + _TRUSTED_ROWS)
    truths = (weights * (trust * has + (1 - trust) * chances))[order]
    scores = 2 * np.cumsum(truths) / (np.cumsum(weights[order]) + truths.sum())
    return float(np.append(chances[order], 0)[scores.argmax() :][:2].mean())
