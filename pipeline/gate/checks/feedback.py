"""Whether new feedback looks like people's corrections.

The champion is wrong on most such rows, so that says nothing. But when it errs, the true label is usually one
that it had thought of. A label that was sent at random, for another row or for all rows alike is not.
"""

import math

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.data.rows.split import PILE, SOURCE, has_origin
from chunkwise.pipeline.gate.checks.agreement import answers_of
from chunkwise.pipeline.gate.checks.chance import TO_DOUBT, is_beyond_chance
from chunkwise.pipeline.gate.comparison import Tested
from chunkwise.pipeline.gate.findings import Failed
from chunkwise.pipeline.gate.rivals import Contender
from chunkwise.pipeline.monitor.samples import FEWEST_ROWS, Sample, sample_of
from chunkwise.pipeline.targets.label_arrays import indicator

# Of the lead that true labels have over random ones. It is about the share of the corrections that is wrong.
_LOST_TO_HOLD, _LOST_TO_DOUBT = 0.6, 0.35
_BY_CHANCE = 0.5


def feedback_findings(tested: Tested, champion: Contender, new: Array) -> tuple[Failed, str]:
    """`new` has the numbers of the rows from feedback that the champion has not seen. Also return any doubt
    that is too weak to hold the run."""
    rows, labels = tested.rows, champion.model.labels
    if len(new) < FEWEST_ROWS or rows.kind.lacks(champion.model.kind):
        return {}, ""
    sample = sample_of(rows, new).within(labels)
    if len(sample) < FEWEST_ROWS:
        return {}, ""
    answered = champion.predictions(rows.kind, sample.inputs)
    usual = champion.predictions(rows.kind, _ordinary_rows(tested, sample).inputs)
    is_missed = indicator(sample.numbered(labels), len(labels)) & ~answered.given
    if is_missed.sum() < FEWEST_ROWS:
        return {}, ""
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
        beside = answers_of(champion, rows)
        return {"feedback_disagrees": tested.quoter.finding(sentence, worst_first, beside)}, ""
    is_doubtful = lost > _LOST_TO_DOUBT * lead and is_beyond_chance(lost, error, chance=TO_DOUBT)
    return {}, sentence if is_doubtful else ""


def _ordinary_rows(tested: Tested, feedback: Sample) -> Sample:
    """Prefer rows that nobody has chosen. If all come from feedback, the labels' ranks still tell."""
    rows, index = tested.rows, tested.rows.index()
    unseen = tested.numbers[has_origin(tested.index, SOURCE) & ~tested.is_picked]
    for numbers in (unseen, np.flatnonzero(has_origin(index, PILE))):
        if len(numbers) >= FEWEST_ROWS:
            return sample_of(rows, numbers)
    return feedback
