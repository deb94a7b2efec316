"""The compiled reading of a click log's lines."""

from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.core.arrays import Array, offsets_of
from chunkwise.pipeline.core.jit import WINDOW, bytes_within, compiled, count_ones, trailing_zeros
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.kinds.table import CRITEO

_NUMBERS, _CATEGORIES = len(CRITEO.numbers), len(CRITEO.categories)
_TAB, _NEWLINE, _RETURN, _MINUS, _ZERO, _ONE, _NINE, _A, _F = b"\t\n\r-019af"
_BIT = np.uint64(1)


class Packed(NamedTuple):
    rows: Inputs
    labels: Array
    starts: Array  # of the rows within the lines


def pack_lines(lines: Array, separator: str, leading: int, has_label: bool) -> Packed | None:
    """`lines` must end with a newline. Return None if any cell is spelled differently from how
    `TableInput.read` would spell it."""
    most = len(lines) // (_NUMBERS + _CATEGORIES) + 1
    starts, lengths, labels = np.empty(most, np.int32), np.empty(most, np.int32), np.zeros(most, np.uint8)
    if (rows := _find_rows(lines, ord(separator), leading, has_label, starts, lengths, labels)) < 0:
        return None
    return Packed(
        rows_at(lines, starts[:rows], lengths[:rows], separator), labels[:rows], starts[:rows].copy()
    )


def rows_at(lines: Array, starts: Array, lengths: Array, separator: str) -> Inputs:
    offsets = offsets_of(lengths)
    content = np.empty(offsets[-1], np.uint8)
    _copy_rows(lines, starts, ord(separator), content, offsets)
    return Inputs(content, offsets)


@compiled
def _copy_rows(lines: Array, starts: Array, separator: int, content: Array, offsets: Array) -> None:
    replaced, tab = np.uint8(separator), np.uint8(_TAB)
    for row in range(len(starts)):
        source, target = lines[starts[row] :], content[offsets[row] : offsets[row + 1]]
        for place in range(len(target)):
            target[place] = tab if source[place] == replaced else source[place]


@compiled
def _find_rows(
    lines: Array, separator: int, leading: int, has_label: bool, starts: Array, lengths: Array, labels: Array
) -> int:
    at, row = 0, 0
    while at < len(lines):
        for _ in range(leading - has_label):
            while _ZERO <= lines[at] <= _NINE:
                at += 1
            if lines[at] != separator:
                return -1
            at += 1
        if has_label:
            if not _ZERO <= lines[at] <= _ONE or lines[at + 1] != separator:
                return -1
            labels[row], at = lines[at] - _ZERO, at + 2
        start = at
        at = _after_numbers(lines, at, separator)
        stop = _after_categories(lines, at, separator) if at >= 0 else -1
        following = stop + 1 + (lines[stop] == _RETURN)
        if stop < 0 or lines[following - 1] != _NEWLINE:
            return -1
        starts[row], lengths[row] = start, stop - start
        at, row = following, row + 1
    return row


@compiled
def _after_numbers(lines: Array, at: int, separator: int) -> int:
    """Return where the categories start, or -1 if a number is unusual. Each mask has one bit for a byte."""
    left = _NUMBERS
    while left:
        ends = separators = bytes_within(lines, at, separator, separator)
        if not ends:
            return -1
        while left and ends:
            last, ends, left = trailing_zeros(ends), ends & ends - _BIT, left - 1
        digits, zeros = bytes_within(lines, at, _ZERO, _NINE), bytes_within(lines, at, _ZERO, _ZERO)
        starts = separators << _BIT | _BIT
        signs = starts & bytes_within(lines, at, _MINUS, _MINUS)
        sixteen_digits = digits  # A float would not keep so many.
        for shift in (1, 2, 4, 8):
            sixteen_digits &= sixteen_digits >> np.uint64(shift)
        misspelled = signs << _BIT & (zeros | ~digits) | (starts & zeros) << _BIT & digits | sixteen_digits
        if trailing_zeros(misspelled | ~(digits | separators | signs)) <= last:
            return -1
        at += last + 1
    return at


@compiled
def _after_categories(lines: Array, at: int, separator: int) -> int:
    """Return where the categories end, or -1 if their number is wrong."""
    cells, length = 1, WINDOW
    while length == WINDOW:
        separators = bytes_within(lines, at, separator, separator)
        others = ~(separators | bytes_within(lines, at, _ZERO, _NINE) | bytes_within(lines, at, _A, _F))
        cells += count_ones(separators & others - _BIT & ~others)
        length = trailing_zeros(others)
        at += length
    return at if cells == _CATEGORIES else -1
