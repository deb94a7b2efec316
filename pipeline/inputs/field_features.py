"""A table's packed row as one sparse row: a constant, its numbers, and its hashed categories or indices.

Training and prediction share this code. Stored models depend on every formula in it.
"""

from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.arrays import Array, Arrays
from chunkwise.pipeline.inputs.packed import Inputs
from chunkwise.pipeline.inputs.table import LARGEST_NUMBER, TableInput
from chunkwise.pipeline.inputs.text import fold, keys_of
from chunkwise.pipeline.inputs.word_features import SparseRows
from chunkwise.pipeline.jit import (
    AHEAD,
    WINDOW,
    bytes_within,
    compiled,
    eight_bytes,
    prefetch,
    select_without_branch,
    trailing_zeros,
)

FIELDS_VERSION = 1
MOST_DEVIATIONS = 5.0  # A scaled number is clipped here, so that an outlier cannot outvote its row.
_ROWS_AT_ONCE = 512

_TAB, _PLUS, _MINUS, _POINT, _ZERO, _NINE, _COLON, _E = b"\t+-.09:e"
_FNV_PRIME, _MIXER = np.uint64(0x100000001B3), np.uint64(0xD6E8FEB86659FD93)
_ZEROS, _PAST_NINE, _HIGH_BITS = (np.uint64(byte * 0x0101010101010101) for byte in (_ZERO, 0x76, 0x80))
_BYTES, _PAIRS, _QUADS = np.uint64(0x00FF00FF00FF00FF), np.uint64(0x0000FFFF0000FFFF), np.uint64(0xFFFFFFFF)


class Hashed(NamedTuple):
    """Row i has the places `places[offsets[i]:offsets[i + 1]]`. Only LIBSVM rows have `values`."""

    offsets: Array
    places: Array
    values: Array


def numbers_of(rows: Inputs, fields: TableInput) -> Array:
    """Return an array of shape (rows, numeric columns), with NaN for an empty cell."""
    numbers = np.empty((len(rows), len(fields.numbers)), np.float32)
    _read_numbers(rows.content, rows.offsets, numbers)
    return numbers


def hashed(rows: Inputs, fields: TableInput, bits: int) -> Hashed:
    """A category's place depends on its column's name, so equal values of two columns stay apart."""
    room = (
        np.count_nonzero(rows.content == ord(":")) if fields.features else len(rows) * len(fields.categories)
    )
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
    """Turns a table's packed rows into sparse rows.

    The array `field_places` lists the hashed places that are features, and `field_scales` scales LIBSVM's
    values. For each numeric column, `number_edges` has the upper ends of its buckets, and `number_scales` has
    whether its logarithm is taken, its centre and its factor. Either of those two may have no columns.
    """

    def __init__(self, arrays: Arrays, fields: TableInput, bits: int) -> None:
        self._arrays, self._fields, self._bits = arrays, fields, bits
        edges, scales = arrays["number_edges"].shape[1], arrays["number_scales"].shape[1]
        self._number_columns = edges + bool(edges) + bool(scales)
        self.first_hashed = 1 + len(fields.numbers) * self._number_columns
        self.columns = self.first_hashed + len(arrays["field_places"])
        self._places = np.zeros(1 << bits, np.int32)  # Pages that are never written cost nothing.
        self._places[arrays["field_places"]] = np.arange(1, len(arrays["field_places"]) + 1)

    def look_up(self, rows: Inputs) -> SparseRows:
        """The result's `values` are empty if the table has only features whose value is 1."""
        arrays, found = self._arrays, hashed(rows, self._fields, self._bits)
        numbers, scales = numbers_of(rows, self._fields), arrays["number_scales"]
        scaled = np.empty((len(rows), 0), np.float32)
        if scales.size:
            scaled = (
                np.where(scales[:, 0], signed_log(numbers), numbers).astype(float) - scales[:, 1]
            ) * scales[:, 2]
            scaled = scaled.clip(-MOST_DEVIATIONS, MOST_DEVIATIONS).astype(np.float32)
        features = _features_at(self._places, found.places)
        values = found.values
        if len(values):
            values = values * np.append(arrays["field_scales"], np.float32(0))[features]
        room = len(rows) + numbers.size + scaled.size + len(features)
        has_values = scales.size or self._fields.features
        offsets, columns = np.zeros(len(rows) + 1, np.int64), np.empty(room, np.int32)
        filled = np.ones(room if has_values else 0, np.float32)
        numeric = (numbers, _buckets(numbers, arrays["number_edges"]), scaled, self._number_columns)
        _fill_rows(*numeric, found.offsets, features, values, self.first_hashed, offsets, columns, filled)
        return SparseRows(offsets, columns[: offsets[-1]], filled[: offsets[-1]])


@compiled
def _features_at(table: Array, places: Array) -> Array:
    """Overwrite each place with its feature's number, or with -1 if it is no feature."""
    for entry in range(len(places)):
        prefetch(table, places[min(entry + AHEAD, len(places) - 1)])
        places[entry] = table[np.uint32(places[entry])] - 1
    return places


