"""The checks of the labels for rows that have one."""

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np

from chunkwise.pipeline.core.arrays import Array, effective_rows, is_among
from chunkwise.pipeline.core.errors import listed
from chunkwise.pipeline.core.intervals import Z_95
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.gate.checks import FEWEST_TELLING_ROWS, FOLLOWED_SHARE, MOST_ODDS_RATIO
from chunkwise.pipeline.gate.checks.agreement import MOST_SKILL_LOST, Answered, Oddity, shortfall
from chunkwise.pipeline.gate.checks.chance import Share, is_beyond_chance, shares_differ
from chunkwise.pipeline.gate.checks.row_changes import relabelling
from chunkwise.pipeline.gate.comparison import Tested
from chunkwise.pipeline.gate.findings import Finding, Quoter
from chunkwise.pipeline.gate.rivals import Champion, PastData
from chunkwise.pipeline.kinds.table import CATEGORIES, NUMBERS
from chunkwise.pipeline.metrics.ranking import Ranking
from chunkwise.pipeline.monitor.comparison import are_far
from chunkwise.pipeline.monitor.samples import Sample, live_rows, sample_of

MOST_RELABELLED = 0.1  # of all known rows, unless the champion agrees with the new labels
MOST_MISLABELLED = 0.03  # likewise, if it agrees with the old ones
MOST_RELABELLED_OF_A_LABEL = 0.5  # Swapping two of many labels hardly moves the total.
MOST_ODDS_RATIO_OF_A_VALUE = 4
_LEAST_SHARE = 0.1  # of the new rows. What a rarer value means may change from one day to the next.


def relabelled(past: PastData, tested: Tested, champion: Champion) -> Finding | None:
    before, now, quoter = past.rows, tested.known, tested.quoter
    kind = before.shared_key(now.arrays, "ids")
    position = {label: number for number, label in enumerate(now.labels)}
    known = is_among(before.arrays[kind], now.arrays[kind])
    are_logs = kind != "ids" and "events" in before.arrays and "events" in now.arrays
    if are_logs and is_among(before.arrays["events"], now.arrays["events"]).mean() < 0.5:
        return None  # This is another stretch of the log, so equal rows are different events.
    keys, old_labels = before.arrays[kind][known], before.arrays["labels"][known]
    as_now = np.array([position.get(label, len(position)) for label in before.labels], np.uint64)[old_labels]
    # One text may have several labels. A row is unchanged while its key still occurs with its label.
    changed = ~is_among(keys + as_now, now.arrays[kind] + now.arrays["labels"].astype(np.uint64))
    if changed.sum() < FEWEST_TELLING_ROWS:
        return None
    total = f"{changed.sum():,} of {len(changed):,}"
    today = live_rows(tested.rows)[is_among(now.arrays[kind], keys[changed])]
    rows, moved = np.bincount(old_labels), np.bincount(old_labels, changed)
    worst = np.flatnonzero((moved >= FEWEST_TELLING_ROWS) & (moved > rows * MOST_RELABELLED_OF_A_LABEL))
    if len(worst):
        most = listed([before.labels[label] for label in worst])
        return relabelling(f"{total}, among them most rows of {most}", today, past, kind, quoter)
    if changed.mean() <= MOST_MISLABELLED:
        return None
    old_names = np.array(before.labels, object)[old_labels[changed]]
    earlier = dict(zip(keys[changed].tolist(), old_names, strict=True))
    for_new, for_old = _votes(champion, tested.rows, today, kind, earlier)
    error = math.sqrt(max(for_new + for_old, 1))
    if is_beyond_chance(for_old - for_new, error):
        total += f", and the champion prefers the old label on {for_old} of {for_old + for_new} unseen ones"
    elif for_new - for_old >= Z_95 * error or changed.mean() <= MOST_RELABELLED:
        return None
    return relabelling(total, today, past, kind, quoter)


def _votes(champion: Champion, rows: Rows, numbers: Array, kind: str, earlier: dict[int, str]) -> Array:
    """Count the relabelled rows on which the champion prefers the new label, and the old one. Only rows that
    it has not seen can tell a correction from a corruption."""
    model, shares = champion.model, champion.rows.label_shares()
    index, votes = rows.index(), np.zeros(2, int)
    if rows.kind.lacks(model.kind):
        return votes
    sample = sample_of(rows, numbers[~champion.rows.saw(index, numbers)])
    if not len(sample):
        return votes
    # Dividing by the shares keeps the commonest label from winning every vote.
    lifts = champion.predictions(rows.kind, sample.inputs).chances.astype(np.float64)
    lifts /= [shares[label] or 1 for label in model.labels]
    column = {label: number for number, label in enumerate(model.labels)}
    for lift, key, new in zip(lifts, index[kind][sample.numbers].tolist(), sample.labels, strict=True):
        if new in column and (old := earlier[key]) in column and old != new:
            votes[int(lift[column[old]] > lift[column[new]])] += 1
    return votes


