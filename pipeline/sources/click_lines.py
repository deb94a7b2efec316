"""The compiled reading of a click log's lines."""

import numpy as np

from chunkwise.pipeline.arrays import Array
from chunkwise.pipeline.compiled import compiled
from chunkwise.pipeline.sources.fields import CRITEO

_NUMBERS, _CATEGORIES = len(CRITEO.numbers), len(CRITEO.categories)
_TAB, _NEWLINE, _RETURN, _MINUS, _ZERO, _ONE, _NINE, _A, _F = b"\t\n\r-019af"
_LONGEST_NUMBER = 15  # digits that a float keeps


def pack_lines(
    lines: Array, separator: str, leading: int, has_label: bool
) -> tuple[tuple[Array, Array], Array] | None:
    """The content and offsets of the packed rows, and their labels. None unless every cell is spelled as
    `Fields.pack` would spell it. `lines` ends with a newline."""
    most = len(lines) // (_NUMBERS + _CATEGORIES) + 1
    content, offsets, labels = np.empty_like(lines), np.zeros(most + 1, np.int64), np.zeros(most, np.uint8)
    rows = _pack(lines, ord(separator), leading, has_label, content, offsets, labels)
    return None if rows < 0 else ((content[: offsets[rows]], offsets[: rows + 1]), labels[:rows])


@compiled
def _pack(
    lines: Array, separator: int, leading: int, has_label: bool, content: Array, offsets: Array, labels: Array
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
        for _ in range(_NUMBERS):
            is_negative = lines[at] == _MINUS
            digits = at = at + is_negative
            while _ZERO <= lines[at] <= _NINE:
                at += 1
            is_padded = (at - digits + is_negative > 1) & (lines[digits] == _ZERO)
            if (lines[at] != separator) | is_padded | (not is_negative <= at - digits <= _LONGEST_NUMBER):
                return -1
            at += 1
        stop = at
        while lines[stop] != _NEWLINE:
            stop += 1
        following, stop = stop + 1, stop - (lines[stop - 1] == _RETURN)
        # No branches in these two loops, so that they take many bytes at a time.
        categories, separators, expected = lines[at:stop], np.int32(0), np.int32(0)
        for byte in categories:
            separators += byte == separator
            expected += ((byte >= _ZERO) & (byte <= _NINE)) | ((byte >= _A) & (byte <= _F))
        if separators != _CATEGORIES - 1 or separators + expected != stop - at:
            return -1
        offsets[row + 1] = offsets[row] + stop - start
        source, target = lines[start:stop], content[offsets[row] : offsets[row + 1]]
        for place in range(len(source)):
            target[place] = _TAB if source[place] == separator else source[place]
        at, row = following, row + 1
    return row
