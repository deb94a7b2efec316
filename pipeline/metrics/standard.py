"""The standard metrics.

They are written out here, and tests hold them equal to scikit-learn's. Importing that library would take
a sixth of a small run.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec import UNSET, Struct, UnsetType, structs

from chunkwise.pipeline.core.arrays import Array, as_table, is_among
from chunkwise.pipeline.core.intervals import Interval
from chunkwise.pipeline.metrics.ranking import RANKING_METRICS, Ranking
from chunkwise.pipeline.targets.known import target_of
from chunkwise.pipeline.targets.label_arrays import pairs_of
from chunkwise.pipeline.targets.predictions import Scores

METRIC_NAMES = {
    "accuracy": "accuracy",
    "micro_f1": "micro F1",
    "macro_f1": "macro F1",
    "precision_at_1": "precision at 1",
    "log_loss": "log loss",
    "auc": "AUC",
    "average_precision": "average precision",
    "cost": "cost",
}
ROW_MEANS = ("accuracy", "precision_at_1", "log_loss", "cost")
LOSSES = ("log_loss", "cost")  # Lower is better, and they have no upper limit.
AS_DECIMALS = (*LOSSES, *RANKING_METRICS)  # The others are shown as percentages.
_MOST_CONFUSIONS = 10


Confusion = dict[str, dict[str, int]]  # For each true label, it counts the rows by their predicted label.


class Metrics(Struct, frozen=True, kw_only=True):
    """A metric that does not apply is UNSET, and is left out of the JSON."""

    accuracy: float
    macro_f1: float
    log_loss: float | UnsetType = UNSET  # It needs probabilities.
    # These are for two labels, and are None if the rows lack one of them.
    auc: float | UnsetType | None = UNSET
    average_precision: float | UnsetType | None = UNSET  # of the label that is rarer among the rows
    cost: float | UnsetType = UNSET  # a row, by --miss-cost
    # These two are for several labels a row. The accuracy is then the share of rows with all labels right.
    micro_f1: float | UnsetType = UNSET
    precision_at_1: float | UnsetType = UNSET  # the share of rows that have their likeliest label

    def by_name(self) -> dict[str, float | None]:
        return {name: value for name in METRIC_NAMES if (value := getattr(self, name)) is not UNSET}

    def of(self, metric: str) -> float:
        """With one label a row, the micro F1 and the precision at 1 are the accuracy."""
        return self.accuracy if (value := getattr(self, metric)) is UNSET else float(value)

    def lead_over(self, other: "Metrics", metric: str) -> float:
        return as_gain(metric, self.of(metric) - other.of(metric))

    def name_of(self, metric: str) -> str:
        """Beside a micro F1, "accuracy" would not say whether rows or labels are counted."""
        return (
            "exact match" if metric == "accuracy" and "micro_f1" in self.by_name() else METRIC_NAMES[metric]
        )

    def line(self, intervals: Mapping[str, Interval]) -> str:
        return ", ".join(
            f"{self.name_of(name)} {shown(name, value, intervals.get(name))}"
            for name, value in self.by_name().items()
        )

    def __str__(self) -> str:
        return self.line({})


class LabelMetrics(Struct, frozen=True):
    precision: float
    recall: float
    f1: float
    rows: int


class Gain(Struct, frozen=True):
    """How much better one model is than another on the same rows, with a 95% interval."""

    value: float
    low: float
    high: float


class Tally(NamedTuple):
    """Pairs of a row and a label: those that are true, those that were predicted, and those that are both."""

    true: tuple[Array, Array]
    predicted: tuple[Array, Array]
    hits: tuple[Array, Array]
    weights: Array  # of the rows
    labels: int

    @classmethod
    def of(cls, scores: Scores, labels: int = 0) -> "Tally":
        true, predicted = pairs_of(scores.true), pairs_of(scores.predicted)
        is_hit = is_among(_codes(*true), _codes(*predicted))
        most = max(labels, int(scores.true.max(initial=0)) + 1, int(scores.predicted.max(initial=0)) + 1)
        return cls(true, predicted, (true[0][is_hit], true[1][is_hit]), scores.weight, most)

    @property
    def _pairs(self) -> list[tuple[Array, Array]]:
        return [self.true, self.predicted, self.hits]

    def counts(self) -> list[Array]:
        """Return each label's true rows, predicted rows and hits, without weights."""
        return [np.bincount(labels, None, self.labels) for _, labels in self._pairs]

    def f1(self, is_macro: bool) -> tuple[float, Array]:
        """Return the F1, and how much each row adds to it. The root of the summed squares of those amounts
        is its standard error, by the delta method."""
        true, predicted, hits = (
            np.bincount(own, self.weights[rows], self.labels) for rows, own in self._pairs
        )
        both = true + predicted
        if not both.any():
            return 1.0, np.zeros(len(self.weights))
        if is_macro:
            each, scale = 2 * hits / both.clip(1e-300), 1 / (both.clip(1e-300) * np.count_nonzero(both))
        else:
            each = np.full(self.labels, 2 * hits.sum() / both.sum())
            scale = np.full(self.labels, 1 / both.sum())
        effects = (-each * scale, -each * scale, 2 * scale)
        amounts = sum(
            np.bincount(rows, effect[own], len(self.weights))
            for (rows, own), effect in zip(self._pairs, effects, strict=True)
        )
        return float(each[both > 0].mean()), amounts * self.weights


