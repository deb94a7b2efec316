"""How today's rows differ from an earlier version's: which are gone, relabelled, reweighted or repeated."""

import math
from collections import Counter
from collections.abc import Callable

import numpy as np

from chunkwise.pipeline.core.arrays import Array, offsets_of
from chunkwise.pipeline.core.errors import listed
from chunkwise.pipeline.data.rows.slices import slice_key
from chunkwise.pipeline.data.rows.split import REPLACED, TEST, repeated_keys
from chunkwise.pipeline.gate.checks import FEWEST_TELLING_ROWS, MOST_ODDS_RATIO
from chunkwise.pipeline.gate.checks.chance import TELLING_SHARE, Share, is_beyond_chance, shares_differ
from chunkwise.pipeline.gate.checks.harm import harm_on_lost_rows
from chunkwise.pipeline.gate.checks.input_changes import vanished_mark
from chunkwise.pipeline.gate.comparison import Tested
from chunkwise.pipeline.gate.findings import Failed, Finding, Quoter, counts_table, shown_labels
from chunkwise.pipeline.gate.rivals import Champion, PastData
from chunkwise.pipeline.monitor.comparison import are_far
from chunkwise.pipeline.monitor.known_rows import KnownRows
from chunkwise.pipeline.monitor.samples import live_rows
from chunkwise.pipeline.targets.label_arrays import has_any, totals_of

MOST_NEW_REPEATS = 0.1  # of the rows that train
MOST_WEIGHT_MOVED = 0.25  # from some labels to others
MOST_SHRINKAGE = 0.2
FEWEST_ROWS_OF_A_LABEL = 3  # If a rarer label vanishes, it was probably a typo that got corrected.
LEAST_LEFT = 1 / 3  # of a label's or a slice's rows, whichever rows those are
LEAST_KEPT = 1 / 2  # of a label's known rows, as a part of the share that the other labels have kept
_FEWEST_LOST_SHARE = 0.03  # of all rows
_FEWEST_LOST_ROWS = 5  # Fewer are a person's corrections.
_MOST_REPLACED = 2 / 3  # A label that has so many rows again has lost nothing.
_NEIGHBOURS = 25  # on each side, by time or else in the source's order

# It describes how the labels of known rows have changed, if that is more than corrections would do.
Relabelled = Callable[[PastData, Tested, Champion], Finding | None]


def row_changes(past: PastData, tested: Tested, champion: Champion, relabelled: Relabelled) -> Failed:
    failed = _shrinkage(past, tested)
    if found := relabelled(past, tested, champion):
        failed["labels_changed"] = found
    elif "rows_shrank" not in failed:
        failed |= _shrunken_labels(past, tested.known)
    if not failed:
        failed = _reweighted(past, tested)
    return failed | _new_repeats(past, tested) | _vanished_slices(past, tested)


def relabelling(change: str, numbers: Array, past: PastData, kind: str, quoter: Quoter) -> Finding:
    """Show these rows with their old labels. `kind` is that of the key by which they are known."""
    before = past.rows

    def old_labels(chosen: Array) -> list[str]:
        order = np.argsort(before.arrays[kind], kind="stable")
        places = np.searchsorted(before.arrays[kind], quoter.rows.index()[kind][chosen], sorter=order)
        return shown_labels(before.arrays["labels"][order[places]], before.labels)

    sentence = f"Known rows changed label since version {past.version}: {change}."
    return quoter.finding(sentence, numbers, {"old label": old_labels})


def _reweighted(past: PastData, tested: Tested) -> Failed:
    """The test rows are weighed too, so a model that follows wrong weights wins on them."""
    before, now = past.rows, tested.known
    if not ("weights" in before.arrays and "weights" in now.arrays):
        return {}
    old, known = before.take(now.has(before.arrays)), now.take(is_known := before.has(now.arrays))
    if len(known) < FEWEST_TELLING_ROWS:
        return {}
    then, today = old.label_shares(), known.label_shares()
    moves = {label: share - then.get(label, 0) for label, share in today.items()}
    label = max(moves, key=moves.__getitem__)
    low, high = then.get(label, 0), today[label]
    # Of two labels one may be rare, and then its share cannot move far.
    has_odds_moved = len(moves) == 2 and are_far(low, high, MOST_ODDS_RATIO)
    if sum(map(abs, moves.values())) / 2 <= MOST_WEIGHT_MOVED and not has_odds_moved:
        return {}
    own = live_rows(tested.rows)[is_known & has_any(now.arrays["labels"], [now.labels.index(label)])]
    beside = {"weight": lambda chosen: [f"{each:g}" for each in tested.rows.index()["weights"][chosen]]}
    sentence = (
        f"Known rows changed weight since version {past.version}: {label!r} has {high:.1%} of their weight, "
        f"against {low:.1%} before."
    )
    return {"weights_changed": tested.quoter.finding(sentence, own, beside)}


