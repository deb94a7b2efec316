"""A text as one sparse row: its words and word pairs, then its mean word vector, then a constant.

Training and prediction share this code. Stored models depend on every formula in it.
"""

from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.arrays import Array, Arrays
from chunkwise.pipeline.inputs.bags import KeyTable, bags_of, without_pairs
from chunkwise.pipeline.inputs.packed import Inputs
from chunkwise.pipeline.jit import AHEAD, LINE, compiled, prefetch

# These sizes are relative to the words and pairs, which together have length 1.
VECTOR_LENGTH = 0.3
CONSTANT = 0.3
FIELD_VALUE = 0.3  # of each of a table's features beside a text


class SparseRows(NamedTuple):
    """Row i has `values[offsets[i]:offsets[i + 1]]` in the same slice of `columns`. Without values, all
    are 1."""

    offsets: Array
    columns: Array
    values: Array


class Lexicon:
    """Turns texts into sparse rows.

    Its arrays are `feature_keys` for the words and pairs, and `word_keys`, `word_weights`, `word_vectors`
    and `word_centre` for the vectors. `char_ngrams` holds the length of character n-grams, or 0 for none.
    """

    def __init__(self, arrays: Arrays) -> None:
        self.features = len(arrays["feature_keys"])
        self.columns = self.features + len(arrays["word_centre"]) + 1
        self._char_ngrams = int(arrays["char_ngrams"][0])
        self._features = KeyTable(arrays["feature_keys"])
        self._words = KeyTable(arrays["word_keys"])
        self._weighted_vectors = arrays["word_vectors"].astype(np.float32)
        self._weighted_vectors -= arrays["word_centre"]
        self._weighted_vectors *= arrays["word_weights"][:, None]

    def look_up(self, texts: Inputs) -> SparseRows:
        """Return rows whose words and pairs hold 1 + log(count), ready for `weigh`."""
        bags = bags_of(texts, self._char_ngrams)
        word_keys, word_counts, word_offsets = without_pairs(bags)
        features = (bags.offsets, bags.counts, self._features.find(bags.keys))
        words = (word_offsets, word_counts, self._words.find(word_keys))
        room = len(bags.keys) + len(texts) * (self.columns - self.features)
        rows = SparseRows(
            np.zeros(len(texts) + 1, np.int64), np.empty(room, np.int32), np.empty(room, np.float32)
        )
        _fill_rows(features, words, self._weighted_vectors, self.features, *rows)
        return SparseRows(rows.offsets, rows.columns[: rows.offsets[-1]], rows.values[: rows.offsets[-1]])


@compiled
def weigh(offsets: Array, columns: Array, values: Array, scales: Array) -> None:
    """In place, multiply each word and pair by its scale, and bring them together to length 1."""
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
    """Both `found_` arguments hold the rows' offsets, each key's count, and its position or -1 if unknown."""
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


def dense_rows(vectors: Array) -> SparseRows:
    rows, width = vectors.shape
    return SparseRows(
        np.arange(rows + 1) * width, np.tile(np.arange(width, dtype=np.int32), rows), vectors.ravel()
    )


def constant_rows(count: int) -> SparseRows:
    return dense_rows(np.full((count, 1), CONSTANT, np.float32))


def side_by_side(left: SparseRows, right: SparseRows, first_column: int, factor: float) -> SparseRows:
    """`right` is multiplied by the factor, and its columns are numbered from `first_column`."""
    offsets = left.offsets + right.offsets
    is_right = np.zeros(offsets[-1], bool)
    is_right[np.arange(len(right.columns)) + np.repeat(left.offsets[1:], np.diff(right.offsets))] = True
    rows = SparseRows(offsets, np.empty(len(is_right), np.int32), np.empty(len(is_right), np.float32))
    rows.columns[~is_right], rows.values[~is_right] = left.columns, left.values
    rows.columns[is_right] = right.columns + first_column
    rows.values[is_right] = factor * right.values if len(right.values) else factor
    return rows