def as_gain(metric: str, rise: float) -> float:
    """A gain is positive for the better model, even where lower is better."""
    return -rise if metric in LOSSES else rise


def shown(metric: str, value: float | None, interval: Interval | None = None) -> str:
    if value is None:
        return "n/a"
    own = f"{value:.4f}" if metric in AS_DECIMALS else f"{value:.2%}"
    return f"{own} ({shown_interval(metric, interval)})" if interval else own


def shown_interval(metric: str, interval: Interval) -> str:
    form = ".3f" if metric in AS_DECIMALS else ".1%"
    return f"{interval.low:{form}} to {interval.high:{form}}"


def shown_gain(metric: str, gain: Gain) -> str:
    scale, digits, unit = (1, 4, "") if metric in AS_DECIMALS else (100, 2, " points")
    value, low, high = (f"{part * scale:+.{digits}f}" for part in structs.astuple(gain))
    return f"{value}{unit} (95% interval {low} to {high})"


def most_confused(confusion: Confusion) -> list[tuple[str, str, int]]:
    """Return the commonest mistakes, as (true label, predicted label, rows)."""
    mistakes = [
        (true, said, rows) for true in confusion for said, rows in confusion[true].items() if said != true
    ]
    return sorted(mistakes, key=lambda mistake: -mistake[2])[:_MOST_CONFUSIONS]


def metrics_of(scores: Scores, model_labels: int = 0) -> Metrics:
    tally, values = Tally.of(scores), dict[str, Any]()
    names = target_of(scores.true).metrics
    is_ranked = model_labels == 2 and "auc" in names
    ranking = Ranking.of(scores) if is_ranked else None
    for name in names:
        if name in RANKING_METRICS:
            if is_ranked:
                values[name] = ranking.value_and_amounts(name)[0] if ranking else None
        elif name not in ROW_MEANS:
            values[name] = tally.f1(name == "macro_f1")[0]
        elif name != "cost" or scores.miss_cost is not None:
            values[name] = float(np.average(by_row(name, scores), weights=scores.weight))
    return Metrics(**values)


def by_row(metric: str, scores: Scores) -> Array:
    """Return each row's value of a metric that is a mean over the rows."""
    if metric == "log_loss":
        return scores.loss
    if metric == "cost":
        assert scores.miss_cost is not None
        return np.where(scores.correct, 0.0, scores.miss_cost)
    return (scores.likeliest()[1] if metric == "precision_at_1" else scores.correct).astype(float)


def confusion_of(scores: Scores, labels: Sequence[str]) -> Confusion:
    """Count the rows by true and predicted label. Cells with no rows are left out."""
    confusion: Confusion = {label: {} for label in labels}
    hits, (_, missed, given) = Tally.of(scores).hits[1], mistakes_of(scores)
    true, predicted = np.append(hits, missed), np.append(hits, given)
    cells, counts = np.unique(true.astype(np.int64) * len(labels) + predicted, return_counts=True)
    for cell, count in zip(cells.tolist(), counts.tolist(), strict=True):
        confusion[labels[cell // len(labels)]][labels[cell % len(labels)]] = count
    return confusion


def label_metrics(scores: Scores, labels: Sequence[str]) -> dict[str, LabelMetrics]:
    counts = zip(labels, *(each.tolist() for each in Tally.of(scores, len(labels)).counts()), strict=True)
    return {
        label: LabelMetrics(right / max(said, 1), right / max(rows, 1), 2 * right / max(said + rows, 1), rows)
        for label, rows, said, right in counts
    }


def mistakes_of(scores: Scores) -> tuple[Array, Array, Array]:
    """Return the row, the missed label and the given label of each mistake. A missed label is paired with
    each label that its row was wrongly given."""
    tally, true, predicted = Tally.of(scores), as_table(scores.true), as_table(scores.predicted)
    rows, missed = (each[~is_among(_codes(*tally.true), _codes(*tally.hits))] for each in tally.true)
    at, given = pairs_of(predicted[rows])
    is_wrong = ~(true[rows[at]] == given[:, None]).any(axis=1)
    return rows[at][is_wrong], missed[at][is_wrong], given[is_wrong]


def _codes(rows: Array, labels: Array) -> Array:
    return np.asarray(rows.astype(np.int64) << 16 | labels)
