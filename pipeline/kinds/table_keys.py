"""The keys of a table's rows. SHA-256 would take longer than training. A change needs a new KEY_VERSION."""

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.jit import compiled, eight_bytes

_FIRST, _SECOND = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


@compiled
def packed_keys(content: Array, offsets: Array) -> Array:
    """Start from the row's length, mix in each eight bytes as a little-endian number, and then the rest."""
    keys = np.empty(len(offsets) - 1, np.uint64)
    for row in range(len(keys)):
        start, stop = offsets[row], offsets[row + 1]
        whole = stop - (stop - start) % 8
        key, rest = _mix(np.uint64(stop - start)), np.uint64(0)
        for at in range(start, whole, 8):
            key = _mix(key ^ eight_bytes(content, at))
        for at in range(whole, stop):
            rest = rest << np.uint64(8) | np.uint64(content[at])
        keys[row] = _mix(_mix(key ^ rest))
    return keys


@compiled
def _mix(key: np.uint64) -> np.uint64:
    key = (key ^ key >> np.uint64(30)) * _FIRST
    return (key ^ key >> np.uint64(27)) * _SECOND
