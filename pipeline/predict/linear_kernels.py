"""The compiled form of the function in `linear.py`."""

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.jit import compiled


@compiled
def sparse_logits(offsets: Array, columns: Array, values: Array, weights: Array) -> Array:
    width = weights.shape[1]
    result = np.zeros((len(offsets) - 1, max(width, 2)), np.float32)
    for row in range(len(result)):
        scores, logit = result[row], np.float32(0)
        for entry in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            column, value = np.uint32(columns[entry]), values[entry] if len(values) else np.float32(1)
            if width == 1:
                logit += value * weights[column, 0]
            else:
                for label in range(width):
                    scores[label] += value * weights[column, label]
        scores[-1] += logit
    return result
