"""Whether the champion does as well on the new rows as it did on its own test rows.

A night's rows are few among today's test rows, so these checks look at the new rows alone, of every side.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.core.arrays import Array, effective_rows
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.gate.checks import FEWEST_TELLING_ROWS
from chunkwise.pipeline.gate.checks.chance import TO_HOLD, Share, are_telling, is_beyond_chance, shares_differ
from chunkwise.pipeline.gate.findings import Cells, Failed, Finding, Quoter, first_then, shown_labels
from chunkwise.pipeline.gate.rivals import Champion, Contender
from chunkwise.pipeline.monitor.samples import FEWEST_ROWS, Sample, sample_of
from chunkwise.pipeline.targets.label_arrays import indicator, pairs_of
from chunkwise.pipeline.targets.predictions import Scores

MOST_SKILL_LOST = 0.6  # of the champion's lead in log loss over the baseline
_MOST_POINTS_LOST, _MOST_SHARE_LOST = 0.15, 0.25  # of what its record predicts. Either one is too much.


class Agreement(NamedTuple):
    """The share of some rows' labels that the champion finds, beside the share that was to be expected."""

    actual: float
    expected: float
    error: float  # the standard error between the two

    def falls_short(self, chance: float = TO_HOLD) -> bool:
        lost = self.expected - self.actual
        is_large = lost > min(_MOST_POINTS_LOST, _MOST_SHARE_LOST * self.expected)
        return is_large and is_beyond_chance(lost, self.error, chance=chance)


class Oddity(NamedTuple):
    sentence: str
    rows: Array  # those of the sample that show it, the clearest first
    column: str | None = None


@dataclass(frozen=True)
class Answered:
    """Rows that the champion has not seen, of labels that it knows, with its answers."""

    champion: Champion
    quoter: Quoter
    sample: Sample
    probabilities: Array  # without any class weights
    scores: Scores  # Their labels are positions among the champion's.
    weights: Array  # They add up to 1.
    chance: float = TO_HOLD  # how unlikely a change must be for a check to find it

    @classmethod
    def of(
        cls, champion: Champion, quoter: Quoter, sample: Sample, weigh: Callable[[Sample, Champion], Array]
    ) -> "Answered | None":
        """Return None if there are too few such rows, or its record has too few to compare with."""
        model, rows = champion.model, quoter.rows
        sample = sample.take(~champion.rows.saw(rows.index(), sample.numbers)).within(model.labels)
        has_record = champion.record.unseen_rows >= FEWEST_TELLING_ROWS
        if not (has_record and are_telling(len(sample), rows.counts.total)) or rows.kind.lacks(model.kind):
            return None
        predictions = champion.predictions(rows.kind, sample.inputs)
        true, weights = model.target.shaped(sample.numbered(model.labels)), weigh(sample, champion)
        scores = model.target.score(predictions.logs, predictions.given, true, sample.weights)
        return cls(champion, quoter, sample, predictions.chances, scores, weights / weights.sum())

    @property
    def labels(self) -> list[str]:
        return self.champion.model.labels

    @cached_property
    def usual_shares(self) -> Array:
        """Return each label's share of the champion's own rows."""
        shares = self.champion.rows.label_shares()
        return np.array([shares[label] for label in self.labels])

    def has_moved(self, label: int, share: float, rows: float) -> bool:
        """Tell whether this share of so many rows differs from the label's usual one beyond chance."""
        usual = Share(self.usual_shares[label], len(self.champion.rows))
        return shares_differ(usual, Share(share, rows), len(self.labels), self.chance)

    @cached_property
    def agreement(self) -> Agreement:
        count, (rows, labels) = len(self.labels), pairs_of(self.scores.true)
        if not len(rows):
            return Agreement(0.0, 0.0, 0.0)
        weights = self.weights[rows] / self.weights[rows].sum()
        actual = float(indicator(self.scores.predicted, count)[rows, labels] @ weights)
        shares = np.bincount(labels, weights, count)
        return Agreement(actual, *self.champion.expected_recall(shares, actual, effective_rows(weights)))

    def for_mix(self, weights: Array) -> Array:
        """Return its probabilities if it knew the mix of labels that these weights give the rows."""
        mix = np.bincount(self.scores.true, weights, len(self.labels))
        adjusted = self.probabilities * mix / (weights @ self.probabilities).clip(1e-9)
        return np.asarray(adjusted / adjusted.sum(axis=1, keepdims=True).clip(1e-30))

    def worst_rows(self, among: Array | bool = True) -> Array:
        """Return the numbers of the rows whose labels it doubts most."""
        return np.asarray(self.sample.numbers[np.argsort(-self.scores.loss * among, kind="stable")])

    def finding(self, oddity: Oddity, numbers: Array) -> Finding:
        """`numbers` are all the rows that the sample stands for."""
        beside = self.quoter.cells_of(oddity.column) | answers_of(self.champion, self.quoter.rows)
        return self.quoter.finding(oddity.sentence, first_then(oddity.rows, numbers), beside)


