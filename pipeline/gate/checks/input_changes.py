"""How the inputs of the new rows differ from those that an earlier version learned from."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain

import numpy as np
from msgspec import structs

from chunkwise.pipeline.core.arrays import Array, effective_rows
from chunkwise.pipeline.core.errors import listed
from chunkwise.pipeline.data.rows.leaks import LEAK_WARNING, leak_in, shortened
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.gate.checks.chance import (
    FEWEST_OF_SMALL_DATA,
    TO_HOLD,
    Share,
    are_telling,
    shares_differ,
)
from chunkwise.pipeline.gate.copies import near_copies
from chunkwise.pipeline.gate.findings import MOST_ROWS, Failed, Finding, Quoter, Table, first_then
from chunkwise.pipeline.gate.rivals import PastData
from chunkwise.pipeline.kinds.batches import first_match
from chunkwise.pipeline.kinds.categories import canonical
from chunkwise.pipeline.kinds.table import CATEGORIES
from chunkwise.pipeline.monitor.comparison import Difference, Thresholds, differences
from chunkwise.pipeline.monitor.measures import BRIGHTNESS, FIELD, Measures, Subject, input_measures
from chunkwise.pipeline.monitor.profiles import (
    HASHED,
    SourceProfile,
    as_stored,
    gauges_of,
    hashed,
    marks_of,
    shares_of,
)
from chunkwise.pipeline.monitor.samples import FEWEST_ROWS, SAMPLE_ROWS, Sample, live_rows, rows_at, sample_of
from chunkwise.pipeline.targets.label_arrays import totals_of

HOLD = Thresholds(
    0.5, odds_ratio=10, rows=FEWEST_OF_SMALL_DATA, false_alarms=TO_HOLD, minds_emptied_tails=True
)
# This is lower, so that a slow drift is known before it would hold a run.
_UNSTEADY = HOLD._replace(gap=0.35, false_alarms=0.1)
_LASTING = HOLD._replace(gap=0.2, odds_ratio=None, false_alarms=None)  # for a change that is known already
_VANISHED_FROM, _MOST_LEFT = 0.04, 0.1  # the share of the rows that had a mark, and the part of that left
_TAILS = np.linspace(0.05, 0.95, 10).tolist()
_COMMON_SHARE, _COMMON_ROWS = 0.01, 4
MOST_NEW_COPIES = 0.1  # of all rows
_FEWEST_KNOWN_ROWS = 100
_NAMED_DIFFERENCES = _NAMED_MISFITS = 3
_STRETCHES, _STRETCH_ROWS = 40, 50


@dataclass(frozen=True)
class NewRows:
    numbers: Array
    count: int  # Equal rows count once.
    sample: Sample  # It has one row of each flood of near-copies.
    copies: Array  # the numbers of the other sampled rows

    @classmethod
    def of(cls, rows: Rows, numbers: Array) -> "NewRows":
        sample = sample_of(rows, numbers)
        is_copy = near_copies(rows.kind, sample)
        count = len(numbers) if "events" in rows.index() else len(np.unique(rows.index()["keys"][numbers]))
        return cls(numbers, count, sample.take(~is_copy), sample.numbers[is_copy])

    @property
    def copied_share(self) -> float:
        return len(self.copies) / max(len(self.copies) + len(self.sample), 1)


def todays_profile(rows: Rows) -> SourceProfile:
    """Besides, note in which subjects the newest rows differ from the others. Those move by their nature, as
    a column of months does, or through a change that a person has accepted."""
    live = live_rows(rows)
    profile = _profile_of(rows, live)
    last = sample_of(rows, np.sort(_oldest_first(rows, live)[-len(live) // 10 :]), 300)
    found = _differences(profile, rows, last, _UNSTEADY) or []
    return structs.replace(profile, unsteady=sorted({each.subject for each in found}))


def continued_profile(
    profile: SourceProfile, rows: Rows, new: NewRows, before: SourceProfile | None, has_changed: bool
) -> SourceProfile:
    """Add the subjects in which the new rows differ. Less is enough where they differed before, or if a
    person has to accept today's change. If the rows are too few to tell, keep the earlier subjects."""
    earlier = set(before.unsteady if before else [])
    unsteady = {each.subject for each in _differences(profile, rows, new.sample, _UNSTEADY) or []}
    if earlier or has_changed:
        lasting = _differences(profile, rows, new.sample, _LASTING)
        if lasting is None or len(new.sample) < FEWEST_ROWS:
            unsteady |= earlier
        unsteady |= {each.subject for each in lasting or [] if has_changed or each.subject in earlier}
    return structs.replace(profile, unsteady=sorted(unsteady.union(profile.unsteady)))


