"""Compares a model with one champion, and runs every check that a person can accept."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.data.rows.split import REPLACED, is_feedback
from chunkwise.pipeline.gate.assessment import AcceptedChange, Comparison, Mending
from chunkwise.pipeline.gate.checks import FEWEST_TELLING_ROWS, NEW_ROW_CHECKS, one_label, several_labels
from chunkwise.pipeline.gate.checks.agreement import (
    Answered,
    Oddity,
    answers_of,
    flattery,
    picked_disagreement,
)
from chunkwise.pipeline.gate.checks.callers import caller_changes, routing_lost
from chunkwise.pipeline.gate.checks.chance import TELLING_SHARE, TO_DOUBT, is_beyond_chance
from chunkwise.pipeline.gate.checks.decided import change_after, waived_by
from chunkwise.pipeline.gate.checks.feedback import feedback_findings
from chunkwise.pipeline.gate.checks.harm import group_harm, reference_harm, refit_changes
from chunkwise.pipeline.gate.checks.input_changes import NewRows, input_changes
from chunkwise.pipeline.gate.checks.new_labels import (
    LookOrdinary,
    look_ordinary,
    unlearned_labels,
    unreal_labels,
)
from chunkwise.pipeline.gate.checks.row_changes import Relabelled, row_changes, vanished_group
from chunkwise.pipeline.gate.comparison import Paired, Tested, by_record, compare
from chunkwise.pipeline.gate.findings import Failed
from chunkwise.pipeline.gate.rivals import Champion, PastData
from chunkwise.pipeline.monitor.known_rows import KnownRows
from chunkwise.pipeline.monitor.measures import WORDS, Subject
from chunkwise.pipeline.monitor.profiles import SourceProfile
from chunkwise.pipeline.monitor.samples import Sample, sample_of
from chunkwise.pipeline.targets.label_arrays import has_several

_LOST_SHARE = 0.1  # of the champion's rows. If fewer are gone, today's rows cannot be a rewriting of them.
_MOST_CHAMPION_DROP = 0.1


class LabelChecks(NamedTuple):
    """The checks that depend on whether rows have one label or a list."""

    relabelled: Relabelled
    disagreement: Callable[[Answered], dict[str, Oddity]]
    usual_mix: Callable[[Sample, Champion], Array]
    # A new label may well be added to rows that are ordinary otherwise, and so may one label to many rows.
    look_ordinary: LookOrdinary = lambda *_: False
    burst: Callable[[Answered], Oddity | None] = lambda *_: None


_FOR_ONE = LabelChecks(
    one_label.relabelled, one_label.disagreement, one_label.usual_mix, look_ordinary, one_label.burst
)
_FOR_LISTS = LabelChecks(several_labels.relabelled, several_labels.disagreement, several_labels.usual_mix)


@dataclass(frozen=True)
class Judgement:
    comparison: Comparison
    paired: Paired | None
    failed: Failed
    doubt: str
    # Beside a champion that started from the labels' names, the rest does not apply.
    drawback: str = ""
    accepted_change: AcceptedChange | None = None
    new_rows: NewRows | None = None
    profile: SourceProfile | None = None  # of the newest data that today's continues
    mending: Mending | None = None


@dataclass(frozen=True)
class Night:
    """Today's model and rows beside one champion.

    `last_sound` is the newest version that lost to that champion without being held. Data is suspect only if
    it differs from both. So small corrections do not add up against an old champion, and a change that a
    person has accepted is not questioned again.
    """

    tested: Tested
    champion: Champion
    last_sound: PastData | None

    def judgement(self, tolerance: float) -> Judgement:
        tested, champion, newest = self.tested, self.champion, self.last_sound or self.champion
        comparison, paired = compare(tested, champion)
        earlier = newest.record.accepted_change
        # After a change such as a greeting, ordinary rows can pass for near-copies.
        is_unsteady = earlier or (newest.profile and Subject(WORDS) in newest.profile.unsteady)
        sample = sample_of(tested.rows, self._new.numbers) if is_unsteady else self._new.sample
        answered = self._answered(sample)
        waived = waived_by(earlier, answered)
        found = self._data_changes()
        if paired:
            found |= self._champion_dropped(comparison, paired) | group_harm(tested, comparison, paired)
        disagreement = self._disagreement(answered)
        failed = _without(found, waived)
        if NEW_ROW_CHECKS.isdisjoint(failed) or "champion_flattered" in disagreement:
            failed |= _without(disagreement, waived)
        if change := change_after(earlier, answered, {*found, *disagreement}, waived):
            comparison, paired = compare(tested, champion, has_changed=True)
        if self._is_rewritten(answered):
            comparison, paired = by_record(comparison, champion, tested), None
        of_feedback, doubt = feedback_findings(tested, champion, self._new_feedback)
        failed |= of_feedback | refit_changes(tested, champion)
        if not failed and comparison.passes(tolerance):
            failed = reference_harm(tested, champion, tolerance)
        failed |= caller_changes(tested, champion)
        if not doubt and "new_rows_disagree" not in waived:
            doubt = self._doubt(answered)
        drawback = routing_lost(tested.routing, champion)
        return Judgement(comparison, paired, failed, doubt, drawback, change, self._new, newest.profile)

    @cached_property
    def _is_comparable(self) -> bool:
        """If the two read other columns, all keys differ."""
        return self.tested.rows.kind.reads_the_same_as(self.champion.model.kind)

    @cached_property
    def _is_live(self) -> Array:
        return np.asarray(self.tested.rows.index()["sides"] != REPLACED)

    @cached_property
    def _is_known(self) -> dict[int, Array]:
        """Mark the rows that the champion had, and those that the last sound version had."""
        index, pasts = self.tested.rows.index(), filter(None, [self.champion, self.last_sound])
        return {past.version: past.rows.has(index) & self._is_live for past in pasts}

    @cached_property
    def _is_new(self) -> Array:
        return np.asarray(self._is_live & ~np.any(list(self._is_known.values()), axis=0))

    @cached_property
    def _new_feedback(self) -> Array:
        return np.flatnonzero(self._is_new & is_feedback(self.tested.rows.index()))

    @cached_property
    def _new_and_picked(self) -> tuple[Array, Array]:
        numbers = np.setdiff1d(np.flatnonzero(self._is_new), self._new_feedback, assume_unique=True)
        is_picked = np.isin(self.tested.rows.index()["keys"][numbers], self.tested.picked)
        return numbers[~is_picked], numbers[is_picked]

    @cached_property
    def _new(self) -> NewRows:
        return NewRows.of(self.tested.rows, self._new_and_picked[0])

    @property
    def _has_lost_rows(self) -> bool:
        return bool(self._is_known[self.champion.version].sum() < (1 - _LOST_SHARE) * len(self.champion.rows))

    def _answered(self, sample: Sample) -> Answered | None:
        checks = _checks_for(self.tested.known)
        if not self._is_comparable or checks is not _checks_for(self.champion.rows):
            return None  # Its record says nothing of these rows.
        return Answered.of(self.champion, self.tested.quoter, sample, checks.usual_mix)

    def _data_changes(self) -> Failed:
        failed = self._changes_since(self.champion)
        if failed and self.last_sound:
            also = self._changes_since(self.last_sound)
            failed = {check: finding for check, finding in failed.items() if check in also}
        checks = _checks_for(self.champion.rows, self.tested.known)
        return failed | unreal_labels(
            self.tested, self.champion, len(self._new.numbers), checks.look_ordinary
        )

    def _changes_since(self, past: PastData) -> Failed:
        tested = self.tested
        of_rows = row_changes(past, tested, self.champion, _checks_for(past.rows, tested.known).relabelled)
        if self._is_comparable and not of_rows:
            of_rows = vanished_group(past, tested, self.champion)
        return input_changes(past, self._new, self._is_known[past.version], tested.quoter) | of_rows

    def _champion_dropped(self, comparison: Comparison, paired: Paired) -> Failed:
        """Unlike the checks of the new rows, this one also sees what has happened to the known rows."""
        champion = self.champion
        if is_feedback(self.tested.index).any():  # Its record does not apply to such rows.
            return {}
        recall = comparison.champion_recall
        right, rows = np.array([recall.get(each, (0, 0)) for each in champion.model.labels]).T
        if min(rows.sum(), champion.record.unseen_rows) < FEWEST_TELLING_ROWS:
            return {}
        actual = right.sum() / rows.sum()
        expected, error = champion.expected_recall(rows / rows.sum(), actual, rows.sum())
        if not (expected - actual > _MOST_CHAMPION_DROP and is_beyond_chance(expected - actual, error)):
            return {}
        sentence = (
            f"The champion, version {champion.version}, scores {actual:.1%} on today's rows, far below its "
            f"recorded {expected:.1%}: their labels or their inputs may be wrong."
        )
        wrong = paired.take(~paired.old.correct)
        worst_first = wrong.numbers[np.argsort(-wrong.old.loss, kind="stable")]
        beside = answers_of(champion, self.tested.rows)
        return {"champion_dropped": self.tested.quoter.finding(sentence, worst_first, beside)}

    def _disagreement(self, answered: Answered | None) -> Failed:
        if answered:
            if flattered := flattery(answered, self._has_lost_rows):
                return {"champion_flattered": answered.finding(flattered, self._new.numbers)}
            if found := _checks_for(self.tested.known).disagreement(answered):
                return {check: answered.finding(each, self._new.numbers) for check, each in found.items()}
        if not self._is_comparable:
            return {}
        return picked_disagreement(self.champion, self._new_and_picked[1], self.tested.quoter)

    def _doubt(self, answered: Answered | None) -> str:
        """On small data, a few rows can do harm before they are evidence enough to hold a run."""
        rows, checks = self.tested.rows, _checks_for(self.tested.known)
        if answered and self._new.count >= TELLING_SHARE * rows.counts.total:
            lenient = replace(answered, chance=TO_DOUBT)
            found = [*checks.disagreement(lenient).values(), checks.burst(lenient)]
            if found[0]:
                return found[0].sentence
        return unlearned_labels(self.tested, self.champion)

    def _is_rewritten(self, answered: Answered | None) -> bool:
        """Tell whether the champion has seen today's rows under other keys."""
        if not self._has_lost_rows:
            return False
        if self.last_sound:  # The rewriting may have been accepted earlier.
            unknown = np.flatnonzero(self._is_live & ~self._is_known[self.champion.version])
            answered = self._answered(NewRows.of(self.tested.rows, unknown).sample)
        return bool(answered and flattery(answered, True))


def _checks_for(*data: KnownRows) -> LabelChecks:
    return _FOR_LISTS if any(has_several(each.arrays["labels"]) for each in data) else _FOR_ONE


def _without(failed: Failed, checks: set[str]) -> Failed:
    return {check: finding for check, finding in failed.items() if check not in checks}
