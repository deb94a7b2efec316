"""Scoring a state on the validation rows, and choosing the temperature that calibrates it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.arrays import Array
from chunkwise.pipeline.executor import Executor, Handle
from chunkwise.pipeline.features.chunks import BlockAddress, Chunk
from chunkwise.pipeline.models.protocol import log_softmax
from chunkwise.pipeline.training.rounds import Recipe, Record, Start

# Losses add up over chunks at a fixed temperature, so each tries them all and no logits travel.
_LOG_TEMPERATURES = np.linspace(-3, 3, 13) * np.log(2)


class Sums(NamedTuple):
    rows: int
    weight: float
    correct: float
    true_loss: Array  # at each temperature
    other_loss: Array  # the same for a wrong label drawn at random
    label_weights: Array
    spread: float  # how far a typical row's answer is from the typical answer, times the rows


def submit_validation(
    executor: Executor, recipe: Recipe, start: Handle, chunks: Sequence[Chunk]
) -> list[Handle]:
    return [
        executor.submit("score-validation", _score, recipe, start, chunk.validation, near=number)
        for number, chunk in enumerate(chunks)
        if chunk.validation
    ]


def summarize(parts: Sequence[Sums]) -> Record:
    """`accuracy`, the best `temperature`, the `loss` at it, and what the labels' shares alone score."""
    total = _add(parts)
    # Platt's smoothing: a few rows, all of them right, must not buy unbounded confidence.
    doubt = 1 / (total.rows + 2)
    losses = ((1 - doubt) * total.true_loss + doubt * total.other_loss) / total.weight
    best = int(np.clip(np.argmin(losses), 1, len(losses) - 2))
    before, at, after = losses[best - 1 : best + 2].tolist()
    slope, curve = (after - before) / 2, before - 2 * at + after
    shift = (
        min(max(-slope / curve, -1), 1) if curve > 0 else float(-np.sign(slope))
    )  # a parabola's lowest point
    shares = total.label_weights[total.label_weights > 0] / total.weight
    return {
        "rows": total.rows,
        "spread": total.spread / total.rows,
        "chance_accuracy": float(shares.max()),
        "chance_loss": float(-(shares * np.log(shares)).sum()),
        "accuracy": total.correct / total.weight,
        "loss": at + slope * shift + curve * shift**2 / 2,
        "temperature": float(np.exp(_LOG_TEMPERATURES[best] + shift * np.diff(_LOG_TEMPERATURES)[0])),
    }


def _add(parts: Sequence[Sums]) -> Sums:
    return Sums._make(sum(column) for column in zip(*parts, strict=True))


def _score(recipe: Recipe, start: Start, blocks: Sequence[BlockAddress]) -> Sums:
    state, parts = start.open().state, []
    for address in blocks:
        block = recipe.load_block(address.location)
        logits, labels = recipe.learner.logits(state, block), block["labels"]
        weights = block["weights"].astype(np.float64)
        true_loss, other_loss = [], []
        with np.errstate(all="ignore"):  # the loop reports a loss that is not finite
            for temperature in np.exp(_LOG_TEMPERATURES).tolist():
                losses = -log_softmax(logits / temperature)
                true = losses[np.arange(len(labels)), labels]
                true_loss.append((weights * true).sum())
                other_loss.append((weights * (losses.sum(axis=1) - true)).sum() / (logits.shape[1] - 1))
            logs = log_softmax(logits)
            spread = float(np.median(np.abs(logs - np.median(logs, axis=0)).mean(axis=1))) * len(labels)
        correct = float(weights[logits.argmax(axis=1) == labels].sum())
        by_label = np.bincount(labels, weights, logits.shape[1])
        parts.append(
            Sums(
                len(labels),
                float(weights.sum()),
                correct,
                np.array(true_loss),
                np.array(other_loss),
                by_label,
                spread,
            )
        )
    return _add(parts)
