"""The checks of the labels for rows that have several. An export can lose or add one and keep the rest."""

import math

import numpy as np

from chunkwise.pipeline.core.arrays import Array, is_among
from chunkwise.pipeline.core.errors import listed
from chunkwise.pipeline.gate.checks import FEWEST_TELLING_ROWS, FOLLOWED_SHARE, MOST_ODDS_RATIO
from chunkwise.pipeline.gate.checks.agreement import Answered, Oddity, shortfall
from chunkwise.pipeline.gate.checks.chance import is_beyond_chance
from chunkwise.pipeline.gate.checks.row_changes import relabelling
from chunkwise.pipeline.gate.comparison import Tested
from chunkwise.pipeline.gate.findings import Finding
from chunkwise.pipeline.gate.rivals import Champion, PastData
from chunkwise.pipeline.monitor.comparison import are_far
from chunkwise.pipeline.monitor.samples import Sample, live_rows
from chunkwise.pipeline.targets.label_arrays import indicator

MOST_RELABELLED = 0.1  # of the known rows' labels may go, and as many may be added
MOST_COUNT_MOVED = 0.1  # of the usual number of labels on a row


def relabelled(past: PastData, tested: Tested, champion: Champion) -> Finding | None:
    """A new label may well be put on old rows, so it does not count."""
    before, now = past.rows, tested.known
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
            change = f"they had {len(old):,} labels, and {verb} {len(changed):,}, above all {named}"
            today = live_rows(tested.rows)[is_among(now.arrays[kind], keys)]
            return relabelling(change, today, past, kind, tested.quoter)
    return None


def disagreement(answered: Answered) -> dict[str, Oddity]:
    found = _label_moved(answered) or _count_moved(answered) or shortfall(answered)
    return {"new_rows_disagree": found} if found else {}


def _label_moved(answered: Answered) -> Oddity | None:
    """In a season a label's share moves, and the champion's answers follow. Here they have not."""
    labels, then = answered.labels, answered.usual_shares
    has_label = indicator(answered.scores.true, len(labels))
    now, expected = has_label.mean(axis=0), answered.probabilities.mean(axis=0)
    is_far = are_far(now, then, MOST_ODDS_RATIO) & are_far(now, expected, MOST_ODDS_RATIO)
    for at in sorted(np.flatnonzero(is_far), key=lambda at: -abs(now[at] - then[at])):
        has_followed = (expected[at] - then[at]) / (now[at] - then[at]) >= FOLLOWED_SHARE
        if not has_followed and answered.has_moved(int(at), now[at], len(answered.sample)):
            sentence = (
                f"{now[at]:.1%} of the new rows have the label {labels[at]!r}, against {then[at]:.1%} "
                "before, though their inputs look as usual."
            )
            return Oddity(sentence, answered.worst_rows(has_label[:, at] == (now[at] > then[at])))
    return None


def _count_moved(answered: Answered) -> Oddity | None:
    """This finds an export that keeps only the first label of each row."""
    before = (answered.champion.rows.arrays["labels"] >= 0).sum(axis=1)
    now = (answered.scores.true >= 0).sum(axis=1)
    error = before.std() * math.sqrt(1 / len(now) + 1 / len(before))
    usual = (before.mean(), answered.probabilities.sum(axis=1).mean())
    moved = min(abs(now.mean() - each) for each in usual)
    if not (moved > MOST_COUNT_MOVED * usual[0] and is_beyond_chance(moved, error, 2, answered.chance)):
        return None
    sentence = f"A new row has {now.mean():.2f} labels on average, against {usual[0]:.2f} before."
    return Oddity(sentence, answered.worst_rows())


def usual_mix(sample: Sample, champion: Champion) -> Array:
    """The record predicts the recall for any mix of labels, so the rows need no weights."""
    return np.ones(len(sample))
