"""How the inputs of the new rows differ from those that an earlier version learned from."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from msgspec import structs

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.data.rows.leaks import leak_in, shortened
from chunkwise.pipeline.data.rows.split import REPLACED
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.gate.champion import PastData
from chunkwise.pipeline.gate.checks import Failed
from chunkwise.pipeline.gate.copies import near_copies
from chunkwise.pipeline.monitor.profiles import FEWEST_ROWS, Profile, balanced, differences, profile_of
from chunkwise.pipeline.monitor.samples import Quoter, Sample, rows_at, sample_of

MOST_GAP = 0.5
_UNSTEADY_GAP = 0.35  # It is lower, so that a slow drift is known before it would hold a run.
MOST_NEW_COPIES = 0.1  # of all rows
_FEWEST_KNOWN_ROWS = 100
_NAMED_DIFFERENCES = 3
_STRETCHES, _STRETCH_ROWS = 40, 50


@dataclass(frozen=True)
class NewRows:
    count: int
    sample: Sample  # It has one row of each flood of near-copies.
    copies: Array  # the numbers of the other sampled rows

    @classmethod
    def of(cls, rows: Rows, numbers: Array) -> "NewRows":
        sample = sample_of(rows, numbers)
        is_copy = near_copies(rows.kind, sample)
        count = len(numbers) if "events" in rows.index() else len(np.unique(rows.index()["keys"][numbers]))
        return cls(count, sample.take(~is_copy), sample.numbers[is_copy])

    @property
    def copied_share(self) -> float:
        return len(self.copies) / max(len(self.copies) + len(self.sample), 1)


def todays_profile(rows: Rows) -> Profile:
    """Besides, note in which subjects the newest rows differ from the others. Those move by their nature, as
    a column of months does, or through a change that a person has accepted."""
    live = np.flatnonzero(rows.index()["sides"] != REPLACED)
    profile = _profile_of(rows, live)
    last = sample_of(rows, np.sort(_oldest_first(rows, live)[-len(live) // 10 :]), 300)
    found = differences(profile, rows.kind, last, may_quote=False) or []
    return structs.replace(
        profile, unsteady=sorted({each.subject for each in found if each.gap > _UNSTEADY_GAP})
    )


def continued_profile(profile: Profile, rows: Rows, new: NewRows, before: Profile | None) -> Profile:
    """Add the subjects in which the new rows differ. If they are too few to tell, keep the earlier ones."""
    found = differences(profile, rows.kind, new.sample, may_quote=False)
    unsteady = {each.subject for each in found or [] if each.gap > _UNSTEADY_GAP}
    if found is None and before:
        unsteady.update(before.unsteady)
    return structs.replace(profile, unsteady=sorted(unsteady.union(profile.unsteady)))


def input_changes(past: PastData, new: NewRows, is_known: Array, quoter: Quoter) -> Failed:
    """`is_known` marks those of today's rows that the version had too."""
    rows, profile, failed = quoter.rows, past.profile, {}
    if not profile and is_known.sum() >= _FEWEST_KNOWN_ROWS:
        profile = _profile_of(rows, np.flatnonzero(is_known))
    subject = f"{new.count:,} rows are new since version {past.version}"
    if not past.has_leak and (leak := _leak(rows, past, new.sample, quoter.may_quote)):
        failed["label_leak"] = (
            f"{subject}, and their text gives the label away: {leak}.{quoter.today(new.sample.numbers)}"
        )
    if not profile:
        return failed
    found = differences(profile, rows.kind, new.sample, quoter.may_quote) or []
    found = [each for each in found if each.gap > MOST_GAP and each.subject not in profile.unsteady]
    # If few rows are left as they were, it may be because they had the new value already.
    if is_known.sum() > MOST_GAP * len(past.rows) and not all(each.is_of_text for each in found):
        recurring = _recurring_subjects(profile, rows, np.flatnonzero(is_known))
        found = [each for each in found if each.subject not in recurring]
    if found:
        by_subject = {each.subject: each.description for each in reversed(found)}
        named = "; ".join(list(reversed(by_subject.values()))[:_NAMED_DIFFERENCES])
        failed["inputs_changed"] = f"{subject}, and look different: {named}.{quoter.today(found[0].rows)}"
    if (new.copied_share - 2 * profile.copies) * new.count > max(
        MOST_NEW_COPIES * rows.counts.total, FEWEST_ROWS
    ):
        failed["rows_repeated"] = (
            f"{subject}, and {new.copied_share:.0%} of them are near-copies of another."
            f"{quoter.today(new.copies)}"
        )
    return failed


def _oldest_first(rows: Rows, numbers: Array) -> Array:
    times = rows.index().get("times")
    return numbers if times is None else numbers[np.argsort(times[numbers], kind="stable")]


def _recurring_subjects(profile: Profile, rows: Rows, known: Array) -> set[str]:
    """Find the subjects in which stretches of the known rows differ too, as a column of weekdays does."""
    count = min(_STRETCHES, len(known) // _STRETCH_ROWS)
    if count < 2:
        return set()
    stretches = [each[:_STRETCH_ROWS] for each in np.array_split(_oldest_first(rows, known), count)]
    sample, found = rows_at(rows, np.concatenate(stretches)), Counter[str]()
    for positions in np.arange(len(sample)).reshape(count, -1):
        own = differences(profile, rows.kind, sample.take(positions), may_quote=False) or []
        found.update({each.subject for each in own if each.gap > MOST_GAP and not each.is_of_text})
    return {subject for subject, times in found.items() if times >= 2}


def _profile_of(rows: Rows, numbers: Array) -> Profile:
    sample = sample_of(rows, numbers)
    is_copy = near_copies(rows.kind, sample)
    # Where nearly every row follows a template, too few would be left.
    distinct = sample.take(~is_copy) if np.count_nonzero(~is_copy) >= _FEWEST_KNOWN_ROWS else sample
    return profile_of(rows.kind, distinct, float(is_copy.mean()))


def _leak(rows: Rows, past: PastData, sample: Sample, may_quote: bool) -> str | None:
    # Among a few labels, an honest word can single one out.
    if not rows.kind.has_text or balanced(sample, past.rows.label_shares()).sum() < 0.5:
        return None
    texts = map(shortened, rows.gather(sample.numbers, as_read=False).strings())
    leak = leak_in([(text, label) for text, label in zip(texts, sample.labels, strict=True) if label])
    return leak if may_quote or not leak else "`chunkwise check` on those rows shows how"