def disagreement(answered: Answered) -> dict[str, Oddity]:
    found = shortfall(answered) or _label_lost(answered) or _mix_moved(answered) or _ranking_lost(answered)
    if not (found or answered.quoter.rows.kind.is_plain_text):
        found = _skill_lost(answered)
    return {"new_rows_disagree": found} if found else _column_changes(answered)


def burst(answered: Answered) -> Oddity | None:
    """Find new rows that mostly have one label. Even if they are right, they bend a model of few rows."""
    rows, label = len(answered.sample), int(np.bincount(answered.scores.true).argmax())
    then, now = answered.usual_shares[label], float(np.mean(answered.scores.true == label))
    is_large = now - then > max(1 - then, 0.5) / 2
    if not (is_large and answered.has_moved(label, now, rows)):
        return None
    sentence = (
        f"{now:.0%} of the new rows have the label {answered.labels[label]!r}, against {then:.0%} before."
    )
    return Oddity(sentence, answered.worst_rows())


def _label_lost(answered: Answered) -> Oddity | None:
    record, counts = answered.champion.record.unseen_recall, Counter(answered.sample.labels)
    tried = [label for label in record if counts[label] >= FEWEST_TELLING_ROWS]
    for label in tried:
        is_own = answered.sample.labels == label
        rows, right = counts[label], int(answered.scores.correct[is_own].sum())
        then = Share(record[label].right / record[label].rows, record[label].rows)
        is_large = then.share >= 0.5 and right / rows <= then.share / 4
        if is_large and shares_differ(then, Share(right / rows, rows), len(tried), answered.chance):
            sentence = (
                f"The champion agrees with only {right:,} of {rows:,} new rows of {label!r}, against "
                f"{then.share:.0%} before: their labels may be wrong."
            )
            return Oddity(sentence, answered.worst_rows(is_own))
    return None


def _mix_moved(answered: Answered) -> Oddity | None:
    """In a season, the inputs change with the labels, so the champion's answers follow the new mix."""
    labels, thens = answered.labels, answered.usual_shares
    weights = answered.sample.weights / answered.sample.weights.sum()
    nows = np.bincount(answered.scores.true, weights, len(labels))
    label, rows = int(np.abs(nows - thens).argmax()), effective_rows(weights)
    then, now, answers = thens[label], min(nows[label], 1), weights @ answered.probabilities
    low, high = sorted((then, now))
    is_large = are_far(then, now, MOST_ODDS_RATIO) and (len(labels) == 2 or high - low > 0.25)
    if not (is_large and answered.has_moved(label, now, rows)):
        return None
    # The answers may follow with the label itself, however weakly, or with its neighbours.
    has_followed = (answers[label] - then) / (now - then) > FOLLOWED_SHARE or (
        now > then and answers[label] > 1.5 * then
    )
    have_others = len(labels) > 2 and np.abs(answers - thens).sum() / 2 > FOLLOWED_SHARE * (high - low)
    if has_followed or have_others:
        return None
    sentence = (
        f"{now:.1%} of the new rows have the label {labels[label]!r}, against {then:.1%} before, though "
        "their inputs look as usual."
    )
    return Oddity(sentence, answered.worst_rows())


def _ranking_lost(answered: Answered) -> Oddity | None:
    """Wrong labels on the few rows of a rare label hardly move the accuracy."""
    record, ranking = answered.champion.record, Ranking.of(answered.scores)
    then = record.judged.by_name().get("auc")
    if len(answered.labels) != 2 or not ranking or not then:
        return None
    now = ranking.value_and_amounts("auc")[0]
    rare_then = min(each.rows for each in record.unseen_recall.values())
    error = ranking.chance_error * math.sqrt(1 + ranking.rare_rows / rare_then)
    is_large = then - now > MOST_SKILL_LOST * (then - 0.5)
    if not (is_large and is_beyond_chance(then - now, error, chance=answered.chance)):
        return None
    sentence = (
        f"On the new rows, the champion's AUC is {now:.2f}, against its recorded {then:.2f}: their labels or "
        "their inputs may be wrong."
    )
    return Oddity(sentence, answered.worst_rows())


