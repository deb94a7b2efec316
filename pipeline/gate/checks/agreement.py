"""Whether the champion does as well on the new rows as it did on its own test rows.

A night's rows are few among today's test rows, so these checks look at the new rows alone, of every side.
"""

import math
from dataclasses import dataclass

import numpy as np

from chunkwise.pipeline.core.arrays import Array, effective_rows
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.gate.champion import Champion
from chunkwise.pipeline.gate.checks import (
    FEWEST_TELLING_ROWS,
    FOLLOWED_SHARE,
    MOST_ODDS_RATIO,
    STANDARD_ERRORS,
    Failed,
)
from chunkwise.pipeline.gate.checks.several_labels import AnsweredSets
from chunkwise.pipeline.gate.comparison import ROUNDING
from chunkwise.pipeline.monitor.profiles import FEWEST_ROWS, balanced
from chunkwise.pipeline.monitor.samples import Quoter, Sample, sample_of

MOST_ACCURACY_LOST = 0.15
MOST_SKILL_LOST = 0.6  # of the champion's lead in log loss over the baseline
_STRICT_ERRORS = 3.5


@dataclass(frozen=True)
class Answered:
    """Rows that the champion has not seen, of labels that it knows, with its answers."""

    champion: Champion
    sample: Sample
    probabilities: Array  # without any class weights
    correct: Array
    true: Array  # positions among its labels
    weights: Array  # They give the labels the shares that they had for the champion, and add up to 1.

    @classmethod
    def of(cls, champion: Champion, rows: Rows, sample: Sample) -> "Answered | None":
        """Return None if there are too few such rows, or its record has too few to compare with."""
        model, index = champion.model, rows.index()
        position = {label: number for number, label in enumerate(model.labels)}
        is_seen = champion.rows.saw({name: array[sample.numbers] for name, array in index.items()})
        sample = sample.take(~is_seen & np.array([label in position for label in sample.labels], bool))
        is_enough = len(sample) >= FEWEST_ROWS and champion.record.rows >= FEWEST_TELLING_ROWS
        if not is_enough or rows.kind.lacks(model.kind):
            return None
        predictions = model.predictions(rows.kind.narrowed(sample.inputs, model.kind.slots))
        true = np.array([position[label] for label in sample.labels])
        weights = balanced(sample, champion.rows.label_shares())
        return cls(
            champion,
            sample,
            predictions.chances,
            predictions.likeliest == true,
            true,
            weights / weights.sum(),
        )

    def accuracies(self) -> tuple[float, float, float]:
        """Return its accuracy here, the one that its record predicts, and the standard error between them."""
        actual = float(self.correct @ self.weights)
        shares = np.bincount(self.true, self.weights, len(self.champion.model.labels))
        return actual, *self.champion.expected_recall(shares, actual, effective_rows(self.weights))

    def for_mix(self, weights: Array) -> Array:
        """Return its probabilities if it knew the mix of labels that these weights give the rows."""
        mix = np.bincount(self.true, weights, len(self.champion.model.labels))
        adjusted = self.probabilities * mix / (weights @ self.probabilities).clip(1e-9)
        return np.asarray(adjusted / adjusted.sum(axis=1, keepdims=True).clip(1e-30))

    def worst_rows(self, among: Array | bool = True) -> Array:
        """Return the numbers of the rows whose labels it doubts most."""
        given = self.probabilities[np.arange(len(self.true)), self.true]
        return np.asarray(self.sample.numbers[np.argsort(np.where(among, given, 2), kind="stable")])


def disagreement(answered: Answered, quoter: Quoter) -> Failed:
    if found := _accuracy_lost(answered) or _label_lost(answered) or _mix_moved(answered):
        message, rows = found
    elif not quoter.rows.kind.is_plain_text and (message := _skill_lost(answered)):
        rows = answered.worst_rows()
    else:
        return {}
    return {"new_rows_disagree": f"{message}{quoter.today(rows)}"}


def picked_disagreement(champion: Champion, numbers: Array, quoter: Quoter) -> Failed:
    """Its record does not apply to the hard rows that `suggest` picked, so go by its own probabilities."""
    model, sample = champion.model, sample_of(quoter.rows, numbers)
    sample = sample.take(
        np.array([bool(own) and set(own) <= set(model.labels) for own in sample.all_labels], bool)
    )
    if len(sample) < FEWEST_ROWS:
        return {}
    predictions = model.predictions(quoter.rows.kind.narrowed(sample.inputs, model.kind.slots))
    is_right = np.array(
        [
            model.labels[best] in own
            for best, own in zip(predictions.likeliest, sample.all_labels, strict=True)
        ]
    )
    actual, expected = (
        is_right.mean(),
        predictions.chances[np.arange(len(sample)), predictions.likeliest].mean(),
    )
    error = math.sqrt(expected * (1 - expected) / len(sample))
    if expected - actual <= max(MOST_SKILL_LOST * expected, _STRICT_ERRORS * error):
        return {}
    message = (
        f"The champion, version {champion.version}, is right on {actual:.1%} of the new rows that `suggest` "
        f"picked, where it expects {expected:.1%}: their labels may have slipped to other rows."
    )
    return {"new_rows_disagree": message + quoter.today(sample.numbers[~is_right])}


