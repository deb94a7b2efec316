"""Compares a model with one champion, and runs every check that --accept-data-change turns off."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.data.rows.split import REPLACED
from chunkwise.pipeline.gate.assessment import Comparison
from chunkwise.pipeline.gate.checks import Failed, one_label, several_labels
from chunkwise.pipeline.gate.checks.agreement import Answered, flattery, picked_disagreement
from chunkwise.pipeline.gate.checks.callers import caller_changes, routing_drawback
from chunkwise.pipeline.gate.checks.columns import column_changes
from chunkwise.pipeline.gate.checks.input_changes import NewRows, input_changes
from chunkwise.pipeline.gate.checks.new_labels import LookOrdinary, look_ordinary, unreal_labels
from chunkwise.pipeline.gate.checks.row_changes import Relabelled, row_changes
from chunkwise.pipeline.gate.checks.scores import (
    champion_dropped,
    collapsed_recalls,
    reference_harm,
    refit_changes,
)
from chunkwise.pipeline.gate.comparison import Tested, by_record, compare
from chunkwise.pipeline.gate.rivals import Champion, PastData
from chunkwise.pipeline.monitor.known_rows import KnownRows
from chunkwise.pipeline.monitor.profiles import SourceProfile
from chunkwise.pipeline.monitor.samples import Quoter, Sample
from chunkwise.pipeline.targets.label_arrays import has_any, has_several

_LOST_SHARE = 0.1  # of the champion's rows. If fewer are gone, today's rows cannot be a rewriting of them.


class LabelChecks(NamedTuple):
    """The checks that depend on whether rows have one label or a list."""

    relabelled: Relabelled
    disagreement: Callable[[Answered, Quoter], Failed]
    usual_mix: Callable[[Sample, Champion], Array]
    look_ordinary: LookOrdinary


_FOR_ONE = LabelChecks(one_label.relabelled, one_label.disagreement, one_label.usual_mix, look_ordinary)
# A new label may well be added to rows that are ordinary otherwise.
_FOR_LISTS = LabelChecks(
    several_labels.relabelled, several_labels.disagreement, several_labels.usual_mix, lambda *_: False
)


@dataclass(frozen=True)
class Judgement:
    comparison: Comparison
    failed: Failed
    drawback: str
    new_rows: NewRows
    profile: SourceProfile | None  # of the newest data that today's continues


def judged_beside(
    tested: Tested, champion: Champion, last_sound: PastData | None, tolerance: float, quoter: Quoter
) -> Judgement:
    """`last_sound` is the newest version that lost to this champion without being held.

    Data is suspect only if it differs from both. So small corrections do not add up against an old
    champion, and a change that a person has accepted is not questioned again.
    """
    rows, index, comparison = tested.rows, tested.rows.index(), compare(tested, champion)
    pasts: list[PastData] = [champion, last_sound] if last_sound else [champion]
    is_live = index["sides"] != REPLACED
    is_known = [past.rows.has(index) & is_live for past in pasts]
    is_comparable = rows.kind.reads_the_same_as(champion.model.kind)  # Otherwise all keys differ.
    is_new, is_picked = is_live & ~np.any(is_known, axis=0), np.isin(index["keys"], tested.picked)
    new = NewRows.of(rows, np.flatnonzero(is_new & ~is_picked))

    def changes_since(number: int) -> Failed:
        relabelled = _checks_for(pasts[number].rows, tested.known).relabelled
        found = row_changes(pasts[number], tested.known, champion, quoter, relabelled)
        changed = input_changes(pasts[number], new, is_known[number], quoter)
        return column_changes(pasts[number], rows) | changed | found

    failed = changes_since(0)
    if failed and last_sound:
        also = changes_since(1)
        failed = {check: message for check, message in failed.items() if check in also}
    checks = _checks_for(champion.rows, tested.known)
    failed |= unreal_labels(champion, tested.scores, quoter, checks.look_ordinary)
    failed |= _score_changes(tested, comparison, champion, quoter)

    has_lost_rows = is_known[0].sum() < (1 - _LOST_SHARE) * len(champion.rows)
    answered = _answered(champion, tested, new.sample) if is_comparable else None
    if flattered := answered and flattery(answered, has_lost_rows):
        failed["champion_flattered"] = flattered + quoter.today(new.sample.numbers)
    elif answered and not failed:  # Any other check names the cause better.
        failed = checks.disagreement(answered, quoter)
    if is_comparable and not failed:
        failed = picked_disagreement(champion, np.flatnonzero(is_new & is_picked), quoter)
    if last_sound and has_lost_rows and is_comparable:  # The rewriting may have been accepted earlier.
        unknown = NewRows.of(rows, np.flatnonzero(is_live & ~is_known[0]))
        flattered = (answered := _answered(champion, tested, unknown.sample)) and flattery(answered, True)
    if flattered and has_lost_rows:  # The champion has seen today's test rows under other keys.
        comparison = by_record(comparison, champion, tested.intervals[tested.metric])

    failed |= refit_changes(tested.lineage.refit, tested.model.labels, champion.lineage.refit)
    if not failed and comparison.passes(tolerance):
        failed = reference_harm(tested.model, champion, tested.metric, tolerance, quoter)
    failed |= caller_changes(tested.model, tested.routing, champion)
    drawback = routing_drawback(tested.routing, champion)
    return Judgement(comparison, failed, drawback, new, pasts[-1].profile)


def _checks_for(*data: KnownRows) -> LabelChecks:
    return _FOR_LISTS if any(has_several(each.arrays["labels"]) for each in data) else _FOR_ONE


def _answered(champion: Champion, tested: Tested, sample: Sample) -> Answered | None:
    checks = _checks_for(tested.known)
    if checks is not _checks_for(champion.rows):  # Its record then says nothing of these rows.
        return None
    return Answered.of(champion, tested.rows, sample, checks.usual_mix)


def _score_changes(tested: Tested, comparison: Comparison, champion: Champion, quoter: Quoter) -> Failed:
    failed = {}
    if dropped := champion_dropped(comparison):
        answered = _answered(champion, tested, NewRows.of(tested.rows, tested.numbers).sample)
        failed["champion_dropped"] = dropped + (quoter.today(answered.worst_rows()) if answered else "")
    if collapsed := collapsed_recalls(comparison):
        missed: Array = ~tested.scores.correct & has_any(
            tested.scores.true, map(tested.rows.labels.index, collapsed)
        )
        losses = "; ".join(list(collapsed.values())[:5])
        failed["recall_collapsed"] = f"Recall collapsed: {losses}.{quoter.today(tested.numbers[missed])}"
    return failed
