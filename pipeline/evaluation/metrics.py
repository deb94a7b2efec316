"""The standard metrics, and the paired difference between two models.

Tests hold them equal to scikit-learn's, whose import exclusive_torch would take a sixth of a small run.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from chunkwise.pipeline.arrays import Array
from chunkwise.pipeline.evaluation.scores import Scores

METRIC_NAMES = {"accuracy": "accuracy", "macro_f1": "macro F1", "log_loss": "log loss", "auc": "AUC"}
_RESAMPLES = 1000
_Z_95 = 1.96


class Gain(NamedTuple):
    """How much better one model is than another on the same rows, with a 95% interval."""

    value: float
    low: float
    high: float


def shown(metric: str, value: float | None) -> str:
    if value is None:
        return "n/a"
    return f"{value:.4f}" if metric in ("log_loss", "auc") else f"{value:.2%}"


def shown_gain(metric: str, gain: Mapping[str, float]) -> str:
    scale, digits, unit = (1, 4, "") if metric == "log_loss" else (100, 2, " points")
    value, low, high = (f"{gain[part] * scale:+.{digits}f}" for part in ("value", "low", "high"))
    return f"{value}{unit} (95% interval {low} to {high})"


def most_confused(confusion: dict[str, dict[str, int]], most: int) -> list[tuple[str, str, int]]:
    """The commonest mistakes, as (true label, predicted label, rows)."""
    mistakes = [
        (true, said, rows) for true in confusion for said, rows in confusion[true].items() if said != true
    ]
    return sorted(mistakes, key=lambda mistake: -mistake[2])[:most]


def summary(scores: Scores, model_labels: int = 0) -> dict[str, Any]:
    """`auc` is given for a model of two labels, and is None where the rows lack one of them."""
    result: dict[str, Any] = {
        "accuracy": float(np.average(scores.correct, weights=scores.weight)),
        "macro_f1": _macro_f1(scores.true, scores.predicted, scores.weight),
        "log_loss": float(np.average(scores.loss, weights=scores.weight)),
    }
    return result | ({"auc": _auc(scores.take(scores.true < 2))} if model_labels == 2 else {})


def details(scores: Scores, labels: Sequence[str]) -> dict[str, Any]:
    """`per_label` scores, and the `confusion` matrix as {true: {predicted: rows}} without zeros."""
    confusion: dict[str, dict[str, int]] = {label: {} for label in labels}
    cells, counts = np.unique(
        scores.true.astype(np.int64) * len(labels) + scores.predicted, return_counts=True
    )
    for cell, count in zip(cells.tolist(), counts.tolist(), strict=True):
        confusion[labels[cell // len(labels)]][labels[cell % len(labels)]] = count
    per_label = {}
    for label, said in zip(
        labels, np.bincount(scores.predicted, minlength=len(labels)).tolist(), strict=True
    ):
        right, rows = confusion[label].get(label, 0), sum(confusion[label].values())
        shares = {"precision": right / max(said, 1), "recall": right / max(rows, 1)}
        per_label[label] = shares | {"f1": 2 * right / max(said + rows, 1), "rows": rows}
    return {"per_label": per_label, "confusion": confusion}


def _auc(scores: Scores) -> float | None:
    """How often a row of the second label ranks above one of the first. A tie counts half."""
    ranks = np.unique(scores.last_probability, return_inverse=True)[1]
    first, second = (np.bincount(ranks, scores.weight * (scores.true == label)) for label in (0, 1))
    pairs = first.sum() * second.sum()
    return float((second * (np.cumsum(first) - first / 2)).sum() / pairs) if pairs else None


def paired_gain(metric: str, new: Scores, old: Scores) -> Gain:
    """Positive where `new` is better, whichever way the metric runs."""
    if metric == "macro_f1":
        return _macro_f1_gain(new, old)
    gains = old.loss - new.loss if metric == "log_loss" else new.correct.astype(float) - old.correct
    mean = float(np.average(gains, weights=new.weight))
    margin = (
        _Z_95 * float(((gains - mean) * new.weight / new.weight.mean()).std()) / max(len(gains) - 1, 1) ** 0.5
    )
    return Gain(mean, mean - margin, mean + margin)


def _macro_f1_gain(new: Scores, old: Scores) -> Gain:
    """A bootstrap. It draws counts of each kind of row, so its cost does not grow with the rows."""
    sizes = np.rint(np.log2(new.weight)).astype(int)  # rows of about one weight count as alike
    (true, by_new, by_old, _), kinds, counts = np.unique(
        [new.true, new.predicted, old.predicted, sizes], axis=1, return_inverse=True, return_counts=True
    )
    mean_weights = np.bincount(kinds.reshape(-1), new.weight) / counts

    def gain(rows: Array) -> float:
        weights = rows * mean_weights
        return _macro_f1(true, by_new, weights) - _macro_f1(true, by_old, weights)

    random = np.random.default_rng(0)
    draws = [gain(random.multinomial(counts.sum(), counts / counts.sum())) for _ in range(_RESAMPLES)]
    return Gain(gain(counts), *np.quantile(draws, [0.025, 0.975]).tolist())


def _macro_f1(true: Array, predicted: Array, weights: Array) -> float:
    size = max(true.max(), predicted.max()) + 1
    both = np.bincount(true, weights, size) + np.bincount(predicted, weights, size)
    hits = np.bincount(true, weights * (true == predicted), size)
    return float(np.mean(2 * hits[both > 0] / both[both > 0]))
