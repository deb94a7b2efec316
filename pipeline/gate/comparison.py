"""Compares a new model with the champion, on the test rows that neither has seen and the labels both know."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec import structs

from chunkwise.pipeline.core.arrays import Array, Arrays
from chunkwise.pipeline.core.intervals import Interval
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.gate.assessment import Comparison, Recall
from chunkwise.pipeline.gate.rivals import Champion
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.metrics.calibration import Routing
from chunkwise.pipeline.metrics.scores import score
from chunkwise.pipeline.metrics.standard import Gain, Tally, metrics_of
from chunkwise.pipeline.metrics.uncertainty import paired_gain
from chunkwise.pipeline.monitor.known_rows import KnownRows
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.registry.version_files import Lineage
from chunkwise.pipeline.targets.predictions import Scores

FEWEST_FAIR_ROWS = 30  # Fewer are enough only if they are at least half of the test rows.


@dataclass(frozen=True)
class Tested:
    """The new model on today's test rows, among which a flood of copies counts once."""

    model: Classifier  # without any class weights in its probabilities
    lineage: Lineage
    rows: Rows
    known: KnownRows
    numbers: Array
    scores: Scores
    routing: Routing | None
    metric: str  # that the gate goes by
    intervals: dict[str, Interval]  # of its scores
    picked: Array  # the keys of the rows that `suggest` chose, for being hard

    @cached_property
    def index(self) -> Arrays:
        return {name: array[self.numbers] for name, array in self.rows.index().items()}

    @property
    def is_typical(self) -> Array:
        """Tell for each test row whether a record of recalls applies to it."""
        return ~np.isin(self.index["keys"], self.picked)


def recall_counts(scores: Scores, labels: list[str]) -> dict[str, Recall]:
    rows, _, right = Tally.of(scores, len(labels)).counts()
    return {
        label: Recall(int(right[number]), int(rows[number]))
        for number, label in enumerate(labels)
        if rows[number]
    }


def compare(tested: Tested, champion: Champion) -> Comparison:
    """With too few fair rows, the result has no `gain`."""
    model, rows, scores = tested.model, tested.rows, tested.scores
    numbers, test, metric = tested.numbers, tested.index, tested.metric
    labels = rows.labels + sorted(set(champion.model.labels) - set(rows.labels))
    shared = set(model.labels) & set(champion.model.labels)
    ours, theirs = rows.kind, champion.model.kind
    lacking, notes = ours.lacks(theirs), champion.lineage.column_notes

    def as_the_champion_reads(chosen: Array) -> Iterator[Inputs]:
        return (ours.narrowed(part, theirs.slots) for part in rows.inputs_of(chosen))

    is_seen = tested.known.saw(test) | champion.rows.saw(test)
    if theirs.lacks(ours) and not lacking:  # A champion with fewer columns knew the rows by other keys.
        keys = np.concatenate([theirs.keys(part) for part in as_the_champion_reads(numbers)])
        is_seen |= champion.rows.saw({"keys": keys})
    # With fewer than two labels in common there is nothing to choose among, so every row counts.
    is_narrowed = 2 <= len(shared) < len(labels)
    is_shared = np.ones(len(numbers), bool)
    if is_narrowed:
        is_shared = rows.target.can_judge(
            test["labels"], [at for at, each in enumerate(labels) if each in shared]
        )
    fair = np.flatnonzero(~is_seen & is_shared)
    result = Comparison(
        version=champion.version,
        metric=metric,
        rows=len(fair),
        lacking_columns=lacking,
        lacks_only_leaks=bool(lacking and notes and set(lacking) <= set(notes.leaks)),
        rows_seen=int(is_seen.sum()),
        rows_of_other_labels=int((~is_seen & ~is_shared).sum()),
        new_labels=sorted(set(model.labels) - shared),
        lost_labels=sorted(set(champion.model.labels) - shared),
        mapped_labels=champion.mapped_labels,
    )
    if lacking or len(fair) < min(FEWEST_FAIR_ROWS, len(numbers) / 2):
        return result

    def on_fair_rows(which: Classifier, among: set[str] | None) -> Scores:
        inputs = rows.inputs_of if which is model else as_the_champion_reads
        return score(which, inputs(numbers[fair]), test["labels"][fair], labels, among, scores.weight[fair])

    new = new_among_shared = scores.take(fair)
    old = old_among_shared = on_fair_rows(champion.model, None)
    # A model with more labels has more ways to be wrong, so both choose among the shared ones.
    if is_narrowed:
        new_among_shared, old_among_shared = on_fair_rows(model, shared), on_fair_rows(champion.model, shared)
    return structs.replace(
        result,
        model=metrics_of(new_among_shared),
        champion=metrics_of(old_among_shared),
        gain=paired_gain(metric, new_among_shared, old_among_shared),
        model_recall=recall_counts(new.take(tested.is_typical[fair]), labels),
        champion_recall=recall_counts(old.take(tested.is_typical[fair]), labels),
        champion_recorded_recall=champion.record.unseen_recall,
    )


def by_record(comparison: Comparison, champion: Champion, interval: Interval) -> Comparison:
    """Let the champion's recorded scores stand in for today's, where it has seen today's rows in another
    form. `interval` is that of the new model's score, and the champion's is taken to be as wide."""
    if not comparison.model or champion.mapped_labels:  # A record for other labels would favour the model.
        return comparison
    metric = comparison.metric
    ours, theirs = comparison.model.of(metric), champion.record.judged.of(metric)
    lead = theirs - ours if metric == "log_loss" else ours - theirs
    margin = (interval.high - interval.low) / math.sqrt(2)
    most = math.inf if metric == "log_loss" else 1.0
    gain = Gain(lead, max(lead - margin, -most), min(lead + margin, most))
    return structs.replace(comparison, champion=champion.record.judged, gain=gain, is_by_record=True)
