"""Compares a new model with the champion, on the test rows that neither has seen and the labels both know."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec
import numpy as np
from msgspec import Struct, structs

from chunkwise.pipeline.core.arrays import Array, Arrays, is_among
from chunkwise.pipeline.core.intervals import Interval
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.gate.champion import Champion, Recall, Rivals
from chunkwise.pipeline.gate.class_weights import as_judged
from chunkwise.pipeline.gate.lineage import Lineage
from chunkwise.pipeline.gate.testing import TestScores
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.metrics.label_sets import Tally
from chunkwise.pipeline.metrics.scores import score
from chunkwise.pipeline.metrics.standard import Gain, Metrics, metrics_of
from chunkwise.pipeline.metrics.uncertainty import paired_gain
from chunkwise.pipeline.monitor.known_rows import KnownRows
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.targets.predictions import Scores

ROUNDING = 1e-12
FEWEST_FAIR_ROWS = 30  # Fewer are enough only if they are at least half of the test rows.


@dataclass(frozen=True)
class Tested:
    """The new model on today's test rows, among which a flood of copies counts once."""

    model: Classifier
    rows: Rows
    known: KnownRows
    numbers: Array
    index: Arrays  # their part of it
    scores: Scores
    is_picked: Array  # for all rows: whether `suggest` chose it, for being hard

    @classmethod
    def of(
        cls, model: Classifier, lineage: Lineage, rows: Rows, examined: TestScores, rivals: Rivals | None
    ) -> "Tested":
        whole, known, numbers, scores = rows.index(), KnownRows.of(rows), examined.numbers, examined.scores
        index = {name: array[numbers] for name, array in whole.items()}
        is_picked = np.zeros(len(whole["keys"]), bool)
        if rivals and len(rivals.picked):
            is_picked = is_among(whole["keys"], rivals.picked)
        model = as_judged(model, lineage, known)
        if lineage.is_balanced:
            scores = score(model, rows.inputs_of(numbers), scores.true, rows.labels, weights=scores.weight)
        return cls(model, rows, known, numbers, index, scores, is_picked)

    @property
    def is_typical(self) -> Array:
        """Tell for each test row whether a record of recalls applies to it."""
        return np.asarray(~self.is_picked[self.numbers])


class ComparisonSummary(Struct, frozen=True, omit_defaults=True):
    version: int  # of the champion
    metric: str
    rows: int  # that allow a fair comparison
    lacking_columns: list[str]  # that only the champion reads
    rows_seen: int
    rows_of_other_labels: int
    new_labels: list[str]
    lost_labels: list[str]
    # The rest is there only if there were enough fair rows.
    model: Metrics | None = None
    champion: Metrics | None = None
    gain: Gain | None = None
    is_by_record: bool = False  # If so, `champion` holds the scores on its own test rows.
    mapped_labels: list[str] = msgspec.field(default_factory=list)  # the champion's, that --label-map changes


class Comparison(ComparisonSummary, frozen=True):
    model_recall: dict[str, Recall] = msgspec.field(default_factory=dict)
    champion_recall: dict[str, Recall] = msgspec.field(default_factory=dict)
    champion_recorded_recall: dict[str, Recall] = msgspec.field(default_factory=dict)

    def passes(self, tolerance: float) -> bool:
        return self.gain is not None and self.gain.value >= -tolerance - ROUNDING


def recall_counts(scores: Scores, labels: list[str]) -> dict[str, Recall]:
    rows, _, right = Tally.of(scores, len(labels)).counts()
    return {
        label: Recall(int(right[number]), int(rows[number]))
        for number, label in enumerate(labels)
        if rows[number]
    }


def compare(tested: Tested, champion: Champion, metric: str) -> Comparison:
    """With too few fair rows, the result has no `gain`."""
    model, rows, numbers, test, scores = (
        tested.model,
        tested.rows,
        tested.numbers,
        tested.index,
        tested.scores,
    )
    labels = rows.labels + sorted(set(champion.model.labels) - set(rows.labels))
    shared = set(model.labels) & set(champion.model.labels)
    ours, theirs = rows.kind, champion.model.kind
    lacking = ours.lacks(theirs)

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
        champion_recorded_recall=champion.record.recall,
    )


def by_record(comparison: Comparison, champion: Champion, interval: Interval) -> Comparison:
    """Let the champion's recorded scores stand in for today's, where it has seen today's rows in another
    form. `interval` is that of the new model's score, and the champion's is taken to be as wide."""
    if not comparison.model or champion.mapped_labels:  # A record for other labels would favour the model.
        return comparison
    metric = comparison.metric
    lead = (comparison.model.of(metric) - champion.record.test.of(metric)) * (
        -1 if metric == "log_loss" else 1
    )
    margin = (interval.high - interval.low) / math.sqrt(2)
    most = math.inf if metric == "log_loss" else 1.0
    gain = Gain(lead, max(lead - margin, -most), min(lead + margin, most))
    return structs.replace(comparison, champion=champion.record.test, gain=gain, is_by_record=True)
