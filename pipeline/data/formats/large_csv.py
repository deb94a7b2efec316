"""The bulk of a large CSV file in UTF-8, read by Arrow, which is about three times as fast as the csv module.

Arrow forgives misplaced quote marks, and an unclosed one can swallow the rows after it. So each piece is
checked first. At the first piece with anything unusual we stop, and the csv module reads on from there.
It also reads the last row. All errors therefore come from the csv module.
"""

from collections.abc import Generator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.data.formats.containers import Member
from chunkwise.pipeline.data.formats.grids import Grid
from chunkwise.pipeline.data.formats.text_files import LineStart
from chunkwise.pipeline.kinds import batches

_NEWLINE, _RETURN, _QUOTE = b'\n\r"'


def usual_batches(
    member: Member, start: LineStart, grid: Grid, separator: str, quotes: bool
) -> Generator[batches.Batch, None, LineStart]:
    """Yield the rows from `start` on, and return the line at which we stopped."""
    names = list(map(str, range(len(grid.names))))
    options = (
        pa.csv.ReadOptions(use_threads=False, block_size=batches.MOST_ROW_CHARACTERS, column_names=names),
        pa.csv.ParseOptions(delimiter=separator, quote_char=quotes and '"', newlines_in_values=True),
        pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    rest = b"\n"  # Each piece begins with the line break before its first row.
    with member.open_at(start.offset) as file:
        while more := file.read(batches.BATCH_CHARACTERS):
            piece = rest + more
            if not (rows := _whole_rows(np.frombuffer(piece, np.uint8), ord(separator), quotes)):
                break
            try:
                table = pa.csv.read_csv(pa.BufferReader(memoryview(piece)[: rows.size + 1]), *options)
            except pa.ArrowInvalid:  # A row has another width, or is not UTF-8.
                break
            for first in range(0, len(table), batches.BATCH_ROWS):
                own = slice(first, first + batches.BATCH_ROWS)
                places = (start.number + rows.first_lines[own]).tolist()
                yield grid.batch(places, [column.to_pylist() for column in table[own].columns])
            rest, start = piece[rows.size :], LineStart(start.offset + rows.size, start.number + rows.lines)
    return start


class _WholeRows(NamedTuple):
    size: int  # in bytes
    lines: int
    first_lines: Array  # of each row that is not blank, counted from 0


def _whole_rows(piece: Array, separator: int, quotes: bool) -> _WholeRows | None:
    """Find the rows that end within the piece. Return None if there are none, or a quote is out of place."""
    low = np.flatnonzero(piece[:-1] <= _RETURN)
    breaks = low[(piece[low] == _NEWLINE) | ((piece[low] == _RETURN) & (piece[low + 1] != _NEWLINE))]
    marks = np.flatnonzero(piece == _QUOTE) if quotes else low[:0]
    ends = np.flatnonzero(np.searchsorted(marks, breaks) % 2 == 0)  # the breaks outside quotes
    size = int(breaks[ends[-1]])
    marks = marks[marks < size]
    # An opening mark must start a cell and a closing one must end it, unless the two stand for one mark.
    outside = np.concatenate([piece[marks[::2] - 1], piece[marks[1::2] + 1]])
    if not size or not np.isin(outside, [separator, _NEWLINE, _RETURN, _QUOTE]).all():
        return None
    is_blank = np.isin(piece[breaks[ends[:-1]] + 1], [_NEWLINE, _RETURN])
    return _WholeRows(size, int(ends[-1]), ends[:-1][~is_blank])
