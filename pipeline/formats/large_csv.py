"""The compiled reading of a large CSV file in UTF-8.

It stops before a batch with anything unusual in it, and before the last. The csv module goes on from there,
and so gives all the errors.
"""

from collections.abc import Generator

import numpy as np

from chunkwise.pipeline.arrays import Array
from chunkwise.pipeline.formats.containers import Member
from chunkwise.pipeline.formats.encodings import LineStart
from chunkwise.pipeline.formats.grids import Grid
from chunkwise.pipeline.inputs import batches
from chunkwise.pipeline.jit import WINDOW, bytes_within, compiled, trailing_zeros

_NEWLINE, _RETURN, _QUOTE = b'\n\r"'


def usual_batches(
    member: Member, start: LineStart, grid: Grid, separator: str, quotes: bool
) -> Generator[batches.Batch, None, LineStart]:
    """Returns where it stopped."""
    size, width = batches.BATCH_CHARACTERS, len(grid.names)
    buffer, at, filled = np.empty(3 * size, np.uint8), 0, 0  # too small for a row that is too long
    most = min(batches.BATCH_ROWS, size // (2 * width) + 1)
    lines, bounds = np.empty(most + 1, np.int64), np.empty((width, most, 2), np.int32)
    with member.open_at(start.offset) as file:
        while True:
            if filled - at < 2 * size:
                buffer[: filled - at] = buffer[at:filled]
                at, filled = 0, filled - at + file.readinto(buffer[filled - at :].data)
            content, lines[0] = buffer[at:filled], start.number
            rows, used = _find_cells(content, ord(separator), quotes, size, bounds, lines)
            if not rows:
                return start
            try:
                columns = [_texts(content, cells[:rows], quotes) for cells in bounds]
            except UnicodeError:
                return start
            yield grid.batch(lines[:rows].tolist(), columns)
            at, start = at + used, LineStart(start.offset + used, int(lines[rows]))


def _texts(content: Array, bounds: Array, quotes: bool) -> list[str]:
    joined = np.empty(int(np.diff(bounds).sum()) + len(bounds), np.uint8)
    cells = joined[: _join_cells(content, bounds, quotes, joined)].tobytes()
    return list(map(bytes.decode, cells.split(b"\0")))


@compiled
def _next(content: Array, at: int, wanted: int) -> int:
    """The position of this byte, a line's ending or a NUL. Beyond the content, all is NUL."""
    length = WINDOW
    while length == WINDOW:
        found = bytes_within(content, at, wanted, wanted) | bytes_within(content, at, 0, 0)
        found |= bytes_within(content, at, _NEWLINE, _NEWLINE) | bytes_within(content, at, _RETURN, _RETURN)
        length = trailing_zeros(found)
        at += length
    return at


@compiled
def _find_cells(
    content: Array, separator: int, quotes: bool, size: int, bounds: Array, lines: Array
) -> tuple[int, int]:
    """One batch's rows and bytes, or no rows. The cells' `bounds` take in their quote marks."""
    at, row, line, last = 0, 0, lines[0], len(content) - 2
    while row < bounds.shape[1] and at < size:
        while at < last and content[at + (content[at] == _RETURN)] == _NEWLINE:  # a blank line
            at, line = at + 1 + (content[at] == _RETURN), line + 1
        lines[row] = line
        for column in range(len(bounds)):
            start = at
            is_open = quotes and at < last and content[at] == _QUOTE
            if not is_open:
                at = _next(content, at, separator)
            while is_open:
                at = _next(content, at + 1, _QUOTE)
                if at >= last or content[at] == 0:
                    return 0, 0
                if content[at] == _QUOTE:
                    at += 1
                    is_open = content[at] == _QUOTE
                else:
                    line += content[at] == _NEWLINE or content[at + 1] != _NEWLINE
            if at >= last:
                return 0, 0
            bounds[column, row, 0], bounds[column, row, 1] = start, at
            ends_row = column == len(bounds) - 1
            at += ends_row and content[at] == _RETURN
            if content[at] != (_NEWLINE if ends_row else separator):
                return 0, 0
            at += 1
        row, line = row + 1, line + 1
    lines[row] = line
    return row, at


@compiled
def _join_cells(content: Array, bounds: Array, quotes: bool, joined: Array) -> int:
    """Without their quoting, and with NUL between them. Returns the length."""
    filled = 0
    for row in range(len(bounds)):
        is_quoted = quotes and content[bounds[row, 0]] == _QUOTE
        at, stop = bounds[row, 0] + is_quoted, bounds[row, 1] - is_quoted
        while at < stop:
            end = min(_next(content, at, _QUOTE) + 1, stop) if is_quoted else stop
            source, target = content[at:end], joined[filled:]
            for place in range(len(source)):
                target[place] = source[place]
            at, filled = end + (content[end - 1] == _QUOTE), filled + len(source)
        joined[filled] = 0
        filled += 1
    return filled - 1
