"""From rows of cells, as CSV files and workbooks have them, to named columns: titles, the header, widths."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.kinds import batches
from chunkwise.pipeline.kinds.batches import Batch, cell_text, is_unnamed, plain_name, unnamed_column
from chunkwise.pipeline.kinds.column_contents import is_prose
from chunkwise.pipeline.kinds.column_roles import LABEL_NAMES, TEXT_NAMES

MOST_TITLE_ROWS = 20
_SAMPLE_ROWS = 2000  # With this many, each of a hundred labels is likely to occur twice.
_NUMBER = re.compile(r"[-+$€£¥(]{0,2} ?\d[\d.,:/TZ+ \xa0-]*[$€£¥%)]?")  # dates and times too

GridRow = tuple[int, Sequence[Any], int]  # its place, its cells, and its size in characters
Cells = list[str]


class Grid(NamedTuple):
    file: str
    unit: str
    first: str  # the place of its header or its first row
    names: list[str]

    def batch(self, places: list[int], columns: Iterable[list[Any]]) -> Batch:
        return Batch(self.file, dict(zip(self.names, columns, strict=False)), places, self.unit)

    def batches(self, rows: Iterable[GridRow]) -> Iterator[Batch]:
        width = len(self.names)
        named = max((at for at, name in enumerate(self.names, 1) if not is_unnamed(name)), default=width)
        for places, group in _groups(rows, width):
            short = set()
            for place, row in zip(places, group, strict=True):
                if len(row) > width and len(trimmed(row)) > width:
                    raise InputError(
                        f"{self.file}, {self.unit} {place}: {len(trimmed(row))} cells, but the table from "
                        f"{self.first} on has {width} columns. Put double quotes around text that holds the "
                        "separator. If the table starts further down, pass --skip-lines."
                    )
                if len(row) < named and self.unit == "line" and trimmed(row):  # A sheet's cells cannot shift.
                    short.add(place)
            columns = itertools.chain(itertools.zip_longest(*group), itertools.repeat([None] * len(group)))
            yield replace(self.batch(places, map(list, columns)), short_rows=frozenset(short))


def find_grid(
    rows: Iterable[GridRow], file: str, unit: str, reading: Reading
) -> tuple[Grid, Iterator[GridRow]]:
    """Find where the table starts and what its columns are called. Also return the rows below its header."""
    rows = iter(rows)
    sample = leading(rows)
    filled = [(index, cells) for index, (_, row, _) in enumerate(sample) if (cells := trimmed(row))]
    if not filled:
        return Grid(file, unit, "", []), iter([])
    table = [cells for _, cells in filled]
    if max(map(len, table)) > batches.MOST_COLUMNS:
        raise batches.too_many_columns(file)
    titles = 0 if reading.form.skip_lines is not None else _title_rows(table, reading)
    start, table = filled[titles][0], table[titles:]
    first = f"{unit} {sample[start][0]}"
    if titles:
        reading.warn(f"{file}: the table starts on {first}. What is above it is not read.")

    has_header = reading.form.header
    if has_header is None:
        has_header = known_names(table, 0, reading) > 0 or _guess_header(table, file, first, reading)
    reading.note(file, header=has_header)
    # A header may leave its last columns without a name. Without a header, most rows tell the width.
    names = _column_names(table[0] if has_header else [])
    width = (
        min(len(sample[start][1]), max(map(len, table)))
        if has_header
        else _usual_width(table, sample[start][1])
    )
    names += map(unnamed_column, range(len(names), width))

    return Grid(file, unit, first, names), itertools.chain(sample[start + has_header :], rows)


def leading(rows: Iterator[GridRow]) -> list[GridRow]:
    """Take enough rows to judge a table by, starting at the first that is not blank."""
    sample: list[GridRow] = []
    size = 0
    for row in itertools.dropwhile(lambda row: not trimmed(row[1]), rows):
        sample.append(row)
        size += row[2] + len(row[1])
        if len(sample) == _SAMPLE_ROWS or size > batches.BATCH_CHARACTERS:
            break
    return sample


def trimmed(row: Sequence[Any]) -> Cells:
    """Return the cells as stripped strings, without the empty ones at the end."""
    cells = [cell_text(cell).strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def known_names(table: list[Cells], at: int, reading: Reading) -> int:
    """Count the known names in row `at`: one for any text, one for any label, and each expected name."""
    below = [row for row in table[at + 1 :] if row != table[at]]
    kinds = (TEXT_NAMES, LABEL_NAMES, [plain_name(name) for name in reading.expected_names()])
    found = set()
    for column, cell in enumerate(table[at]):
        name = plain_name(cell) if len(cell) < 200 else ""
        # `review` may well be a label, but then it comes again further down.
        if any(name in kind for kind in kinds) and not any(
            row[column : column + 1] == [cell] for row in below
        ):
            found.add(
                next(number if number < 2 else name for number, kind in enumerate(kinds) if name in kind)
            )
    return len(found)


def likeliest_header(table: list[Cells], reading: Reading) -> tuple[int, int]:
    """Return which row near the top has the most known names, and how many it has."""
    width = Counter(map(len, table)).most_common(1)[0][0]
    counts = [
        known_names(table, at, reading) if len(row) > 1 or (width == 1 and at == 0) else 0
        for at, row in enumerate(table[: MOST_TITLE_ROWS + 1])
    ]
    # One known word under other full rows is more likely a text than a header.
    counts = [
        0 if count == 1 and any(sum(map(bool, row)) >= width for row in table[:at]) else count
        for at, count in enumerate(counts)
    ]
    return counts.index(max(counts)), max(counts)


def _title_rows(table: list[Cells], reading: Reading) -> int:
    at, names = likeliest_header(table, reading)
    if names and reading.form.header is not False:
        return at
    if Counter(sum(map(bool, row)) for row in table).most_common(1)[0][0] < 2:
        return 0
    if not reading.needs_labels and len(table[0]) > 1:
        return 0  # It may be a row with an empty text, and prediction must not drop any row.
    top = table[: MOST_TITLE_ROWS + 1]
    return next((at for at, row in enumerate(top) if sum(map(bool, row)) > 1), 0)


def _guess_header(table: list[Cells], file: str, first: str, reading: Reading) -> bool:
    """Judge a first row that has no known name. To drop a text from a prediction would shift every answer."""
    is_one_column = max(map(len, table)) == 1
    are_texts = is_one_column and any(" " in row[0] or not row[0].isascii() for row in table)
    has_header = not are_texts and _is_header(table, f"{file}, {first}")
    if has_header and not reading.needs_labels:
        reading.warn(f"{file}: {first} is taken for a header. If it is a row, pass --no-header.")
    if not has_header and (not is_one_column or (are_texts and len(table[0][0].split()) == 1)):
        reading.warn(f"{file} has no header, so {first} is read as a row. If it is one, pass --header.")
    return has_header


def _is_header(table: list[Cells], place: str) -> bool:
    """Each column votes on whether its first cell is like the others."""
    first, below = table[0], [row for row in table[1:] if row != table[0]]
    votes = set()
    for column, cell in enumerate(first):
        others = [row[column] for row in below if column < len(row) and row[column]]
        if not (cell and others):
            continue
        words = len(cell.split())
        if cell in others:
            votes.add(False)
        elif all(map(_NUMBER.fullmatch, others)):
            votes.add(not _NUMBER.fullmatch(cell))
        elif is_prose(others):
            if words == 1 and cell.isascii() and len(cell) < 30:
                votes.add(True)
            elif words >= 4:
                votes.add(False)
        elif len(set(others)) <= len(others) / 2:
            votes.add(True)
    if len(votes) > 1:
        shown = ", ".join(repr(cell[:30]) for cell in first[:5])
        raise InputError(
            f"{place}: cannot tell whether this is a header ({shown}). Pass --header or --no-header."
        )
    return votes.pop() if votes else len(first) > 1


def _usual_width(table: list[Cells], first: Sequence[Any]) -> int:
    return max(Counter(map(len, table)).most_common(1)[0][0], min(len(first), max(map(len, table))))


def _column_names(cells: Cells) -> list[str]:
    names: dict[str, None] = {}
    uses: Counter[str] = Counter()
    for number, cell in enumerate(cells):
        name = stem = cell.lstrip("\ufeff") or unnamed_column(number)
        while name in names:
            uses[stem] += 1
            name = f"{stem} ({uses[stem] + 1})"
        names[name] = None
    return list(names)


def _groups(rows: Iterable[GridRow], width: int) -> Iterator[tuple[list[int], list[Sequence[Any]]]]:
    places: list[int] = []
    cells: list[Sequence[Any]] = []
    size = 0
    for place, row, characters in rows:
        if row or width == 1:  # with one column, a blank line is an empty text
            places.append(place)
            cells.append(row or [""])
            size += characters + width
            if len(cells) == batches.BATCH_ROWS or size >= batches.BATCH_CHARACTERS:
                yield places, cells
                places, cells, size = [], [], 0
    if cells:
        yield places, cells
