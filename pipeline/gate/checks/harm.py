"""Whether the new model does worse than the champion on some rows: a label's, a slice's, or earlier ones."""

import math
from collections.abc import Iterable

import numpy as np

from chunkwise.pipeline.core.arrays import effective_rows
from chunkwise.pipeline.core.errors import listed
from chunkwise.pipeline.core.intervals import Z_95
from chunkwise.pipeline.data.rows.slices import slice_key
from chunkwise.pipeline.data.rows.split import REPLACED, TEST
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.gate.assessment import Comparison
from chunkwise.pipeline.gate.checks import FEWEST_TELLING_ROWS
from chunkwise.pipeline.gate.checks.chance import is_beyond_chance
from chunkwise.pipeline.gate.comparison import Paired, Tested
from chunkwise.pipeline.gate.copies import without_copies
from chunkwise.pipeline.gate.findings import Failed, Finding, Quoter
from chunkwise.pipeline.gate.metric import on_rows
from chunkwise.pipeline.gate.rivals import Champion, PastData
from chunkwise.pipeline.metrics.scores import score
from chunkwise.pipeline.metrics.standard import LOSSES, METRIC_NAMES, metrics_of, shown
from chunkwise.pipeline.metrics.uncertainty import gain_and_error, paired_gain
from chunkwise.pipeline.monitor.known_rows import KnownRows
from chunkwise.pipeline.monitor.samples import Sample, sample_of, test_rows
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.targets.label_arrays import has_any
from chunkwise.pipeline.targets.predictions import Scores

REFERENCE_ROWS = 5000
_LEAST_LOSS = 0.01  # of a score, or as a share of a loss
_MOST_LOST_ON_LOST_ROWS = 0.15  # of accuracy. Less is usual, where those shared threads with training rows.
MOST_LOST_BY_REFIT = 0.05
_NAMED = 5


def has_fallen(metric: str, new: Scores, old: Scores, tries: int = 1, tolerance: float = 0.0) -> bool:
    """Both are scores of the same rows."""
    gain, error = gain_and_error(metric, new, old)
    least = _LEAST_LOSS * (metrics_of(old).of(metric) if metric in LOSSES else 1)
    # If the models were level, the gain itself would be part of the noise. That matters on few rows.
    error = math.hypot(error, gain / math.sqrt(effective_rows(new.weight)))
    if metric in LOSSES:  # A few rows that are missing here could make up for a small loss on all the others.
        error = max(error, (paired_gain(metric, new, old).high - gain) / Z_95)
    return -gain - tolerance > least and is_beyond_chance(-gain - tolerance, error, tries)


def collapsed_recalls(comparison: Comparison) -> dict[str, str]:
    """Describe the loss of each label that the new model finds far less often than the champion."""
    tried = {
        label: each for label, each in comparison.champion_recall.items() if each.rows >= FEWEST_TELLING_ROWS
    }
    collapsed = {}
    for label, (before, rows) in tried.items():
        now = comparison.model_recall[label].right
        # The variance of the rows lost is at most the rows on which the two models can disagree.
        lost, error = before - now, math.sqrt(min(before + now, 2 * rows - before - now))
        if now <= before / 2 and lost >= rows / 4 and is_beyond_chance(lost, error, len(tried)):
            collapsed[label] = f"{label!r} from {before / rows:.0%} to {now / rows:.0%} of {rows:,} rows"
    return collapsed


def group_harm(tested: Tested, comparison: Comparison, paired: Paired) -> Failed:
    failed, rows, quoter = {}, tested.rows, tested.quoter
    if collapsed := collapsed_recalls(comparison):
        sentence = f"Recall collapsed: {'; '.join(list(collapsed.values())[:_NAMED])}."
        own = paired.take(has_any(paired.new.true, map(rows.labels.index, collapsed)))
        failed["recall_collapsed"] = _harm_to("label", collapsed, sentence, own, quoter)
    metric, fallen = on_rows(tested.metric), {}
    slices = rows.index()["slices"][paired.numbers] if rows.slices else np.empty(0, np.uint64)
    for name in rows.slices:
        own = paired.take(slices == slice_key(name))
        if len(own.numbers) and has_fallen(metric, own.new, own.old, len(rows.slices)):
            before, now = (shown(metric, metrics_of(each).of(metric)) for each in (own.old, own.new))
            fallen[slice_key(name)] = f"{name[:60]!r} from {before} to {now} on {len(own.numbers):,} rows"
    if fallen:
        sentence = (
            f"The {METRIC_NAMES[metric]} of slices got worse: {'; '.join(list(fallen.values())[:_NAMED])}."
        )
        own = paired.take(np.isin(slices, np.array(list(fallen), np.uint64)))
        failed["slice_worse"] = _harm_to("slice", map(str, fallen), sentence, own, quoter)
    return failed


