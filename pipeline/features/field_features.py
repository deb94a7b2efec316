"""A table's packed row as one sparse row: a constant, its numbers, and its hashed categories or indices.

Training and prediction share this code. Stored models depend on every formula in it.
"""

from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.arrays import Array, Arrays
from chunkwise.pipeline.compiled import compiled
from chunkwise.pipeline.features.text_features import SparseRows
from chunkwise.pipeline.sources.fields import LARGEST_NUMBER, Fields
from chunkwise.pipeline.sources.inputs import Inputs
from chunkwise.pipeline.sources.split import fold, keys_of

FIELDS_VERSION = 1
MOST_DEVIATIONS = 5.0  # of a scaled number, so that an outlier cannot outvote the rest of its row
_TAB, _PLUS, _MINUS, _POINT, _ZERO, _NINE, _COLON, _E = b"\t+-.09:e"
_FNV_PRIME, _MIXER = np.uint64(0x100000001B3), np.uint64(0xD6E8FEB86659FD93)


class Hashed(NamedTuple):
    """Row i has the places `places[offsets[i]:offsets[i + 1]]`. Only LIBSVM's have `values`."""

    offsets: Array
    places: Array
    values: Array


def numbers_of(rows: Inputs, fields: Fields) -> Array:
    """Shape (rows, numeric columns), with NaN for an empty cell."""
    numbers = np.empty((len(rows), len(fields.numbers)), np.float32)
    _read_numbers(rows.content, rows.offsets, numbers)
    return numbers


def hashed(rows: Inputs, fields: Fields, bits: int) -> Hashed:
    """A category's place depends on its column's name, so equal values of two columns stay apart."""
    room = np.count_nonzero(rows.content == _COLON) if fields.features else len(rows) * len(fields.categories)
    offsets, places = np.zeros(len(rows) + 1, np.int64), np.empty(room, np.int32)
    values = np.empty(room if fields.features else 0, np.float32)
    if fields.features:
        _hash_indices(rows.content, rows.offsets, bits, offsets, places, values)
    else:
        seeds = keys_of(map(fold, fields.categories))
        _hash_categories(rows.content, rows.offsets, len(fields.numbers), seeds, bits, offsets, places)
    return Hashed(offsets, places[: offsets[-1]], values[: offsets[-1]])


def signed_log(numbers: Array) -> Array:
    return np.asarray(np.sign(numbers) * np.log1p(np.abs(numbers)))


class FieldLexicon:
    """Looks packed rows up.

    Its arrays are `field_places`, those that are features, and `field_scales` for LIBSVM's values. For each
    number, `number_edges` has the upper ends of its buckets, and `number_scales` has whether its logarithm is
    taken, its centre and its factor. Either may have no columns.
    """

    def __init__(self, arrays: Arrays, fields: Fields, bits: int) -> None:
        self._arrays, self._fields, self._bits = arrays, fields, bits
        edges, scales = arrays["number_edges"].shape[1], arrays["number_scales"].shape[1]
        self._number_columns = edges + bool(edges) + bool(scales)
        self.first_hashed = 1 + len(fields.numbers) * self._number_columns
        self.columns = self.first_hashed + len(arrays["field_places"])
        self._places = np.zeros(1 << bits, np.int32)  # pages that are never written cost nothing
        self._places[arrays["field_places"]] = np.arange(1, len(arrays["field_places"]) + 1)

    def look_up(self, rows: Inputs) -> SparseRows:
        """Where every value is 1, there are no `values`."""
        arrays, found = self._arrays, hashed(rows, self._fields, self._bits)
        numbers, scales = numbers_of(rows, self._fields), arrays["number_scales"]
        scaled = np.empty((len(rows), 0), np.float32)
        if scales.size:
            scaled = (
                np.where(scales[:, 0], signed_log(numbers), numbers).astype(float) - scales[:, 1]
            ) * scales[:, 2]
            scaled = scaled.clip(-MOST_DEVIATIONS, MOST_DEVIATIONS).astype(np.float32)
        features = self._places.take(found.places) - np.int32(1)
        values = found.values
        if len(values):
            values = values * np.append(arrays["field_scales"], np.float32(0))[features]
        room = len(rows) + numbers.size + scaled.size + len(features)
        has_values = scales.size or self._fields.features
        offsets, columns = np.zeros(len(rows) + 1, np.int64), np.empty(room, np.int32)
        filled = np.ones(room if has_values else 0, np.float32)
        numeric = (numbers, arrays["number_edges"], scaled, self._number_columns)
        _fill_rows(*numeric, found.offsets, features, values, self.first_hashed, offsets, columns, filled)
        return SparseRows(offsets, columns[: offsets[-1]], filled[: offsets[-1]])