def input_changes(past: PastData, new: NewRows, is_known: Array, quoter: Quoter) -> Failed:
    """`is_known` marks those of today's rows that the version had too."""
    rows, profile, failed = quoter.rows, past.profile, _column_changes(past, quoter.rows)
    if not profile and is_known.sum() >= _FEWEST_KNOWN_ROWS:  # The first release stored none.
        profile = _profile_of(rows, np.flatnonzero(is_known))
    subject = f"{new.count:,} rows are new since version {past.version}"
    had_leak = any(each.startswith(LEAK_WARNING) for each in past.lineage.warnings)
    if not had_leak and (leak := _leak(rows, past, new.sample, quoter.may_quote)):
        sentence = f"{subject}, and their text gives the label away: {leak}."
        failed["label_leak"] = quoter.finding(sentence, new.numbers)
    if len(copies := _copies_of_a_placeholder(rows, new.numbers)):
        sentence = (
            f"{len(copies):,} of the {len(new.numbers):,} new rows have the same text, with many labels."
        )
        failed["rows_repeated"] = quoter.finding(sentence, copies)
    if not (profile and are_telling(new.count, rows.counts.total)):
        return failed
    found = _differences(profile, rows, new.sample, HOLD, quoter.may_quote) or []
    found = [each for each in found if each.subject not in profile.unsteady]
    # If few rows are left as they were, it may be because they had the new value already.
    if is_known.sum() > HOLD.gap * len(past.rows) and any(each.subject.column for each in found):
        recurring = _recurring_subjects(profile, rows, np.flatnonzero(is_known))
        found = [each for each in found if each.subject not in recurring]
    if found:
        named = "; ".join(map(str, found[:_NAMED_DIFFERENCES]))
        failed["inputs_changed"] = Finding(
            f"{subject}, and look different: {named}.", partial(_changed_rows, profile, new, found[0], quoter)
        )
    new_copies = (new.copied_share - 2 * profile.copies) * new.count
    if new_copies > max(MOST_NEW_COPIES * rows.counts.total, FEWEST_ROWS):
        sentence = f"{subject}, and {new.copied_share:.0%} of them are near-copies of another."
        failed["rows_repeated"] = quoter.finding(sentence, new.copies)
    return failed


def _copies_of_a_placeholder(rows: Rows, numbers: Array) -> Array:
    """Equal rows count once in a sample, so no other check sees that one text has replaced most of these."""
    index = rows.index()
    if not (rows.kind.is_plain_text and len(numbers)):
        return numbers[:0]
    keys, counts = np.unique(index["keys"][numbers], return_counts=True)
    copies = numbers[index["keys"][numbers] == keys[counts.argmax()]]
    is_mixed = 2 * totals_of(index["labels"][copies]).max(initial=0) <= len(copies)
    return copies if is_mixed and len(copies) >= max(FEWEST_ROWS, len(numbers) / 2) else numbers[:0]