def _harm_to(kind: str, names: Iterable[str], sentence: str, own: Paired, quoter: Quoter) -> Finding:
    finding = quoter.finding(sentence, own.newly_wrong, own.answers)
    return finding._replace(subjects=tuple(f"{kind} {name}" for name in names))


def reference_of(rows: Rows, known: KnownRows) -> Sample:
    """Choose the test rows that a version keeps for judging its successors."""
    numbers = test_rows(rows)
    sample = sample_of(rows, numbers[~known.saw(rows.index(), numbers)], REFERENCE_ROWS)
    return sample_of(rows, without_copies(rows, sample.numbers), REFERENCE_ROWS)


def reference_harm(tested: Tested, champion: Champion, tolerance: float) -> Failed:
    """Judge the new model on the champion's test rows as they were. No fault of today's export reaches those.

    The new model may have trained on some of the rows. That flatters it, so a loss still counts.
    """
    reference, metric = champion.reference or _still_there(champion, tested.rows), on_rows(tested.metric)
    paired = _on_reference(tested.model, champion, reference)
    if not (paired and has_fallen(metric, paired.new, paired.old, tolerance=tolerance)):
        return {}
    now, before = (shown(metric, metrics_of(each).of(metric)) for each in (paired.new, paired.old))
    sentence = (
        f"This model does well on today's rows, but not on {len(paired.numbers):,} test rows of version "
        f"{champion.version} as they were: {METRIC_NAMES[metric]} {now} against {before}."
    )
    if champion.reference:
        return {"reference_worse": Finding(sentence)}
    return {"reference_worse": tested.quoter.finding(sentence, paired.newly_wrong, paired.answers)}


def harm_on_lost_rows(tested: Tested, champion: Champion, past: PastData) -> str | None:
    """Look at those of the champion's test rows that the version `past` had, and that today's data lacks."""
    if not champion.reference:
        return None
    keys = {"keys": champion.model.kind.keys(champion.reference.inputs)}
    lost = champion.reference.take(past.rows.has(keys) & ~tested.known.has(keys))
    if not (paired := _on_reference(tested.model, champion, lost)):
        return None
    now, before = paired.new.correct.mean(), paired.old.correct.mean()
    # The log loss tells a fall from chance on fewer rows than the accuracy needs.
    if before - now > _MOST_LOST_ON_LOST_ROWS and has_fallen("log_loss", paired.new, paired.old):
        return f"on {len(paired.numbers):,} of them, the accuracy falls from {before:.0%} to {now:.0%}"
    return None


def _on_reference(model: Classifier, champion: Champion, reference: Sample) -> Paired | None:
    theirs, shared = champion.model, set(model.labels) & set(champion.model.labels)
    if not (model.kind.reads_the_same_as(theirs.kind) and len(shared) >= 2 and len(reference)):
        return None
    labels = sorted({*model.labels, *theirs.labels}.union(*reference.all_labels))
    table = reference.numbered(labels)
    is_fair = model.target.can_judge(table, [at for at, label in enumerate(labels) if label in shared])
    reference, true = reference.take(is_fair), model.target.shaped(table[is_fair])
    if len(reference) < FEWEST_TELLING_ROWS:
        return None
    kind = theirs.kind if champion.reference else model.kind  # Their columns may be in another order.
    new, old = (
        score(
            each, [kind.narrowed(reference.inputs, each.kind.slots)], true, labels, shared, reference.weights
        )
        for each in (model, theirs)
    )
    return Paired(reference.numbers, labels, new, old.priced_as(new))


def _still_there(champion: Champion, rows: Rows) -> Sample:
    """Without a stored sample, use those of the champion's test rows that today's source still has."""
    index, known = rows.index(), champion.rows
    numbers = np.flatnonzero(known.take(known.arrays["sides"] == TEST).has(index))
    is_seen = known.saw(index, numbers)
    return sample_of(rows, numbers[~is_seen & (index["sides"][numbers] != REPLACED)], REFERENCE_ROWS)


def refit_changes(tested: Tested, champion: Champion) -> Failed:
    """Find the harm that two tested twins cannot show."""
    new, old = tested.lineage.refit, champion.lineage.refit
    changes, added, served = {}, new.added_labels if new else [], old.added_labels if old else []
    if new and new.accuracy_lost > MOST_LOST_BY_REFIT and set(added) - set(served):
        changes["refit_harms"] = (
            f"With --refit, the labels that only the test rows have ({listed(added)}) take "
            f"{new.accuracy_lost:.0%} of the other labels' rows. Are they real labels?"
        )
    if not new and (lost := sorted(set(served) - set(tested.model.labels))):
        changes["refit_dropped"] = (
            f"The champion learned {listed(lost)} through --refit. Without it, this model has not."
        )
    return {check: Finding(sentence) for check, sentence in changes.items()}
