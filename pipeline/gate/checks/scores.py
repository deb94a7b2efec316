"""The checks on the scores of the two models."""

import math
from collections.abc import Collection

import numpy as np

from chunkwise.pipeline.core.errors import listed
from chunkwise.pipeline.data.rows.split import REPLACED, TEST
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.gate.assessment import Comparison
from chunkwise.pipeline.gate.checks import FEWEST_TELLING_ROWS, STANDARD_ERRORS, Failed
from chunkwise.pipeline.gate.copies import without_copies
from chunkwise.pipeline.gate.rivals import Champion
from chunkwise.pipeline.metrics.scores import score
from chunkwise.pipeline.metrics.standard import METRIC_NAMES, metrics_of, shown
from chunkwise.pipeline.metrics.uncertainty import gain_and_error
from chunkwise.pipeline.monitor.known_rows import KnownRows
from chunkwise.pipeline.monitor.samples import Quoter, Sample, sample_of
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.search.candidates import Refit

MOST_CHAMPION_DROP = 0.1  # of accuracy
REFERENCE_ROWS = 5000
_REFERENCE_ERRORS = 2.5  # This is one test a night, and only of a model that has won on today's rows.
_LEAST_LOSS = 0.01  # of accuracy or macro F1, and as a share of the log loss
MOST_LOST_BY_REFIT = 0.05


def champion_dropped(comparison: Comparison) -> str | None:
    """Fail if the champion scores far less than its recorded recalls predict for today's mix of labels."""
    today, recorded = comparison.champion_recall, comparison.champion_recorded_recall
    labels = [label for label in today if label in recorded]
    rows, rows_then = (sum(counts[label].rows for label in labels) for counts in (today, recorded))
    if rows < FEWEST_TELLING_ROWS:
        return None
    actual = sum(today[label].right for label in labels) / rows
    expected = (
        sum(today[label].rows * recorded[label].right / recorded[label].rows for label in labels) / rows
    )
    middle = (actual + expected) / 2
    error = math.sqrt(max(middle * (1 - middle), 0) * (1 / rows + 1 / rows_then))
    if expected - actual <= max(MOST_CHAMPION_DROP, STANDARD_ERRORS * error):
        return None
    return (
        f"The champion, version {comparison.version}, scores {actual:.1%} on today's test rows, far below "
        f"its recorded {expected:.1%}: their labels or their inputs may be wrong."
    )


def collapsed_recalls(comparison: Comparison) -> dict[str, str]:
    """Describe the loss of each label that the new model finds far less often than the champion."""
    collapsed = {}
    for label, (before, rows) in comparison.champion_recall.items():
        now = comparison.model_recall[label].right
        lost = before - now
        # The variance of the rows lost is at most the rows on which the two models can disagree.
        is_beyond_chance = lost >= STANDARD_ERRORS * math.sqrt(min(before + now, 2 * rows - before - now))
        if rows >= FEWEST_TELLING_ROWS and now <= before / 2 and lost >= rows / 4 and is_beyond_chance:
            collapsed[label] = f"{label!r} from {before / rows:.0%} to {now / rows:.0%} of {rows:,} test rows"
    return collapsed


def reference_of(rows: Rows, known: KnownRows) -> Sample:
    """Choose the test rows that a version keeps for judging its successors."""
    index = rows.index()
    numbers = np.flatnonzero(index["sides"] == TEST)
    sample = sample_of(rows, numbers[~known.saw(index, numbers)], REFERENCE_ROWS)
    return sample_of(rows, without_copies(rows, sample.numbers), REFERENCE_ROWS)


def reference_harm(
    model: Classifier, champion: Champion, metric: str, tolerance: float, quoter: Quoter
) -> Failed:
    """Judge the new model on the champion's test rows as they were. No fault of today's export reaches those.

    The new model may have trained on some of the rows. That flatters it, so a loss still counts.
    """
    theirs, shared = champion.model, set(model.labels) & set(champion.model.labels)
    if not model.kind.reads_the_same_as(theirs.kind) or len(shared) < 2:
        return {}
    reference = champion.reference or _still_there(champion, quoter.rows)
    labels = sorted({*model.labels, *theirs.labels}.union(*reference.all_labels))
    table = reference.numbered(labels)
    is_fair = model.target.can_judge(table, [at for at, label in enumerate(labels) if label in shared])
    reference, true = reference.take(is_fair), model.target.shaped(table[is_fair])
    if len(reference) < FEWEST_TELLING_ROWS:
        return {}
    kind = theirs.kind if champion.reference else model.kind  # Their columns may be in another order.
    new, old = (
        score(
            each, [kind.narrowed(reference.inputs, each.kind.slots)], true, labels, shared, reference.weights
        )
        for each in (model, theirs)
    )
    (gain, error), before = gain_and_error(metric, new, old), metrics_of(old).of(metric)
    least = _LEAST_LOSS * (before if metric == "log_loss" else 1)
    if -gain - tolerance <= max(least, _REFERENCE_ERRORS * error):
        return {}
    worst = np.argsort(old.loss - new.loss, kind="stable")
    examples = "" if champion.reference else quoter.today(reference.numbers[worst])
    return {
        "reference_worse": f"This model does well on today's rows, but not on {len(reference):,} test rows "
        f"of version {champion.version} as they were: {METRIC_NAMES[metric]} "
        f"{shown(metric, metrics_of(new).of(metric))} against {shown(metric, before)}. Today's rows may "
        f"teach it something that the earlier ones lack.{examples}"
    }


def _still_there(champion: Champion, rows: Rows) -> Sample:
    """Without a stored sample, use those of the champion's test rows that today's source still has."""
    index, known = rows.index(), champion.rows
    numbers = np.flatnonzero(known.take(known.arrays["sides"] == TEST).has(index))
    is_seen = known.saw(index, numbers)
    return sample_of(rows, numbers[~is_seen & (index["sides"][numbers] != REPLACED)], REFERENCE_ROWS)


def refit_changes(new: Refit | None, learned: Collection[str], champion: Refit | None) -> Failed:
    """Find the harm that two tested twins cannot show. `learned` are the labels of the new one."""
    changes, added, served = {}, new.added_labels if new else [], champion.added_labels if champion else []
    if new and new.accuracy_lost > MOST_LOST_BY_REFIT and set(added) - set(served):
        changes["refit_harms"] = (
            f"With --refit, the labels that only the test rows have ({listed(added)}) take "
            f"{new.accuracy_lost:.0%} of the other labels' rows. Are they real labels?"
        )
    if not new and (lost := sorted(set(served) - set(learned))):
        changes["refit_dropped"] = (
            f"The champion learned {listed(lost)} through --refit. Without it, this model has not."
        )
    return changes
