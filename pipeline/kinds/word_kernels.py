"""The compiled forms of the functions in `word_features.py`.

`rows_of` has two halves. Training calls them apart, so that each row goes straight to its place in a block.
"""

from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.core.arrays import Array, offsets_of
from chunkwise.pipeline.core.jit import AHEAD, LINE, compiled, prefetch
from chunkwise.pipeline.kinds.bags import Bags
from chunkwise.pipeline.kinds.word_features import CONSTANT, VECTOR_LENGTH, Found, SparseRows, frequencies_of

_FREQUENCIES = frequencies_of(np.arange(256).clip(1))  # by count


class Outlines(NamedTuple):
    """For each row, how many entries it will have, and its mean word vector."""

    lengths: Array
    means: Array


def rows_of(bags: Bags, found: Found, first_dense: int) -> SparseRows:
    outlines = outlines_of(bags, found)
    rows = empty_rows(outlines.lengths)
    fill_rows(bags, found.features, outlines.means, first_dense, rows, np.arange(len(outlines.lengths)))
    return rows


def outlines_of(bags: Bags, found: Found) -> Outlines:
    sizes = bags.offsets[1:] - bags.offsets[:-1]
    outlines = Outlines(np.empty_like(sizes), np.zeros((len(sizes), found.vectors.shape[1]), np.float32))
    _outline(*_entries(bags), *found, np.empty(sizes.max(initial=0), np.int64), *outlines)
    return outlines


def empty_rows(lengths: Array) -> SparseRows:
    offsets = offsets_of(lengths)
    return SparseRows(offsets, np.empty(offsets[-1], np.int32), np.empty(offsets[-1], np.float32))


def fill_rows(
    bags: Bags, features: Array, means: Array, first_dense: int, rows: SparseRows, at: Array
) -> None:
    """Write bag i into the row `at[i]`, which has the length that its outline gave."""
    _fill(*_entries(bags), features, means, first_dense, *rows, at)


def _entries(bags: Bags) -> tuple[Array, Array, Array, Array]:
    needed = int(bags.counts.max(initial=0)) + 1
    frequencies = _FREQUENCIES if needed <= len(_FREQUENCIES) else frequencies_of(np.arange(needed).clip(1))
    return bags.offsets, bags.numbers, bags.counts.astype(np.int32, copy=False), frequencies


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
def _outline(
    offsets: Array,
    numbers: Array,
    counts: Array,
    frequencies: Array,
    features: Array,
    words: Array,
    vectors: Array,
    word_entries: Array,
    lengths: Array,
    means: Array,
) -> None:
    dimensions = vectors.shape[1]
    for row in range(len(lengths)):
        length, used, squares = 1, 0, 0.0
        for entry in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            word_entries[np.uint64(used)], number = entry, np.uint32(numbers[entry])
            length, used = length + (features[number] >= 0), used + (words[number] >= 0)
        for at in range(used):
            if at + 8 < used:
                later = words[np.uint32(numbers[np.uint64(word_entries[at + 8])])] * dimensions
                for dimension in range(0, dimensions + LINE - 1, LINE):
                    prefetch(vectors, later + dimension)
            own = np.uint64(word_entries[at])
            word, frequency = np.uint32(words[np.uint32(numbers[own])]), frequencies[np.uint32(counts[own])]
            for dimension in range(dimensions):
                means[row, dimension] += frequency * vectors[word, dimension]
        for dimension in range(dimensions):
            squares += means[row, dimension] * means[row, dimension]
        if squares > 0:
            length, scale = length + dimensions, VECTOR_LENGTH / np.sqrt(squares)
            for dimension in range(dimensions):
                means[row, dimension] *= scale
        lengths[row] = length


@compiled
def _fill(
    bag_offsets: Array,
    numbers: Array,
    counts: Array,
    frequencies: Array,
    features: Array,
    means: Array,
    first_dense: int,
    offsets: Array,
    columns: Array,
    values: Array,
    targets: Array,
) -> None:
    for row in range(len(targets)):
        filled, last = np.uint64(offsets[targets[row]]), np.uint64(offsets[targets[row] + 1] - 1)
        for entry in range(np.uint64(bag_offsets[row]), np.uint64(bag_offsets[row + 1])):
            feature = features[np.uint32(numbers[entry])]  # If it is unknown, the next entry overwrites it.
            columns[filled], values[filled] = feature, frequencies[np.uint32(counts[entry])]
            filled += np.uint64(feature >= 0)
        for at in range(last - filled):
            columns[filled + at], values[filled + at] = first_dense + np.int64(at), means[row, at]
        columns[last], values[last] = first_dense + means.shape[1], CONSTANT
