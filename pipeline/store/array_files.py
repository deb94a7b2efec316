"""Named arrays in safetensors files, which are memory-mapped on reading."""

import json
import mmap

import numpy as np

from chunkwise.pipeline.core.arrays import Array, Arrays
from chunkwise.pipeline.store import cached

_KINDS = {"F": "f", "I": "i", "U": "u"}


def save_arrays(url: str, arrays: Arrays) -> None:
    cached.write(url, serialized(arrays))


def serialized(arrays: Arrays) -> list[memoryview]:
    """Return the file in pieces. We write it ourselves, because safetensors would copy every byte twice."""
    header, pieces, filled = {}, [], 0
    for name in sorted(arrays, key=lambda name: (-arrays[name].itemsize, name)):  # keeps them aligned
        array = np.ascontiguousarray(arrays[name])
        kind = f"{array.dtype.kind.upper()}{8 * array.itemsize}"
        header[name] = {"dtype": kind, "shape": array.shape, "data_offsets": [filled, filled + array.nbytes]}
        pieces.append(array.reshape(-1).view(np.uint8).data)
        filled += array.nbytes
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return [memoryview(len(text).to_bytes(8, "little") + text), *pieces]


def map_arrays(url: str) -> dict[str, Array]:
    """Return views of a file that we wrote. The safetensors library would copy every byte.

    The mapping is private and writable, because Numba compiles a kernel anew for read-only arrays.
    """
    with cached.local_path(url).open("rb") as file:
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    data_start = 8 + int.from_bytes(content[:8], "little")
    arrays = {}
    for name, entry in json.loads(content[8:data_start]).items():
        dtype = np.dtype(f"<{_KINDS[entry['dtype'][0]]}{int(entry['dtype'][1:]) // 8}")
        start, stop = entry["data_offsets"]
        flat = np.frombuffer(content, dtype, (stop - start) // dtype.itemsize, data_start + start)
        arrays[name] = flat.reshape(entry["shape"])
    return arrays
