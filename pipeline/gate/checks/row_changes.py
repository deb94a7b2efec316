"""How today's rows differ from an earlier version's, as far as their keys and labels tell."""

from collections.abc import Callable

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.data.rows.split import REPLACED, TEST, repeated_keys
from chunkwise.pipeline.gate.checks import FEWEST_TELLING_ROWS, MOST_ODDS_RATIO
from chunkwise.pipeline.gate.checks.lost_rows import shrinkage, shrunken_labels
from chunkwise.pipeline.gate.findings import Cells, Failed, Finding, Quoter, shown_labels
from chunkwise.pipeline.gate.rivals import Champion, PastData
from chunkwise.pipeline.monitor.comparison import are_far
from chunkwise.pipeline.monitor.known_rows import KnownRows
from chunkwise.pipeline.targets.label_arrays import has_any

MOST_NEW_REPEATS = 0.1  # of the rows that train
MOST_WEIGHT_MOVED = 0.25  # from some labels to others

# It describes how the labels of known rows have changed, if that is more than corrections would do.
Relabelled = Callable[[KnownRows, KnownRows, Array, Champion, Quoter], Finding | None]


def row_changes(
    past: PastData, now: KnownRows, champion: Champion, quoter: Quoter, relabelled: Relabelled
) -> Failed:
    before, failed = past.rows, shrinkage(past, now, quoter)
    numbers = np.flatnonzero(quoter.rows.index()["sides"] != REPLACED)  # of the rows of `now`
    if found := relabelled(before, now, numbers, champion, quoter):
        failed["labels_changed"] = _after(f"Known rows changed label since version {past.version}:", found)
    elif "rows_shrank" not in failed:
        failed |= shrunken_labels(past, now)
    if not failed and (found := _reweighted(before, now, numbers, quoter)):
        failed["weights_changed"] = _after(f"Known rows changed weight since version {past.version}:", found)
    if found := _new_repeats(past, now, numbers, quoter):
        failed["rows_repeated"] = found
    return failed


def _after(opening: str, found: Finding) -> Finding:
    return found._replace(sentence=f"{opening} {found.sentence}")


def relabelling(change: str, numbers: Array, before: KnownRows, kind: str, quoter: Quoter) -> Finding:
    """Show these rows with their old labels. `kind` is that of the key by which they are known."""

    def old_labels(chosen: Array) -> list[str]:
        order = np.argsort(before.arrays[kind], kind="stable")
        places = np.searchsorted(before.arrays[kind], quoter.rows.index()[kind][chosen], sorter=order)
        return shown_labels(before.arrays["labels"][order[places]], before.labels)

    return quoter.finding(f"{change}.", numbers, {"old label": old_labels})


def _reweighted(before: KnownRows, now: KnownRows, numbers: Array, quoter: Quoter) -> Finding | None:
    """The test rows are weighed too, so a model that follows wrong weights wins on them."""
    if not ("weights" in before.arrays and "weights" in now.arrays):
        return None
    old, known = before.take(now.has(before.arrays)), now.take(is_known := before.has(now.arrays))
    if len(known) < FEWEST_TELLING_ROWS:
        return None
    then, today = old.label_shares(), known.label_shares()
    moves = {label: share - then.get(label, 0) for label, share in today.items()}
    label = max(moves, key=moves.__getitem__)
    low, high = then.get(label, 0), today[label]
    # Of two labels one may be rare, and then its share cannot move far.
    has_odds_moved = len(moves) == 2 and are_far(low, high, MOST_ODDS_RATIO)
    if sum(map(abs, moves.values())) / 2 <= MOST_WEIGHT_MOVED and not has_odds_moved:
        return None
    own = numbers[is_known & has_any(now.arrays["labels"], [now.labels.index(label)])]
    beside: dict[str, Cells] = {
        "weight": lambda chosen: [f"{each:g}" for each in quoter.rows.index()["weights"][chosen]]
    }
    return quoter.finding(f"{label!r} has {high:.1%} of their weight, against {low:.1%} before.", own, beside)


def _new_repeats(past: PastData, now: KnownRows, numbers: Array, quoter: Quoter) -> Finding | None:
    """Repeats among the test rows do no harm, because a flood of them counts once."""
    old_keys, keys = (each.arrays["keys"][each.arrays["sides"] != TEST] for each in (past.rows, now))
    then, repeats = len(repeated_keys(old_keys)) / len(old_keys), repeated_keys(keys)
    if not len(keys):
        return None
    # Rows meet an equal one by chance more often as the data grows.
    if (share := len(repeats) / len(keys)) <= then * max(len(keys) / len(old_keys), 1) + MOST_NEW_REPEATS:
        return None
    _, key_of_row, counts = np.unique(now.arrays["keys"], return_inverse=True, return_counts=True)
    copies = counts[key_of_row]
    commonest_first = np.lexsort((key_of_row, -copies))[: np.count_nonzero(copies > 1)]
    sentence = f"{share:.0%} of the rows repeat another, against {then:.0%} in version {past.version}."
    return quoter.finding(sentence, numbers[commonest_first])
