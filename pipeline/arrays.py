"""The array types, and small calculations on arrays that every package needs."""

import hashlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = Mapping[str, Array]


def arrays_sha256(arrays: Arrays) -> str:
    """A digest of names, types, shapes and values that does not depend on any file format."""
    digest = hashlib.sha256()
    for name in sorted(arrays):
        array = np.ascontiguousarray(arrays[name])
        digest.update(f"{name} {array.dtype.str} {array.shape}\n".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def as_table(array: Array) -> Array:
    """With two dimensions, even if it has no rows."""
    return array.reshape(len(array), math.prod(array.shape[1:]))


def offsets_of(lengths: Array | list[int]) -> Array:
    """Where each of several runs starts when they are laid end to end, and where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def is_among(keys: Array, others: Array) -> Array:
    """As `np.isin`, which takes ten times as long on millions of keys."""
    if not len(others):
        return np.zeros(len(keys), bool)
    others, order, found = np.sort(others), np.argsort(keys), np.empty(len(keys), bool)
    found[order] = others.take(np.searchsorted(others, keys[order]), mode="clip") == keys[order]
    return found


def log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))
