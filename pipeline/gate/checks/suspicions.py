"""Runs every check that --accept-data-change turns off."""

from dataclasses import dataclass

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.data.rows.split import REPLACED
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.gate.champion import Champion, PastData
from chunkwise.pipeline.gate.checks import Failed
from chunkwise.pipeline.gate.checks.agreement import (
    Answered,
    disagreement,
    flattery,
    picked_disagreement,
)
from chunkwise.pipeline.gate.checks.champion_scores import champion_dropped, collapsed_recalls
from chunkwise.pipeline.gate.checks.column_changes import column_changes
from chunkwise.pipeline.gate.checks.input_changes import NewRows, input_changes
from chunkwise.pipeline.gate.checks.new_labels import unreal_labels
from chunkwise.pipeline.gate.checks.row_changes import row_changes
from chunkwise.pipeline.gate.checks.several_labels import AnsweredSets
from chunkwise.pipeline.gate.comparison import Comparison, Tested
from chunkwise.pipeline.monitor.samples import Quoter, Sample
from chunkwise.pipeline.targets.label_arrays import has_any

_LOST_SHARE = 0.1  # of the champion's rows. If fewer are gone, today's rows cannot be a rewriting of them.


@dataclass(frozen=True)
class Suspicions:
    failed: Failed
    new_rows: NewRows
    are_rows_rewritten: bool  # If so, the champion has seen today's test rows under other keys.


def suspicions_of(
    tested: Tested, comparison: Comparison, champion: Champion, last_sound: PastData | None, quoter: Quoter
) -> Suspicions:
    """`last_sound` is the newest version that lost to this champion without being held.

    Data is suspect only if it differs from both. So small corrections do not add up against an old
    champion, and a change that a person has accepted is not questioned again.
    """
    rows, index = tested.rows, tested.rows.index()
    pasts: list[PastData] = [champion, last_sound] if last_sound else [champion]
    is_live = index["sides"] != REPLACED
    is_known = [past.rows.has(index) & is_live for past in pasts]
    is_comparable = rows.kind.reads_the_same_as(champion.model.kind)  # Otherwise all keys differ.
    is_new = is_live & ~np.any(is_known, axis=0)
    new = NewRows.of(rows, np.flatnonzero(is_new & ~tested.is_picked))

    def changes_since(number: int) -> Failed:
        found = row_changes(pasts[number], tested.known, champion, quoter)
        return input_changes(pasts[number], new, is_known[number], quoter) | found

    failed = changes_since(0)
    if failed and last_sound:
        also = changes_since(1)
        failed = {check: message for check, message in failed.items() if check in also}
    failed |= unreal_labels(champion, tested.scores, quoter) | _score_changes(
        tested, comparison, champion, quoter
    )

    has_lost_rows = is_known[0].sum() < (1 - _LOST_SHARE) * len(champion.rows)
    answered = _answered(champion, rows, new.sample) if is_comparable else None
    if flattered := answered and flattery(answered, has_lost_rows):
        failed["champion_flattered"] = flattered + quoter.today(new.sample.numbers)
    elif answered and not failed:  # Any other check names the cause better.
        if isinstance(answered, AnsweredSets):
            failed = answered.disagreement(quoter)
        else:
            failed = disagreement(answered, quoter) or column_changes(answered, quoter)
    if is_comparable and not failed:
        failed = picked_disagreement(champion, np.flatnonzero(is_new & tested.is_picked), quoter)
    if last_sound and has_lost_rows and is_comparable:  # The rewriting may have been accepted earlier.
        unknown = NewRows.of(rows, np.flatnonzero(is_live & ~is_known[0]))
        flattered = (answered := _answered(champion, rows, unknown.sample)) and flattery(answered, True)
    return Suspicions(failed, new, bool(flattered and has_lost_rows))


def _answered(champion: Champion, rows: Rows, sample: Sample) -> Answered | AnsweredSets | None:
    if rows.multi_label != champion.model.multi_label:  # Its record then says nothing of these rows.
        return None
    return (AnsweredSets if rows.multi_label else Answered).of(champion, rows, sample)


def _score_changes(tested: Tested, comparison: Comparison, champion: Champion, quoter: Quoter) -> Failed:
    failed = {}
    if dropped := champion_dropped(comparison):
        answered = _answered(champion, tested.rows, NewRows.of(tested.rows, tested.numbers).sample)
        failed["champion_dropped"] = dropped + (quoter.today(answered.worst_rows()) if answered else "")
    if collapsed := collapsed_recalls(comparison):
        missed: Array = ~tested.scores.correct & has_any(
            tested.scores.true, map(tested.rows.labels.index, collapsed)
        )
        losses = "; ".join(list(collapsed.values())[:5])
        failed["recall_collapsed"] = f"Recall collapsed: {losses}.{quoter.today(tested.numbers[missed])}"
    return failed
