"""Answers from the model `linear`."""

import numpy as np

from chunkwise.pipeline.core.arrays import Array, Arrays, row_slices, summed_in_order
from chunkwise.pipeline.core.fast_paths import with_kernel
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.predict.classifier import ModelDescription
from chunkwise.pipeline.predict.sparse import SparseLookup, width_of
from chunkwise.pipeline.predict.stored_arrays import checked


class LinearPredictor:
    def __init__(self, description: ModelDescription, arrays: Arrays) -> None:
        self._lookup = SparseLookup(description, arrays)
        shape = (self._lookup.columns, width_of(description))
        self._weights = _whole_weights(arrays, shape)

    def logits(self, inputs: Inputs) -> Array:
        return sparse_logits(*self._lookup.rows(inputs), self._weights)


def _whole_weights(arrays: Arrays, shape: tuple[int, int]) -> Array:
    """Put back the zeros. With L1, only the other weights are stored, and `is_kept` marks their places."""
    if "is_kept" not in arrays:
        return checked(arrays, "weights", np.float32, *shape)
    size = shape[0] * shape[1]
    is_kept = np.unpackbits(checked(arrays, "is_kept", np.uint8, (size + 7) // 8), count=size).astype(bool)
    weights = np.zeros(shape, np.float32)
    weights.reshape(-1)[is_kept] = checked(arrays, "weights", np.float32, int(np.count_nonzero(is_kept)))
    return weights


@with_kernel("linear_kernels")
def sparse_logits(offsets: Array, columns: Array, values: Array, weights: Array) -> Array:
    """With one column of weights, the first of the two labels has the logit 0."""
    width = weights.shape[1]
    result = np.zeros((len(offsets) - 1, max(width, 2)), np.float32)
    for logits, row in zip(result, row_slices(offsets), strict=True):
        own = weights[columns[row]]
        logits[-width:] += summed_in_order(values[row, None] * own if len(values) else own)
    return result
