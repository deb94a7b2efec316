"""Which side of the split a row is on: training, validation or testing.

Registered versions store their rows' keys and sides. So a change to these rules, or to `InputKind.keys`,
needs a new KEY_VERSION.
"""

import numpy as np
from msgspec import Struct, structs

from chunkwise.pipeline.core.arrays import Array, Arrays, is_among

KEY_VERSION = 1

TRAIN, VALIDATION, TEST, REPLACED = range(4)  # REPLACED: by a later row with the same id
SIDES = {"train": TRAIN, "validation": VALIDATION, "test": TEST}
# Where a row comes from. TRAINING_FEEDBACK is never held out. SPARE had no label, and has one elsewhere.
SOURCE, FEEDBACK, TRAINING_FEEDBACK, PILE, SPARE = range(5)
UNITS = ("groups", "ids", "texts", "keys")  # The first that an index has keeps rows together.

_VALIDATION_FROM = np.uint64(2**64 * 8 // 10)
_TEST_FROM = np.uint64(2**64 * 9 // 10)


class SplitRule(Struct, frozen=True):
    key_version: int
    by: str  # key, order or time
    own_test: bool  # whether the test rows were given apart
    id: str | None  # the names of these three columns
    group: str | None
    time: str | None


class SideCounts(Struct, frozen=True):
    train: int
    validation: int
    test: int

    @classmethod
    def of(cls, sides: Array) -> "SideCounts":
        return cls(*(int(np.count_nonzero(sides == side)) for side in SIDES.values()))

    def by_side(self) -> dict[str, int]:
        return structs.asdict(self)

    @property
    def total(self) -> int:
        return self.train + self.validation + self.test

    def __str__(self) -> str:
        return ", ".join(f"{rows:,} {side}" for side, rows in self.by_side().items())


def units_of(index: Arrays) -> Array:
    """Return a key for each row. Rows that must stay together have the same one."""
    return index[next(name for name in UNITS if name in index)]


def assign_sides(index: Arrays, rule: SplitRule, may_be_log: bool) -> None:
    """Fill in `sides`. On entry, the rows that were given for testing are TEST, and all others TRAIN."""
    sides = index["sides"]
    if "ids" in index:
        for rows in (np.flatnonzero(sides == TRAIN), np.flatnonzero(sides == TEST)):
            _, last_from_end = np.unique(index["ids"][rows[::-1]], return_index=True)
            sides[np.delete(rows[::-1], last_from_end)] = REPLACED
    free = sides == TRAIN
    unit = next(name for name in UNITS if name in index)
    positions = np.arange(np.count_nonzero(free))
    are_events = unit == "keys" and may_be_log  # Equal rows of a log need not stay together.
    if rule.by == "key":
        sides[free] = _sides_by_key(index[unit][free], rule.own_test)
    elif rule.by == "order" and are_events:
        sides[free] = _sides_by_position(positions, rule.own_test)
    else:
        keys, times = index[unit][free], index["times"][free] if rule.by == "time" else positions
        sides[free] = _sides_by_time(times, event_keys(keys) if are_events else keys, rule.own_test)


def hold_out_enough_or_none(index: Arrays, has_own_test: bool, fewest_rows: int) -> None:
    """Where the labels are listed, too few rows are no fault. They are then all trained on."""
    sides, units = index["sides"], units_of(index)
    if not (sides == TEST).any():  # as in the train file of `chunkwise split`
        sides[(sides == TRAIN) & (mix(units, -2) >= _TEST_FROM)] = TEST
    counts, own_test_rows = SideCounts.of(sides), has_own_test * np.count_nonzero(sides == TEST)
    if counts.total - own_test_rows < fewest_rows or not all(counts.by_side().values()):
        sides[sides < (TEST if has_own_test else REPLACED)] = TRAIN


def repeated_keys(keys: Array) -> Array:
    """Return the keys that repeat. A key that occurs three times is listed twice."""
    ordered = np.sort(keys)
    return np.asarray(ordered[1:][ordered[1:] == ordered[:-1]])


def event_keys(keys: Array) -> Array:
    """In a log, a row that comes again is another event, so each repeat gets a key of its own."""
    rows = np.flatnonzero(is_among(keys, repeated_keys(keys)))
    rows = rows[np.argsort(keys[rows], kind="stable")]
    events = keys.copy()
    events[rows] += (np.arange(len(rows)) - np.searchsorted(keys[rows], keys[rows])).astype(np.uint64)
    return events


def _sides_by_key(keys: Array, has_own_test: bool) -> Array:
    sides = np.full(len(keys), TRAIN, np.uint8)
    sides[keys >= _VALIDATION_FROM] = VALIDATION
    sides[keys >= _TEST_FROM] = TRAIN if has_own_test else TEST
    if not (sides == VALIDATION).any():  # as in the train file of `chunkwise split`
        sides[(sides == TRAIN) & (mix(keys, -1) >= _TEST_FROM)] = VALIDATION
    return sides


def _sides_by_time(times: Array, keys: Array, has_own_test: bool) -> Array:
    """The newest tenth is for testing and the tenth before it for validation.

    Rows with one key stay together, at the time of the oldest: that keeps a thread, or a text that comes
    back every week, from filling the test side with old rows.
    """
    distinct, unit_of_row, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    oldest = np.full(len(distinct), np.inf)
    np.minimum.at(oldest, unit_of_row, times)
    order = np.lexsort((distinct, oldest))
    rows_before = np.empty(len(distinct), np.int64)
    rows_before[order] = np.cumsum(sizes[order]) - sizes[order]
    return _sides_by_position(rows_before[unit_of_row], has_own_test)


def _sides_by_position(rows_before: Array, has_own_test: bool) -> Array:
    ninth, tenth = (-(-tenths * len(rows_before) // 10) for tenths in (8, 9))  # the first row of each
    sides = np.full(len(rows_before), TRAIN, np.uint8)
    sides[rows_before >= (tenth if has_own_test else ninth)] = VALIDATION
    if not has_own_test:
        sides[rows_before >= tenth] = TEST
    return sides


def mix(keys: Array, seed: int) -> Array:
    """Scramble keys one to one with SplitMix64, to shuffle rows by their content and not their position."""
    mixed = keys + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    shifted = np.empty_like(mixed)  # It is reused, because fresh memory costs more than the arithmetic.
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        mixed ^= np.right_shift(mixed, np.uint64(shift), shifted)
        mixed *= np.uint64(factor)
    return np.asarray(mixed)


def has_origin(index: Arrays, *origins: int) -> Array:
    """An index has `origins` only if rows were added to the source's."""
    if "origins" not in index:
        return np.full(len(index["keys"]), SOURCE in origins)
    return np.isin(index["origins"], origins)


def is_feedback(index: Arrays) -> Array:
    return has_origin(index, FEEDBACK, TRAINING_FEEDBACK)
