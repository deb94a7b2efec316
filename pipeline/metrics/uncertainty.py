"""How far a score, or the gain of one model over another, could be from its value on endless rows.

A few rows often show no mistake at all, and the usual formulas then see no doubt. So each method here allows
for a row that could have come. tests/metrics/test_intervals.py simulates how often each holds.
"""

import math

import numpy as np
from scipy.special import gammaincinv

from chunkwise.pipeline.core.arrays import Array, effective_rows
from chunkwise.pipeline.core.intervals import Z_95, Interval, share_interval
from chunkwise.pipeline.metrics.ranking import RANKING_METRICS, Ranking
from chunkwise.pipeline.metrics.standard import LOSSES, ROW_MEANS, Gain, Metrics, Tally, as_gain, by_row
from chunkwise.pipeline.targets.known import target_of
from chunkwise.pipeline.targets.predictions import Scores


def intervals_of(scores: Scores, metrics: Metrics) -> dict[str, Interval]:
    def interval(name: str, value: float) -> Interval:
        if name in LOSSES:
            return _loss_interval(name, scores)
        if name == "average_precision":  # It is a mean over the rare rows (Boyd and others, 2013).
            return share_interval(value, _ranking(scores).rare_rows)
        if name == "auc":
            return _auc_interval(value, scores)
        if name in ROW_MEANS:
            return share_interval(value, effective_rows(scores.weight))
        return _f1_interval(scores, is_macro=name == "macro_f1")

    return {name: interval(name, value) for name, value in metrics.by_name().items() if value is not None}


def paired_gain(metric: str, new: Scores, old: Scores) -> Gain:
    """Return a gain that is positive if `new` is better, even for a metric where lower is better.

    For accuracy this is Bonett and Price's interval (2012): it adds one row that each model alone gets right.
    """
    gain, error = gain_and_error(metric, new, old)
    rows, bias, most = effective_rows(new.weight), 0.0, 1.0
    steps = (-1.0, 1.0)  # what the two added rows gain
    if metric == "log_loss":
        gains, most = old.loss - new.loss, math.inf
        mistake = math.sqrt(np.average((_mistake_losses(old) - _mistake_losses(new)) ** 2))
        steps = (min(float(gains.min()), -mistake), max(float(gains.max()), mistake))
    elif metric == "cost":
        step, most = _largest_cost(new), math.inf
        steps = (-step, step)
    elif metric in RANKING_METRICS:  # One rare row could move from the top to the middle.
        step = rows / (_ranking(new).rare_rows + 1) / 2
        steps = (-step, step)
    elif metric == "macro_f1":
        sizes = _label_rows(Tally.of(new))  # A rare label's row counts more.
        step = rows * math.sqrt(np.mean(1 / (sizes + 0.5) ** 2)) / len(sizes)
        steps, bias = (-step, step), _f1_bias(sizes) / 2
    middle = (rows * gain + sum(steps)) / (rows + 2)
    squares = (rows * error) ** 2 + rows * (gain - middle) ** 2 + sum((each - middle) ** 2 for each in steps)
    margin = Z_95 * math.sqrt(squares) / (rows + 2) + bias
    return Gain(gain, max(min(middle - margin, gain), -most), min(max(middle + margin, gain), most))


def gain_and_error(metric: str, new: Scores, old: Scores) -> tuple[float, float]:
    """Return the gain and its standard error, by the delta method."""
    (ours, our_rows), (theirs, their_rows) = (_value_and_amounts(metric, each) for each in (new, old))
    return as_gain(metric, ours - theirs), float(np.linalg.norm(our_rows - their_rows))


def _value_and_amounts(metric: str, scores: Scores) -> tuple[float, Array]:
    """Also return by how much each row moves the value."""
    if metric in RANKING_METRICS:
        return _ranking(scores).value_and_amounts(metric)
    if metric not in ROW_MEANS:
        return Tally.of(scores).f1(metric == "macro_f1")
    values = by_row(metric, scores)
    mean = float(np.average(values, weights=scores.weight))
    return mean, (values - mean) * scores.weight / scores.weight.sum()


