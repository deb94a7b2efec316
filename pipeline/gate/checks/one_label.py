"""The checks of the labels for rows that have one."""

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np

from chunkwise.pipeline.core.arrays import Array, effective_rows, is_among
from chunkwise.pipeline.core.errors import listed
from chunkwise.pipeline.gate.checks import (
    FEWEST_TELLING_ROWS,
    FOLLOWED_SHARE,
    MOST_ODDS_RATIO,
    STANDARD_ERRORS,
    Failed,
)
from chunkwise.pipeline.gate.checks.agreement import MOST_SKILL_LOST, STRICT_ERRORS, Answered
from chunkwise.pipeline.gate.rivals import Champion
from chunkwise.pipeline.kinds.table import CATEGORIES, NUMBERS
from chunkwise.pipeline.monitor.comparison import are_far
from chunkwise.pipeline.monitor.known_rows import KnownRows
from chunkwise.pipeline.monitor.samples import Quoter, Sample, sample_of

MOST_RELABELLED = 0.1  # of all known rows, unless the champion agrees with the new labels
MOST_MISLABELLED = 0.03  # likewise, if it agrees with the old ones
MOST_RELABELLED_OF_A_LABEL = 0.5  # Swapping two of many labels hardly moves the total.
MOST_ACCURACY_LOST = 0.15
MOST_ODDS_RATIO_OF_A_VALUE = 4
_LEAST_SHARE = 0.1  # of the new rows. What a rarer value means may change from one day to the next.
_COLUMN_ERRORS = 5  # Many values and labels are tried.


def relabelled(before: KnownRows, now: KnownRows, numbers: Array, champion: Champion, quoter: Quoter) -> str:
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
    sample = sample_of(rows, numbers[~champion.rows.saw(index, numbers)])
    if not len(sample):
        return votes
    # Dividing by the shares keeps the commonest label from winning every vote.
    lifts = champion.predictions(rows.kind, sample).chances.astype(np.float64)
    lifts /= [shares[label] or 1 for label in model.labels]
    column = {label: number for number, label in enumerate(model.labels)}
    for lift, key, new in zip(lifts, index[kind][sample.numbers].tolist(), sample.labels, strict=True):
        if new in column and (old := earlier[key]) in column and old != new:
            votes[int(lift[column[old]] > lift[column[new]])] += 1
    return votes


def disagreement(answered: Answered, quoter: Quoter) -> Failed:
    if found := _accuracy_lost(answered) or _label_lost(answered) or _mix_moved(answered):
        message, rows = found
    elif not quoter.rows.kind.is_plain_text and (message := _skill_lost(answered)):
        rows = answered.worst_rows()
    else:
        return _column_changes(answered, quoter)
    return {"new_rows_disagree": f"{message}{quoter.today(rows)}"}


def _accuracy_lost(answered: Answered) -> tuple[str, Array] | None:
    actual, expected, error = answered.accuracies()
    if expected - actual <= max(MOST_ACCURACY_LOST, STRICT_ERRORS * error):
        return None
    message = (
        f"The champion, version {answered.champion.version}, scores {actual:.1%} on the new rows, far below "
        f"its recorded {expected:.1%}: their labels or their inputs may be wrong."
    )
    return message, answered.worst_rows()


def _label_lost(answered: Answered) -> tuple[str, Array] | None:
    for label, (right_then, rows_then) in answered.champion.record.unseen_recall.items():
        is_own = answered.sample.labels == label
        rows, right = int(is_own.sum()), int(answered.scores.correct[is_own].sum())
        if rows < FEWEST_TELLING_ROWS or (then := right_then / rows_then) < 0.5 or right / rows > then / 4:
            continue
        both = (right + right_then) / (rows + rows_then)
        if then - right / rows > STRICT_ERRORS * math.sqrt(both * (1 - both) * (1 / rows + 1 / rows_then)):
            message = (
                f"The champion agrees with only {right:,} of {rows:,} new rows of {label!r}, against "
                f"{then:.0%} before: their labels may be wrong."
            )
            return message, answered.worst_rows(is_own)
    return None


