"""The array types, and small calculations on arrays that every package needs."""

import hashlib
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = Mapping[str, Array]


def arrays_sha256(arrays: Arrays) -> str:
    """Hash the names, types, shapes and values, so that the digest does not depend on any file format."""
    digest = hashlib.sha256()
    for name in sorted(arrays):
        array = np.ascontiguousarray(arrays[name])
        digest.update(f"{name} {array.dtype.str} {array.shape}\n".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def as_table(array: Array) -> Array:
    """Reshape the array to two dimensions. Unlike `reshape(len(array), -1)`, this works without rows."""
    return array.reshape(len(array), math.prod(array.shape[1:]))


def offsets_of(lengths: Array | list[int]) -> Array:
    """Return where each piece starts, and where the last one ends: lengths [2, 3] give [0, 2, 5]."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def is_among(keys: Array, others: Array) -> Array:
    """Return the same as `np.isin`, which takes ten times as long on millions of keys."""
    if not len(others):
        return np.zeros(len(keys), bool)
    others, order, found = np.sort(others), np.argsort(keys), np.empty(len(keys), bool)
    found[order] = others.take(np.searchsorted(others, keys[order]), mode="clip") == keys[order]
    return found


def log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))


def log_sigmoid(logits: Array) -> Array:
    return np.asarray(np.minimum(logits, 0) - np.log1p(np.exp(-np.abs(logits))))


def sigmoid(logits: Array) -> Array:
    return np.asarray(np.exp(log_sigmoid(logits)))


def summed_in_order(array: Array, dtype: type | None = None) -> Any:
    """Add along the first axis from first to last, as a compiled loop does. `np.sum` rounds otherwise."""
    return np.add.accumulate(array, dtype=dtype)[-1] if len(array) else array.sum(axis=0, dtype=dtype)


def row_slices(offsets: Array) -> Iterator[slice]:
    return itertools.starmap(slice, itertools.pairwise(offsets.tolist()))


def effective_rows(weights: Array) -> float:
    return float(weights.sum() ** 2 / np.square(weights).sum()) if weights.any() else 0


def logs_of_not(logs: Array) -> Array:
    """Given the logarithms of probabilities, return those of their complements."""
    return np.asarray(np.log((-np.expm1(logs)).clip(1e-15)))


def log_odds(logs: Array) -> Array:
    return np.asarray(logs - logs_of_not(logs))
