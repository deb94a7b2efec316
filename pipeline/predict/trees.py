"""Answers from the model `trees`. Its arrays are all that it needs, so LightGBM is not imported."""

from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from chunkwise.pipeline.core.arrays import Array, Arrays
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.predict.cells import Cells, CellsConfiguration, DenseReader
from chunkwise.pipeline.predict.classifier import ModelDescription
from chunkwise.pipeline.predict.stored_arrays import checked, checked_below

EMPTY = np.float32(-2e38)  # An empty cell is lower than any number.
_MIXER, _HASH_BITS = np.uint64(0x9E3779B97F4A7C15), np.uint64(48)
_ROWS_AT_ONCE, _NODES_AT_ONCE = 512, 1 << 15  # These stay in the processor's cache.


class TreesConfiguration(CellsConfiguration, frozen=True, kw_only=True):
    depth: Annotated[int, msgspec.Meta(ge=0, le=64)]  # of the deepest leaf
    # If the trees build on another model, this calibrates that one's logits. It is 0 if they do not.
    earlier_factor: float = 0.0


class Forest(NamedTuple):
    """All nodes of many trees. From a node, a row goes to `node_lefts`, or to the node after that if its
    feature is above the limit. A leaf leads to itself."""

    roots: Array  # of shape (rounds, columns of logits)
    node_features: Array
    node_limits: Array
    node_lefts: Array
    node_values: Array

    def sums(self, features: Array, depth: int) -> Array:
        """Add up the leaves that each row reaches."""
        sums = np.zeros((len(features), self.roots.shape[1]))
        for start in range(0, len(features), _ROWS_AT_ONCE):
            own = np.ascontiguousarray(features[start : start + _ROWS_AT_ONCE])
            firsts = np.arange(len(own)) * own.shape[1]
            rounds = max(_NODES_AT_ONCE // (len(own) * self.roots.shape[1]), 1)
            for first in range(0, len(self.roots), rounds):
                nodes = self.roots[first : first + rounds, :, None].astype(np.intp).repeat(len(own), axis=2)
                for _ in range(depth):
                    cells = own.take(firsts + self.node_features.take(nodes))
                    is_above = cells > self.node_limits.take(nodes)
                    nodes = np.add(self.node_lefts.take(nodes), is_above, dtype=np.intp)
                sums[start : start + len(own)] += self.node_values.take(nodes).sum(axis=0, dtype=float).T
        return sums


class Encodings(NamedTuple):
    """Turns categories into numbers, by the labels of the training rows that have them.

    An encoding looks at two columns, which may be the same one. The categories are counted first, and then
    the numbers. The last row of `encoded` is for a value that is not known.
    """

    encoded_columns: Array  # of shape (encodings, 2)
    encoded_keys: Array  # sorted
    encoded: Array  # for each key, the shares of the commonest labels, and then the number of rows

    def features(self, cells: Cells) -> Array:
        rows = self.rows_of(value_keys(cells, self.encoded_columns))
        return np.asarray(self.encoded[rows].reshape(len(rows), rows.shape[1] * self.encoded.shape[1]))

    def rows_of(self, keys: Array) -> Array:
        rows = np.searchsorted(self.encoded_keys, keys)
        if not len(self.encoded_keys):
            return rows
        return np.where(self.encoded_keys.take(rows, mode="clip") == keys, rows, len(self.encoded_keys))


def value_keys(cells: Cells, columns: Array, first: int = 0) -> Array:
    """Return a key for each row and encoding. It starts with the encoding's number, counted from `first`."""

    def bits(chosen: Array) -> Array:
        count = cells.places.shape[1]
        is_category, found = chosen < count, np.empty((len(cells.places), len(chosen)), np.uint64)
        found[:, is_category] = cells.places[:, chosen[is_category]]
        found[:, ~is_category] = filled(cells.numbers[:, chosen[~is_category] - count]).view(np.uint32)
        return found

    mixed = (bits(columns[:, 0]) << np.uint64(32) | bits(columns[:, 1])) * _MIXER
    numbers = np.arange(first, first + len(columns), dtype=np.uint64)
    return np.asarray(numbers << _HASH_BITS | mixed >> np.uint64(64) - _HASH_BITS)


def filled(numbers: Array) -> Array:
    return np.ascontiguousarray(np.where(np.isnan(numbers), EMPTY, numbers))


def widened(columns: Array, labels: int) -> Array:
    """With one column for two labels, the first label's logit is 0."""
    if columns.shape[1] == labels:
        return columns
    return np.stack([np.zeros_like(columns[:, 0]), columns[:, 0]]).T  # NumPy is slow along short rows.


def narrowed(logits: Array, width: int) -> Array:
    return logits[:, 1:] - logits[:, :1] if width < logits.shape[1] else logits


class TreesPredictor:
    """A row's features are its numbers, any logits of the earlier model, and its encodings."""

    def __init__(self, description: ModelDescription, arrays: Arrays) -> None:
        self._configuration = configuration = msgspec.convert(description.configuration, TreesConfiguration)
        self._reader = reader = DenseReader(description.columns, arrays, configuration.fields)
        self._labels = len(description.labels)
        self._width = width = description.target.loss.columns(self._labels)
        self._encodings = _checked_encodings(arrays, reader.numbers + reader.categories)
        encoded = len(self._encodings.encoded_columns) * self._encodings.encoded.shape[1]
        features = reader.numbers + encoded + (width if configuration.earlier_factor else 0)
        self._forest = _checked_forest(arrays, features, width)
        self._biases = checked(arrays, "biases", np.float32, width)

    def logits(self, inputs: Inputs) -> Array:
        return self.logits_after(inputs, np.zeros((len(inputs), self._labels), np.float32))

    def logits_after(self, inputs: Inputs, earlier: Array) -> Array:
        cells, factor = self._reader.cells(inputs), self._configuration.earlier_factor
        start = narrowed(earlier, self._width) * np.float32(factor)
        parts = [filled(cells.numbers), start if factor else start[:, :0], self._encodings.features(cells)]
        sums = self._forest.sums(np.hstack(parts), self._configuration.depth)
        return np.ascontiguousarray(widened(start + self._biases + sums, self._labels), np.float32)


def _checked_encodings(arrays: Arrays, columns: int) -> Encodings:
    pairs = checked(arrays, "encoded_columns", np.int32, None, 2)
    keys = checked(arrays, "encoded_keys", np.uint64, None)
    checked_below({"encoded_columns": pairs.reshape(-1)}, "encoded_columns", columns)
    return Encodings(pairs, keys, checked(arrays, "encoded", np.float32, len(keys) + 1, None))


def _checked_forest(arrays: Arrays, features: int, width: int) -> Forest:
    nodes = len(values := checked(arrays, "node_values", np.float32, None))
    roots = checked(arrays, "roots", np.int32, None, width)
    lefts = checked_below(arrays, "node_lefts", nodes, nodes)
    checked_below({"roots": roots.reshape(-1)}, "roots", nodes)
    limits = checked(arrays, "node_limits", np.float32, nodes, finite=False)
    if nodes and limits[lefts == nodes - 1].min(initial=np.inf) < np.inf:
        raise ValueError("one of its trees leads beyond its last node")
    return Forest(roots, checked_below(arrays, "node_features", features, nodes), limits, lefts, values)
