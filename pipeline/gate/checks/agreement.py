"""Whether the champion does as well on the new rows as it did on its own test rows.

A night's rows are few among today's test rows, so these checks look at the new rows alone, of every side.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from chunkwise.pipeline.core.arrays import Array, effective_rows
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.gate.assessment import ROUNDING
from chunkwise.pipeline.gate.checks import FEWEST_TELLING_ROWS, STANDARD_ERRORS, Failed
from chunkwise.pipeline.gate.rivals import Champion
from chunkwise.pipeline.monitor.samples import FEWEST_ROWS, Quoter, Sample, sample_of
from chunkwise.pipeline.targets.label_arrays import indicator, pairs_of
from chunkwise.pipeline.targets.predictions import Scores

MOST_SKILL_LOST = 0.6  # of the champion's lead in log loss over the baseline
STRICT_ERRORS = 3.5


@dataclass(frozen=True)
class Answered:
    """Rows that the champion has not seen, of labels that it knows, with its answers."""

    champion: Champion
    sample: Sample
    probabilities: Array  # without any class weights
    scores: Scores  # Their labels are positions among the champion's.
    weights: Array  # They add up to 1.

    @classmethod
    def of(
        cls, champion: Champion, rows: Rows, sample: Sample, weigh: Callable[[Sample, Champion], Array]
    ) -> "Answered | None":
        """Return None if there are too few such rows, or its record has too few to compare with."""
        model, known = champion.model, set(champion.model.labels)
        is_seen = champion.rows.saw(rows.index(), sample.numbers)
        sample = sample.take(~is_seen & np.array([known.issuperset(own) for own in sample.all_labels], bool))
        is_enough = len(sample) >= FEWEST_ROWS and champion.record.unseen_rows >= FEWEST_TELLING_ROWS
        if not is_enough or rows.kind.lacks(model.kind):
            return None
        predictions = champion.predictions(rows.kind, sample)
        true, weights = model.target.shaped(sample.numbered(model.labels)), weigh(sample, champion)
        scores = model.target.score(predictions.logs, predictions.given, true, sample.weights)
        return cls(champion, sample, predictions.chances, scores, weights / weights.sum())

    def accuracies(self) -> tuple[float, float, float]:
        """Return the share of these rows' labels that it finds, the share that its record predicts, and the
        standard error between them."""
        count, (rows, labels) = len(self.champion.model.labels), pairs_of(self.scores.true)
        if not len(rows):
            return 0.0, 0.0, 0.0
        weights = self.weights[rows] / self.weights[rows].sum()
        actual = float(indicator(self.scores.predicted, count)[rows, labels] @ weights)
        shares = np.bincount(labels, weights, count)
        return actual, *self.champion.expected_recall(shares, actual, effective_rows(weights))

    def for_mix(self, weights: Array) -> Array:
        """Return its probabilities if it knew the mix of labels that these weights give the rows."""
        mix = np.bincount(self.scores.true, weights, len(self.champion.model.labels))
        adjusted = self.probabilities * mix / (weights @ self.probabilities).clip(1e-9)
        return np.asarray(adjusted / adjusted.sum(axis=1, keepdims=True).clip(1e-30))

    def worst_rows(self, among: Array | bool = True) -> Array:
        """Return the numbers of the rows whose labels it doubts most."""
        return np.asarray(self.sample.numbers[np.argsort(-self.scores.loss * among, kind="stable")])


def picked_disagreement(champion: Champion, numbers: Array, quoter: Quoter) -> Failed:
    """Its record does not apply to the hard rows that `suggest` picked, so go by its own probabilities."""
    model, sample = champion.model, sample_of(quoter.rows, numbers)
    sample = sample.take(
        np.array([bool(own) and set(own) <= set(model.labels) for own in sample.all_labels], bool)
    )
    if len(sample) < FEWEST_ROWS:
        return {}
    predictions = champion.predictions(quoter.rows.kind, sample)
    at_best = np.arange(len(sample)), predictions.likeliest
    is_right = indicator(sample.numbered(model.labels), len(model.labels))[at_best]
    actual, expected = is_right.mean(), predictions.chances[at_best].mean()
    error = math.sqrt(expected * (1 - expected) / len(sample))
    if expected - actual <= max(MOST_SKILL_LOST * expected, STRICT_ERRORS * error):
        return {}
    message = (
        f"The champion, version {champion.version}, is right on {actual:.1%} of the new rows that `suggest` "
        f"picked, where it expects {expected:.1%}: their labels may have slipped to other rows."
    )
    return {"new_rows_disagree": message + quoter.today(sample.numbers[~is_right])}


def flattery(answered: Answered, has_lost_rows: bool) -> str | None:
    """Tell if the champion is so good on these rows that it must have seen them, in another form."""
    actual, expected, error = answered.accuracies()
    most_errors, least_lead = (0.5, STANDARD_ERRORS) if has_lost_rows else (0.2, STRICT_ERRORS)
    if 1 - actual > most_errors * (1 - expected) or actual - expected <= max(least_lead * error, ROUNDING):
        return None
    return (
        f"The champion, version {answered.champion.version}, scores {actual:.1%} on the new rows, far above "
        f"its recorded {expected:.1%}. Either they are its own rows in another form, or its answers became "
        "their labels."
    )