@compiled
def _buckets(numbers: Array, edges: Array) -> Array:
    """Return each number's bucket, if there are edges. Columns come first, to compare many rows at a time."""
    buckets = np.zeros((len(edges) if edges.size else 0, len(numbers)), np.int32)
    cells = np.empty(_ROWS_AT_ONCE, np.float32)
    for start in range(0, len(numbers), _ROWS_AT_ONCE):
        for column in range(len(buckets)):
            own, given = buckets[column][start : start + _ROWS_AT_ONCE], numbers[start:]
            for row in range(len(own)):
                cells[row] = given[row, column]
            for edge in edges[column]:
                for row in range(len(own)):
                    own[row] += edge < cells[row]
    return buckets


@compiled
def _fill_rows(
    numbers: Array,
    buckets: Array,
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
    filled, one = np.uint64(0), np.uint64(1)  # unsigned, which spares the check for a negative index
    for row in range(len(numbers)):
        columns[filled], filled = 0, filled + one
        for column in range(numbers.shape[1]):
            number, first = numbers[row, column], 1 + column * number_columns
            is_given = np.uint64(not np.isnan(number))
            if len(buckets):
                columns[filled], filled = first + buckets[column, row], filled + is_given
            if scaled.shape[1] and is_given:
                columns[filled], values[filled] = first + number_columns - 1, scaled[row, column]
                filled += is_given
        for entry in range(np.uint64(feature_offsets[row]), np.uint64(feature_offsets[row + 1])):
            columns[filled] = first_hashed + features[entry]
            if len(feature_values):
                values[filled] = feature_values[entry]
            filled += np.uint64(features[entry] >= 0)
        offsets[row + 1] = filled


@compiled
def _decimal(cells: Array, at: int) -> tuple[float, int]:
    """Return the number that starts at this position, and the position after it. It must be well formed."""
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
        at, stop = offsets[row], offsets[row + 1]
        for column in range(numbers.shape[1]):
            digits = eight_bytes(content, at) ^ _ZEROS
            length = trailing_zeros((digits + _PAST_NINE | digits) & _HIGH_BITS) >> 3
            if length < 8 and at + length < stop and content[np.uint64(at + length)] == _TAB:
                number = np.float32(_whole_number(digits << np.uint64(64 - 8 * length & 63)))
                numbers[row, column], at = (
                    select_without_branch(length > 0, number, np.float32(np.nan)),
                    at + length,
                )
            elif at >= stop:
                numbers[row, column] = np.nan
            else:
                numbers[row, column], at = _decimal(content[:stop], at)
            at += 1


@compiled
def _whole_number(digits: np.uint64) -> int:
    """Join eight digits into pairs, then fours, then a number. Each is a byte, the first the lowest."""
    digits = digits * np.uint64(10) + (digits >> np.uint64(8)) & _BYTES
    digits = digits * np.uint64(100) + (digits >> np.uint64(16)) & _PAIRS
    return int(np.int64(digits * np.uint64(10_000) + (digits >> np.uint64(32)) & _QUADS))


@compiled
def _place(key: np.uint64, bits: int) -> np.uint64:
    key = (key ^ key >> np.uint64(32)) * _MIXER
    return (key ^ key >> np.uint64(32)) * _MIXER >> np.uint64(64 - bits)


@compiled
def _hash_categories(
    content: Array, row_offsets: Array, numbers: int, seeds: Array, bits: int, offsets: Array, places: Array
) -> None:
    filled = np.uint64(0)  # unsigned, which spares the check for a negative index
    for row in range(len(offsets) - 1 if len(seeds) else 0):
        start = window = row_offsets[row]
        stop, tabs = row_offsets[row + 1], bytes_within(content, window, _TAB, _TAB)
        for cell in range(-numbers, len(seeds)):
            while not tabs and window + WINDOW < stop:
                window += WINDOW
                tabs = bytes_within(content, window, _TAB, _TAB)
            end, tabs = min(window + trailing_zeros(tabs), stop), tabs & tabs - np.uint64(1)
            if cell >= 0 and end > start:
                key = seeds[np.uint64(cell)]
                while end - start >= 8:  # unrolled
                    for step in range(8):
                        key = (key ^ np.uint64(content[np.uint64(start + step)])) * _FNV_PRIME
                    start += 8
                for at in range(start, end):
                    key = (key ^ np.uint64(content[np.uint64(at)])) * _FNV_PRIME
                places[filled] = _place(key, bits)
                filled += np.uint64(1)
            start = end + 1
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
            # An index that fits is its own place, so that the indices of a usual file never collide.
            places[filled] = _place(index, bits) if index >> np.uint64(bits) else index
            filled, at = filled + (values[filled] != 0), at + 1
        offsets[row + 1] = filled
