"""The checks of the labels for rows that have several. An export can lose or add one and keep the rest."""

import math

import numpy as np

from chunkwise.pipeline.core.arrays import Array, is_among
from chunkwise.pipeline.core.errors import listed
from chunkwise.pipeline.gate.checks import (
    FEWEST_TELLING_ROWS,
    FOLLOWED_SHARE,
    MOST_ODDS_RATIO,
    STANDARD_ERRORS,
    Failed,
)
from chunkwise.pipeline.gate.checks.agreement import Answered
from chunkwise.pipeline.gate.rivals import Champion
from chunkwise.pipeline.monitor.comparison import are_far
from chunkwise.pipeline.monitor.known_rows import KnownRows
from chunkwise.pipeline.monitor.samples import Quoter, Sample
from chunkwise.pipeline.targets.label_arrays import indicator

MOST_RELABELLED = 0.1  # of the known rows' labels may go, and as many may be added
MOST_RECALL_LOST = 0.25  # of what the champion's record predicts
MOST_COUNT_MOVED = 0.1  # of the usual number of labels on a row
_STRICT_ERRORS = 5  # Many labels are tried each night.


def relabelled(before: KnownRows, now: KnownRows, numbers: Array, champion: Champion, quoter: Quoter) -> str:
    """A new label may well be put on old rows, so it does not count."""
    kind = before.shared_key(now.arrays, "ids", "events")
    old = before.take(is_among(before.arrays[kind], now.arrays[kind])).by_label()
    new = now.take(is_among(now.arrays[kind], before.arrays[kind])).by_label()
    labels = sorted({*before.labels, *now.labels})
    old_labels, new_labels = (
        np.searchsorted(np.array(labels, object), each.labels)[each.arrays["labels"]] for each in (old, new)
    )
    old_pairs = old.arrays[kind] + old_labels.astype(np.uint64)
    new_pairs = new.arrays[kind] + new_labels.astype(np.uint64)
    rows = np.bincount(old_labels, minlength=len(labels))
    is_lost = ~is_among(old_pairs, new_pairs)
    is_added = ~is_among(new_pairs, old_pairs) & (rows[new_labels] > 0)
    for verb, keys, changed, most_of_one in (
        ("lost", old.arrays[kind][is_lost], old_labels[is_lost], 0.5),
        ("gained", new.arrays[kind][is_added], new_labels[is_added], 1),
    ):
        moved = np.bincount(changed, minlength=len(labels))
        worst = np.flatnonzero((moved >= FEWEST_TELLING_ROWS) & (moved > most_of_one * rows))
        if len(worst) or len(changed) >= max(FEWEST_TELLING_ROWS, MOST_RELABELLED * len(old)):
            named = listed([labels[label] for label in (worst if len(worst) else [moved.argmax()])])
            examples = quoter.today(numbers[is_among(now.arrays[kind], keys)])
            return f"they had {len(old):,} labels, and {verb} {len(changed):,}, above all {named}.{examples}"
    return ""


def disagreement(answered: Answered, quoter: Quoter) -> Failed:
    if not (found := _label_moved(answered) or _count_moved(answered) or _recall_lost(answered)):
        return {}
    return {"new_rows_disagree": f"{found[0]}{quoter.today(answered.worst_rows(found[1]))}"}


def _recall_lost(answered: Answered) -> tuple[str, bool] | None:
    actual, expected, error = answered.accuracies()
    if expected - actual <= max(MOST_RECALL_LOST * expected, STANDARD_ERRORS * error):
        return None
    message = (
        f"The champion, version {answered.champion.version}, finds {actual:.1%} of the new rows' labels, far "
        f"below its recorded {expected:.1%}: their labels or their inputs may be wrong."
    )
    return message, True


def _label_moved(answered: Answered) -> tuple[str, Array] | None:
    """In a season a label's share moves, and the champion's answers follow. Here they have not."""
    labels, shares = answered.champion.model.labels, answered.champion.rows.label_shares()
    rows = len(answered.sample)
    has_label = indicator(answered.scores.true, len(labels))
    now, expected = has_label.mean(axis=0), answered.probabilities.mean(axis=0)
    then = np.array([shares[label] for label in labels])
    errors = np.zeros(len(labels))
    for at in np.flatnonzero(are_far(now, then, MOST_ODDS_RATIO) & are_far(now, expected, MOST_ODDS_RATIO)):
        if (expected[at] - then[at]) / (now[at] - then[at]) < FOLLOWED_SHARE:
            errors[at] = 2 * math.sqrt(rows) * abs(math.asin(now[at] ** 0.5) - math.asin(then[at] ** 0.5))
    if errors[label := int(errors.argmax())] <= _STRICT_ERRORS:
        return None
    message = (
        f"{now[label]:.1%} of the new rows have the label {labels[label]!r}, against {then[label]:.1%} "
        "before, though their inputs look as usual."
    )
    return message, has_label[:, label] == (now[label] > then[label])


def _count_moved(answered: Answered) -> tuple[str, bool] | None:
    """This finds an export that keeps only the first label of each row."""
    before = (answered.champion.rows.arrays["labels"] >= 0).sum(axis=1)
    now = (answered.scores.true >= 0).sum(axis=1)
    error = before.std() * math.sqrt(1 / len(now) + 1 / len(before))
    usual = (before.mean(), answered.probabilities.sum(axis=1).mean())
    if min(abs(now.mean() - each) for each in usual) <= max(
        MOST_COUNT_MOVED * usual[0], _STRICT_ERRORS * error
    ):
        return None
    return f"A new row has {now.mean():.2f} labels on average, against {usual[0]:.2f} before.", True


def usual_mix(sample: Sample, champion: Champion) -> Array:
    """The record predicts the recall for any mix of labels, so the rows need no weights."""
    return np.ones(len(sample))
