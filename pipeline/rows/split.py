"""A row's key, and the side of the split that it puts the row on.

Registered versions store these keys, so the definition is frozen under KEY_VERSION.
"""

import hashlib
import unicodedata
from collections.abc import Iterable

import numpy as np

from chunkwise.pipeline.arrays import Array, is_among
from chunkwise.pipeline.inputs.kind import TABLE, TEXT, Input, Inputs

KEY_VERSION = 1

TRAIN, VALIDATION, TEST, REPLACED = range(4)  # REPLACED: by a later row with the same id
SIDES = {"train": TRAIN, "validation": VALIDATION, "test": TEST}

_VALIDATION_FROM = np.uint64(2**64 * 8 // 10)
_TEST_FROM = np.uint64(2**64 * 9 // 10)
_MANY_BYTES = 1 << 20


def fold(text: str | bytes) -> bytes:
    """A text in NFC and UTF-8, trimmed, with each run of white space as one space. An image as it is."""
    if isinstance(text, bytes):
        return text
    text = unicodedata.normalize("NFC", text)
    is_folded = text.isprintable() and "  " not in text  # quicker to ask than to do
    return (text.strip(" ") if is_folded else " ".join(text.split())).encode(errors="replace")


def fold_all(texts: Inputs) -> list[memoryview]:
    """As `fold`."""
    if len(texts.content) < _MANY_BYTES:
        return [memoryview(fold(text)) for text in texts.strings()]
    from chunkwise.pipeline.inputs.folding import folded  # late, as it imports Numba

    return folded(texts).views()


def keys_of(folded: Iterable[bytes | memoryview]) -> Array:
    """The first eight bytes of each folded text's SHA-256, as a big-endian number."""
    digests = b"".join([hashlib.sha256(text).digest()[:8] for text in folded])
    return np.frombuffer(digests, ">u8").astype(np.uint64)


def input_keys(inputs: Iterable[Input], kind: str) -> Array:
    if kind == TABLE:
        from chunkwise.pipeline.inputs.table_keys import packed_keys  # late, as it imports Numba

        return packed_keys(**vars(Inputs.of(inputs)))
    return keys_of(fold_all(Inputs.of(inputs)) if kind == TEXT else map(fold, inputs))


def repeated_keys(keys: Array) -> Array:
    """Each as often as it comes again."""
    ordered = np.sort(keys)
    return np.asarray(ordered[1:][ordered[1:] == ordered[:-1]])


def event_keys(keys: Array, repeated: Array | None = None) -> Array:
    """In a log, a row that comes again is another event, so each repeat gets a key of its own."""
    repeated = repeated_keys(keys) if repeated is None else repeated
    if not len(repeated):
        return keys
    rows = np.flatnonzero(is_among(keys, repeated))
    rows = rows[np.argsort(keys[rows], kind="stable")]
    events = keys.copy()
    events[rows] += (np.arange(len(rows)) - np.searchsorted(keys[rows], keys[rows])).astype(np.uint64)
    return events


def sides_by_key(keys: Array, has_own_test: bool) -> Array:
    sides = np.full(len(keys), TRAIN, np.uint8)
    sides[keys >= _VALIDATION_FROM] = VALIDATION
    sides[keys >= _TEST_FROM] = TRAIN if has_own_test else TEST
    if not (sides == VALIDATION).any():  # as in the train file of `chunkwise split`
        sides[(sides == TRAIN) & (mix(keys, -1) >= _TEST_FROM)] = VALIDATION
    return sides


def sides_by_time(times: Array, keys: Array, has_own_test: bool) -> Array:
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
    return sides_by_position(rows_before[unit_of_row], has_own_test)


def sides_by_position(rows_before: Array, has_own_test: bool) -> Array:
    ninth, tenth = (-(-tenths * len(rows_before) // 10) for tenths in (8, 9))  # where they begin
    sides = np.full(len(rows_before), TRAIN, np.uint8)
    sides[rows_before >= (tenth if has_own_test else ninth)] = VALIDATION
    if not has_own_test:
        sides[rows_before >= tenth] = TEST
    return sides


def mix(keys: Array, seed: int) -> Array:
    """A seeded bijection of 64-bit keys (SplitMix64's), to order rows by content and not by position."""
    mixed = keys + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    shifted = np.empty_like(mixed)  # in place, as fresh memory costs more than the arithmetic
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        mixed ^= np.right_shift(mixed, np.uint64(shift), shifted)
        mixed *= np.uint64(factor)
    return np.asarray(mixed)
