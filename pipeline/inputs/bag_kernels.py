"""The compiled forms of the functions in `bags.py`."""

import numpy as np

from chunkwise.pipeline.arrays import Array
from chunkwise.pipeline.inputs.bags import Bags
from chunkwise.pipeline.inputs.tokens import Tokens
from chunkwise.pipeline.jit import AHEAD, compiled, prefetch


def counted(tokens: Tokens, grams: Tokens) -> Bags:
    keys = np.empty(2 * len(tokens.keys) + len(grams.keys), np.uint64)
    counts = np.empty(len(keys), np.int32)
    offsets = _fill_bags(*tokens, *grams, keys, counts)
    return Bags(keys[: offsets[-1]], counts[: offsets[-1]], offsets)


def without_pairs(bags: Bags) -> Bags:
    keys, counts = np.empty_like(bags.keys), np.empty_like(bags.counts)
    offsets = _keep_words(*bags, keys, counts)
    return Bags(keys[: offsets[-1]], counts[: offsets[-1]], offsets)


def slots_of(keys: Array) -> Array:
    slots = np.full(1 << (2 * len(keys)).bit_length(), -1, np.int32)
    _fill_slots(keys, slots)
    return slots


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
def _keep_words(keys: Array, counts: Array, offsets: Array, kept_keys: Array, kept_counts: Array) -> Array:
    kept_offsets, filled = np.zeros_like(offsets), np.uint64(0)
    for row in range(len(offsets) - 1):
        for entry in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            kept_keys[filled], kept_counts[filled] = keys[entry], counts[entry]
            filled += ~keys[entry] & np.uint64(1)
        kept_offsets[row + 1] = filled
    return kept_offsets


@compiled
def _first_slot(key: np.uint64, mask: np.uint64) -> np.uint64:
    return key >> np.uint64(8) & mask


@compiled
def _fill_slots(keys: Array, slots: Array) -> None:
    mask = np.uint64(len(slots) - 1)
    for position in range(len(keys)):
        prefetch(slots, _first_slot(keys[min(position + AHEAD, len(keys) - 1)], mask))
        prefetch(keys, slots[_first_slot(keys[min(position + AHEAD // 2, len(keys) - 1)], mask)])
        slot = _first_slot(keys[position], mask)
        while slots[slot] >= 0 and keys[slots[slot]] != keys[position]:
            slot = slot + np.uint64(1) & mask
        if slots[slot] < 0:
            slots[slot] = position


@compiled
def find(keys: Array, slots: Array, wanted: Array) -> Array:
    mask = np.uint64(len(slots) - 1)
    positions = np.empty(len(wanted), np.int32)
    for index in range(len(wanted)):
        prefetch(slots, _first_slot(wanted[min(index + AHEAD, len(wanted) - 1)], mask))
        prefetch(keys, slots[_first_slot(wanted[min(index + AHEAD // 2, len(wanted) - 1)], mask)])
        slot = _first_slot(wanted[index], mask)
        while slots[slot] >= 0 and keys[np.uint32(slots[slot])] != wanted[index]:
            slot = slot + np.uint64(1) & mask
        positions[index] = slots[slot]
    return positions
