"""Finds where traffic differs from the baseline, both beyond chance and by enough to matter.

Nearly every finding is a share of the rows, before and now, judged by Fisher's exact test. The tests share
one budget of false alarms, so a table with many columns raises no more of them than a text does.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.stats import hypergeom, norm

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.monitor import measures as signals
from chunkwise.pipeline.monitor.baseline import RARE, Baseline, Gauge, Marks, as_common, telling_rows
from chunkwise.pipeline.monitor.measures import Measures, Subject
from chunkwise.pipeline.monitor.profiles import hashed, shares_of

FALSE_ALARMS = 0.005
# With enough rows any difference is beyond chance. This is Cohen's h, which 1% to 5%, 10% to 19% and 50% to
# 62% each just reach.
_LEAST_EFFECT, _LEAST_GAP = 0.25, 0.04
# Ordinary traffic is a little unlike any test set, so chance starts from there. It is also less familiar to
# the model, by up to this many standard deviations, as test rows share threads with training rows.
_USUAL_EFFECT, _USUAL_SHIFT = 0.12, 0.4
_LEAST_MOVED = 0.12  # the share of the rows that have moved between labels, beyond what chance moves
_FEWEST_TELLING_ROWS = 50
_DRAWS, _CROWDED_CENTRES = 500, 8

# What the rows below a limit are like, and those above it. None where that is no cause for worry.
_GAUGES = {
    signals.CONFIDENCE: ("get a doubtful answer", None),
    signals.EMBEDDINGS: ("are unlike the training rows to the encoder", None),
    signals.UNKNOWN_WORDS: (None, "have over {limit:.0%} unknown words"),
    signals.LENGTH: ("have under {limit:,.0f} characters", "have over {limit:,.0f} characters"),
    signals.BRIGHTNESS: ("are darker than {limit:.0f} of 255", "are brighter than {limit:.0f} of 255"),
    signals.CONTRAST: ("have a contrast under {limit:.0f}", "have a contrast over {limit:.0f}"),
    signals.FIELD: ("have {column!r} under {limit:.6g}", "have {column!r} over {limit:.6g}"),
}


class Finding(NamedTuple):
    subject: Subject
    what: str  # It completes "20% of the rows …".
    expected: float
    found: float
    rows: Array  # the ones that show it, the clearest first

    @property
    def effect(self) -> float:
        before, now = (math.asin(math.sqrt(min(share, 1))) for share in (self.expected, self.found))
        return 2 * abs(now - before)

    def __str__(self) -> str:
        return f"{self.found:.0%} of the rows {self.what}, against {self.expected:.0%} before."


def findings(baseline: Baseline, measures: Measures, weights: Array) -> list[Finding]:
    """Return the largest change of each subject, the largest first."""
    budget, found = FALSE_ALARMS / (len(baseline.gauges) + len(baseline.marks) + 1), []
    for gauge in baseline.gauges:
        values = measures.gauges[Subject(gauge.signal, gauge.column)]
        if (given := weights * ~np.isnan(values)).any():
            tails = list(_tails(gauge, values, given / given.sum()))
            found += _telling(tails, gauge.rows, _telling_rows(given[given > 0]), budget)
    rows, weights = _telling_rows(weights), weights / weights.sum()
    for marks in baseline.marks:
        own = measures.marks[Subject(marks.signal, marks.column)]
        if marks.signal == signals.EMBEDDINGS:
            found += _telling([_crowding(marks, own, weights)], baseline.rows, rows, budget)
            continue
        largest = _telling(list(_mark_shares(marks, own, weights)), baseline.rows, rows, budget)
        if marks.signal == signals.LABELS and not largest and all(len(each) == 1 for each in own):
            largest = _label_mix(marks, own, weights, baseline.rows, rows)
        found += largest
    return sorted(found, key=lambda each: -each.effect)


def _telling_rows(counts: Array) -> float:
    """If nearly all rows are one input, such as an empty text, that is no chance either."""
    return max(telling_rows(counts), min(float(counts.sum()), _FEWEST_TELLING_ROWS))


def _telling(candidates: list[Finding], rows_before: float, rows_now: float, budget: float) -> list[Finding]:
    before, now = round(rows_before), round(rows_now)

    def chance(each: Finding) -> float:
        shares = (each.expected, each.found)
        then, today = shares if each.found > each.expected else (1 - share for share in shares)
        hits, usual = round(today * now), _still_usual(min(max(then, 0), 1), each.subject.signal)
        return float(hypergeom.sf(hits - 1, before + now, hits + round(usual * before), now))

    large = [
        each
        for each in candidates
        if each.effect >= _LEAST_EFFECT and abs(each.found - each.expected) >= _LEAST_GAP
    ]
    sure = [each for each in large if chance(each) <= budget / len(candidates)]
    # A rise has rows to show, and usually explains the falls.
    return sorted(sure, key=lambda each: (each.found < each.expected, -each.effect))[:1]


def _still_usual(share: float, signal: str) -> float:
    if signal in (signals.CONFIDENCE, signals.UNKNOWN_WORDS, signals.EMBEDDINGS, signals.OUT_OF_SCOPE):
        return float(norm.cdf(norm.ppf(share) + _USUAL_SHIFT))
    return math.sin(math.asin(math.sqrt(share)) + _USUAL_EFFECT / 2) ** 2


def _tails(gauge: Gauge, values: Array, weights: Array) -> Iterator[Finding]:
    for sign, limits, wording in zip((1, -1), (gauge.below, gauge.above), _GAUGES[gauge.signal], strict=True):
        order = np.argsort(sign * values, kind="stable")
        for limit, expected in limits if wording else []:
            rows = order[sign * values[order] < sign * limit]
            what = str(wording).format(limit=limit, column=gauge.column)
            what = what.replace("over 0% unknown words", "an unknown word")
            found = max(float(weights[rows].sum()), expected)  # A fall here is a rise of the other tail.
            yield Finding(Subject(gauge.signal, gauge.column), what, expected, found, rows)


def _mark_shares(marks: Marks, own: list[set[str]], weights: Array) -> Iterator[Finding]:
    values = {}
    if marks.signal == signals.FIELD:
        values, own = {hashed(value): value for value in set().union(*own)}, as_common(own, marks.shares)
    shares = shares_of(own, weights)
    for name in sorted(shares.keys() | marks.shares.keys()):
        expected, found = marks.shares.get(name, 0), shares.get(name, 0)
        if marks.signal == signals.OUT_OF_SCOPE or name == RARE:
            found = max(found, expected)
        value = f"{values[name][:40]!r}" if name in values else "a certain common value"
        what = {
            signals.LABELS: f"get the label {name[:60]!r}",
            signals.OUT_OF_SCOPE: "are out of scope",
            signals.CHARACTERS: f"have {name!r}" if len(name) == 1 else f"have {name}",
            signals.MISSING: f"have no value in {marks.column!r}",
            signals.FIELD: f"have {'a rare or new value' if name == RARE else value} in {marks.column!r}",
        }[marks.signal]
        rows = np.flatnonzero([(name in each) == (found > expected) for each in own])
        yield Finding(Subject(marks.signal, marks.column), what, expected, found, rows)


def _crowding(marks: Marks, own: list[set[str]], weights: Array) -> Finding:
    """Each half of the rows chooses the centres that have gained most, and the other half measures them."""
    is_near, expected = np.zeros(len(own), bool), 0.0
    for half in (0, 1):
        shares = shares_of(own[1 - half :: 2], 2 * weights[1 - half :: 2])
        gains = {centre: share - marks.shares.get(centre, 0) for centre, share in shares.items()}
        crowded = sorted(gains, key=gains.__getitem__, reverse=True)[:_CROWDED_CENTRES]
        is_near[half::2] = [not each.isdisjoint(crowded) for each in own[half::2]]
        expected += float(weights[half::2].sum()) * sum(marks.shares.get(centre, 0) for centre in crowded)
    what, found = "are on a few topics, as these examples are", max(float(is_near @ weights), expected)
    return Finding(Subject(signals.EMBEDDINGS), what, expected, found, np.flatnonzero(is_near))


def _label_mix(marks: Marks, own: list[set[str]], weights: Array, before: float, now: float) -> list[Finding]:
    """Among many labels, no single one need change much. So see how many rows have moved in all."""
    shares = shares_of(own, weights)
    names = np.array(sorted(shares.keys() | marks.shares.keys()), object)
    expected, found = (np.array([each.get(name, 0) for name in names]) for each in (marks.shares, shares))
    pooled, random = before * expected + now * found, np.random.default_rng(0)
    draws = [
        random.multinomial(round(rows), pooled / pooled.sum(), _DRAWS) / round(rows) for rows in (before, now)
    ]
    by_chance, gains = (draws[1] - draws[0]).clip(0).sum(axis=1), (found - expected).clip(0)
    if gains.sum() - by_chance.mean() < max(_LEAST_MOVED, 4 * by_chance.std()):
        return []
    top = np.argsort(-gains, kind="stable")[: min(np.count_nonzero(gains), 5)]
    what = f"get one of the labels {', '.join(repr(name[:60]) for name in names[top])}"
    rows = np.flatnonzero([not each.isdisjoint(names[top]) for each in own])
    return [Finding(Subject(signals.LABELS), what, float(expected[top].sum()), float(found[top].sum()), rows)]
