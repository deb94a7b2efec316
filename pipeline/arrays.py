"""Named arrays in safetensors files, memory-mapped on reading."""

import hashlib
import json
import mmap
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from chunkwise.pipeline import files

Array = NDArray[Any]
Arrays = Mapping[str, Array]

_KINDS = {"F": "f", "I": "i", "U": "u"}


def serialize(arrays: Arrays) -> bytes:
    return safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})


def save_arrays(url: str, arrays: Arrays) -> None:
    files.write_bytes(url, serialize(arrays))


def map_arrays(url: str) -> dict[str, Array]:
    """Views of a file that we wrote. The safetensors library would copy every byte.

    The mapping is private and writable, because Numba compiles a kernel anew for read-only arrays.
    """
    with files.local_path(url).open("rb") as file:
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    data_start = 8 + int.from_bytes(content[:8], "little")
    arrays = {}
    for name, entry in json.loads(content[8:data_start]).items():
        dtype = np.dtype(f"<{_KINDS[entry['dtype'][0]]}{int(entry['dtype'][1:]) // 8}")
        start, stop = entry["data_offsets"]
        flat = np.frombuffer(content, dtype, (stop - start) // dtype.itemsize, data_start + start)
        arrays[name] = flat.reshape(entry["shape"])
    return arrays


def arrays_sha256(arrays: Arrays) -> str:
    """A digest of names, types, shapes and values that does not depend on any file format."""
    digest = hashlib.sha256()
    for name in sorted(arrays):
        array = np.ascontiguousarray(arrays[name])
        digest.update(f"{name} {array.dtype.str} {array.shape}\n".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def offsets_of(lengths: Array | list[int]) -> Array:
    """Where each of several runs starts when they are laid end to end, and where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets
