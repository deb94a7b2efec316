"""Counting hashed keys. They are spread evenly, which lets this be several times as quick as a sort."""

import numpy as np

from chunkwise.pipeline.arrays import Array
from chunkwise.pipeline.jit import compiled

_BUCKET_BITS = 9  # so that a bucket's table stays in the processor's cache


def count_keys(keys: Array, counts: Array | None = None) -> tuple[Array, Array]:
    """Return the distinct keys in ascending order, and each one's sum of `counts`, which default to 1."""
    counts = np.empty(0, np.int32) if counts is None else counts
    if not len(keys):
        return keys, counts
    low = keys.min()
    shift = max(int(keys.max() - low).bit_length() - _BUCKET_BITS, 0)
    dealt, sums, starts = _deal(keys, counts, low, shift)
    distinct = _count_buckets(dealt, sums, starts, low, shift)
    return dealt[:distinct], sums[:distinct]


@compiled
def _deal(keys: Array, counts: Array, low: np.uint64, shift: int) -> tuple[Array, Array, Array]:
    starts = np.zeros((1 << _BUCKET_BITS) + 1, np.int64)
    for key in keys:
        starts[(key - low >> np.uint64(shift)) + np.uint64(1)] += 1
    for bucket in range(1, len(starts)):
        starts[bucket] += starts[bucket - 1]
    places, dealt, sums = starts.copy(), np.empty_like(keys), np.ones(len(keys), np.int32)
    for at in range(len(keys)):
        own = keys[at] - low >> np.uint64(shift)
        dealt[np.uint64(places[own])] = keys[at]
        if len(counts):
            sums[np.uint64(places[own])] = counts[at]
        places[own] += 1
    return dealt, sums, starts


@compiled
def _count_buckets(keys: Array, sums: Array, starts: Array, low: np.uint64, shift: int) -> int:
    """Count in place. A key's slot grows with the key, so each bucket's table comes out nearly sorted."""
    longest = 0
    for bucket in range(len(starts) - 1):
        longest = max(longest, starts[bucket + 1] - starts[bucket])
    table, totals, filled = np.empty(3 * longest, np.uint64), np.zeros(3 * longest, np.int32), 0
    for bucket in range(len(starts) - 1):
        bits, first, end = 0, filled, np.uint64(0)
        while 1 << bits < starts[bucket + 1] - starts[bucket] and bits < shift:
            bits += 1
        base = low + (np.uint64(bucket) << np.uint64(shift))
        for at in range(np.uint64(starts[bucket]), np.uint64(starts[bucket + 1])):
            slot = keys[at] - base >> np.uint64(shift - bits)
            while (totals[slot] != 0) & (table[slot] != keys[at]):
                slot += np.uint64(1)
            table[slot], totals[slot], end = keys[at], totals[slot] + sums[at], max(end, slot + np.uint64(1))
        for slot in range(end):
            keys[np.uint64(filled)], sums[np.uint64(filled)] = table[slot], totals[slot]
            filled, totals[slot] = filled + (totals[slot] != 0), 0
        for place in range(first + 1, filled):
            while place > first and keys[place - 1] > keys[place]:
                keys[place - 1], keys[place] = keys[place], keys[place - 1]
                sums[place - 1], sums[place] = sums[place], sums[place - 1]
                place -= 1
    return filled