@compiled
def _decimal(cells: Array, at: int) -> tuple[float, int]:
    """The well-formed number from this position on, and the position after it."""
    sign = -1.0 if cells[at] == _MINUS else 1.0
    at += _PLUS <= cells[at] <= _MINUS
    value = 0.0
    while at < len(cells) and _ZERO <= cells[at] <= _NINE:
        value, at = value * 10 + (cells[at] - _ZERO), at + 1
    if at < len(cells) and cells[at] == _POINT:
        unit, at = 0.1, at + 1
        while at < len(cells) and _ZERO <= cells[at] <= _NINE:
            value, unit, at = value + unit * (cells[at] - _ZERO), unit / 10, at + 1
    if at < len(cells) and cells[at] | 0x20 == _E:
        exponent, is_negative = 0.0, cells[at + 1] == _MINUS
        at += 1 + (_PLUS <= cells[at + 1] <= _MINUS)
        while at < len(cells) and _ZERO <= cells[at] <= _NINE:
            exponent, at = exponent * 10 + (cells[at] - _ZERO), at + 1
        value = min(value, 1e300) * 10.0 ** (-exponent if is_negative else exponent)
    return sign * min(value, LARGEST_NUMBER), at


@compiled
def _read_numbers(content: Array, offsets: Array, numbers: Array) -> None:
    for row in range(len(numbers)):
        cells, at = content[offsets[row] : offsets[row + 1]], 0
        for column in range(numbers.shape[1]):
            if at >= len(cells) or cells[at] == _TAB:
                numbers[row, column] = np.nan
            else:
                numbers[row, column], at = _decimal(cells, at)
            at += 1


@compiled
def _place(key: np.uint64, bits: int) -> np.uint64:
    key = (key ^ key >> np.uint64(32)) * _MIXER
    return (key ^ key >> np.uint64(32)) * _MIXER >> np.uint64(64 - bits)


@compiled
def _hash_categories(
    content: Array, row_offsets: Array, numbers: int, seeds: Array, bits: int, offsets: Array, places: Array
) -> None:
    filled = 0
    for row in range(len(offsets) - 1 if len(seeds) else 0):
        at, stop, passed = np.uint64(row_offsets[row]), np.uint64(row_offsets[row + 1]), 0
        while passed < numbers:
            passed += int(content[at] == _TAB)
            at += np.uint64(1)  # unsigned, which spares the check for a negative index
        for seed in seeds:
            start, key = at, seed
            while at < stop and content[at] != _TAB:
                key = (key ^ np.uint64(content[at])) * _FNV_PRIME
                at += np.uint64(1)
            places[filled] = _place(key, bits)
            filled += int(at > start)
            at += np.uint64(1)
        offsets[row + 1] = filled


@compiled
def _hash_indices(
    content: Array, row_offsets: Array, bits: int, offsets: Array, places: Array, values: Array
) -> None:
    filled = 0
    for row in range(len(offsets) - 1):
        cells, at = content[row_offsets[row] : row_offsets[row + 1]], 0
        while at < len(cells):
            index = np.uint64(0)
            while cells[at] != _COLON:
                index, at = index * np.uint64(10) + np.uint64(cells[at] - _ZERO), at + 1
            values[filled], at = _decimal(cells, at + 1)
            # An index that fits is its own place, so that none of a usual file's collide.
            places[filled] = _place(index, bits) if index >> np.uint64(bits) else index
            filled, at = filled + (values[filled] != 0), at + 1
        offsets[row + 1] = filled


@compiled
def _fill_rows(
    numbers: Array,
    edges: Array,
    scaled: Array,
    number_columns: int,
    feature_offsets: Array,
    features: Array,
    feature_values: Array,
    first_hashed: int,
    offsets: Array,
    columns: Array,
    values: Array,
) -> None:
    filled = 0
    for row in range(len(numbers)):
        columns[filled], filled = 0, filled + 1
        for column in range(numbers.shape[1]):
            number, first = numbers[row, column], 1 + column * number_columns
            if np.isnan(number):
                continue
            if edges.shape[1]:
                bucket = np.int32(0)
                for edge in range(edges.shape[1]):
                    bucket += edges[column, edge] < number
                columns[filled], filled = first + bucket, filled + 1
            if scaled.shape[1]:
                columns[filled], values[filled] = first + number_columns - 1, scaled[row, column]
                filled += 1
        for entry in range(feature_offsets[row], feature_offsets[row + 1]):
            columns[filled] = first_hashed + features[entry]
            if len(feature_values):
                values[filled] = feature_values[entry]
            filled += features[entry] >= 0
        offsets[row + 1] = filled
