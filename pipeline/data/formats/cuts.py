"""Where a large file can be cut, so that each stretch of it can be read alone.

The file's first megabyte stands for all of it, and a row's start is guessed from the quote marks nearby.
Reading checks both guesses. A stretch that begins at a row and ends outside quotes shows that the next one
begins at a row too. Whatever does not fit raises an InputError, and then the source is read in one go.
"""

import codecs
import io
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.formats import click_logs, json_rows, plain_lines
from chunkwise.pipeline.data.formats.containers import Member
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.formats.csv_dialect import Dialect, has_bare_quotes, sample_lines
from chunkwise.pipeline.data.formats.delimited import csv_rows, open_table, read_delimited
from chunkwise.pipeline.data.formats.grids import Grid, GridRow
from chunkwise.pipeline.data.formats.large_csv import usual_batches
from chunkwise.pipeline.data.formats.layout import Placed
from chunkwise.pipeline.data.formats.libsvm import read_libsvm
from chunkwise.pipeline.data.formats.parquet import read_parquet, row_groups_by_size
from chunkwise.pipeline.data.formats.reading import Reader, reader_of
from chunkwise.pipeline.data.formats.text_files import LineStart, TextFile
from chunkwise.pipeline.kinds.batches import Batch

_HEAD_BYTES = 1 << 20
_WINDOWS = (1 << 16, 1 << 20)  # Where no row starts within the last of these, the file is not cut.
_BY_LINES = (
    read_delimited,
    json_rows.read_json,
    plain_lines.read_fasttext,
    plain_lines.read_plain_lines,
    read_libsvm,
)
_NEWLINE, _RETURN, _QUOTE = b'\n\r"'


class Cut(NamedTuple):
    start: int
    stop: int
    read: Reader  # It gets these bytes as a file of their own.
    format: Reader  # that would read the whole file
    size: int  # of the bytes that it reads


def cuts_of(placed: Placed, size: int, step: int, reading: Reading) -> list[Cut]:
    """Return stretches of about `step` bytes, or none if the file can only be read as a whole."""
    member = placed.member
    top = member.head(_HEAD_BYTES)
    if top.startswith(codecs.BOM_UTF16_LE):  # A cut after the newline's first byte would split it.
        return []
    head = replace(member, open=partial(io.BytesIO, top[: top.rfind(b"\n") + 1] or top), found={})
    whole = reader_of(placed._replace(member=head), reading)
    if top.startswith(b"PAR1"):
        groups = row_groups_by_size(member, step)
        return [Cut(0, size, partial(read_parquet, groups=own), whole, share) for own, share in groups]

    first, separator = 0, None
    read: Reader
    if whole is click_logs.read_click_log:
        first, read = click_logs.reader_of_rows(member, reading)
    elif whole not in _BY_LINES or not TextFile(head, reading).is_utf8:
        return []
    elif whole is read_delimited:
        file = TextFile(replace(member, found=head.found), reading)
        dialect, grid, rows = open_table(file, member, reading, judged_by=TextFile(head, reading))
        if not (dialect.is_usual and (row := next(rows, None))):
            return []
        first, read = file.start_of(int(row[0])).offset, partial(_read_rows, grid, dialect)
        separator = dialect.separator if dialect.quote else None
    elif whole is json_rows.read_json:
        if not json_rows.is_json_lines(head, reading):
            return []
        batches = json_rows.read_json_lines(replace(member, found=head.found), reading)
        names = [name for batch in itertools.islice(batches, 1) for name in batch.names]
        read = partial(json_rows.read_json_lines, known=names)
    elif whole is plain_lines.read_fasttext:
        read = plain_lines.fasttext_reader(head, reading)
    else:
        read = whole
    count = round(size / step)
    guesses = (_row_start(member, size * each // count, separator) for each in range(1, count))
    starts = sorted({first, size, *(each for each in guesses if each and each > first)})
    return [Cut(start, stop, read, whole, stop - start) for start, stop in itertools.pairwise(starts)]


def _row_start(member: Member, after: int, separator: str | None) -> int | None:
    """Give the separator only if cells may be quoted, and so may hold line breaks."""
    for size in _WINDOWS:
        with member.open_at(after) as file:
            window = np.frombuffer(file.read(size), np.uint8)
        breaks = np.flatnonzero(window[:-1] == _NEWLINE)
        if separator:
            marks, starts_inside = _quote_marks(window, ord(separator))
            breaks = breaks[np.searchsorted(marks, breaks) % 2 == starts_inside]
        if len(breaks):
            return after + int(breaks[0]) + 1
    return None


def _quote_marks(window: Array, separator: int) -> tuple[Array, bool]:
    """Return the marks that open or close a cell, and whether the window starts inside one.

    The marks open and close in turn. Of the two ways to begin, the right one holds for longer.
    """
    marks, edges = 1 + np.flatnonzero(window[1:-1] == _QUOTE), [separator, _NEWLINE, _RETURN, _QUOTE]
    may_open, may_close = (np.isin(window[marks + side], edges) for side in (-1, 1))
    kept = may_open | may_close
    marks, may_open, may_close = marks[kept], may_open[kept], may_close[kept]
    is_even = np.arange(len(marks)) % 2 == 0
    outside, inside = (
        np.append(np.where(opens, may_open, may_close), False).argmin() for opens in (is_even, ~is_even)
    )
    return marks, bool(inside > outside)


def _read_rows(grid: Grid, dialect: Dialect, member: Member, reading: Reading) -> Iterator[Batch]:
    file, start, separator = TextFile(member, reading), LineStart(0, 1), dialect.separator
    may_be_bare = dialect.quote and not reading.form.quotes
    if may_be_bare and has_bare_quotes(file.lines(), sample_lines(file.lines()), separator):
        raise InputError(f"{member.shown} may have no quoting after all.")
    if len(grid.names) > 1:
        start = yield from usual_batches(member, start, grid, separator, bool(dialect.quote))
    rows = csv_rows(file.lines_from(start.offset, start.number), start.number - 1, member.shown, dialect)
    yield from grid.batches(_sure_of_quoting(rows, grid, dialect))


def _sure_of_quoting(rows: Iterable[GridRow], grid: Grid, dialect: Dialect) -> Iterator[GridRow]:
    """A row of another width may show that the file is quoted otherwise than its first rows suggest."""
    for row in rows:
        cells = row[1]
        if cells and len(cells) != len(grid.names) and (not dialect.quote or "\\" in "".join(cells)):
            raise InputError(f"{grid.file} may be quoted in another way.")
        yield row
