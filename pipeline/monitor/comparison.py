"""Finds where rows differ from a profile, by enough to matter.

Nearly every difference is a share of the rows, before and now. Fisher's exact test tells it from chance. The
tests share one budget of false alarms, so a table with many columns raises no more of them than a text does.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from chunkwise.pipeline.core.arrays import Array, effective_rows
from chunkwise.pipeline.kinds.batches import first_match
from chunkwise.pipeline.monitor import measures as signals
from chunkwise.pipeline.monitor.measures import Measures, Subject
from chunkwise.pipeline.monitor.profiles import (
    HASHED,
    RARE,
    Gauge,
    Marks,
    Profile,
    as_stored,
    familiarity,
    hashed,
    shares_of,
    telling_rows,
)

# Ordinary traffic is a little unlike any test set, so chance starts from there. It is also less familiar to
# the model, by up to this many standard deviations, as test rows share threads with training rows.
_USUAL_EFFECT, _USUAL_SHIFT = 0.12, 0.4
_LEAST_MOVED = 0.12  # the share of the rows that have moved between labels, beyond what chance moves
_FEWEST_TELLING_ROWS = 50
_DRAWS, _CROWDED_CENTRES = 500, 8
_ONE_WORD = 0.6  # One word counts for less, because words come and go with the topics.
_NEWLY_COMMON = 0.2  # A word or category that the profile lacks is looked at from this share of the rows.
_LEAST_FAMILIAR = 0.3  # Where fewer were common ones, as among ids, their loss says nothing.

# What the rows below a limit are like, and those above it. None where that is no cause for worry.
_GAUGES = {
    signals.CONFIDENCE: ("get a doubtful answer", None),
    signals.EMBEDDINGS: ("are unlike the training rows to the encoder", None),
    signals.UNKNOWN_WORDS: (None, "have over {limit:.0%} unknown words"),
    signals.LENGTH: ("have under {limit:,.0f} characters", "have over {limit:,.0f} characters"),
    signals.BRIGHTNESS: ("are darker than {limit:.0f} of 255", "are brighter than {limit:.0f} of 255"),
    signals.CONTRAST: ("have a contrast under {limit:.0f}", "have a contrast over {limit:.0f}"),
    signals.FIELD: ("have {column!r} under {limit:.6g}", "have {column!r} over {limit:.6g}"),
    signals.FEATURE_COUNT: ("have under {limit:,.0f} features", "have over {limit:,.0f} features"),
}


class Thresholds(NamedTuple):
    """A difference counts if it reaches all of these."""

    gap: float  # between the two shares
    effect: float = 0  # Cohen's h
    odds_ratio: float | None = None  # of having a mark
    rows: float = 0  # that have a value for a gauge
    false_alarms: float | None = None  # With None, the gap must be wide enough to rule chance out.
    minds_emptied_tails: bool = False  # whether a fall counts too, and not only the other tail's rise


class Difference(NamedTuple):
    subject: Subject
    what: str  # It completes "20% of the rows …".
    expected: float
    found: float
    rows: Array  # the ones that show it, the clearest first
    weight: float = 1  # of its gap
    whole: str = "rows"  # what the shares are of

    @property
    def effect(self) -> float:
        before, now = (math.asin(math.sqrt(min(share, 1))) for share in (self.expected, self.found))
        return 2 * abs(now - before)

    def __str__(self) -> str:
        return f"{self.found:.0%} of the {self.whole} {self.what}, against {self.expected:.0%} before"


def differences(
    profile: Profile, measures: Measures, weights: Array, least: Thresholds, may_quote: bool = True
) -> list[Difference]:
    """Return the largest difference in each subject that both have, the largest first."""
    budget = least.false_alarms and least.false_alarms / (len(profile.gauges) + len(profile.marks) + 1)
    columns, found = [each.column for each in measures.marks if each.column], []

    def measured(each: Gauge | Marks) -> Subject:
        """A column's name may be spelled in another case."""
        return Subject(each.signal, each.column and (first_match(columns, [each.column]) or each.column))

    def largest(candidates: list[Difference], before: float, now: float) -> list[Difference]:
        large = [
            each
            for each in candidates
            if each.weight * abs(each.found - each.expected) >= least.gap and each.effect >= least.effect
        ]
        if budget:
            large = [each for each in large if _chance(each, before, now) <= budget / len(candidates)]
        # A rise has rows to show, and usually explains the falls.
        return sorted(large, key=lambda each: (each.found < each.expected, -each.effect))[:1]

    for gauge in profile.gauges:
        if (values := measures.gauges.get(measured(gauge))) is None:
            continue
        if (given := weights * ~np.isnan(values)).any() and effective_rows(given) >= least.rows:
            tails = list(_tails(gauge, values, given / given.sum(), least))
            found += largest(tails, gauge.rows, _telling_rows(given[given > 0]))
    rows, weights = _telling_rows(weights), weights / weights.sum()
    for marks in profile.marks:
        if (own := measures.marks.get(measured(marks))) is None:
            continue
        if marks.signal == signals.EMBEDDINGS:
            found += largest([_crowding(marks, own, weights)], profile.rows, rows)
            continue
        moved = largest(list(_mark_shares(marks, own, weights, least, may_quote)), profile.rows, rows)
        if marks.signal == signals.LABELS and not moved and all(len(each) == 1 for each in own):
            moved = _label_mix(marks, own, weights, profile.rows, rows)
        found += moved
    return sorted(found, key=lambda each: -each.effect)


def are_far(first: Array | float, second: Array | float, odds_ratio: float) -> Array:
    """Tell whether the odds of two shares differ by more than this factor."""
    low, high = np.minimum(first, second), np.maximum(first, second)
    return np.asarray(high * (1 - low) > odds_ratio * low * (1 - high))


