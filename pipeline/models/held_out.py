"""Scoring a model on held-out rows, and choosing the temperature that calibrates it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.core.arrays import Array, Arrays, log_softmax
from chunkwise.pipeline.models.history import EpochScores
from chunkwise.pipeline.targets.label_arrays import indicator, totals_of
from chunkwise.pipeline.targets.losses import Loss, Priors
from chunkwise.pipeline.targets.predictions import HeldOutLogits
from chunkwise.pipeline.targets.target import Confidence, Target

# Each chunk sums its losses at all of these temperatures, so that no logits have to leave a worker.
_LOG_TEMPERATURES = np.linspace(-3, 3, 13) * np.log(2)
_THROUGH_FIVE = np.linalg.inv(np.vander(np.arange(-2.0, 3)))
_SPREAD_ROWS = 1000


class Sums(NamedTuple):
    rows: int
    weight: float
    correct: float
    true_loss: Array  # at each temperature
    other_loss: Array  # the same for a wrong label drawn at random
    label_weights: Array
    spread: float  # how far a typical row's answer is from the typical answer, times the rows


class HeldOut(NamedTuple):
    """How a model does on rows that it was not trained on."""

    scores: EpochScores
    logits: Callable[[], HeldOutLogits]  # Most runs never need them, and they may be many.

    @classmethod
    def of(cls, held: HeldOutLogits, loss: Loss) -> "HeldOut":
        sums = _sums(loss, held.logits, held.labels, held.weights, held.priors)
        return cls(summarize([sums], loss), lambda: held)

    def confidence(self, target: Target, precision: float | None = None) -> Confidence:
        return target.calibrate(self.logits, self.scores.temperature, precision)

    def row_losses(self, loss: Loss) -> Array:
        """Return each row's loss at the best temperature, times its weight. The mean weight is 1."""
        held = self.logits()
        logits = held.logits / self.scores.temperature + held.priors
        losses = loss.losses_and_chances(logits, indicator(held.labels, logits.shape[1]))[0]
        return np.asarray(losses * held.weights / held.weights.mean())

    def doubts(self, target: Target) -> Array:
        return self.confidence(target).doubts(self.logits().logits)

    def calibrated(self, target: Target) -> HeldOutLogits:
        """Return logits that can be mixed with another model's. The priors stay apart."""
        held, confidence = self.logits(), self.confidence(target)
        logits = held.logits / confidence.temperature + (confidence.target.offsets - held.priors)
        return held._replace(logits=np.asarray(logits, np.float32))


def logits_of_block(logits: Array, block: Arrays) -> HeldOutLogits:
    own = block["labels"], block["weights"], block["keys"]
    return HeldOutLogits(logits, *own, block.get("priors", 0.0), block.get("times"))


def sums_of_block(loss: Loss, logits: Array, block: Arrays) -> Sums:
    return _sums(loss, logits, block["labels"], block["weights"], block.get("priors", 0.0))


def _sums(loss: Loss, logits: Array, labels: Array, weights: Array, priors: Priors) -> Sums:
    weights = weights.astype(np.float64)
    with np.errstate(all="ignore"):  # The training loop reports a loss that is not finite.
        logs = log_softmax(logits[:: 1 + len(labels) // _SPREAD_ROWS])
        spread = float(np.median(np.abs(logs - np.median(logs, axis=0)).mean(axis=1))) * len(labels)
    correct = float(weights[loss.is_right(logits + priors, labels)].sum())
    factors = np.exp(-_LOG_TEMPERATURES)
    losses = loss.summed(np.ascontiguousarray(logits, np.float32), labels, weights, factors, priors)
    by_label = totals_of(labels, logits.shape[1], weights)
    return Sums(len(labels), float(weights.sum()), correct, *losses, by_label, spread)


def summarize(parts: Sequence[Sums], loss: Loss) -> EpochScores:
    total = added(parts)
    # Platt's smoothing: a few rows, all of them right, must not buy unbounded confidence.
    doubt = 1 / (total.rows + 2)
    losses = ((1 - doubt) * total.true_loss + doubt * total.other_loss) / total.weight
    best = int(np.clip(np.argmin(losses), 2, len(losses) - 3))
    # Fit a curve through five points. With skewed labels, a parabola's error would shift the base rate.
    shifts = np.linspace(-2, 2, 401)
    curve = np.vander(shifts, 5) @ _THROUGH_FIVE @ losses[best - 2 : best + 3]
    shift = shifts[np.argmin(curve)]
    shares = total.label_weights[total.label_weights > 0] / total.weight
    return EpochScores(
        rows=total.rows,
        spread=total.spread / total.rows,
        chance_accuracy=float(shares.max(initial=0)),
        chance_loss=loss.of_chance(shares),
        accuracy=total.correct / total.weight,
        loss=float(np.maximum(curve.min(), losses.min() / 2)),
        plain_loss=float(total.true_loss[len(losses) // 2] / total.weight),
        temperature=float(np.exp(_LOG_TEMPERATURES[best] + shift * np.diff(_LOG_TEMPERATURES)[0])),
        accuracy_name=loss.accuracy_name,
    )


def added(parts: Sequence[Sums]) -> Sums:
    return Sums._make(sum(column) for column in zip(*parts, strict=True))