def _new_repeats(past: PastData, tested: Tested) -> Failed:
    """Repeats among the test rows do no harm, because a flood of them counts once."""
    old_keys, keys = (each.arrays["keys"][each.arrays["sides"] != TEST] for each in (past.rows, tested.known))
    if not (len(keys) and len(old_keys)):  # A model made from the labels' names may have only test rows.
        return {}
    then, repeats = len(repeated_keys(old_keys)) / len(old_keys), repeated_keys(keys)
    # Rows meet an equal one by chance more often as the data grows.
    if (share := len(repeats) / len(keys)) <= then * max(len(keys) / len(old_keys), 1) + MOST_NEW_REPEATS:
        return {}
    _, key_of_row, counts = np.unique(tested.known.arrays["keys"], return_inverse=True, return_counts=True)
    copies = counts[key_of_row]
    commonest_first = np.lexsort((key_of_row, -copies))[: np.count_nonzero(copies > 1)]
    sentence = f"{share:.0%} of the rows repeat another, against {then:.0%} in version {past.version}."
    return {"rows_repeated": tested.quoter.finding(sentence, live_rows(tested.rows)[commonest_first])}


def _shrinkage(past: PastData, tested: Tested) -> Failed:
    failed, then, now = {}, past.rows.label_counts(), tested.known
    if len(now) < len(past.rows) * (1 - MOST_SHRINKAGE):
        sentence = (
            f"The rows shrank from {len(past.rows):,} in version {past.version} to {len(now):,}. Was the "
            "export cut short after these?"
        )
        failed["rows_shrank"] = tested.quoter.finding(sentence, live_rows(tested.rows)[-3:])
    established = {label for label, rows in then.items() if rows >= FEWEST_ROWS_OF_A_LABEL}
    if vanished := sorted(established - set(now.labels)):
        sentence = f"Labels of version {past.version} vanished: {listed(vanished)}."
        failed["label_vanished"] = Finding(sentence, lambda: counts_table("label", vanished, then, {}))
    return failed


def _shrunken_labels(past: PastData, now: KnownRows) -> Failed:
    """Find those that have lost their rows while others kept theirs. A vanished one has its own check."""
    then, today = past.rows.label_counts(), now.label_counts()
    found = {*_with_few_rows_left(past.rows, now), *_with_known_rows_lost(past.rows, now)}
    if not (labels := sorted(label for label in found if today.get(label))):
        return {}
    sentence = f"Since version {past.version}, these labels have lost most of their rows: {listed(labels)}."
    return {"label_shrank": Finding(sentence, lambda: counts_table("label", labels, then, today))}


def _vanished_slices(past: PastData, tested: Tested) -> Failed:
    columns = {str(each.settings.get("slice_column")).casefold() for each in (past.lineage, tested.lineage)}
    if len(columns) > 1 or not past.record.slices:
        return {}
    index, then = tested.rows.index(), {name: each.rows for name, each in past.record.slices.items()}
    counts = Counter(index["slices"][index["sides"] != REPLACED].tolist())
    today, rows = {name: counts[slice_key(name)] for name in then}, tested.rows.counts.total

    def has_vanished(name: str) -> bool:
        before, now = Share(then[name] / len(past.rows), len(past.rows)), Share(today[name] / rows, rows)
        is_large = today[name] < LEAST_LEFT * then[name] and now.share < LEAST_LEFT * before.share
        return is_large and shares_differ(before, now, len(then))

    if not (names := list(filter(has_vanished, then))):
        return {}
    sentence = (
        f"Since version {past.version}, these slices have lost all or most of their rows: {listed(names)}."
    )
    return {"group_vanished": Finding(sentence, lambda: counts_table("slice", names, then, today))}


def vanished_group(past: PastData, tested: Tested, champion: Champion) -> Failed:
    """Find lost rows that had something in common, which today's rows lack. What a window drops is like
    what it keeps, or else it is the oldest by --time-column."""
    before, is_lost = past.rows, ~tested.known.has(past.rows.arrays)
    if not TELLING_SHARE <= is_lost.mean() <= 1 / 2:  # With more, it is another stretch of the data.
        return {}
    times = before.arrays.get("times")
    if times is not None and np.quantile(times[is_lost], 0.9) <= np.quantile(times[~is_lost], 0.1):
        return {}
    if not (sign := vanished_mark(past, tested.rows) or harm_on_lost_rows(tested, champion, past)):
        return {}
    sentence = (
        f"{is_lost.sum():,} rows of version {past.version} are gone, and were unlike those that are left: "
        f"{sign}. Is a language, a region or a source missing?"
    )
    return {"group_vanished": Finding(sentence)}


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
        if today.get(label, 0) >= _MOST_REPLACED * rows or not _is_far_below(left, rows, usual, count):
            continue
        if _is_far_below(left, rows, _kept_nearby(has_any(labels, [number]), is_kept), count):
            found.append(label)
    return found


def _is_far_below(left: int, rows: int, usual: float, tries: int) -> bool:
    expected, error = usual * rows, math.sqrt(rows * usual * (1 - usual))
    is_large = left < LEAST_KEPT * expected and expected - left >= _FEWEST_LOST_ROWS
    return is_large and is_beyond_chance(expected - left, error, tries)


def _kept_nearby(is_own: Array, is_kept: Array) -> float:
    """Return the share that is kept of the other labels' rows around these. A burst leaves a window
    together with its neighbours."""
    others = np.flatnonzero(~is_own)
    places, kept_before = np.searchsorted(others, np.flatnonzero(is_own)), offsets_of(is_kept[others])
    starts, stops = (places - _NEIGHBOURS).clip(0), (places + _NEIGHBOURS).clip(0, len(others))
    return float(np.mean((kept_before[stops] - kept_before[starts]) / (stops - starts)))
