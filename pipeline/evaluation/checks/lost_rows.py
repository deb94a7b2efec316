"""Which labels have lost their rows, while the other labels have kept theirs."""

import math

import numpy as np

from chunkwise.pipeline.arrays import Array
from chunkwise.pipeline.evaluation.checks import FEWEST_TELLING_ROWS
from chunkwise.pipeline.evaluation.known_rows import KnownRows
from chunkwise.pipeline.rows.split import TEST
from chunkwise.pipeline.targets import codes_of, totals_of

LEAST_LEFT = 1 / 3  # of a label's rows, whichever rows those are
LEAST_KEPT = 1 / 2  # of its known rows, as a part of the share that the other labels have kept
_FEWEST_LOST_SHARE = 0.03  # of all rows
_FEWEST_LOST_ROWS = 5  # Fewer are a person's corrections.
_MOST_REPLACED = 2 / 3  # A label that has so many rows again has lost nothing.
_STANDARD_ERRORS = 4  # Many labels are tried each night.


def shrunken_labels(before: KnownRows, now: KnownRows) -> list[str]:
    """A label that has vanished is left to its own check."""
    present = {label for label, rows in now.label_counts().items() if rows}
    return sorted(present & {*_with_few_rows_left(before, now), *_with_known_rows_lost(before, now)})


def _with_few_rows_left(before: KnownRows, now: KnownRows) -> list[str]:
    """This needs no row to be known. But it cannot tell a short burst that leaves a window from a fault."""
    then, today = before.label_counts(), now.label_counts()
    lost = {
        label: rows - left
        for label, rows in then.items()
        if 0 < (left := today.get(label, 0)) < rows * LEAST_LEFT
    }
    is_large = sum(lost.values()) >= max(_FEWEST_LOST_SHARE * len(before), 2 * FEWEST_TELLING_ROWS)
    return list(lost) if is_large else []


def _with_known_rows_lost(before: KnownRows, now: KnownRows) -> list[str]:
    """A season adds rows of some labels, but takes none away. A window takes the oldest, of every label."""
    before = before.take(before.arrays["sides"] != TEST)  # A test file that stays would hide the loss.
    is_kept = now.has(before.arrays)
    is_due = _inside_window(before, is_kept)
    labels, count = before.arrays["labels"], len(before.labels)
    due, kept = totals_of(labels[is_due], count), totals_of(labels[is_kept], count)
    today, found = now.take(now.arrays["sides"] != TEST).label_counts(), []
    for label, own_due, own_kept in zip(before.labels, due.tolist(), kept.tolist(), strict=True):
        usual = (kept.sum() - own_kept) / max(due.sum() - own_due, 1)
        expected, error = usual * own_due, math.sqrt(own_due * usual * (1 - usual))
        is_far = own_kept < LEAST_KEPT * expected and today.get(label, 0) < _MOST_REPLACED * own_due
        if is_far and expected - own_kept >= max(_FEWEST_LOST_ROWS, _STANDARD_ERRORS * error):
            found.append(label)
    return found


def _inside_window(before: KnownRows, is_kept: Array) -> Array:
    """Mark the rows from the first that is kept to the last, by their time or else in the source's order."""
    everything = np.ones(len(before), bool)
    if not is_kept.any():
        return everything
    if "times" in before.arrays:
        times = before.arrays["times"]
        return np.asarray(times >= times[is_kept].min())
    codes = codes_of(before.arrays["labels"])
    if np.count_nonzero(codes[1:] != codes[:-1]) < 2 * len(np.unique(codes)):  # It is sorted by label.
        return everything
    places, kept_places = np.arange(len(before)), np.flatnonzero(is_kept)
    return np.asarray((places >= kept_places[0]) & (places <= kept_places[-1]))
