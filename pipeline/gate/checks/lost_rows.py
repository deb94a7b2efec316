"""Which labels have lost their rows, while the other labels have kept theirs."""

import math

import numpy as np

from chunkwise.pipeline.core.arrays import Array, offsets_of
from chunkwise.pipeline.data.rows.split import TEST
from chunkwise.pipeline.gate.checks import FEWEST_TELLING_ROWS
from chunkwise.pipeline.monitor.known_rows import KnownRows
from chunkwise.pipeline.targets.label_arrays import has_any, totals_of

LEAST_LEFT = 1 / 3  # of a label's rows, whichever rows those are
LEAST_KEPT = 1 / 2  # of its known rows, as a part of the share that the other labels have kept
_FEWEST_LOST_SHARE = 0.03  # of all rows
_FEWEST_LOST_ROWS = 5  # Fewer are a person's corrections.
_MOST_REPLACED = 2 / 3  # A label that has so many rows again has lost nothing.
_NEIGHBOURS = 25  # on each side, by time or else in the source's order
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
    if "times" in before.arrays:
        order = np.argsort(before.arrays["times"], kind="stable")
        before, is_kept = before.take(order), is_kept[order]
    labels, count = before.arrays["labels"], len(before.labels)
    then, kept = totals_of(labels, count), totals_of(labels[is_kept], count)
    today, found = now.take(now.arrays["sides"] != TEST).label_counts(), []
    for number, label in enumerate(before.labels):
        rows, left = int(then[number]), int(kept[number])
        usual = (kept.sum() - left) / max(then.sum() - rows, 1)
        if today.get(label, 0) >= _MOST_REPLACED * rows or not _is_far_below(left, rows, usual):
            continue
        if _is_far_below(left, rows, _kept_nearby(has_any(labels, [number]), is_kept)):
            found.append(label)
    return found


def _is_far_below(left: int, rows: int, usual: float) -> bool:
    expected, error = usual * rows, math.sqrt(rows * usual * (1 - usual))
    return left < LEAST_KEPT * expected and expected - left >= max(
        _FEWEST_LOST_ROWS, _STANDARD_ERRORS * error
    )


def _kept_nearby(is_own: Array, is_kept: Array) -> float:
    """Return the share that is kept of the other labels' rows around these. A burst leaves a window
    together with its neighbours."""
    others = np.flatnonzero(~is_own)
    places, kept_before = np.searchsorted(others, np.flatnonzero(is_own)), offsets_of(is_kept[others])
    starts, stops = (places - _NEIGHBOURS).clip(0), (places + _NEIGHBOURS).clip(0, len(others))
    return float(np.mean((kept_before[stops] - kept_before[starts]) / (stops - starts)))
