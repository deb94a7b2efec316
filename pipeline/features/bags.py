"""Rows as bags of words and word pairs, and the table that finds a key's number."""

from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.arrays import Array
from chunkwise.pipeline.compiled import compiled
from chunkwise.pipeline.features.tokens import Tokens, character_grams, tokenize
from chunkwise.pipeline.sources.inputs import Inputs


class Bags(NamedTuple):
    """Row i has the distinct keys `keys[offsets[i]:offsets[i + 1]]`, each with its count in the row."""

    keys: Array
    counts: Array
    offsets: Array


def bags_of(texts: Inputs, char_ngrams: int | None = None) -> Bags:
    tokens = tokenize(texts)
    grams = (
        character_grams(texts, char_ngrams) if char_ngrams else Tokens(tokens.keys[:0], 0 * tokens.offsets)
    )
    keys = np.empty(2 * len(tokens.keys) + len(grams.keys), np.uint64)
    counts = np.empty(len(keys), np.int32)
    offsets = _fill_bags(*tokens, *grams, keys, counts)
    return Bags(keys[: offsets[-1]], counts[: offsets[-1]], offsets)


def is_pair(keys: Array) -> Array:
    return (keys & np.uint64(1)).astype(bool)


class KeyTable:
    """Finds the position of keys in a list of keys. Of equal keys, the first wins."""

    def __init__(self, keys: Array) -> None:
        self._keys = keys
        self._slots = np.full(1 << (2 * len(keys)).bit_length(), -1, np.int32)
        _fill_slots(keys, self._slots)

    def find(self, keys: Array) -> Array:
        """Each key's position, or -1."""
        return _find(self._keys, self._slots, keys, False)

    def find_words(self, keys: Array) -> Array:
        """The same for a table without pairs, which it does not stop to look for."""
        return _find(self._keys, self._slots, keys, True)


@compiled
def _pair_key(first: np.uint64, second: np.uint64) -> np.uint64:
    key = first * np.uint64(0x9E3779B97F4A7C15) + second
    key = (key ^ key >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9)
    return key ^ key >> np.uint64(32) | np.uint64(1)


@compiled
def _fill_bags(
    tokens: Array, token_offsets: Array, grams: Array, gram_offsets: Array, keys: Array, counts: Array
) -> Array:
    offsets = np.zeros(len(token_offsets), np.int64)
    longest = 0
    for row in range(len(offsets) - 1):
        entries = (
            2 * (token_offsets[row + 1] - token_offsets[row]) + gram_offsets[row + 1] - gram_offsets[row]
        )
        longest = max(longest, entries)
    size = 1024
    while size < 2 * longest:
        size *= 2
    # A slot that points before the row's first entry is free, so the table is never cleared.
    slots = np.full(size, -1, np.int64)
    filled = 0
    for row in range(len(offsets) - 1):
        start, first_entry = token_offsets[row], filled
        words_and_pairs = max(2 * (token_offsets[row + 1] - start) - 1, 0)
        for step in range(words_and_pairs + gram_offsets[row + 1] - gram_offsets[row]):
            at = start + step // 2
            if step >= words_and_pairs:
                key = grams[gram_offsets[row] + step - words_and_pairs]
            else:
                key = _pair_key(tokens[at], tokens[at + 1]) if step & 1 else tokens[at]
            slot = np.int64(key >> np.uint64(8)) & (size - 1)
            while slots[slot] >= first_entry and keys[slots[slot]] != key:
                slot = (slot + 1) & (size - 1)
            if slots[slot] >= first_entry:
                counts[slots[slot]] += 1
            else:
                slots[slot], keys[filled], counts[filled] = filled, key, 1
                filled += 1
        offsets[row + 1] = filled
    return offsets


@compiled
def _fill_slots(keys: Array, slots: Array) -> None:
    mask = len(slots) - 1
    for position in range(len(keys)):
        slot = np.int64(keys[position] >> np.uint64(8)) & mask
        while slots[slot] >= 0 and keys[slots[slot]] != keys[position]:
            slot = (slot + 1) & mask
        if slots[slot] < 0:
            slots[slot] = position


@compiled
def _find(keys: Array, slots: Array, wanted: Array, skip_pairs: bool) -> Array:
    mask = len(slots) - 1
    positions = np.empty(len(wanted), np.int32)
    for index in range(len(wanted)):
        if skip_pairs and wanted[index] & np.uint64(1):
            positions[index] = -1
            continue
        slot = np.int64(wanted[index] >> np.uint64(8)) & mask
        while slots[slot] >= 0 and keys[slots[slot]] != wanted[index]:
            slot = (slot + 1) & mask
        positions[index] = slots[slot]
    return positions
