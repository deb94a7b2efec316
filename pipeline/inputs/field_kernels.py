"""The compiled reading of a packed row's cells. Stored models depend on every formula here."""

import numpy as np

from chunkwise.pipeline.arrays import Array
from chunkwise.pipeline.inputs.table import LARGEST_NUMBER
from chunkwise.pipeline.jit import (
    WINDOW,
    bytes_within,
    compiled,
    eight_bytes,
    select_without_branch,
    trailing_zeros,
)

_TAB, _PLUS, _MINUS, _POINT, _ZERO, _NINE, _COLON, _E = b"\t+-.09:e"
_FNV_PRIME, _MIXER = np.uint64(0x100000001B3), np.uint64(0xD6E8FEB86659FD93)
_ZEROS, _PAST_NINE, _HIGH_BITS = (np.uint64(byte * 0x0101010101010101) for byte in (_ZERO, 0x76, 0x80))
_BYTES, _PAIRS, _QUADS = np.uint64(0x00FF00FF00FF00FF), np.uint64(0x0000FFFF0000FFFF), np.uint64(0xFFFFFFFF)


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
def read_numbers(content: Array, offsets: Array, numbers: Array) -> None:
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
    """From eight digits, a byte each, the first lowest. Neighbours are joined three times over."""
    digits = digits * np.uint64(10) + (digits >> np.uint64(8)) & _BYTES
    digits = digits * np.uint64(100) + (digits >> np.uint64(16)) & _PAIRS
    return int(np.int64(digits * np.uint64(10_000) + (digits >> np.uint64(32)) & _QUADS))


@compiled
def _place(key: np.uint64, bits: int) -> np.uint64:
    key = (key ^ key >> np.uint64(32)) * _MIXER
    return (key ^ key >> np.uint64(32)) * _MIXER >> np.uint64(64 - bits)


@compiled
def hash_categories(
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
def hash_indices(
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
