"""CSV and its relatives."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.formats.containers import Member
from chunkwise.pipeline.formats.context import Reading
from chunkwise.pipeline.formats.encodings import TextFile
from chunkwise.pipeline.formats.grids import MOST_TITLE_ROWS, GridRow, find_grid, likeliest_header, trimmed
from chunkwise.pipeline.inputs.batches import (
    MOST_COLUMNS,
    MOST_ROW_CHARACTERS,
    Batch,
    too_long,
    too_many_columns,
)

LARGE_BYTES = 1 << 23  # from here on, compiled reading repays its start
_SEPARATORS = ",\t;|"
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 1000, 1 << 18
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*', re.DOTALL)
_QUOTED_CELL = re.compile(r' *"[^"]*+(?:""[^"]*+)*+"')


def read_delimited(member: Member, reading: Reading) -> Iterator[Batch]:
    file, form = TextFile(member, reading), reading.form
    skipped = form.skip_lines or 0
    sample = sample_lines(file.lines(skipped))
    separator = form.separator
    if hint := _EXCEL_HINT.fullmatch("".join(sample[:1])):
        separator, skipped, sample = separator or hint[1], skipped + 1, sample[1:]
    separator = separator or _find_separator(sample, member, reading)
    quotes = form.quotes
    if quotes is None:
        quotes = separator not in "\t|" or not _has_bare_quotes(file.lines(skipped), sample, separator)
    reading.note(member.shown, format="CSV", separator=separator, quotes=quotes)
    dialect = {
        "delimiter": separator,
        "quoting": csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE,
        "skipinitialspace": _is_padded(sample, separator),
    }
    rows = _rows(file.lines(skipped), skipped, member.shown, dialect)
    grid, rows = find_grid(rows, member.shown, "line", reading)
    is_plain = (
        file.is_utf8 and separator.isascii() and len(grid.names) > 1 and not dialect["skipinitialspace"]
    )
    if is_plain and len(member.head(LARGE_BYTES)) == LARGE_BYTES:
        from chunkwise.pipeline.formats.large_csv import usual_batches  # late, as it imports Numba

        yield from itertools.islice(grid.batches(rows), 1)  # columns are chosen by it, so it ends as ever
        for number, _, _ in itertools.islice(rows, 1):
            stop = yield from usual_batches(member, file.start_of(number), grid, separator, quotes)
            rows = _rows(file.lines_from(stop), stop.number - 1, member.shown, dialect)
    yield from grid.batches(rows)


def sample_lines(lines: Iterable[str]) -> list[str]:
    sample, size = [], 0
    for line in itertools.islice(lines, _SAMPLE_LINES):
        sample.append(line)
        if (size := size + len(line)) > _SAMPLE_CHARACTERS:
            break
    return sample


def has_known_header(sample: list[str], reading: Reading) -> bool:
    """For a file whose name tells nothing, and which may as well be one text a line."""
    expected = bool(reading.form.text_column)
    for separator in _SEPARATORS:
        if table := _split(sample, separator):
            at, names = likeliest_header(table, reading)
            is_bare = len(table[at]) > 1 and " " not in sample[0].strip()
            if names > 1 or (names and at == 0 and (is_bare or expected or len(table[0]) == 1)):
                return True
    return False


def _split(sample: list[str], separator: str) -> list[list[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MOST_ROW_CHARACTERS))
    rows = csv.reader(sample, delimiter=separator, skipinitialspace=True)
    return [cells for row in rows if (cells := trimmed(row[: MOST_COLUMNS + 1]))]


def _find_separator(sample: list[str], member: Member, reading: Reading) -> str:
    """The one that brings out known column names, and then the one that gives the rows one width."""
    usual = "\t" if member.suffix in (".tsv", ".tab") else ","
    fits = {}
    for separator in dict.fromkeys(usual + _SEPARATORS):
        if table := _split(sample, separator):
            at, names = likeliest_header(table, reading)
            width, rows = Counter(map(len, table)).most_common(1)[0]
            if names:
                width = len(table[at])
                fits[separator] = (
                    names,
                    width > 1,
                    sum(len(row) <= width for row in table[at:]) / len(table[at:]),
                )
            else:
                fits[separator] = (0, width > 1 and rows > len(table) / 2, rows / len(table))
    best = [separator for separator, fit in fits.items() if fit == max(fits.values())]
    if len(best) > 1 and fits[best[0]][1] and "\t" not in best:
        raise InputError(
            f"{member.shown}: cannot tell whether {best[0]!r} or {best[1]!r} separates the cells. "
            "Pass --separator."
        )
    return usual if not best else "\t" if "\t" in best and fits["\t"][1] else best[0]


def _is_padded(sample: list[str], separator: str) -> bool:
    """As in `"a", "b"`, where the quotes would otherwise be missed."""
    lines = [line for line in sample if separator in line]
    padded = sum(
        f"{separator} " in line and not re.search(rf"{re.escape(separator)}\S+\s*$", line[-200:])
        for line in lines
    )
    return separator != " " and padded > 0.9 * len(lines) and any(f'{separator} "' in line for line in lines)


def _has_bare_quotes(lines: Iterable[str], sample: list[str], separator: str) -> bool:
    """Many programs write TSV without quoting. Then every line is a whole row, and some cell has quote marks
    that no quoting would have left so. Read as CSV, such a mark would swallow the rows after it."""
    counts = Counter(line.count(separator) for line in sample if line.strip())
    usual = counts.most_common(1)[0][0] if counts else 0
    is_bare, has_begun = False, False
    for number, line in enumerate(lines):
        if line.count(separator) == usual:
            has_begun = True
            if not is_bare and '"' in line:
                cells = line.rstrip("\r\n").split(separator)
                is_bare = any('"' in cell and not _QUOTED_CELL.fullmatch(cell) for cell in cells)
        elif line.strip() and (has_begun or number > MOST_TITLE_ROWS):
            return False
    return is_bare and usual > 0


def _rows(lines: Iterable[str], skipped: int, file: str, dialect: dict[str, Any]) -> Iterator[GridRow]:
    start, size = skipped + 1, 0

    def measured() -> Iterator[str]:
        nonlocal size
        for line in lines:
            if (size := size + len(line)) > MOST_ROW_CHARACTERS:
                raise InputError(f"{too_long(f'{file}, line {start}')} Or is a quote left open?")
            yield line

    csv.field_size_limit(max(csv.field_size_limit(), 2 * MOST_ROW_CHARACTERS))
    reader = csv.reader(measured(), strict=True, **dialect)  # strict: an open quote must not swallow rows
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