def chance_of_so_many(hits: int, rows: int, other_hits: int, other_rows: int) -> float:
    """Return how often the first rows would have so many of all the hits by chance (Fisher's exact test)."""
    from scipy.stats import hypergeom  # It is slow to import, and most runs never get here.

    return float(hypergeom.sf(hits - 1, rows + other_rows, hits + other_hits, rows))


def _telling_rows(counts: Array) -> float:
    """If nearly all rows are one input, such as an empty text, that is no chance either."""
    return max(telling_rows(counts), min(float(counts.sum()), _FEWEST_TELLING_ROWS))


def _chance(difference: Difference, rows_before: float, rows_now: float) -> float:
    before, now, shares = round(rows_before), round(rows_now), (difference.expected, difference.found)
    then, today = shares if difference.found > difference.expected else (1 - share for share in shares)
    hits, usual = round(today * now), _still_usual(min(max(then, 0), 1), difference.subject.signal)
    return chance_of_so_many(hits, now, round(usual * before), before)


def _still_usual(share: float, signal: str) -> float:
    if signal in (signals.CONFIDENCE, signals.UNKNOWN_WORDS, signals.EMBEDDINGS, signals.OUT_OF_SCOPE):
        return float(ndtr(ndtri(share) + _USUAL_SHIFT))
    return math.sin(math.asin(math.sqrt(share)) + _USUAL_EFFECT / 2) ** 2


def _tails(gauge: Gauge, values: Array, weights: Array, least: Thresholds) -> Iterator[Difference]:
    for sign, limits, wording in zip((1, -1), (gauge.below, gauge.above), _GAUGES[gauge.signal], strict=True):
        order = np.argsort(sign * values, kind="stable")
        for limit, expected in limits if wording else []:
            rows = order[sign * values[order] < sign * limit]
            what = str(wording).format(limit=limit, column=gauge.column)
            what = what.replace("over 0% unknown words", "an unknown word")
            found = float(weights[rows].sum())
            if not least.minds_emptied_tails:
                found = max(found, expected)
            rows = rows if found > expected else order[len(rows) :]
            yield Difference(Subject(gauge.signal, gauge.column), what, expected, found, rows)


def _mark_shares(
    marks: Marks, own: list[set[str]], weights: Array, least: Thresholds, may_quote: bool
) -> Iterator[Difference]:
    subject, values, is_hashed = Subject(marks.signal, marks.column), {}, marks.signal in HASHED
    if is_hashed:
        values = {hashed(value): repr(value[:40]) for value in set().union(*own)} if may_quote else {}
        own = as_stored(own, marks.shares)
    rows_with = defaultdict(list)
    for row, names in enumerate(own):
        for name in names:
            rows_with[name].append(row)
    shares = shares_of(own, weights)
    new = {name for name, share in shares.items() if share > _NEWLY_COMMON or not is_hashed}
    for name in sorted(new | marks.shares.keys()):
        expected, found = marks.shares.get(name, 0), shares.get(name, 0)
        if marks.signal == signals.OUT_OF_SCOPE or name == RARE:
            found = max(found, expected)
        value = "a rare or new value" if name == RARE else values.get(name, "a certain common value")
        what = {
            signals.LABELS: f"get the label {name[:60]!r}",
            signals.OUT_OF_SCOPE: "are out of scope",
            signals.CHARACTERS: f"have {name!r}" if len(name) == 1 else f"have {name}",
            signals.WORDS: f"have the word {value}" if name in values else "have a certain word",
            signals.MISSING: f"have no value in {marks.column!r}",
            signals.FIELD: f"have {value} in {marks.column!r}",
        }[marks.signal]
        rows = np.array(rows_with[name], int)
        rows = rows if found > expected else np.delete(np.arange(len(own)), rows)
        weight = _ONE_WORD if marks.signal == signals.WORDS else 1
        if least.odds_ratio is None or are_far(expected, found, least.odds_ratio):
            yield Difference(subject, what, expected, found, rows, weight)
    if marks.familiar > _LEAST_FAMILIAR:
        familiar = familiarity(own, marks.shares)
        if (now := float(familiar @ weights)) < marks.familiar / 2:
            whole = f"values in {marks.column!r}" if marks.column else "words"
            rows = np.flatnonzero(familiar <= now)
            # The gap that counts is the part of the familiar ones that is gone.
            yield Difference(subject, "are common ones", marks.familiar, now, rows, 1 / marks.familiar, whole)


def _crowding(marks: Marks, own: list[set[str]], weights: Array) -> Difference:
    """Each half of the rows chooses the centres that have gained most, and the other half measures them."""
    is_near, expected = np.zeros(len(own), bool), 0.0
    for half in (0, 1):
        shares = shares_of(own[1 - half :: 2], 2 * weights[1 - half :: 2])
        gains = {centre: share - marks.shares.get(centre, 0) for centre, share in shares.items()}
        crowded = sorted(gains, key=gains.__getitem__, reverse=True)[:_CROWDED_CENTRES]
        is_near[half::2] = [not each.isdisjoint(crowded) for each in own[half::2]]
        expected += float(weights[half::2].sum()) * sum(marks.shares.get(centre, 0) for centre in crowded)
    what, found = "are on a few topics, as these examples are", max(float(is_near @ weights), expected)
    return Difference(Subject(signals.EMBEDDINGS), what, expected, found, np.flatnonzero(is_near))


def _label_mix(
    marks: Marks, own: list[set[str]], weights: Array, before: float, now: float
) -> list[Difference]:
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
    return [
        Difference(Subject(signals.LABELS), what, float(expected[top].sum()), float(found[top].sum()), rows)
    ]
