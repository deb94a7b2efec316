"""CSV and its relatives, with a header line."""

import csv
import itertools
from collections.abc import Iterable, Iterator

from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.sources.batches import MOST_ROW_CHARACTERS, Record

_SEPARATORS = ",\t;|"


def header_of(line: str) -> tuple[str, list[str]]:
    """The separator that gives this line the most cells, and those cells."""
    csv.field_size_limit(max(csv.field_size_limit(), MOST_ROW_CHARACTERS))
    splits = {separator: next(csv.reader([line], delimiter=separator), []) for separator in _SEPARATORS}
    separator = max(splits, key=lambda each: len(splits[each]))
    return separator, [cell.strip() for cell in splits[separator]]


def read_delimited(lines: Iterable[str], file: str) -> Iterator[Record]:
    lines = iter(lines)
    numbered = ((number, line) for number, line in enumerate(lines, 1) if line.strip(_SEPARATORS + " \r\n"))
    header_line, header = next(numbered, (0, ""))
    separator, _ = header_of(header)
    # Strict, so that a quote left open is an error instead of swallowing the rows after it.
    reader = csv.reader(itertools.chain([header], lines), delimiter=separator, strict=True)
    line = header_line
    try:
        names = _column_names(next(reader, []), f"{file}, line {line}")
        line = header_line + reader.line_num
        for cells in reader:
            if len(cells) > len(names) and any(cell.strip() for cell in cells[len(names) :]):
                raise InputError(
                    f"{file}, line {line}: {len(cells)} cells, but the header on line {header_line} has "
                    f"{len(names)}. Put double quotes around text that holds {separator!r}, and make sure "
                    "that the header comes first."
                )
            if cells or len(names) == 1:  # with one column, a blank line is an empty text
                cells += [""] * (len(names) - len(cells))
                yield Record(line, dict(zip(names, cells, strict=False)), sum(map(len, cells)))
            line = header_line + reader.line_num
    except csv.Error as error:
        raise InputError(
            f"{file}, line {line}: a quoted cell is not closed properly ({error}). Is the file cut short? "
            'Inside quotes, write a quote mark as "".'
        ) from error


def _column_names(cells: list[str], place: str) -> list[str]:
    names = [cell.strip() or f"column {number}" for number, cell in enumerate(cells, 1)]
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise InputError(f"{place}: two columns are named {repeated[0]!r}. Give each column its own name.")
    return names
