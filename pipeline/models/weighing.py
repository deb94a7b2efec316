"""Weighing several models by their logits for the same held-out rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.core.arrays import Array, is_among
from chunkwise.pipeline.data.rows.split import mix
from chunkwise.pipeline.models.held_out import HeldOut
from chunkwise.pipeline.targets.label_arrays import indicator
from chunkwise.pipeline.targets.losses import Loss
from chunkwise.pipeline.targets.predictions import HeldOutLogits

_LEAST_SHARE = 0.05  # A smaller one is not worth its time in each answer.
_PULL = 2.0  # towards equal shares, in rows. With few rows, the best shares are mostly luck.
_MOST_LOGITS = 500_000


class Weighing(NamedTuple):
    shares: list[float]  # They add up to 1.
    factors: list[float]  # for each model's own logits
    held_out: HeldOut  # of the weighted sum


def on_shared_rows(members: Sequence[HeldOutLogits]) -> list[HeldOutLogits]:
    """Keep the rows that all have, in one order."""
    first = members[0]
    is_shared = np.all([is_among(first.keys, each.keys) for each in members], axis=0)
    shared = first.take(np.flatnonzero(is_shared))
    return [shared._replace(logits=each.logits_for(shared.keys)) for each in members]


def weighed(members: Sequence[HeldOutLogits], loss: Loss) -> Weighing:
    """Find the mean of the calibrated logits that has the lowest loss. All must have the same rows."""
    temperatures = np.array([HeldOut.of(each, loss).scores.temperature for each in members])
    shares = _best_shares(members, temperatures, loss) if members[1:] else np.ones(1)
    factors = (shares / temperatures).tolist()
    logits = np.sum([factor * each.logits for factor, each in zip(factors, members, strict=True)], axis=0)
    return Weighing(shares.tolist(), factors, HeldOut.of(members[0]._replace(logits=logits), loss))


def _best_shares(members: Sequence[HeldOutLogits], temperatures: Array, loss: Loss) -> Array:
    from scipy.optimize import minimize  # Only tables need it.

    labels = members[0].logits.shape[1]
    rows = np.argsort(mix(members[0].keys, 0), kind="stable")[: _MOST_LOGITS // labels]
    held, even = members[0].take(rows), np.full(len(members), 1 / len(members))
    logits = np.array([each.logits[rows] for each in members], np.float64) / temperatures[:, None, None]
    has_label, weights = indicator(held.labels, labels), held.weights / held.weights.mean(dtype=np.float64)

    # einsum uses no threads, whose number would change the rounding.
    def loss_and_slopes(shares: Array) -> tuple[float, Array]:
        mixed = np.einsum("m,mrl->rl", shares, logits) + held.priors
        losses, chances = loss.losses_and_chances(mixed, has_label)
        slopes = np.einsum("mrl,rl->m", logits, (chances - has_label) * weights[:, None])
        apart = shares - even
        return float((losses * weights).sum() + _PULL * (apart**2).sum()), slopes + 2 * _PULL * apart

    shares = minimize(loss_and_slopes, even, jac=True, bounds=[(0, None)] * len(members)).x
    shares = np.where(shares >= _LEAST_SHARE * shares.sum(), shares, 0)
    return np.asarray(shares / shares.sum()) if shares.any() else even
