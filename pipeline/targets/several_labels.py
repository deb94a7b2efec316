"""Rows with a list of labels. With SeveralLabels, each label applies or not, whatever the others do."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from msgspec import structs

from chunkwise.pipeline.core.arrays import Array, log_odds, log_sigmoid, logs_of_not, sigmoid
from chunkwise.pipeline.targets.label_arrays import (
    Label,
    from_indicator,
    from_lists,
    has_any,
    indicator,
    pairs_of,
)
from chunkwise.pipeline.targets.losses import SIGMOID, Loss, Priors
from chunkwise.pipeline.targets.predictions import MOST_LOSS, HeldOutLogits, Predictions, Scores
from chunkwise.pipeline.targets.target import Columns, Confidence, Target, pool

_NEWTON_STEPS = 25
_TRUSTED_ROWS = 50  # With this many rows of a label, they count as much as the model's probabilities.


class LabelLists(Target, frozen=True):
    """What is the same for all targets whose answer is a list: how that is read, scored and merged."""

    answer_column: ClassVar[str] = "labels"
    metrics: ClassVar[tuple[str, ...]] = ("accuracy", "macro_f1", "log_loss", "micro_f1", "precision_at_1")
    most_loss: ClassVar[float] = math.inf

    def parse(self, labels: Sequence[Label], numbers: Mapping[Any, int]) -> Array:
        return from_lists([[numbers[name] for name in own] for own in labels])

    def shaped(self, table: Array) -> Array:
        return table

    def more_columns(
        self, predictions: Predictions, names: Sequence[str], threshold: float | None
    ) -> Columns:
        return {"labels": self.label_lists(predictions, names)}

    def score(self, logs: Array, given: Array, true: Array, weights: Array) -> Scores:
        found, has_label = self.giving(given, logs), indicator(true, logs.shape[1])
        losses = np.minimum(-np.where(has_label, logs, logs_of_not(logs)), MOST_LOSS)
        likeliest = np.arange(len(logs)), found.likeliest
        return Scores(
            true,
            found.answers,
            losses.sum(axis=1),
            np.exp(logs[:, -1]),
            found.confidence,
            weights,
            likeliest_probability=np.exp(logs[likeliest]),
            has_likeliest=has_label[likeliest],
        )

    def score_baseline(self, true: Array, weights: Array, shares: Array) -> Scores:
        logs = np.log(shares.clip(np.exp(-MOST_LOSS)))
        absent, scores = -logs_of_not(logs), super().score_baseline(true[:, 0], weights, shares)
        return replace(
            scores,
            true=true,
            predicted=scores.predicted[:, None],
            loss=absent.sum() + np.append(-logs - absent, 0)[true].sum(axis=1),
            likeliest_probability=scores.confidence,
            has_likeliest=has_any(true, scores.predicted[:1]),
        )

    def can_judge(self, labels: Array, shared: Sequence[int]) -> Array:
        """Each row is judged on those of its labels that are shared."""
        return np.ones(len(labels), bool)

    def pooled(self, logs: Array, answers: Array, numbers: Array) -> Predictions:
        merged = self._merged(logs, numbers)
        given = pool(np.logical_or, indicator(answers, len(numbers)), numbers)
        return self.giving(self._completed(given, merged), merged)

    def giving(self, given: Array, logs: Array) -> Predictions:
        """Return the predictions whose answers are the labels that `given` marks."""
        all_right = np.exp(np.where(given, logs, logs_of_not(logs)).sum(axis=1))
        return Predictions(logs, from_indicator(given), all_right, logs)

    def _merged(self, logs: Array, numbers: Array) -> Array:
        return logs_of_not(pool(np.add, logs_of_not(logs), numbers))  # Any of the members may apply.

    def _completed(self, given: Array, logs: Array) -> Array:
        """Give the likeliest label to each row that has none."""
        empty = np.flatnonzero(~given.any(axis=1))
        given[empty, logs[empty].argmax(axis=1)] = True
        return given


class SeveralLabels(LabelLists, frozen=True, tag="several"):
    """A label's probability is the sigmoid of its logit over the temperature, plus its bias."""

    biases: tuple[float, ...] = ()
    thresholds: tuple[float, ...] = ()  # A label is given if its probability is at least this.
    at_least_one: bool = False  # If every training row had a label, the likeliest is given when none passes.

    gives: ClassVar[str] = "several labels"
    probability_is_of_answer: ClassVar[bool] = False
    loss: ClassVar[Loss] = SIGMOID
    default_metric: ClassVar[str] = "micro_f1"

    def calibrate(
        self, held_out: Callable[[], HeldOutLogits], temperature: float, precision: float | None
    ) -> Confidence:
        held = held_out()
        logits = np.asfortranarray(held.logits)
        has_label = np.asfortranarray(indicator(held.labels, logits.shape[1]))
        temperature, biases = calibrated(
            logits, has_label, held.weights, np.asarray(held.priors), temperature
        )
        thresholds = [
            best_threshold(sigmoid(own.astype(np.float64) / temperature + bias), has, held.weights)
            for own, has, bias in zip(logits.T, has_label.T, biases, strict=True)
        ]
        fitted = SeveralLabels(tuple(biases.tolist()), tuple(thresholds), bool(has_label.any(axis=1).all()))
        return Target.calibrate(fitted, lambda: held, temperature, precision)

    @property
    def offsets(self) -> Priors:
        return np.array(self.biases)

    def shifted(self, by: Priors) -> Self:
        return structs.replace(self, biases=tuple(np.add(self.biases, by).tolist()))

    def lost_beyond(self, logits: Array, learned: Array, labels: int) -> float:
        is_own = ~has_any(learned, range(labels, logits.shape[1]))
        is_lost = self.predictions(logits[is_own]).given[:, labels:].any(axis=1)
        return float(is_lost.sum() / max(is_own.sum(), 1))

    def check(self, labels: int) -> None:
        is_finite = np.isfinite(self.biases + self.thresholds).all()
        if not (len(self.biases) == len(self.thresholds) == labels and is_finite):
            raise ValueError("it needs one bias and one threshold for each label")

    def predictions(self, logits: Array) -> Predictions:
        logs = log_sigmoid(logits + self.offsets)
        return self.giving(self._completed(np.exp(logs) >= self.thresholds, logs), logs)

    def label_lists(self, predictions: Predictions, names: Sequence[str]) -> list[list[str]]:
        """The likeliest comes first."""
        rows, labels = pairs_of(predictions.answers)
        order = np.lexsort((-predictions.logs[rows, labels], rows))
        lists: list[list[str]] = [[] for _ in predictions.logs]
        for row, label in zip(rows[order].tolist(), labels[order].tolist(), strict=True):
            lists[row].append(names[label])
        return lists

    def doubts(self, predictions: Predictions) -> Array:
        """Count the labels that are near their thresholds."""
        gaps = log_odds(predictions.logs) - log_odds(np.log(np.clip(self.thresholds, 1e-9, 1)))
        return np.asarray((2 * sigmoid(-2 * np.abs(gaps))).sum(axis=1))

    def leads(self, ranking: Array) -> Array:
        """These labels do not compete, so the odds of the best one count."""
        return log_odds(ranking.max(axis=1))

    def evidence(self, ranking: Array, of_no_input: Array) -> Array:
        """A label may be likely whatever the input."""
        return np.asarray(ranking - of_no_input)

    def corrections(self, predictions: Predictions, labels: Array) -> tuple[Array, Array, Array]:
        """The one label that is most at odds with the row decides."""
        has_label = indicator(labels, predictions.logs.shape[1])
        chances = np.exp(np.where(has_label, predictions.logs, logs_of_not(predictions.logs)))
        return from_indicator(has_label ^ (chances < 0.5)), 1 - chances.min(axis=1), chances.min(axis=1)

    def reweighted(self, predictions: Predictions, then: Array, now: Array) -> Array:
        return log_sigmoid(log_odds(predictions.logs) + log_odds(np.log(now)) - log_odds(np.log(then)))

    def _completed(self, given: Array, logs: Array) -> Array:
        return super()._completed(given, logs) if self.at_least_one else given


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
