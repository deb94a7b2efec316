"""Whether new feedback looks like people's corrections.

The champion is wrong on most such rows, so that says nothing. But when it errs, the true label is usually one
that it had thought of. A label that was sent at random, for another row or for all rows alike is not.
"""

import math
from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.data.rows.split import PILE, SOURCE, has_origin
from chunkwise.pipeline.gate.checks.chance import TO_DOUBT, is_beyond_chance
from chunkwise.pipeline.gate.comparison import Tested
from chunkwise.pipeline.gate.findings import Failed, Quoter, shown_labels
from chunkwise.pipeline.monitor.samples import FEWEST_ROWS, Sample, sample_of
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.targets.label_arrays import indicator
from chunkwise.pipeline.targets.predictions import Predictions

# Of the lead that true labels have over random ones. It is about the share of the corrections that is wrong.
_LOST_TO_HOLD, _LOST_TO_DOUBT = 0.6, 0.35
_BY_CHANCE = 0.5


class FeedbackFindings(NamedTuple):
    failed: Failed
    doubt: str = ""


def feedback_findings(tested: Tested, champion: Classifier, new: Array, quoter: Quoter) -> FeedbackFindings:
    """`new` has the numbers of the rows from feedback that the champion has not seen."""
    rows, known = tested.rows, set(champion.labels)
    if len(new) < FEWEST_ROWS or rows.kind.lacks(champion.kind):
        return FeedbackFindings({})

    def predictions_of(numbers: Array) -> Predictions:
        return champion.predictions(rows.kind.narrowed(rows.gather(numbers), champion.kind.slots))

    sample = sample_of(rows, new)
    sample = sample.take(np.array([known.issuperset(own) for own in sample.all_labels], bool))
    if len(sample) < FEWEST_ROWS:
        return FeedbackFindings({})
    answered, usual = predictions_of(sample.numbers), predictions_of(_ordinary_rows(tested, sample))
    is_missed = indicator(sample.numbered(champion.labels), len(champion.labels)) & ~answered.given
    if is_missed.sum() < FEWEST_ROWS:
        return FeedbackFindings({})
    # A label's standing is the share of the labels passed over on ordinary rows that were less likely.
    passed_over = np.sort(usual.chances[~usual.given])
    standings = np.searchsorted(passed_over, answered.chances[is_missed]) / len(passed_over)
    expected = np.average(np.linspace(0, 1, len(passed_over)), weights=passed_over + 1e-30)
    lead, lost = expected - _BY_CHANCE, expected - standings.mean()
    error = math.sqrt(1 / 12 / len(standings))  # as if they were spread evenly
    sentence = (
        f"The champion, version {champion.version}, had hardly thought of the labels that {len(standings):,} "
        f"new corrections give. They rank above {standings.mean():.0%} of the labels that it passes over. "
        f"Real ones would rank above {expected:.0%}, and random ones above {_BY_CHANCE:.0%}."
    )
    if lost > _LOST_TO_HOLD * lead and is_beyond_chance(lost, error):
        worst_first = sample.numbers[np.nonzero(is_missed)[0][np.argsort(standings, kind="stable")]]
        beside = {"champion's answer": lambda own: shown_labels(predictions_of(own).answers, champion.labels)}
        return FeedbackFindings({"feedback_disagrees": quoter.finding(sentence, worst_first, beside)})
    is_doubtful = lost > _LOST_TO_DOUBT * lead and is_beyond_chance(lost, error, chance=TO_DOUBT)
    return FeedbackFindings({}, sentence if is_doubtful else "")


def _ordinary_rows(tested: Tested, feedback: Sample) -> Array:
    """Prefer rows that nobody has chosen. If all come from feedback, the labels' ranks still tell."""
    rows, index = tested.rows, tested.rows.index()
    unseen = tested.numbers[has_origin(tested.index, SOURCE) & ~tested.is_picked]
    for numbers in (unseen, np.flatnonzero(has_origin(index, PILE))):
        if len(numbers) >= FEWEST_ROWS:
            return sample_of(rows, numbers).numbers
    return feedback.numbers
