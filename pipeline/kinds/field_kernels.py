"""The compiled forms of the functions in `field_features.py`."""

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.jit import (
    AHEAD,
    WINDOW,
    bytes_within,
    compiled,
    eight_bytes,
    prefetch,
    select_without_branch,
    trailing_zeros,
)
from chunkwise.pipeline.kinds.field_features import Hashed, Numeric
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.kinds.table import LARGEST_NUMBER, TableInput
from chunkwise.pipeline.kinds.text import fold, keys_of
from chunkwise.pipeline.kinds.tokens import FNV_PRIME, MIXER
from chunkwise.pipeline.kinds.word_features import SparseRows

_ROWS_AT_ONCE = 512

_TAB, _PLUS, _MINUS, _POINT, _ZERO, _NINE, _COLON, _E = b"\t+-.09:e"
_FNV_PRIME, _MIXER = np.uint64(FNV_PRIME), np.uint64(MIXER)
_ZEROS, _PAST_NINE, _HIGH_BITS = (np.uint64(byte * 0x0101010101010101) for byte in (_ZERO, 0x76, 0x80))
_BYTES, _PAIRS, _QUADS = np.uint64(0x00FF00FF00FF00FF), np.uint64(0x0000FFFF0000FFFF), np.uint64(0xFFFFFFFF)


def numbers_of(rows: Inputs, fields: TableInput) -> Array:
    numbers = np.empty((len(rows), len(fields.numbers)), np.float32)
    _read_numbers(rows.content, rows.offsets, numbers)
    return numbers


def hashed(rows: Inputs, fields: TableInput, bits: int) -> Hashed:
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


def rows_of(numeric: Numeric, found: Hashed, first_hashed: int, has_values: bool) -> SparseRows:
    rows = len(numeric.numbers)
    room = rows + numeric.numbers.size + numeric.scaled.size + len(found.places)
    offsets, columns = np.zeros(rows + 1, np.int64), np.empty(room, np.int32)
    values = np.ones(room if has_values else 0, np.float32)
    _fill_rows(*numeric, *found, first_hashed, offsets, columns, values)
    return SparseRows(offsets, columns[: offsets[-1]], values[: offsets[-1]])


@compiled
def features_at(table: Array, places: Array) -> Array:
    for entry in range(len(places)):
        prefetch(table, places[min(entry + AHEAD, len(places) - 1)])
        places[entry] = table[np.uint32(places[entry])] - 1
    return places


@compiled
def buckets_of(numbers: Array, edges: Array) -> Array:
    """Columns come first, to compare many rows at a time."""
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
        if len(values):  # The last row may have left the value of an unknown feature here.
            values[filled] = 1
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
                numbers[row, column] = select_without_branch(length > 0, number, np.float32(np.nan))
                at += length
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
            places[filled] = _place(index, bits) if index >> np.uint64(bits) else index
            filled, at = filled + (values[filled] != 0), at + 1
        offsets[row + 1] = filled
