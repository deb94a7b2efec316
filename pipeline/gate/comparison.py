"""Compares a new model with the champion, on the rows that neither has learned and the labels both know."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from msgspec import structs

from chunkwise.pipeline.core.arrays import Array, Arrays, is_among
from chunkwise.pipeline.data.rows.split import TEST, is_feedback
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.gate.assessment import Comparison, Recall
from chunkwise.pipeline.gate.findings import Cells, Quoter, shown_labels
from chunkwise.pipeline.gate.metric import on_rows
from chunkwise.pipeline.gate.rivals import Champion, Contender
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.metrics.calibration import Routing
from chunkwise.pipeline.metrics.scores import score
from chunkwise.pipeline.metrics.standard import LOSSES, Gain, Tally, metrics_of
from chunkwise.pipeline.metrics.uncertainty import intervals_of, paired_gain
from chunkwise.pipeline.monitor.known_rows import KnownRows
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.registry.version_files import Lineage
from chunkwise.pipeline.targets.predictions import Scores

FEWEST_FAIR_ROWS = 30  # Fewer are enough only if they are at least half of the test rows.
_ABOUT_AS_MANY, _FAR_FEWER, _HARDLY_ANY = 0.9, 2 / 3, 0.1  # shares of rows


@dataclass(frozen=True)
class Tested:
    """The new model on the rows that the gate goes by: the test rows and, where those are few, the rows that
    its training held out. A flood of copies counts once."""

    model: Classifier  # It has no class weights in its probabilities, and has not learned these rows.
    lineage: Lineage
    rows: Rows
    known: KnownRows
    numbers: Array
    scores: Scores
    routing: Routing | None
    metric: str  # that the gate goes by
    picked: Array  # the keys of the rows that `suggest` chose, for being hard
    quoter: Quoter  # of these rows

    @cached_property
    def index(self) -> Arrays:
        return {name: array[self.numbers] for name, array in self.rows.index().items()}

    @property
    def is_test(self) -> Array:
        return np.asarray(self.index["sides"] == TEST)

    @property
    def is_unseen(self) -> Array:
        return ~(self.is_test & self.known.saw(self.index))

    @property
    def is_picked(self) -> Array:
        return np.isin(self.index["keys"], self.picked)

    @property
    def is_typical(self) -> Array:
        """Tell for each row whether a record of recalls applies to it."""
        return ~(self.is_picked | is_feedback(self.index))


@dataclass(frozen=True)
class Paired:
    """What the new model and the champion make of the same rows."""

    numbers: Array  # They ascend.
    labels: list[str]  # The scores give their labels as positions in this list.
    new: Scores
    old: Scores

    def take(self, chosen: Array) -> "Paired":
        return Paired(self.numbers[chosen], self.labels, self.new.take(chosen), self.old.take(chosen))

    @property
    def newly_wrong(self) -> Array:
        """Return the numbers of the rows that only the champion has right, the clearest first."""
        return self._lost(self.new, self.old)

    @property
    def newly_right(self) -> Array:
        return self._lost(self.old, self.new)

    @property
    def answers(self) -> dict[str, Cells]:
        """Return both models' answers, to show beside the labels."""

        def cells(scores: Scores, numbers: Array) -> list[str]:
            return shown_labels(scores.predicted[np.searchsorted(self.numbers, numbers)], self.labels)

        return {"champion's answer": partial(cells, self.old), "new answer": partial(cells, self.new)}

    def _lost(self, loser: Scores, winner: Scores) -> Array:
        order = np.argsort(winner.loss - loser.loss, kind="stable")
        return np.asarray(self.numbers[order][(winner.correct & ~loser.correct)[order]])


def recall_counts(scores: Scores, labels: list[str]) -> dict[str, Recall]:
    rows, _, right = Tally.of(scores, len(labels)).counts()
    return {
        label: Recall(int(right[number]), int(rows[number]))
        for number, label in enumerate(labels)
        if rows[number]
    }