def answers_of(champion: Contender, rows: Rows) -> dict[str, Cells]:
    """Return a column of its answers, to show beside the labels."""
    model = champion.model

    def cells(numbers: Array) -> list[str]:
        parts = rows.gather(numbers).in_parts(model.kind.rows_at_once)
        found = (champion.predictions(rows.kind, part).answers for part in parts)
        return [cell for answers in found for cell in shown_labels(answers, model.labels)]

    return {"champion's answer": cells}


def shortfall(answered: Answered) -> Oddity | None:
    if not (agreement := answered.agreement).falls_short(answered.chance):
        return None
    sentence = (
        f"The champion, version {answered.champion.version}, finds {agreement.actual:.1%} of the new rows' "
        f"labels, far below its recorded {agreement.expected:.1%}: their labels or their inputs may be wrong."
    )
    return Oddity(sentence, answered.worst_rows())


def picked_disagreement(champion: Champion, numbers: Array, quoter: Quoter) -> Failed:
    """Its record does not apply to the hard rows that `suggest` picked, so go by its own probabilities."""
    model, sample = champion.model, sample_of(quoter.rows, numbers).within(champion.model.labels)
    sample = sample.take(np.array(list(map(bool, sample.all_labels)), bool))
    if len(sample) < FEWEST_ROWS:
        return {}
    predictions = champion.predictions(quoter.rows.kind, sample.inputs)
    at_best = np.arange(len(sample)), predictions.likeliest
    is_right = indicator(sample.numbered(model.labels), len(model.labels))[at_best]
    actual, expected = is_right.mean(), predictions.chances[at_best].mean()
    lost, error = expected - actual, math.sqrt(expected * (1 - expected) / len(sample))
    if not (lost > MOST_SKILL_LOST * expected and is_beyond_chance(lost, error)):
        return {}
    sentence = (
        f"The champion, version {champion.version}, is right on {actual:.1%} of the new rows that `suggest` "
        f"picked, where it expects {expected:.1%}: their labels may have slipped to other rows."
    )
    beside = answers_of(champion, quoter.rows)
    return {"new_rows_disagree": quoter.finding(sentence, sample.numbers[~is_right], beside)}


def flattery(answered: Answered, has_lost_rows: bool) -> Oddity | None:
    """Tell if the champion is so good on these rows that it must have seen them, in another form."""
    actual, expected, error = answered.agreement
    most_errors = 0.5 if has_lost_rows else 0.2
    if 1 - actual > most_errors * (1 - expected) or not is_beyond_chance(actual - expected, error):
        return None
    sentence = (
        f"The champion, version {answered.champion.version}, scores {actual:.1%} on the new rows, far above "
        f"its recorded {expected:.1%}: they are its own rows in another form, or its answers became their "
        "labels."
    )
    return Oddity(sentence, answered.sample.numbers)
