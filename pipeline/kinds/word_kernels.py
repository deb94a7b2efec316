"""The compiled forms of the functions in `word_features.py`."""

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.jit import AHEAD, compiled, prefetch
from chunkwise.pipeline.kinds.bags import Bags
from chunkwise.pipeline.kinds.word_features import CONSTANT, VECTOR_LENGTH, Found, SparseRows, frequencies_of


def rows_of(bags: Bags, found: Found, first_dense: int) -> SparseRows:
    frequencies = frequencies_of(np.arange(bags.counts.max(initial=0) + 1).clip(1))  # by count
    mean = np.empty(found.vectors.shape[1], np.float32)
    room = len(bags.numbers) + (len(bags.offsets) - 1) * (len(mean) + 1)
    offsets = np.zeros_like(bags.offsets)
    columns, values = np.empty(room, np.int32), np.empty(room, np.float32)
    _fill(bags, frequencies, found, first_dense, mean, offsets, columns, values)
    return SparseRows(offsets, columns[: offsets[-1]], values[: offsets[-1]])


@compiled
def weigh(offsets: Array, columns: Array, values: Array, scales: Array) -> None:
    for row in range(len(offsets) - 1):
        start, stop, squares = np.uint64(offsets[row]), np.uint64(offsets[row + 1]), 0.0
        while stop > start and columns[stop - np.uint64(1)] >= len(scales):
            stop -= np.uint64(1)
        for entry in range(start, stop):
            prefetch(scales, columns[min(entry + np.uint64(AHEAD), np.uint64(len(columns) - 1))])
            values[entry] *= scales[np.uint32(columns[entry])]
            squares += values[entry] * values[entry]
        factor = np.float32(1 / np.sqrt(squares) if squares > 0 else 1)
        for entry in range(start, stop):
            values[entry] *= factor


@compiled
def _fill(
    bags: Bags,
    frequencies: Array,
    found: Found,
    first_dense: int,
    mean: Array,
    offsets: Array,
    columns: Array,
    values: Array,
) -> None:
    filled = 0
    for row in range(len(offsets) - 1):
        mean.fill(0)
        for entry in range(bags.offsets[row], bags.offsets[row + 1]):
            number, frequency = bags.numbers[entry], frequencies[bags.counts[entry]]
            feature, word = found.features[number], found.words[number]
            if feature >= 0:
                columns[filled], values[filled], filled = feature, frequency, filled + 1
            if word >= 0:
                for dimension in range(len(mean)):
                    mean[dimension] += frequency * found.vectors[word, dimension]
        squares = 0.0
        for dimension in range(len(mean)):
            squares += mean[dimension] * mean[dimension]
        if squares > 0:
            scale = VECTOR_LENGTH / np.sqrt(squares)
            for dimension in range(len(mean)):
                columns[filled], values[filled] = first_dense + dimension, mean[dimension] * scale
                filled += 1
        columns[filled], values[filled], filled = first_dense + len(mean), CONSTANT, filled + 1
        offsets[row + 1] = filled