def compare(
    tested: Tested, champion: Contender, has_changed: bool = False
) -> tuple[Comparison, Paired | None]:
    """With too few fair rows, there is neither a `gain` nor a pair."""
    model, rows, scores = tested.model, tested.rows, tested.scores
    numbers, test, is_test = tested.numbers, tested.index, tested.is_test
    labels = rows.labels + sorted(set(champion.model.labels) - set(rows.labels))
    shared = set(model.labels) & set(champion.model.labels)
    ours, theirs = rows.kind, champion.model.kind
    lacking, notes = ours.lacks(theirs), champion.lineage.column_notes

    def as_the_champion_reads(chosen: Array) -> Iterator[Inputs]:
        return (ours.narrowed(part, theirs.slots) for part in rows.inputs_of(chosen))

    is_left_out = _left_out(tested, champion, has_changed)
    # With fewer than two labels in common there is nothing to choose among, so every row counts.
    is_narrowed = 2 <= len(shared) < len(labels)
    is_shared = np.ones(len(numbers), bool)
    if is_narrowed:
        positions = [at for at, each in enumerate(labels) if each in shared]
        is_shared = rows.target.can_judge(test["labels"], positions)
    fair = np.flatnonzero(~is_left_out & is_shared)
    result = Comparison(
        version=champion.version,
        metric=tested.metric,
        rows=len(fair),
        lacking_columns=lacking,
        lacks_only_leaks=bool(lacking and notes and set(lacking) <= set(notes.leaks)),
        rows_seen=int((is_left_out & is_test).sum()),
        rows_of_other_labels=int((~is_left_out & ~is_shared).sum()),
        new_labels=sorted(set(model.labels) - shared),
        lost_labels=sorted(set(champion.model.labels) - shared),
        mapped_labels=champion.mapped_labels,
        held_out_rows=int(np.count_nonzero(~is_test[fair])),
    )
    if lacking or len(fair) < min(FEWEST_FAIR_ROWS, is_test.sum() / 2):
        return result, None

    def on_fair_rows(which: Classifier, among: set[str] | None) -> Scores:
        inputs = rows.inputs_of if which is model else as_the_champion_reads
        return score(which, inputs(numbers[fair]), test["labels"][fair], labels, among, scores.weight[fair])

    new = new_among_shared = scores.take(fair)
    old = old_among_shared = on_fair_rows(champion.model, None)
    # A model with more labels has more ways to be wrong, so both choose among the shared ones.
    if is_narrowed:
        new_among_shared, old_among_shared = on_fair_rows(model, shared), on_fair_rows(champion.model, shared)
    paired = Paired(numbers[fair], labels, new_among_shared, old_among_shared.priced_as(new_among_shared))
    # The two rank the same label only if they have the same labels.
    label_count = len(model.labels) if model.labels == champion.model.labels else 0
    metric = on_rows(tested.metric, paired.new if label_count == 2 else None)
    is_latest = is_test[fair]
    if rows.split_rule.by != "key" and _are_decisive(metric, paired.take(is_latest)):
        fair, paired = fair[is_latest], paired.take(is_latest)
        new, old = new.take(is_latest), old.take(is_latest)
        metric = on_rows(metric, paired.new)
    earlier = champion.record.comparison if champion.record else None
    newer_rows, has_less_data = _data_beside(tested, champion)
    result = structs.replace(
        result,
        metric=metric,
        rows=len(fair),
        held_out_rows=int(np.count_nonzero(~is_test[fair])),
        model=metrics_of(paired.new, label_count),
        champion=metrics_of(paired.old, label_count),
        gain=paired_gain(metric, paired.new, paired.old),
        model_recall=recall_counts(new.take(~tested.is_picked[fair]), labels),
        champion_recall=recall_counts(old.take(~tested.is_picked[fair]), labels),
        champion_recorded_recall=champion.record.unseen_recall if champion.record else {},
        newer_rows=newer_rows,
        has_less_data=has_less_data,
        earlier_losses=earlier.losses if earlier and earlier.metric == metric else 0.0,
    )
    return result, paired


def _left_out(tested: Tested, champion: Contender, has_changed: bool) -> Array:
    """Mark the rows on which one of the two has an unfair start.

    A held-out answer comes from a model of fewer rows, so it is fair only beside another. But if the new rows
    have changed in kind, what the model has learned of that outweighs the handicap.
    """
    ours, theirs, is_test = tested.rows.kind, champion.model.kind, tested.is_test
    is_learned, keys = champion.rows.saw(tested.index), tested.index["keys"]
    if theirs.slots != ours.slots and not ours.lacks(theirs):  # Such a champion knew the rows by other keys.
        parts = tested.rows.inputs_of(tested.numbers)
        keys = np.concatenate([theirs.keys(ours.narrowed(part, theirs.slots)) for part in parts])
        is_learned |= champion.rows.saw({"keys": keys})
    is_held_out = is_learned & is_among(keys, champion.held_out)
    is_left_out = ~tested.is_unseen | np.where(is_test, is_learned, ~is_held_out)
    if has_changed:
        is_left_out &= is_test | is_learned
    # New feedback is mostly what this very champion got wrong, and it may be a flood of wrong labels.
    without_feedback = is_left_out | (is_feedback(tested.index) & ~champion.rows.has(tested.index))
    return np.asarray(without_feedback if np.sum(~without_feedback) >= FEWEST_FAIR_ROWS else is_left_out)


def _are_decisive(metric: str, latest: Paired) -> bool:
    """The latest rows are most like tomorrow's. Where they are clear, older rows must not drown them."""
    if not len(latest.numbers):
        return False
    gain = paired_gain(on_rows(metric, latest.new), latest.new, latest.old)
    return gain.low > 0 or gain.high < 0


def _data_beside(tested: Tested, champion: Contender) -> tuple[int, bool]:
    """Return a comparison's `newer_rows` and `has_less_data`."""
    kind = champion.rows.shared_key(tested.known.arrays, "events")
    before, now = champion.rows.facts(kind), tested.known.facts(kind)
    newer_rows = int(np.count_nonzero(~is_among(now, before)))
    times, newest = champion.rows.arrays.get("times"), tested.rows.newest_time
    is_older = times is not None and newest is not None and newest < times.max(initial=-np.inf)
    has_same_settings = not champion.record or champion.lineage.given in (None, tested.lineage.given)
    if has_same_settings and not is_older and len(now) >= _ABOUT_AS_MANY * len(before):
        return newer_rows, False
    return 0, len(now) < _FAR_FEWER * len(before) and newer_rows < _HARDLY_ANY * len(now)


def by_record(comparison: Comparison, champion: Champion, tested: Tested) -> Comparison:
    """Let the champion's recorded scores stand in for today's, where it has seen today's rows in another
    form. Its interval is taken to be as wide as the new model's."""
    if not comparison.model or champion.mapped_labels:  # A record for other labels would favour the model.
        return comparison
    record = champion.record.judged
    metric = comparison.metric if record.by_name().get(comparison.metric) is not None else "log_loss"
    interval = intervals_of(tested.scores, metrics_of(tested.scores, len(tested.model.labels)))[metric]
    lead, margin = comparison.model.lead_over(record, metric), (interval.high - interval.low) / math.sqrt(2)
    most = math.inf if metric in LOSSES else 1.0
    gain = Gain(lead, max(lead - margin, -most), min(lead + margin, most))
    return structs.replace(comparison, metric=metric, champion=record, gain=gain, is_by_record=True)