def _skill_lost(answered: Answered) -> Oddity | None:
    """Accuracy says little of a table, where the commonest label may always be the likeliest."""
    record, weights = answered.champion.record, answered.weights
    # A season moves the mix of labels, and with it both losses. So each lead is taken with the mix known.
    mix = np.bincount(answered.scores.true, weights, len(answered.labels))
    given = answered.for_mix(weights)[np.arange(len(weights)), answered.scores.true].clip(1e-4)
    leads = np.log(given / mix[answered.scores.true])
    mix_then = np.array([each.rows for each in record.unseen_recall.values()]) / record.unseen_rows
    baseline = min(record.baseline.of("log_loss"), float(-mix_then @ np.log(mix_then)))
    then, now = baseline - record.judged.of("log_loss"), float(leads @ weights)
    spread = math.sqrt((leads - now) ** 2 @ weights)
    error = spread * math.sqrt(1 / effective_rows(weights) + 1 / record.unseen_rows)
    is_large = len(set(answered.scores.true)) >= 2 and then - now > MOST_SKILL_LOST * then
    if not (is_large and is_beyond_chance(then - now, error, chance=answered.chance)):
        return None
    sentence = (
        f"On the new rows, the champion's lead in log loss over the baseline is {now:.3f}, against its "
        f"recorded {then:.3f}: their labels or their inputs may be wrong."
    )
    return Oddity(sentence, answered.worst_rows())


def usual_mix(sample: Sample, champion: Champion) -> Array:
    """Return weights that give the labels the shares that they had for the champion."""
    return sample.balanced(champion.rows.label_shares())


def _column_changes(answered: Answered) -> dict[str, Oddity]:
    """Tell whether a column of a table has come to say something else about the label.

    That happens when a join reads a value from after the outcome. Each column still looks as usual by itself,
    and the champion may even do better on such rows, so no other check need notice.
    """
    sample, labels = answered.sample, answered.labels
    weights = sample.weights / sample.weights.mean()
    expected = answered.for_mix(weights / weights.sum())
    actual = answered.scores.true[:, None] == np.arange(len(labels))
    worst, failed, groups = 0.0, {}, list(_groups(sample, answered.quoter))
    tries = len(groups) * len(labels)
    for column, described, has in groups:
        rows, then, now = weights @ has, (weights * has) @ expected, (weights * has) @ actual
        errors = np.abs(now - then) / np.sqrt((weights**2 * has) @ (expected * (1 - expected)) + 1)
        odds = [(count + 0.5) / (rows - count + 0.5) for count in (then, now)]
        errors[np.maximum(*odds) < MOST_ODDS_RATIO_OF_A_VALUE * np.minimum(*odds)] = 0
        label = int(errors.argmax())
        if errors[label] > worst and is_beyond_chance(errors[label], 1, tries, answered.chance):
            worst = errors[label]
            sentence = (
                f"Of the new rows with {described} in the column {column!r}, {now[label] / rows:.0%} have "
                f"the label {labels[label]!r}, where the champion expects {then[label] / rows:.0%}. Has the "
                "column changed its meaning, or is it filled in after the label is known?"
            )
            failed["column_changed"] = Oddity(sentence, answered.worst_rows(has), column)
    return failed


def _groups(sample: Sample, quoter: Quoter) -> Iterator[tuple[str, str, Array]]:
    """For each large group of rows that have a value in common, give the column, the value and the rows."""
    least = _LEAST_SHARE * len(sample)
    for role, name, cells in quoter.rows.kind.cells_by_column(sample.inputs):
        if role == CATEGORIES:
            for value, count in sorted(Counter(cells).items()):
                if count >= least:
                    shown = repr(value[:40]) if quoter.may_quote else "one value"
                    yield name, shown, np.array(cells, object) == value
        elif role == NUMBERS:
            numbers = np.array([float(cell or "nan") for cell in cells])
            is_empty = np.isnan(numbers)
            low, high = (0, 0) if is_empty.all() else np.quantile(numbers[~is_empty], (0.25, 0.75))
            for what, has in (("no", is_empty), ("a low", numbers <= low), ("a high", numbers >= high)):
                if has.sum() >= least:
                    yield name, f"{what} value", has