def _changed_rows(profile: SourceProfile, new: NewRows, found: Difference, quoter: Quoter) -> Table:
    """The sample has shown the difference. Look for it among the other new rows too."""
    numbers, rows = [found.rows], quoter.rows
    if len(new.numbers) > len(new.sample):
        looked_at = new.numbers[:MOST_ROWS]
        for part in np.array_split(looked_at, -(-len(looked_at) // SAMPLE_ROWS)):
            own = _differences(profile, rows, rows_at(rows, part), _LASTING) or []
            numbers += [each.rows for each in own if each.subject == found.subject]
    beside = quoter.cells_of(found.subject.column)
    return quoter.table(first_then(found.rows, np.concatenate(numbers)), beside)


def vanished_mark(past: PastData, rows: Rows) -> str | None:
    """Describe a common word or category of that version that today's rows all but lack."""
    if not (profile := past.profile):
        return None
    sample = sample_of(rows, live_rows(rows))
    measured = _measures(rows, sample, _categories_of(profile)).marks
    even = np.full(len(sample), 1 / len(sample))
    for marks in profile.marks:
        if marks.signal not in HASHED or not (own := measured.get(Subject(marks.signal, marks.column))):
            continue
        shares = shares_of(as_stored(own, marks.shares), even)
        if marks.column and any(shares[key] >= _VANISHED_FROM for key in shares.keys() - marks.shares.keys()):
            continue  # Another value has taken its place, as a month does.
        common = sorted(
            ((share, key) for key, share in marks.shares.items() if share >= _VANISHED_FROM), reverse=True
        )
        for then, key in common:
            now = Share(shares.get(key, 0), len(sample))
            if now.share <= _MOST_LEFT * then and shares_differ(Share(then, profile.rows), now, len(common)):
                what = f"one value of {marks.column!r}" if marks.column else "one word"
                return f"{what} was in {then:.0%} of the rows, and is now in {now.share:.0%}"
    return None


def _categories_of(profile: SourceProfile) -> set[str]:
    return {key for each in profile.marks if each.signal == FIELD for key in each.shares}


def _oldest_first(rows: Rows, numbers: Array) -> Array:
    times = rows.index().get("times")
    return numbers if times is None else numbers[np.argsort(times[numbers], kind="stable")]


def _recurring_subjects(profile: SourceProfile, rows: Rows, known: Array) -> set[Subject]:
    """Find the subjects in which stretches of the known rows differ too, as a column of weekdays does."""
    count = min(_STRETCHES, len(known) // _STRETCH_ROWS)
    if count < 2:
        return set()
    stretches = [each[:_STRETCH_ROWS] for each in np.array_split(_oldest_first(rows, known), count)]
    sample, found = rows_at(rows, np.concatenate(stretches)), Counter[Subject]()
    for positions in np.arange(len(sample)).reshape(count, -1):
        own = _differences(profile, rows, sample.take(positions), HOLD) or []
        found.update({each.subject for each in own if each.subject.column})
    return {subject for subject, times in found.items() if times >= 2}


def _profile_of(rows: Rows, numbers: Array) -> SourceProfile:
    sample = sample_of(rows, numbers)
    is_copy = near_copies(rows.kind, sample)
    # Where nearly every row follows a template, too few would be left.
    distinct = sample.take(~is_copy) if np.count_nonzero(~is_copy) >= _FEWEST_KNOWN_ROWS else sample
    (gauged, marked), even, marks = _measures(rows, distinct), np.full(len(distinct), 1 / len(distinct)), []
    least = max(_COMMON_SHARE * len(distinct), _COMMON_ROWS)
    for subject, own in marked.items():
        common = [hashed(mark) for mark, count in Counter(chain(*own)).items() if count >= least]
        marks.append(marks_of(subject, own, even, sorted(common)))
    shares = {label: count / len(distinct) for label, count in sorted(Counter(distinct.labels).items())}
    return SourceProfile(
        len(distinct), gauges_of(gauged, even, _TAILS), marks, shares, float(is_copy.mean()), []
    )


def _differences(
    profile: SourceProfile, rows: Rows, sample: Sample, least: Thresholds, may_quote: bool = False
) -> list[Difference] | None:
    """Return None if the sample's rows or labels are too few to tell."""
    weights = sample.balanced(profile.label_shares)
    shares = np.array(list(profile.label_shares.values()))
    usual = float(shares @ (1 - (1 - shares) ** len(sample)))  # Few rows lack most of many labels by chance.
    if weights.sum() < usual / 2 or effective_rows(weights) < FEWEST_OF_SMALL_DATA:
        return None
    sample = sample.take(weights > 0)
    measures = _measures(rows, sample, _categories_of(profile))
    found = differences(profile, measures, weights[weights > 0], least, may_quote)
    return [each._replace(rows=sample.numbers[each.rows]) for each in found]


def _measures(rows: Rows, sample: Sample, stored: Collection[str] = ()) -> Measures:
    """Images are not measured. `stored` has a profile's hashes, which may be of categories as spelled."""
    tidy = {CATEGORIES: cache(lambda cell: cell if hashed(cell) in stored else canonical(cell))}
    measures = input_measures(rows.kind, sample.inputs, [BRIGHTNESS], tidy)
    for column in [each.column for each in measures.marks if each.column]:
        # Numbers have no categories. That shows when a column turns from one into the other.
        measures.marks.setdefault(Subject(FIELD, column), [set()] * len(sample))
    return measures


def _leak(rows: Rows, past: PastData, sample: Sample, may_quote: bool) -> str | None:
    # Among a few labels, an honest word can single one out.
    if not rows.kind.has_text or sample.balanced(past.rows.label_shares()).sum() < 0.5:
        return None
    texts = map(shortened, rows.gather(sample.numbers, as_read=False).strings())
    leak = leak_in([(text, label) for text, label in zip(texts, sample.labels, strict=True) if label])
    return leak if may_quote or not leak else "`chunkwise check` on those rows shows how"


def _column_changes(past: PastData, rows: Rows) -> Failed:
    """Tell whether a table's columns still fit their roles, and whether one now gives the label away."""
    failed, now, then = {}, rows.column_notes, past.lineage.column_notes
    # A person has accepted these, if that version read them in the same way.
    accepted = then.misfits if then and past.lineage.columns == rows.columns else {}
    if misfits := [message for name, message in now.misfits.items() if name not in accepted]:
        failed["column_misfit"] = " ".join(misfits[:_NAMED_MISFITS])
    # A version that read a text alone, or one of an older release, has not looked for leaks.
    has_looked = then and past.lineage.columns.kind.fields
    known = list(then.mistakes_left) if then else []
    leaks = [name for name in now.leaks if not first_match(known, [name])]
    if has_looked and leaks:
        failed["label_leak"] = (
            f"Since version {past.version}, {listed(leaks)} alone gives the label away. Is it filled in "
            "after the label is known? Then leave it out with --exclude-columns."
        )
    return {check: Finding(sentence) for check, sentence in failed.items()}
