"""Scoring a state on the validation rows, and choosing the temperature that calibrates it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.cluster.executor import Executor, Handle
from chunkwise.pipeline.core.arrays import Array, log_softmax
from chunkwise.pipeline.core.jit import compiled
from chunkwise.pipeline.features.chunks import Chunk
from chunkwise.pipeline.models.averaging.graph import Shards, submit_scoring
from chunkwise.pipeline.models.averaging.history import EpochScores
from chunkwise.pipeline.models.averaging.rounds import Setup
from chunkwise.pipeline.models.protocol import Block
from chunkwise.pipeline.targets.label_arrays import is_likeliest_right, totals_of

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
    multi_label: bool = False


def submit_validation(
    executor: Executor, setup: Setup, shards: Shards, chunks: Sequence[Chunk]
) -> list[list[Handle]]:
    """Return, for each chunk that has validation rows, a handle for the sums of each block."""
    return [
        [
            submit_scoring(executor, "score-validation", _score, setup, shards, block, number / len(chunks))
            for block in chunk.validation
        ]
        for number, chunk in enumerate(chunks)
        if chunk.validation
    ]


def summarize(parts: Sequence[Sums]) -> EpochScores:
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
    outcomes = np.append(shares, 1 - shares[shares < 1]) if total.multi_label else shares
    return EpochScores(
        rows=total.rows,
        spread=total.spread / total.rows,
        chance_accuracy=float(shares.max(initial=0)),
        chance_loss=float(-(outcomes * np.log(outcomes)).sum()),
        accuracy=total.correct / total.weight,
        loss=float(np.maximum(curve.min(), losses.min() / 2)),
        plain_loss=float(total.true_loss[len(losses) // 2] / total.weight),
        temperature=float(np.exp(_LOG_TEMPERATURES[best] + shift * np.diff(_LOG_TEMPERATURES)[0])),
        multi_label=bool(total.multi_label),
    )


def added(parts: Sequence[Sums]) -> Sums:
    return Sums._make(sum(column) for column in zip(*parts, strict=True))


def _score(logits: Array, block: Block) -> Sums:
    return sums_of(logits, block["labels"], block["weights"], block.get("priors"))


def sums_of(logits: Array, labels: Array, weights: Array, priors: Array | None = None) -> Sums:
    weights = weights.astype(np.float64)
    with np.errstate(all="ignore"):  # The training loop reports a loss that is not finite.
        logs = log_softmax(logits[:: 1 + len(labels) // _SPREAD_ROWS])
        spread = float(np.median(np.abs(logs - np.median(logs, axis=0)).mean(axis=1))) * len(labels)
    correct = float(weights[is_likeliest_right(logits if priors is None else logits + priors, labels)].sum())
    rows = np.ascontiguousarray(logits, np.float32), labels, weights, np.exp(-_LOG_TEMPERATURES)
    losses = _losses(*rows) if priors is None else _sigmoid_losses(*rows, priors)
    by_label = totals_of(labels, logits.shape[1], weights)
    return Sums(len(labels), float(weights.sum()), correct, *losses, by_label, spread, priors is not None)


@compiled
def _sigmoid_losses(
    logits: Array, labels: Array, weights: Array, factors: Array, priors: Array
) -> tuple[Array, Array]:
    """The temperature leaves the priors alone. The other loss is that of labels drawn by their priors."""
    true_loss, other_loss, odds = (
        np.zeros(len(factors)),
        np.zeros(len(factors)),
        np.exp(priors.astype(np.float64)),
    )
    shares, totals, products = odds / (1 + odds), np.empty(len(factors)), np.empty(len(factors))
    for row in range(len(logits)):
        totals[:], products[:] = 0, 1
        drawn_logit = drawn_prior = true_logit = true_prior = 0.0
        for label in range(len(priors)):
            logit = logits[row, label]
            drawn_logit, drawn_prior = (
                drawn_logit + shares[label] * logit,
                drawn_prior + shares[label] * priors[label],
            )
            odd, even = np.exp(logit * factors[-1]), np.exp(logit * factors[-2])
            for at in range(len(factors) - 1, -1, -1):
                if odd < 1e50:
                    products[at] *= 1 + odds[label] * odd
                else:
                    totals[at] += logit * factors[at] + priors[label]
                if products[at] > 1e200:  # One logarithm serves many labels.
                    totals[at], products[at] = totals[at] + np.log(products[at]), 1
                odd, even = even, odd * odd if odd > 1e-30 else 0.0
        for label in labels[row]:
            if label >= 0:
                true_logit, true_prior = true_logit + logits[row, label], true_prior + priors[label]
        for at in range(len(factors)):
            total = totals[at] + np.log(products[at])
            true_loss[at] += weights[row] * (total - true_logit * factors[at] - true_prior)
            other_loss[at] += weights[row] * (total - drawn_logit * factors[at] - drawn_prior)
    return true_loss, other_loss


@compiled
def _losses(logits: Array, labels: Array, weights: Array, factors: Array) -> tuple[Array, Array]:
    true_loss, other_loss, totals = np.zeros(len(factors)), np.zeros(len(factors)), np.empty(len(factors))
    for row in range(len(logits)):
        largest, gaps = logits[row].max(), 0.0
        totals[:] = 0
        for logit in logits[row]:
            gaps += largest - logit
            # Every second temperature is half the last, so its exponential is that one's square.
            odd, even = np.exp((logit - largest) * factors[-1]), np.exp((logit - largest) * factors[-2])
            for at in range(len(factors) - 1, -1, -1):
                totals[at] += odd
                odd, even = even, odd * odd if odd > 1e-30 else 0.0
        true_gap = largest - logits[row, labels[row]]
        other_gap = (gaps - true_gap) / (logits.shape[1] - 1)
        for at in range(len(factors)):
            log_total = np.log(totals[at])
            true_loss[at] += weights[row] * (log_total + true_gap * factors[at])
            other_loss[at] += weights[row] * (log_total + other_gap * factors[at])
    return true_loss, other_loss
