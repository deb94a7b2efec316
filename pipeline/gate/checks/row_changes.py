"""How today's rows differ from an earlier version's, as far as their keys and labels tell."""

from collections.abc import Callable

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.errors import listed
from chunkwise.pipeline.data.rows.split import REPLACED, TEST, repeated_keys
from chunkwise.pipeline.gate.champion import Champion, PastData
from chunkwise.pipeline.gate.checks import FEWEST_TELLING_ROWS, MOST_ODDS_RATIO, Failed
from chunkwise.pipeline.gate.checks.lost_rows import shrunken_labels
from chunkwise.pipeline.monitor.known_rows import KnownRows
from chunkwise.pipeline.monitor.samples import Quoter
from chunkwise.pipeline.targets.label_arrays import has_any

MOST_SHRINKAGE = 0.2
MOST_NEW_REPEATS = 0.1  # of the rows that train
MOST_WEIGHT_MOVED = 0.25  # from some labels to others
FEWEST_ROWS_OF_A_LABEL = 3  # If a rarer label vanishes, it was probably a typo that got corrected.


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
    elif "rows_shrank" not in failed and (shrunken := shrunken_labels(before, now)):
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
    has_odds_moved = len(moves) == 2 and high * (1 - low) > MOST_ODDS_RATIO * low * (1 - high)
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
