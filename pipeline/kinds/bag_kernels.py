"""The compiled forms of the functions in `bags.py`."""

from collections.abc import Callable

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.jit import AHEAD, compiled, prefetch
from chunkwise.pipeline.kinds.bags import Bags
from chunkwise.pipeline.kinds.tokens import Tokens


class Numbering:
    """Numbers keys in the order of their first use. It overwrites them with the `distinct` ones."""

    def __init__(self, keys: Array) -> None:
        self._slots = np.full(1 << (3 * len(keys) // 2).bit_length(), -1, np.int32)
        self.numbers = np.empty(len(keys), np.int32)
        self.distinct = keys[: _number(keys, self.numbers, self._slots, keys, True)]

    def find(self, keys: Array) -> Array:
        """Return each key's number, or -1."""
        numbers = np.empty(len(keys), np.int32)
        _number(keys, numbers, self._slots, self.distinct, False)
        return numbers


def finder(keys: Array) -> Callable[[Array], Array]:
    """Return a function that finds the first position of keys among these."""
    numbering = Numbering(keys.copy())
    if len(numbering.distinct) == len(keys):
        return numbering.find
    firsts = np.flatnonzero(np.diff(np.maximum.accumulate(numbering.numbers), prepend=-1))
    positions = np.append(firsts, -1).astype(np.int32)
    return lambda wanted: positions[numbering.find(wanted)]


def counted(tokens: Tokens, grams: Tokens) -> Bags:
    keys, offsets = np.empty(2 * len(tokens.keys) + len(grams.keys), np.uint64), np.zeros_like(tokens.offsets)
    _list_keys(*tokens, *grams, offsets, keys)
    numbering = Numbering(keys[: offsets[-1]])
    numbers, counts = numbering.numbers, np.empty_like(numbering.numbers)
    _merge_repeats(offsets, numbers, counts, np.zeros(len(numbering.distinct), np.int32))
    return Bags(numbering.distinct, numbers[: offsets[-1]], counts[: offsets[-1]], offsets)


@compiled
def _list_keys(
    tokens: Array, token_offsets: Array, grams: Array, gram_offsets: Array, offsets: Array, keys: Array
) -> None:
    filled, one = np.uint64(0), np.uint64(1)  # unsigned, which spares the check for a negative index
    for row in range(len(offsets) - 1):
        at, stop = np.uint64(token_offsets[row]), np.uint64(token_offsets[row + 1])
        while at < stop:
            keys[filled] = key = tokens[at]
            at, filled = at + one, filled + one
            if at < stop:
                key = key * np.uint64(0x9E3779B97F4A7C15) + tokens[at]
                key = (key ^ key >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9)
                keys[filled], filled = key ^ key >> np.uint64(32) | one, filled + one
        for gram in range(gram_offsets[row], gram_offsets[row + 1]):
            keys[filled], filled = grams[gram], filled + one
        offsets[row + 1] = filled


@compiled
def _number(keys: Array, numbers: Array, slots: Array, distinct: Array, adds: bool) -> int:
    """A free slot holds -1. Return how many keys were added."""
    mask, shift, count = np.uint64(len(slots) - 1), np.uint64(8), 0
    for at in range(len(keys)):
        if at + AHEAD < len(keys):
            prefetch(slots, keys[np.uint64(at + AHEAD)] >> shift & mask)
            prefetch(distinct, slots[keys[np.uint64(at + AHEAD // 2)] >> shift & mask])
        key = keys[at]
        slot = key >> shift & mask
        while slots[slot] >= 0 and distinct[np.uint32(slots[slot])] != key:
            slot = slot + np.uint64(1) & mask
        if adds and slots[slot] < 0:
            slots[slot], distinct[np.uint64(count)], count = count, key, count + 1
        numbers[at] = slots[slot]
    return count


@compiled
def _merge_repeats(offsets: Array, numbers: Array, counts: Array, uses: Array) -> None:
    """In place, keep only the first use of each number in a row, and count its uses there."""
    start = filled = np.uint64(0)
    for row in range(1, len(offsets)):  # Three loops without a branch are quicker than one with it.
        stop = np.uint64(offsets[row])
        for at in range(start, stop):
            uses[np.uint32(numbers[at])] += 1
        for at in range(start, stop):
            number = np.uint32(numbers[at])
            counts[at], uses[number] = uses[number], 0
        for at in range(start, stop):
            number, count = numbers[at], counts[at]
            numbers[filled], counts[filled], filled = number, count, filled + np.uint64(count != 0)
        start, offsets[row] = stop, filled