def _ranking(scores: Scores) -> Ranking:
    ranking = Ranking.of(scores)
    assert ranking
    return ranking


def _largest_cost(scores: Scores) -> float:
    assert scores.miss_cost is not None
    return float(scores.miss_cost.max())


def _label_rows(tally: Tally) -> Array:
    """Count, for each label that occurs, the rows that have it or are given it."""
    true, predicted, hits = tally.counts()
    rows = true + predicted - hits
    return np.asarray(rows[rows > 0] if rows.any() else np.ones(1))


def _f1_bias(label_rows: Array) -> float:
    """The F1 of a label with a row or two is off, and in the same direction for all such labels."""
    return float(np.mean(1 / (label_rows + 1) ** 2))


def _f1_interval(scores: Scores, is_macro: bool) -> Interval:
    """The hits are a share of the rows that have a label or are given it, and F1 follows from that share.
    So each label has Wilson's interval, and their errors add up as independent ones would."""
    tally = Tally.of(scores)
    f1, amounts = tally.f1(is_macro)
    true, predicted, hits = (each if is_macro else each.sum(keepdims=True) for each in tally.counts())
    gaps = []
    for right, rows in zip(hits.tolist(), (true + predicted - hits).tolist(), strict=True):
        if rows:
            share = share_interval(right / rows, rows)
            low, own, high = (2 * each / (1 + each) for each in (share.low, right / rows, share.high))
            gaps.append((own - low, high - own))
    if len(gaps) < 1 + is_macro:  # There is another label, of which these rows tell nothing.
        gaps.append((f1, 1 - f1))
    # One mistake lowers two labels. The delta method knows that, and is the wider of the two on many rows.
    margins = np.maximum(np.linalg.norm(gaps, axis=0) / len(gaps), Z_95 * np.linalg.norm(amounts))
    below, above = (margins + (_f1_bias(_label_rows(tally)) if is_macro else 0)).tolist()
    return Interval(max(f1 - below, 0.0), min(f1 + above, 1.0))


def _mistake_losses(scores: Scores) -> Array:
    """Return the least that each row would cost if its answer were wrong."""
    return np.asarray(-np.log((1 - scores.confidence).clip(1e-15)))


def _loss_interval(metric: str, scores: Scores) -> Interval:
    """Losses are skewed, so this is Fay and Feuer's gamma interval (1997). Its upper end adds one mistake."""
    loss, amounts = _value_and_amounts(metric, scores)
    variance = float(amounts @ amounts)
    if metric == "cost":
        mistake, most = _largest_cost(scores), math.inf
    else:
        losses, most = _mistake_losses(scores), target_of(scores.true).most_loss
        mistake = max(float(scores.loss.max()), float(np.average(losses, weights=np.exp(-losses))))
    added = mistake / effective_rows(scores.weight)
    low = _gamma_quantile(loss, variance, 0.025)
    high = _gamma_quantile(loss + added, variance + added**2, 0.975)
    return Interval(low, min(high, most))


def _gamma_quantile(mean: float, variance: float, share: float) -> float:
    return float(gammaincinv(mean**2 / variance, share) * variance / mean) if mean and variance else 0.0


def _auc_interval(auc: float, scores: Scores) -> Interval:
    """Keep each AUC under which this one is likely, by Hanley and McNeil's variance (Newcombe, 2006)."""
    first, second = (effective_rows(scores.weight[scores.true == label]) for label in (0, 1))
    true = np.append(np.linspace(0, 1, 10_001), auc)
    others = ((first + second) / 2 - 1) * ((1 - true) / (2 - true) + true / (1 + true))
    is_likely = (true - auc) ** 2 <= Z_95**2 * true * (1 - true) * (1 + others) / (first * second)
    return Interval(float(true[is_likely].min()), float(true[is_likely].max()))
