"""The keys of a table's rows. SHA-256 would take longer than training. A change needs a new KEY_VERSION."""

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.jit import compiled, eight_bytes

_FIRST, _SECOND = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


@compiled
def packed_keys(content: Array, offsets: Array) -> Array:
    """Start from the row's length, mix in each eight bytes as a little-endian number, and then the rest."""
    keys = np.empty(len(offsets) - 1, np.uint64)
    for row in range(0, len(keys), 2):  # Each step waits for the last, so two rows go at the speed of one.
        other = min(row + 1, len(keys) - 1)
        start, other_start = offsets[row], offsets[other]
        length, other_length = offsets[row + 1] - start, offsets[other + 1] - other_start
        key, other_key = _mix(np.uint64(length)), _mix(np.uint64(other_length))
        shared = min(length, other_length) // 8 * 8
        for at in range(0, shared, 8):
            key = _mix(key ^ eight_bytes(content, start + at))
            other_key = _mix(other_key ^ eight_bytes(content, other_start + at))
        keys[row] = _finished(key, content, start + shared, start + length)
        keys[other] = _finished(other_key, content, other_start + shared, other_start + other_length)
    return keys


@compiled
def _finished(key: np.uint64, content: Array, start: int, stop: int) -> np.uint64:
    whole, rest = stop - (stop - start) % 8, np.uint64(0)
    for at in range(start, whole, 8):
        key = _mix(key ^ eight_bytes(content, at))
    for at in range(whole, stop):
        rest = rest << np.uint64(8) | np.uint64(content[at])
    return _mix(_mix(key ^ rest))


@compiled
def _mix(key: np.uint64) -> np.uint64:
    key = (key ^ key >> np.uint64(30)) * _FIRST
    return (key ^ key >> np.uint64(27)) * _SECOND
