"""Checks of a model's arrays on loading. The kernels check no bounds, and a checksum shows only that the
arrays are those which somebody wrote."""

import numpy as np
from numpy.typing import DTypeLike

from chunkwise.pipeline.core.arrays import Array, Arrays


def checked(arrays: Arrays, name: str, dtype: DTypeLike, *shape: int | None, finite: bool = True) -> Array:
    """Return the array, or raise ValueError if it does not fit. None in the shape allows any length."""
    if name not in arrays:
        raise ValueError(f"it lacks the array {name!r}")
    array = arrays[name]
    if array.dtype != dtype:
        raise ValueError(f"its array {name!r} holds {array.dtype}, and it needs {np.dtype(dtype)}")
    if array.ndim != len(shape) or any(
        n not in (None, has) for n, has in zip(shape, array.shape, strict=True)
    ):
        needed = str(shape).replace("None", "any")
        raise ValueError(f"its array {name!r} has the shape {array.shape}, and it needs {needed}")
    if array.dtype.kind == "f" and (not np.isfinite(array).all() if finite else np.isnan(array).any()):
        raise ValueError(f"its array {name!r} holds a number that is not finite")
    return array


def checked_below(arrays: Arrays, name: str, limit: int, length: int | None = None) -> Array:
    """Return a list of indices, each of which is at least 0 and less than the limit."""
    array = checked(arrays, name, np.int32, length)
    if len(array) and not 0 <= array.min() <= array.max() < limit:
        raise ValueError(f"its array {name!r} holds a number outside of 0 to {limit - 1}")
    return array


def put_under(part: int | str, arrays: Arrays) -> dict[str, Array]:
    """Name the arrays of one part of a model, so that they can share a file with the others."""
    return {f"{part}/{name}": array for name, array in arrays.items()}


def under(part: int | str, arrays: Arrays) -> dict[str, Array]:
    start = f"{part}/"
    return {name.removeprefix(start): array for name, array in arrays.items() if name.startswith(start)}
