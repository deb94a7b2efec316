"""How today's rows differ from an earlier version's, as far as their keys and labels tell."""

import math

import numpy as np

from chunkwise.pipeline.core.arrays import Array, is_among
from chunkwise.pipeline.core.errors import listed
from chunkwise.pipeline.data.rows.split import REPLACED, TEST, repeated_keys
from chunkwise.pipeline.gate.champion import Champion, PastData
from chunkwise.pipeline.gate.checks import FEWEST_TELLING_ROWS, MOST_ODDS_RATIO, STANDARD_ERRORS, Failed
from chunkwise.pipeline.gate.checks.lost_rows import shrunken_labels
from chunkwise.pipeline.gate.checks.several_labels import relabelled_sets
from chunkwise.pipeline.monitor.known_rows import KnownRows
from chunkwise.pipeline.monitor.samples import Quoter, sample_of
from chunkwise.pipeline.targets.label_arrays import has_any

MOST_SHRINKAGE = 0.2
MOST_RELABELLED = 0.1  # of all known rows, unless the champion agrees with the new labels
MOST_MISLABELLED = 0.03  # likewise, if it agrees with the old ones
MOST_RELABELLED_OF_A_LABEL = 0.5  # Swapping two of many labels hardly moves the total.
MOST_NEW_REPEATS = 0.1  # of the rows that train
MOST_WEIGHT_MOVED = 0.25  # from some labels to others
FEWEST_ROWS_OF_A_LABEL = 3  # If a rarer label vanishes, it was probably a typo that got corrected.


def row_changes(past: PastData, now: KnownRows, champion: Champion, quoter: Quoter) -> Failed:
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
    if before.multi_label or now.multi_label:
        relabelled = relabelled_sets(before, now, numbers, quoter)
    else:
        relabelled = _relabelled(before, now, numbers, champion, quoter)
    if relabelled:
        failed["labels_changed"] = f"Known rows changed label since version {version}: {relabelled}"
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


def _relabelled(before: KnownRows, now: KnownRows, numbers: Array, champion: Champion, quoter: Quoter) -> str:
    kind = before.shared_key(now.arrays, "ids")
    position = {label: number for number, label in enumerate(now.labels)}
    known = is_among(before.arrays[kind], now.arrays[kind])
    are_logs = kind != "ids" and "events" in before.arrays and "events" in now.arrays
    if are_logs and is_among(before.arrays["events"], now.arrays["events"]).mean() < 0.5:
        return ""  # This is another stretch of the log, so equal rows are different events.
    keys, old_labels = before.arrays[kind][known], before.arrays["labels"][known]
    as_now = np.array([position.get(label, len(position)) for label in before.labels], np.uint64)[old_labels]
    # One text may have several labels. A row is unchanged while its key still occurs with its label.
    changed = ~is_among(keys + as_now, now.arrays[kind] + now.arrays["labels"].astype(np.uint64))
    if changed.sum() < FEWEST_TELLING_ROWS:
        return ""
    total, today = f"{changed.sum():,} of {len(changed):,}", is_among(now.arrays[kind], keys[changed])
    rows, moved = np.bincount(old_labels), np.bincount(old_labels, changed)
    worst = np.flatnonzero((moved >= FEWEST_TELLING_ROWS) & (moved > rows * MOST_RELABELLED_OF_A_LABEL))
    if len(worst):
        most = listed([before.labels[label] for label in worst])
        return f"{total}, among them most rows of {most}.{quoter.today(numbers[today])}"
    if changed.mean() <= MOST_MISLABELLED:
        return ""
    earlier = dict(
        zip(keys[changed].tolist(), np.array(before.labels, object)[old_labels[changed]], strict=True)
    )
    for_new, for_old = _votes(champion, quoter, numbers[today], kind, earlier)
    lead = (for_new - for_old) / math.sqrt(max(for_new + for_old, 1))
    if lead <= -STANDARD_ERRORS:
        total += (
            f". On {for_old} of {for_old + for_new} that it has not seen, the champion prefers the old label"
        )
    elif lead >= STANDARD_ERRORS - 1 or changed.mean() <= MOST_RELABELLED:
        return ""
    return f"{total}.{quoter.today(numbers[today])}"


def _votes(champion: Champion, quoter: Quoter, numbers: Array, kind: str, earlier: dict[int, str]) -> Array:
    """Count the relabelled rows on which the champion prefers the new label, and the old one. Only rows that
    it has not seen can tell a correction from a corruption."""
    rows, model, shares = quoter.rows, champion.model, champion.rows.label_shares()
    index, votes = rows.index(), np.zeros(2, int)
    if rows.kind.lacks(model.kind):
        return votes
    sample = sample_of(rows, numbers[~champion.rows.saw({name: index[name][numbers] for name in index})])
    if not len(sample):
        return votes
    # Dividing by the shares keeps the commonest label from winning every vote.
    lifts = model.predictions(rows.kind.narrowed(sample.inputs, model.kind.slots)).chances.astype(np.float64)
    lifts /= [shares[label] or 1 for label in model.labels]
    column = {label: number for number, label in enumerate(model.labels)}
    for lift, key, new in zip(lifts, index[kind][sample.numbers].tolist(), sample.labels, strict=True):
        if new in column and (old := earlier[key]) in column and old != new:
            votes[int(lift[column[old]] > lift[column[new]])] += 1
    return votes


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
