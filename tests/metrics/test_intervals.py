"""Each 95% interval is drawn many times from a known population, and must mostly hold the true value."""

import functools

import numpy as np
import pytest

from chunkwise.pipeline.core.arrays import log_softmax
from chunkwise.pipeline.metrics.standard import metrics_of
from chunkwise.pipeline.metrics.uncertainty import intervals_of, paired_gain
from chunkwise.pipeline.targets.label_arrays import from_indicator
from chunkwise.pipeline.targets.predictions import Scores
from chunkwise.pipeline.targets.several_labels import SeveralLabels

POPULATION, DRAWS = 40_000, 300
# Each has its labels' shares, and how clearly a row shows its label.
CASES = {
    "two labels, weak": ([0.5, 0.5], 1),
    "two labels, nearly always right": ([0.5, 0.5], 2.8),
    "a rare label": ([0.9, 0.1], 1.5),
    "four labels": ([0.4, 0.3, 0.2, 0.1], 2),
    "twenty labels": ([0.05] * 20, 3.5),
    "several labels a row": ([0.5, 0.3, 0.2, 0.2], 3),
}


@functools.cache
def population(case):
    """Return the scores of two calibrated models. The second sees each row through more noise."""
    (shares, signal), random = CASES[case], np.random.default_rng(0)
    shares, weights = np.array(shares), np.ones(POPULATION)
    true, rows = random.choice(len(shares), POPULATION, p=shares / shares.sum()), np.arange(POPULATION)
    is_several = "several" in case
    has = random.random((POPULATION, len(shares))) < shares if is_several else np.eye(len(shares))[true] > 0
    seen = signal * has + random.normal(size=has.shape)

    def scored(noise):
        evidence = signal * (seen + noise * random.normal(size=has.shape) - signal / 2) / (1 + noise**2)
        if is_several:
            logs = -np.logaddexp(0, -evidence - np.log(shares / (1 - shares)))
            return SeveralLabels().score(logs, logs > np.log(0.5), from_indicator(has), weights)
        logs = log_softmax(evidence + np.log(shares))
        chances = np.exp(logs)
        return Scores(
            true, logs.argmax(axis=1), -logs[rows, true], chances[:, -1], chances.max(axis=1), weights
        )

    return scored(0), scored(0.5)


@functools.cache
def coverage(case, rows):
    """Return, for each interval, the share of the draws in which it holds and its mean width."""
    (new, old), labels, random = population(case), len(CASES[case][0]), np.random.default_rng(1)
    truth, theirs = metrics_of(new, labels).by_name(), metrics_of(old).by_name()
    truth |= {f"gain in {name}": abs(truth[name] - value) for name, value in theirs.items()}
    draws = {name: [] for name in truth}
    for _ in range(DRAWS):
        chosen = random.integers(POPULATION, size=rows)
        sample = new.take(chosen)
        found = intervals_of(sample, metrics_of(sample, labels))
        found |= {f"gain in {name}": paired_gain(name, sample, old.take(chosen)) for name in theirs}
        for name, each in found.items():
            draws[name].append((each.low <= truth[name] <= each.high, each.high - each.low))
    return {name: np.mean(each, axis=0) for name, each in draws.items()}


@pytest.mark.parametrize("rows", [12, 50, 400])
@pytest.mark.parametrize("case", CASES)
def test_every_interval_holds_on_few_rows_too(case, rows):
    found = coverage(case, rows)
    assert {name: share for name, (share, _) in found.items() if share < 0.9} == {}


@pytest.mark.parametrize("case", ["two labels, weak", "four labels"])
def test_on_more_rows_none_is_wider_than_it_need_be(case):
    assert {name: share for name, (share, _) in coverage(case, 400).items() if share > 0.99} == {}


def answering(true, predicted):
    true, predicted = np.array(true), np.array(predicted)
    loss, last = -np.log(np.where(true == predicted, 0.9, 0.1)), np.where(predicted, 0.9, 0.1)
    return Scores(true, predicted, loss, last, np.full(len(true), 0.9), np.ones(len(true)))


@pytest.mark.parametrize("metric", ["accuracy", "macro_f1"])
def test_few_rows_leave_doubt_and_no_interval_leaves_its_range(metric):
    true = [0, 1] * 6
    right, wrong = answering(true, true), answering(true, [0, *(1 - each for each in true[1:])])
    level, far = paired_gain(metric, right, right), paired_gain(metric, right, wrong)
    assert level.low < -0.1 < 0.1 < level.high
    assert 0 < far.low < far.value <= far.high <= 1
    three = answering([0, 1, 1], [0, 1, 1])
    assert intervals_of(three, metrics_of(three, 2))["auc"].low < 0.5