def _mix_moved(answered: Answered) -> tuple[str, Array] | None:
    """In a season, the inputs change with the labels, so the champion's answers follow the new mix."""
    labels, shares = answered.champion.model.labels, answered.champion.rows.label_shares()
    weights = answered.sample.weights / answered.sample.weights.sum()
    thens = np.array([shares[label] for label in labels])
    nows = np.bincount(answered.scores.true, weights, len(labels))
    label, rows = int(np.abs(nows - thens).argmax()), effective_rows(weights)
    then, now, answers = thens[label], min(nows[label], 1), weights @ answered.probabilities
    low, high = sorted((then, now))
    # The arcsine steadies the variance, which matters for a rare label.
    is_beyond_chance = 2 * math.sqrt(rows) * (math.asin(high**0.5) - math.asin(low**0.5)) > 5
    is_large = are_far(then, now, MOST_ODDS_RATIO) and (len(labels) == 2 or high - low > 0.25)
    if not (is_beyond_chance and is_large):
        return None
    # The answers may follow with the label itself, however weakly, or with its neighbours.
    has_followed = (answers[label] - then) / (now - then) > FOLLOWED_SHARE or (
        now > then and answers[label] > 1.5 * then
    )
    if has_followed or (
        len(labels) > 2 and np.abs(answers - thens).sum() / 2 > FOLLOWED_SHARE * (high - low)
    ):
        return None
    message = (
        f"{now:.1%} of the new rows have the label {labels[label]!r}, against {then:.1%} before, though "
        "their inputs look as usual."
    )
    return message, answered.worst_rows()


def _skill_lost(answered: Answered) -> str:
    """Accuracy says little of a table, where the commonest label may always be the likeliest."""
    champion, weights = answered.champion, answered.weights
    record = champion.record
    # A season moves the mix of labels, and with it both losses. So each lead is taken with the mix known.
    mix = np.bincount(answered.scores.true, weights, len(champion.model.labels))
    given = answered.for_mix(weights)[np.arange(len(weights)), answered.scores.true].clip(1e-4)
    leads = np.log(given / mix[answered.scores.true])
    mix_then = np.array([each.rows for each in record.unseen_recall.values()]) / record.unseen_rows
    baseline = min(record.baseline.of("log_loss"), float(-mix_then @ np.log(mix_then)))
    then, now = baseline - record.judged.of("log_loss"), float(leads @ weights)
    spread = math.sqrt((leads - now) ** 2 @ weights)
    error = spread * math.sqrt(1 / effective_rows(weights) + 1 / record.unseen_rows)
    if len(set(answered.scores.true)) < 2 or then - now <= max(
        MOST_SKILL_LOST * then, STANDARD_ERRORS * error
    ):
        return ""
    return (
        f"On the new rows, the champion's lead in log loss over the baseline is {now:.3f}, against its "
        f"recorded {then:.3f}: their labels or their inputs may be wrong."
    )


def usual_mix(sample: Sample, champion: Champion) -> Array:
    """Return weights that give the labels the shares that they had for the champion."""
    return sample.balanced(champion.rows.label_shares())


def _column_changes(answered: Answered, quoter: Quoter) -> Failed:
    """Tell whether a column of a table has come to say something else about the label.

    That happens when a join reads a value from after the outcome. Each column still looks as usual by itself,
    and the champion may even do better on such rows, so no other check need notice.
    """
    sample, labels = answered.sample, answered.champion.model.labels
    weights = sample.weights / sample.weights.mean()
    expected = answered.for_mix(weights / weights.sum())
    actual = answered.scores.true[:, None] == np.arange(len(labels))
    worst, failed = _COLUMN_ERRORS, {}
    for described, has in _groups(answered, quoter):
        rows, then, now = weights @ has, (weights * has) @ expected, (weights * has) @ actual
        errors = np.abs(now - then) / np.sqrt((weights**2 * has) @ (expected * (1 - expected)) + 1)
        odds = [(count + 0.5) / (rows - count + 0.5) for count in (then, now)]
        errors[np.maximum(*odds) < MOST_ODDS_RATIO_OF_A_VALUE * np.minimum(*odds)] = 0
        if errors[label := int(errors.argmax())] > worst:
            worst = errors[label]
            failed["column_changed"] = (
                f"Of the new rows with {described}, {now[label] / rows:.0%} have the label "
                f"{labels[label]!r}, where the champion expects {then[label] / rows:.0%}. Has the column "
                f"changed its meaning, or is it filled in after the label is known?"
                f"{quoter.today(answered.worst_rows(has))}"
            )
    return failed


def _groups(answered: Answered, quoter: Quoter) -> Iterator[tuple[str, Array]]:
    """Describe each large group of rows that have a value in common, and mark its rows."""
    least = _LEAST_SHARE * len(answered.sample)
    for role, name, cells in quoter.rows.kind.cells_by_column(answered.sample.inputs):
        if role == CATEGORIES:
            for value, count in sorted(Counter(cells).items()):
                if count >= least:
                    shown = repr(value[:40]) if quoter.may_quote else "one value"
                    yield f"{shown} in the column {name!r}", np.array(cells, object) == value
        elif role == NUMBERS:
            numbers = np.array([float(cell or "nan") for cell in cells])
            is_empty = np.isnan(numbers)
            low, high = (0, 0) if is_empty.all() else np.quantile(numbers[~is_empty], (0.25, 0.75))
            for what, has in (("no", is_empty), ("a low", numbers <= low), ("a high", numbers >= high)):
                if has.sum() >= least:
                    yield f"{what} value in the column {name!r}", has
