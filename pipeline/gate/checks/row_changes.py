"""How today's rows differ from an earlier version's, as far as their keys and labels tell."""

import math
from collections.abc import Callable

import numpy as np

from chunkwise.pipeline.core.arrays import Array, offsets_of
from chunkwise.pipeline.core.errors import listed
from chunkwise.pipeline.data.rows.split import REPLACED, TEST, repeated_keys
from chunkwise.pipeline.gate.checks import FEWEST_TELLING_ROWS, MOST_ODDS_RATIO, Failed
from chunkwise.pipeline.gate.rivals import Champion, PastData
from chunkwise.pipeline.monitor.comparison import are_far
from chunkwise.pipeline.monitor.known_rows import KnownRows
from chunkwise.pipeline.monitor.samples import Quoter
from chunkwise.pipeline.targets.label_arrays import has_any, totals_of

MOST_SHRINKAGE = 0.2
MOST_NEW_REPEATS = 0.1  # of the rows that train
MOST_WEIGHT_MOVED = 0.25  # from some labels to others
FEWEST_ROWS_OF_A_LABEL = 3  # If a rarer label vanishes, it was probably a typo that got corrected.
LEAST_LEFT = 1 / 3  # of a label's rows, whichever rows those are
LEAST_KEPT = 1 / 2  # of its known rows, as a part of the share that the other labels have kept
_FEWEST_LOST_SHARE = 0.03  # of all rows
_FEWEST_LOST_ROWS = 5  # Fewer are a person's corrections.
_MOST_REPLACED = 2 / 3  # A label that has so many rows again has lost nothing.
_NEIGHBOURS = 25  # on each side, by time or else in the source's order
_STRICT_ERRORS = 4  # Many labels are tried each night.

# It describes how the labels of known rows have changed, if that is more than corrections would do.
Relabelled = Callable[[KnownRows, KnownRows, Array, Champion, Quoter], str]


def row_changes(
    past: PastData, now: KnownRows, champion: Champion, quoter: Quoter, relabelled: Relabelled
) -> Failed:
    before, version, failed = past.rows, past.version, {}
    numbers = np.flatnonzero(quoter.rows.index()["sides"] != REPLACED)  # of the rows of `now`
    if len(now) < len(before) * (1 - MOST_SHRINKAGE):
        failed["rows_shrank"] = (
            f"The rows shrank from {len(before):,} in version {version} to {len(now):,}. Was the export cut "
            f"short?{quoter.today(numbers[-2:], 'It ends with')}"
        )
    established = {label for label, rows in before.label_counts().items() if rows >= FEWEST_ROWS_OF_A_LABEL}
    if vanished := sorted(established - set(now.labels)):
        failed["label_vanished"] = f"Labels of version {version} vanished: {listed(vanished)}."
    if change := relabelled(before, now, numbers, champion, quoter):
        failed["labels_changed"] = f"Known rows changed label since version {version}: {change}"
    elif "rows_shrank" not in failed and (shrunken := _shrunken_labels(before, now)):
        failed["label_shrank"] = (
            f"Since version {version}, these labels have lost most of their rows: {listed(shrunken)}."
        )
    if not failed and (reweighted := _reweighted(before, now, numbers, quoter)):
        failed["weights_changed"] = f"Known rows changed weight since version {version}: {reweighted}"
    if repeats := _new_repeats(before, now, numbers, quoter):
        failed["rows_repeated"] = f"{repeats[0]} in version {version}.{repeats[1]}"
    return failed


def _reweighted(before: KnownRows, now: KnownRows, numbers: Array, quoter: Quoter) -> str:
    """The test rows are weighed too, so a model that follows wrong weights wins on them."""
    if not ("weights" in before.arrays and "weights" in now.arrays):
        return ""
    old, known = before.take(now.has(before.arrays)), now.take(is_known := before.has(now.arrays))
    if len(known) < FEWEST_TELLING_ROWS:
        return ""
    then, today = old.label_shares(), known.label_shares()
    moves = {label: share - then.get(label, 0) for label, share in today.items()}
    label = max(moves, key=moves.__getitem__)
    low, high = then.get(label, 0), today[label]
    # Of two labels one may be rare, and then its share cannot move far.
    has_odds_moved = len(moves) == 2 and are_far(low, high, MOST_ODDS_RATIO)
    if sum(map(abs, moves.values())) / 2 <= MOST_WEIGHT_MOVED and not has_odds_moved:
        return ""
    own = numbers[is_known & has_any(now.arrays["labels"], [now.labels.index(label)])]
    return f"{label!r} has {high:.1%} of their weight, against {low:.1%} before.{quoter.today(own)}"


def _new_repeats(before: KnownRows, now: KnownRows, numbers: Array, quoter: Quoter) -> tuple[str, str] | None:
    """Repeats among the test rows do no harm, because a flood of them counts once."""
    old_keys, keys = (each.arrays["keys"][each.arrays["sides"] != TEST] for each in (before, now))
    then, repeats = len(repeated_keys(old_keys)) / len(old_keys), repeated_keys(keys)
    # Rows meet an equal one by chance more often as the data grows.
    if (share := len(repeats) / len(keys)) <= then * max(len(keys) / len(old_keys), 1) + MOST_NEW_REPEATS:
        return None
    distinct, counts = np.unique(repeats, return_counts=True)
    commonest = numbers[now.arrays["keys"] == distinct[counts.argmax()]]
    return f"{share:.0%} of the rows repeat another, against {then:.0%}", quoter.today(commonest)


def _shrunken_labels(before: KnownRows, now: KnownRows) -> list[str]:
    """Find those that have lost their rows while others kept theirs. A vanished one has its own check."""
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
    return left < LEAST_KEPT * expected and expected - left >= max(_FEWEST_LOST_ROWS, _STRICT_ERRORS * error)


def _kept_nearby(is_own: Array, is_kept: Array) -> float:
    """Return the share that is kept of the other labels' rows around these. A burst leaves a window
    together with its neighbours."""
    others = np.flatnonzero(~is_own)
    places, kept_before = np.searchsorted(others, np.flatnonzero(is_own)), offsets_of(is_kept[others])
    starts, stops = (places - _NEIGHBOURS).clip(0), (places + _NEIGHBOURS).clip(0, len(others))
    return float(np.mean((kept_before[stops] - kept_before[starts]) / (stops - starts)))
