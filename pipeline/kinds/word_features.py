"""A text as one sparse row: its words and word pairs, then its mean word vector, then a constant.

Training and prediction share this code. Stored models depend on every formula in it.
"""

import math
from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.core.arrays import Array, Arrays, offsets_of, row_slices, summed_in_order
from chunkwise.pipeline.core.fast_paths import with_kernel
from chunkwise.pipeline.kinds.bags import Bags, KeyTable, bags_of, is_pair
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.kinds.tokens import TOKENIZER_VERSION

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


class Found(NamedTuple):
    """For each distinct key of some bags, its feature and its row of `vectors`. Either is -1 if unknown."""

    features: Array
    words: Array
    vectors: Array  # centred and weighted


def frequencies_of(counts: Array) -> Array:
    return np.asarray(1 + np.log(counts), np.float32)


class Lexicon:
    """Turns texts into sparse rows.

    Its arrays are `feature_keys` for the words and pairs, and `word_keys`, `word_weights`, `word_vectors`
    and `word_centre` for the vectors. `char_ngrams` holds the length of character n-grams, or 0 for none.
    """

    def __init__(self, arrays: Arrays, tokenizer: int = TOKENIZER_VERSION) -> None:
        self._tokenizer = tokenizer
        self.features = len(arrays["feature_keys"])
        self.columns = self.features + len(arrays["word_centre"]) + 1
        self._char_ngrams = int(arrays["char_ngrams"][0])
        self._features = KeyTable(arrays["feature_keys"])
        self._words = KeyTable(arrays["word_keys"])
        self._vectors, self._centre = arrays["word_vectors"], arrays["word_centre"]
        self._weights = arrays["word_weights"]

    def look_up(self, texts: Inputs) -> SparseRows:
        """Return rows whose words and pairs hold 1 + log(count), ready for `weigh`."""
        bags = bags_of(texts, self._char_ngrams, self._tokenizer)
        return _rows_of(bags, self._find(bags.distinct), self.features)

    def _find(self, keys: Array) -> Found:
        among_keys = np.flatnonzero(~is_pair(keys))
        positions = self._words.find(keys[among_keys])
        among_keys, positions = among_keys[positions >= 0], positions[positions >= 0]
        words = np.full(len(keys), -1, np.int32)
        words[among_keys] = np.arange(len(positions))
        vectors = self._vectors.take(positions, axis=0).astype(np.float32)
        vectors -= self._centre
        vectors *= self._weights[positions, None]
        return Found(self._features.find(keys), words, vectors)


@with_kernel("word_kernels")
def weigh(offsets: Array, columns: Array, values: Array, scales: Array) -> None:
    """In place, multiply each word and pair by its scale, and bring them together to length 1."""
    is_word = columns < len(scales)
    rows = np.arange(len(offsets) - 1).repeat(offsets[1:] - offsets[:-1])[is_word]
    scaled = values[is_word] * scales[columns[is_word]]
    lengths = np.sqrt(np.bincount(rows, scaled * scaled))  # It adds in order, as the kernel does.
    values[is_word] = scaled * (1 / (lengths + (lengths == 0))).astype(np.float32)[rows]


@with_kernel("word_kernels")
def _rows_of(bags: Bags, found: Found, first_dense: int) -> SparseRows:
    features, vectors = _known(bags, found.features), found.vectors
    if not vectors.size:
        return side_by_side(features, constant_rows(len(bags.offsets) - 1), first_dense + vectors.shape[1], 1)
    words = _known(bags, found.words)
    dense = np.arange(first_dense, first_dense + vectors.shape[1] + 1, dtype=np.int32)
    columns, values, lengths = [dense[:0]], [np.empty(0, np.float32)], []
    for row, word_row in zip(row_slices(features.offsets), row_slices(words.offsets), strict=True):
        own, frequencies = features.columns[row], features.values[row]
        total = summed_in_order(words.values[word_row, None] * vectors[words.columns[word_row]])
        length = _length(total)
        mean = total.astype(np.float64) * (VECTOR_LENGTH / length) if length else total[:0]
        columns += [own, dense[-len(mean) - 1 :]]
        values += [frequencies, mean, np.array([CONSTANT])]
        lengths.append(len(own) + len(mean) + 1)
    return SparseRows(offsets_of(lengths), np.concatenate(columns), np.concatenate(values, dtype=np.float32))


def _known(bags: Bags, positions: Array) -> SparseRows:
    """`positions` has one for each distinct key. Leave out the entries that have none."""
    is_known = (positions := positions[bags.numbers]) >= 0
    offsets = offsets_of(is_known)[bags.offsets]
    return SparseRows(offsets, positions[is_known], frequencies_of(bags.counts[is_known]))


def _length(vector: Array) -> float:
    return math.sqrt(summed_in_order(vector * vector, np.float64))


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