def flattery(answered: Answered | AnsweredSets, has_lost_rows: bool) -> str | None:
    """Tell if the champion is so good on these rows that it must have seen them, in another form."""
    actual, expected, error = answered.accuracies()
    most_errors, least_lead = (0.5, STANDARD_ERRORS) if has_lost_rows else (0.2, _STRICT_ERRORS)
    if 1 - actual > most_errors * (1 - expected) or actual - expected <= max(least_lead * error, ROUNDING):
        return None
    return (
        f"The champion, version {answered.champion.version}, scores {actual:.1%} on the new rows, far above "
        f"its recorded {expected:.1%}. Either they are its own rows in another form, or its answers became "
        "their labels."
    )


def _accuracy_lost(answered: Answered) -> tuple[str, Array] | None:
    actual, expected, error = answered.accuracies()
    if expected - actual <= max(MOST_ACCURACY_LOST, _STRICT_ERRORS * error):
        return None
    message = (
        f"The champion, version {answered.champion.version}, scores {actual:.1%} on the new rows, far below "
        f"its recorded {expected:.1%}: their labels or their inputs may be wrong."
    )
    return message, answered.worst_rows()


def _label_lost(answered: Answered) -> tuple[str, Array] | None:
    for label, (right_then, rows_then) in answered.champion.record.recall.items():
        is_own = answered.sample.labels == label
        rows, right = int(is_own.sum()), int(answered.correct[is_own].sum())
        if rows < FEWEST_TELLING_ROWS or (then := right_then / rows_then) < 0.5 or right / rows > then / 4:
            continue
        both = (right + right_then) / (rows + rows_then)
        if then - right / rows > _STRICT_ERRORS * math.sqrt(both * (1 - both) * (1 / rows + 1 / rows_then)):
            message = (
                f"The champion agrees with only {right:,} of {rows:,} new rows of {label!r}, against "
                f"{then:.0%} before: their labels may be wrong."
            )
            return message, answered.worst_rows(is_own)
    return None


def _mix_moved(answered: Answered) -> tuple[str, Array] | None:
    """In a season, the inputs change with the labels, so the champion's answers follow the new mix."""
    labels, shares = answered.champion.model.labels, answered.champion.rows.label_shares()
    weights = answered.sample.weights / answered.sample.weights.sum()
    thens, nows = (
        np.array([shares[label] for label in labels]),
        np.bincount(answered.true, weights, len(labels)),
    )
    label, rows = int(np.abs(nows - thens).argmax()), effective_rows(weights)
    then, now, answers = thens[label], min(nows[label], 1), weights @ answered.probabilities
    low, high = sorted((then, now))
    # The arcsine steadies the variance, which matters for a rare label.
    is_beyond_chance = 2 * math.sqrt(rows) * (math.asin(high**0.5) - math.asin(low**0.5)) > 5
    is_large = high * (1 - low) >= MOST_ODDS_RATIO * low * (1 - high) and (
        len(labels) == 2 or high - low > 0.25
    )
    if not (is_beyond_chance and is_large):
        return None
    # The answers may follow with the label itself, however weakly, or with its neighbours.
    has_followed = (answers[label] - then) / (now - then) > FOLLOWED_SHARE or (
        now > then and answers[label] > 1.5 * then
    )
    if has_followed or (
        len(labels) > 2 and np.abs(answers - thens).sum() / 2 > FOLLOWED_SHARE * (high - low)
    ):
        return None
    message = (
        f"{now:.1%} of the new rows have the label {labels[label]!r}, against {then:.1%} before, though "
        "their inputs look as usual."
    )
    return message, answered.worst_rows()


def _skill_lost(answered: Answered) -> str:
    """Accuracy says little of a table, where the commonest label may always be the likeliest."""
    champion, weights = answered.champion, answered.weights
    record = champion.record
    # A season moves the mix of labels, and with it both losses. So each lead is taken with the mix known.
    mix = np.bincount(answered.true, weights, len(champion.model.labels))
    given = answered.for_mix(weights)[np.arange(len(weights)), answered.true].clip(1e-4)
    leads = np.log(given / mix[answered.true])
    mix_then = np.array([each.rows for each in record.recall.values()]) / record.rows
    baseline = min(record.baseline_loss, float(-mix_then @ np.log(mix_then)))
    then, now = baseline - record.test.of("log_loss"), float(leads @ weights)
    spread = math.sqrt((leads - now) ** 2 @ weights)
    error = spread * math.sqrt(1 / effective_rows(weights) + 1 / record.rows)
    if len(set(answered.true)) < 2 or then - now <= max(MOST_SKILL_LOST * then, STANDARD_ERRORS * error):
        return ""
    return (
        f"On the new rows, the champion's lead in log loss over the baseline is {now:.3f}, against its "
        f"recorded {then:.3f}: their labels or their inputs may be wrong."
    )
