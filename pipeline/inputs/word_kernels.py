"""The compiled forms of the functions in `word_features.py`."""

import numpy as np

from chunkwise.pipeline.arrays import Array
from chunkwise.pipeline.inputs.word_features import CONSTANT, VECTOR_LENGTH, Found, SparseRows
from chunkwise.pipeline.jit import AHEAD, LINE, compiled, prefetch


def rows_of(features: Found, words: Found, vectors: Array, first_dense: int) -> SparseRows:
    room = len(features.counts) + (len(features.offsets) - 1) * (vectors.shape[1] + 1)
    rows = SparseRows(np.zeros_like(features.offsets), np.empty(room, np.int32), np.empty(room, np.float32))
    _fill_rows((*features,), (*words,), vectors, first_dense, *rows)
    return SparseRows(rows.offsets, rows.columns[: rows.offsets[-1]], rows.values[: rows.offsets[-1]])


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
def _fill_rows(
    found_features: tuple[Array, Array, Array],
    found_words: tuple[Array, Array, Array],
    vectors: Array,
    first_dense: int,
    offsets: Array,
    columns: Array,
    values: Array,
) -> None:
    (bag_offsets, counts, features), (word_offsets, word_counts, words) = found_features, found_words
    dimensions = vectors.shape[1]
    total, usual = np.empty(dimensions, np.float32), np.empty(16, np.float32)
    for times in range(1, len(usual)):
        usual[times] = 1 + np.log(times)
    filled = 0
    for row in range(len(offsets) - 1):
        total[:] = 0
        for entry in range(np.uint64(bag_offsets[row]), np.uint64(bag_offsets[row + 1])):
            count = np.uint32(counts[entry])
            frequency = usual[count] if count < len(usual) else np.float32(1 + np.log(np.float64(count)))
            columns[np.uint64(filled)], values[np.uint64(filled)] = features[entry], frequency
            filled += features[entry] >= 0
        for entry in range(np.uint64(word_offsets[row]), np.uint64(word_offsets[row + 1])):
            later = words[min(entry + np.uint64(8), np.uint64(len(words) - 1))]
            for dimension in range(0, dimensions + LINE - 1, LINE):
                prefetch(vectors, later * dimensions + dimension)
            count, word = np.uint32(word_counts[entry]), words[entry]
            frequency = usual[count] if count < len(usual) else np.float32(1 + np.log(np.float64(count)))
            if word >= 0:
                for dimension in range(dimensions):
                    total[dimension] += frequency * vectors[np.uint32(word), dimension]
        squares = 0.0
        for dimension in range(dimensions):
            squares += total[dimension] * total[dimension]
        if squares > 0:
            scale = VECTOR_LENGTH / np.sqrt(squares)
            for dimension in range(dimensions):
                columns[filled], values[filled] = first_dense + dimension, total[dimension] * scale
                filled += 1
        columns[filled], values[filled] = first_dense + dimensions, CONSTANT
        filled += 1
        offsets[row + 1] = filled
