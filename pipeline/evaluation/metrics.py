"""The standard metrics, by scikit-learn, and the paired difference between two models."""

import warnings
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
    from sklearn import metrics

    result: dict[str, Any] = {
        "accuracy": float(metrics.accuracy_score(scores.true, scores.predicted)),
        "macro_f1": float(metrics.f1_score(scores.true, scores.predicted, average="macro", zero_division=0)),
        "log_loss": float(scores.loss.mean()),
    }
    if model_labels == 2:
        known = scores.take(scores.true < 2)
        has_both = len(np.unique(known.true)) == 2
        result["auc"] = float(metrics.roc_auc_score(known.true, known.last_probability)) if has_both else None
    return result


def details(scores: Scores, labels: Sequence[str]) -> dict[str, Any]:
    """`per_label` scores, and the `confusion` matrix as {true: {predicted: rows}} without zeros."""
    from sklearn import metrics

    numbers = np.arange(len(labels))
    with warnings.catch_warnings(action="ignore"):  # about many labels, or only one
        columns = metrics.precision_recall_fscore_support(
            scores.true, scores.predicted, labels=numbers, zero_division=0
        )
        matrix = metrics.confusion_matrix(scores.true, scores.predicted, labels=numbers)
    return {
        "per_label": {
            label: {
                "precision": float(precision),
                "recall": float(recall),
                "f1": float(f1),
                "rows": int(rows),
            }
            for label, precision, recall, f1, rows in zip(labels, *columns, strict=True)
        },
        "confusion": {
            label: {labels[column]: int(row[column]) for column in np.flatnonzero(row).tolist()}
            for label, row in zip(labels, matrix, strict=True)
        },
    }


def paired_gain(metric: str, new: Scores, old: Scores) -> Gain:
    """Positive where `new` is better, whichever way the metric runs."""
    if metric == "macro_f1":
        return _macro_f1_gain(new, old)
    gains = old.loss - new.loss if metric == "log_loss" else new.correct.astype(float) - old.correct
    mean, margin = float(gains.mean()), _Z_95 * float(gains.std()) / max(len(gains) - 1, 1) ** 0.5
    return Gain(mean, mean - margin, mean + margin)


def _macro_f1_gain(new: Scores, old: Scores) -> Gain:
    """A bootstrap. It draws counts of each kind of row, so its cost does not grow with the rows."""
    (true, by_new, by_old), counts = np.unique(
        [new.true, new.predicted, old.predicted], axis=1, return_counts=True
    )

    def gain(weights: Array) -> float:
        return _macro_f1(true, by_new, weights) - _macro_f1(true, by_old, weights)

    random = np.random.default_rng(0)
    draws = [gain(random.multinomial(counts.sum(), counts / counts.sum())) for _ in range(_RESAMPLES)]
    return Gain(gain(counts), *np.quantile(draws, [0.025, 0.975]).tolist())


def _macro_f1(true: Array, predicted: Array, weights: Array) -> float:
    size = max(true.max(), predicted.max()) + 1
    both = np.bincount(true, weights, size) + np.bincount(predicted, weights, size)
    hits = np.bincount(true, weights * (true == predicted), size)
    return float(np.mean(2 * hits[both > 0] / both[both > 0]))
