"""Reading CSV and its relatives, and writing CSV."""

import csv
import io
import itertools
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, BinaryIO

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.core.fast_paths import is_installed
from chunkwise.pipeline.data.formats.containers import Member
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.formats.csv_dialect import Dialect, find_dialect
from chunkwise.pipeline.data.formats.grids import Grid, GridRow, find_grid
from chunkwise.pipeline.data.formats.text_files import TextFile
from chunkwise.pipeline.data.formats.writing import EncodedBatch, Writer, spooled
from chunkwise.pipeline.kinds.batches import (
    MOST_COLUMNS,
    MOST_ROW_CHARACTERS,
    Batch,
    too_long,
    too_many_columns,
)

LARGE_BYTES = 1 << 23  # From this size on, Arrow repays the time that its import takes.
# A formula that has apostrophes before it gets one more, so that a reader can always take one off.
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@])")
_ANY_FORMULA = re.compile(f"\0{_FORMULA.pattern}")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?([eE][+-]?\d+)?")


def read_delimited(member: Member, reading: Reading) -> Iterator[Batch]:
    file = TextFile(member, reading)
    dialect, grid, rows = open_table(file, member, reading)
    is_plain = file.is_utf8 and dialect.is_usual and len(grid.names) > 1
    if is_plain and len(member.head(LARGE_BYTES)) == LARGE_BYTES and is_installed("pyarrow"):
        # A light install has no Arrow, and small files are read before it would have loaded.
        from chunkwise.pipeline.data.formats.large_csv import usual_batches

        yield from itertools.islice(grid.batches(rows), 1)  # The columns are chosen by this batch.
        for number, _, _ in itertools.islice(rows, 1):
            start = file.start_of(number)
            stop = yield from usual_batches(member, start, grid, dialect.separator, bool(dialect.quote))
            rows = csv_rows(file.lines_from(stop.offset, stop.number), stop.number - 1, member.shown, dialect)
    yield from grid.batches(rows)


def open_table(
    file: TextFile, member: Member, reading: Reading, judged_by: TextFile | None = None
) -> tuple[Dialect, Grid, Iterator[GridRow]]:
    """Also return the rows below the header. `judged_by` stands in where the whole file would be searched."""
    dialect, skipped = find_dialect(file, member, reading, judged_by or file)
    reading.note(
        member.shown,
        format="CSV",
        separator=dialect.separator,
        quotes=bool(dialect.quote),
        quoting=dialect.unusual_quoting,
    )
    rows = csv_rows(file.lines(skipped), skipped, member.shown, dialect)
    return dialect, *find_grid(rows, member.shown, "line", reading)


def csv_rows(lines: Iterable[str], skipped: int, file: str, dialect: Dialect) -> Iterator[GridRow]:
    start, size = skipped + 1, 0

    def measured() -> Iterator[str]:
        nonlocal size
        for line in lines:
            if (size := size + len(line)) > MOST_ROW_CHARACTERS:
                raise InputError(f"{too_long(f'{file}, line {start}')} Or is a quote left open?")
            yield line

    reader = dialect.reader(measured())
    try:
        for cells in reader:
            if len(cells) > MOST_COLUMNS:
                raise too_many_columns(f"{file}, line {start}")
            yield start, cells, size
            start, size = skipped + reader.line_num + 1, 0
    except csv.Error as error:
        raise InputError(
            f"{file}, line {start}: a quoted cell is not closed properly ({error}). Is the file cut short? "
            'Inside quotes, write a quote mark as "". If quote marks are plain text here, pass --no-quotes.'
        ) from error


def _encode_csv(batch: Batch) -> EncodedBatch:
    columns = [_csv_cells(batch, name) for name in batch.names]
    return EncodedBatch(dict.fromkeys(batch.names), _csv_bytes(zip(*columns, strict=True)))


def _csv_cells(batch: Batch, name: str) -> list[str]:
    cells = batch.columns[name]
    with suppress(OverflowError):
        if set(map(type, cells)) <= {int, float} and all(map(math.isfinite, cells)):
            return list(map(repr, cells))
    texts = batch.strings(name)
    return list(map(_as_plain_text, texts)) if _ANY_FORMULA.search("\0".join(["", *texts])) else texts


def _as_plain_text(cell: str) -> str:
    """Put an apostrophe before a cell that a spreadsheet would otherwise run as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def without_apostrophes(batch: Batch) -> Batch:
    """Undo `_as_plain_text`, so that a row which we wrote is the same row when it comes back."""

    def restored(cell: object) -> object:
        return cell[1:] if isinstance(cell, str) and cell[:1] == "'" and _FORMULA.match(cell, 1) else cell

    def column(cells: list[Any]) -> list[Any]:
        try:
            suspects = itertools.compress(cells, map(str.startswith, cells, itertools.repeat("'")))
            if all(restored(cell) is cell for cell in suspects):
                return cells
        except TypeError:  # Some cells are missing, or are numbers.
            pass
        return list(map(restored, cells))

    return replace(
        batch, columns={str(restored(name)): column(cells) for name, cells in batch.columns.items()}
    )


def _csv_bytes(rows: Iterable[Iterable[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode(errors="replace")


def _join_csv(pieces: Iterable[EncodedBatch], file: BinaryIO) -> None:
    with spooled(pieces) as (names, stored):
        file.write(_csv_bytes([map(_as_plain_text, names)] if names else []))
        for own, content in stored:
            if list(own) != list(names):
                csv.field_size_limit(max(csv.field_size_limit(), len(content)))
                rows = csv.DictReader(io.StringIO(content.decode(), newline=""), list(own))
                content = _csv_bytes([row.get(name, "") for name in names] for row in rows)
            file.write(content)


WRITER = Writer(_encode_csv, _join_csv, is_flat=True)
