"""The standard metrics, and the paired difference between two models.

They are written out here, and tests hold them equal to scikit-learn's. Importing that library would take
a sixth of a small run.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import UNSET, Struct, UnsetType, structs

from chunkwise.pipeline.arrays import Array
from chunkwise.pipeline.evaluation.label_sets import Tally, confused_pairs
from chunkwise.pipeline.evaluation.scores import MOST_LOSS, Scores
from chunkwise.pipeline.intervals import Z_95, Interval, share_interval

METRIC_NAMES = {
    "accuracy": "accuracy",
    "micro_f1": "micro F1",
    "macro_f1": "macro F1",
    "precision_at_1": "precision at 1",
    "log_loss": "log loss",
    "auc": "AUC",
}
_ROW_MEANS = ("accuracy", "precision_at_1", "log_loss")
_MOST_CONFUSIONS = 10
_RESAMPLES = 1000
_INTERVAL_RESAMPLES = 200


Confusion = dict[str, dict[str, int]]  # For each true label, it counts the rows by their predicted label.


class Metrics(Struct, frozen=True, kw_only=True):
    """A metric that does not apply is UNSET, and is left out of the JSON."""

    accuracy: float
    macro_f1: float
    log_loss: float | UnsetType = UNSET  # It needs probabilities.
    auc: float | UnsetType | None = UNSET  # It is for two labels, and is None if the rows lack one of them.
    # These two are for several labels a row. The accuracy is then the share of rows with all labels right.
    micro_f1: float | UnsetType = UNSET
    precision_at_1: float | UnsetType = UNSET  # the share of rows that have their likeliest label

    def by_name(self) -> dict[str, float | None]:
        return {name: value for name in METRIC_NAMES if (value := getattr(self, name)) is not UNSET}

    def of(self, metric: str) -> float:
        """With one label a row, the micro F1 and the precision at 1 are the accuracy."""
        return self.accuracy if (value := getattr(self, metric)) is UNSET else float(value)

    def name_of(self, metric: str) -> str:
        is_multi_label = self.micro_f1 is not UNSET
        return "exact match" if metric == "accuracy" and is_multi_label else METRIC_NAMES[metric]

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


def shown(metric: str, value: float | None, interval: Interval | None = None) -> str:
    if value is None:
        return "n/a"
    own = f"{value:.4f}" if metric in ("log_loss", "auc") else f"{value:.2%}"
    return f"{own} ({shown_interval(metric, interval)})" if interval else own


def shown_interval(metric: str, interval: Interval) -> str:
    form = ".3f" if metric in ("log_loss", "auc") else ".1%"
    return f"{interval.low:{form}} to {interval.high:{form}}"


def shown_gain(metric: str, gain: Gain) -> str:
    scale, digits, unit = (1, 4, "") if metric == "log_loss" else (100, 2, " points")
    value, low, high = (f"{part * scale:+.{digits}f}" for part in structs.astuple(gain))
    return f"{value}{unit} (95% interval {low} to {high})"


def most_confused(confusion: Confusion) -> list[tuple[str, str, int]]:
    """Return the commonest mistakes, as (true label, predicted label, rows)."""
    mistakes = [
        (true, said, rows) for true in confusion for said, rows in confusion[true].items() if said != true
    ]
    return sorted(mistakes, key=lambda mistake: -mistake[2])[:_MOST_CONFUSIONS]


def metrics_of(scores: Scores, model_labels: int = 0) -> Metrics:
    if scores.multi_label:
        tally = Tally.of(scores)
        means = {name: float(np.average(_by_row(name, scores), weights=scores.weight)) for name in _ROW_MEANS}
        return Metrics(macro_f1=tally.f1(True)[0], micro_f1=tally.f1(False)[0], **means)
    return Metrics(
        accuracy=float(np.average(scores.correct, weights=scores.weight)),
        macro_f1=_macro_f1(scores.true, scores.predicted, scores.weight),
        log_loss=float(np.average(scores.loss, weights=scores.weight)),
        auc=_auc(scores.take(scores.true < 2)) if model_labels == 2 else UNSET,
    )


def _by_row(metric: str, scores: Scores) -> Array:
    """Return each row's value of a metric that is a mean over the rows."""
    if metric == "log_loss":
        return scores.loss
    return (scores.likeliest()[1] if metric == "precision_at_1" else scores.correct).astype(float)


