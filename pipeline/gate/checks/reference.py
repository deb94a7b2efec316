"""Judges the new model on the champion's test rows as they were. No fault of today's export reaches those."""

import numpy as np

from chunkwise.pipeline.data.rows.split import REPLACED, TEST
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.gate.champion import Champion
from chunkwise.pipeline.gate.checks import FEWEST_TELLING_ROWS, Failed
from chunkwise.pipeline.gate.copies import without_copies
from chunkwise.pipeline.metrics.scores import score
from chunkwise.pipeline.metrics.standard import METRIC_NAMES, metrics_of, shown
from chunkwise.pipeline.metrics.uncertainty import gain_and_error
from chunkwise.pipeline.monitor.known_rows import KnownRows
from chunkwise.pipeline.monitor.samples import Quoter, Sample, sample_of
from chunkwise.pipeline.predict.classifier import Classifier

REFERENCE_ROWS = 5000
_STANDARD_ERRORS = 2.5  # This is one test a night, and only of a model that has won on today's rows.
_LEAST_LOSS = 0.01  # of accuracy or macro F1, and as a share of the log loss


def reference_of(rows: Rows, known: KnownRows) -> Sample:
    """Choose the test rows that a version keeps for judging its successors."""
    index = rows.index()
    numbers = np.flatnonzero(index["sides"] == TEST)
    is_seen = known.saw({name: array[numbers] for name, array in index.items()})
    sample = sample_of(rows, numbers[~is_seen], REFERENCE_ROWS)
    return sample_of(rows, without_copies(rows, sample.numbers), REFERENCE_ROWS)


def reference_harm(
    model: Classifier, champion: Champion, metric: str, tolerance: float, quoter: Quoter
) -> Failed:
    """The new model may have trained on some of the rows. That flatters it, so a loss still counts."""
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
    if -gain - tolerance <= max(least, _STANDARD_ERRORS * error):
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
    is_seen = champion.rows.saw({name: array[numbers] for name, array in index.items()})
    return sample_of(rows, numbers[~is_seen & (index["sides"][numbers] != REPLACED)], REFERENCE_ROWS)