def intervals_of(scores: Scores, metrics: Metrics) -> dict[str, Interval]:
    """Return how far each metric could be from its value on endless rows of the same kind."""
    rows = float(scores.weight.sum() ** 2 / np.square(scores.weight).sum())  # Unequal weights count as fewer.
    accuracy = share_interval(metrics.accuracy, rows)
    errors = _set_f1_errors(scores) if scores.multi_label else {"macro_f1": _macro_f1_error(scores, rows)}
    # Resampling sees no doubt where all rows are right, so the accuracy's interval is the narrowest.
    least = (accuracy.high - accuracy.low) / (2 * Z_95)
    loss_error = math.sqrt(
        np.average((scores.loss - metrics.of("log_loss")) ** 2, weights=scores.weight) / rows
    )
    most_loss = math.inf if scores.multi_label else float(MOST_LOSS)
    intervals = {
        "accuracy": accuracy,
        **{name: Interval.around(metrics.of(name), max(error, least)) for name, error in errors.items()},
        "log_loss": Interval.around(metrics.of("log_loss"), loss_error, most_loss),
    }
    if scores.multi_label:
        intervals["precision_at_1"] = share_interval(metrics.of("precision_at_1"), rows)
    if isinstance(auc := metrics.auc, float):  # Hanley and McNeil (1982)
        first, second = (np.count_nonzero(scores.true == label) for label in (0, 1))
        both = (second - 1) * (auc / (2 - auc) - auc**2) + (first - 1) * (2 * auc**2 / (1 + auc) - auc**2)
        intervals["auc"] = Interval.around(auc, math.sqrt(max(auc * (1 - auc) + both, 0) / (first * second)))
    return intervals


def _set_f1_errors(scores: Scores) -> dict[str, float]:
    tally = Tally.of(scores)
    return {name: float(np.linalg.norm(tally.f1(name == "macro_f1")[1])) for name in ("micro_f1", "macro_f1")}


def _macro_f1_error(scores: Scores, rows: float) -> float:
    size = int(max(scores.true.max(), scores.predicted.max())) + 1
    cells, cell_of_row = np.unique(
        scores.true.astype(np.int64) * size + scores.predicted, return_inverse=True
    )
    shares = np.bincount(cell_of_row, scores.weight) / scores.weight.sum()
    draws = np.random.default_rng(0).multinomial(round(rows), shares, _INTERVAL_RESAMPLES)
    return float(np.std([_macro_f1(cells // size, cells % size, each) for each in draws]))


def confusion_of(scores: Scores, labels: Sequence[str]) -> Confusion:
    """Count the rows by true and predicted label. Cells with no rows are left out."""
    confusion: Confusion = {label: {} for label in labels}
    true, predicted = confused_pairs(scores) if scores.multi_label else (scores.true, scores.predicted)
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


def _auc(scores: Scores) -> float | None:
    """Return how often a row of the second label ranks above one of the first. A tie counts half."""
    ranks = np.unique(scores.last_probability, return_inverse=True)[1]
    first, second = (np.bincount(ranks, scores.weight * (scores.true == label)) for label in (0, 1))
    pairs = first.sum() * second.sum()
    return float((second * (np.cumsum(first) - first / 2)).sum() / pairs) if pairs else None


def paired_gain(metric: str, new: Scores, old: Scores) -> Gain:
    """Return a gain that is positive if `new` is better, even for a metric where lower is better."""
    if new.multi_label and metric not in _ROW_MEANS:
        (ours, our_rows), (theirs, their_rows) = (
            Tally.of(each).f1(metric == "macro_f1") for each in (new, old)
        )
        margin = Z_95 * float(np.linalg.norm(our_rows - their_rows))
        return Gain(ours - theirs, ours - theirs - margin, ours - theirs + margin)
    if metric == "macro_f1":
        return _macro_f1_gain(new, old)
    gains = (_by_row(metric, new) - _by_row(metric, old)) * (-1 if metric == "log_loss" else 1)
    mean = float(np.average(gains, weights=new.weight))
    margin = (
        Z_95 * float(((gains - mean) * new.weight / new.weight.mean()).std()) / max(len(gains) - 1, 1) ** 0.5
    )
    return Gain(mean, mean - margin, mean + margin)


def _macro_f1_gain(new: Scores, old: Scores) -> Gain:
    """Bootstrap the interval. Drawing counts of each kind of row keeps it cheap however many there are."""
    sizes = np.rint(np.log2(new.weight)).astype(int)  # Rows of about the same weight count as one kind.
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
