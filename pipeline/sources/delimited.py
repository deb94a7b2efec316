"""CSV and its relatives, with a header line."""

import csv
import itertools
import logging
from collections.abc import Iterable, Iterator

from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.sources.batches import MOST_ROW_CHARACTERS, Record
from chunkwise.pipeline.sources.columns import LABEL_NAMES, TEXT_NAMES, first_match

log = logging.getLogger(__name__)

_SEPARATORS = ",\t;|"
_MOST_TITLE_LINES = 10


def header_of(line: str) -> tuple[str, list[str]]:
    """The separator that gives this line the most cells, and those cells."""
    csv.field_size_limit(max(csv.field_size_limit(), MOST_ROW_CHARACTERS))
    splits = {separator: next(csv.reader([line], delimiter=separator), []) for separator in _SEPARATORS}
    separator = max(splits, key=lambda each: len(splits[each]))
    return separator, [cell.strip() for cell in splits[separator]]


def read_delimited(lines: Iterable[str], file: str) -> Iterator[Record]:
    numbered = itertools.dropwhile(lambda each: not each[1].strip(_SEPARATORS + " \r\n"), enumerate(lines, 1))
    leading = list(itertools.islice(numbered, _MOST_TITLE_LINES + 1))
    if not leading:
        return
    if titles := _title_lines([line for _, line in leading]):
        log.warning("%s: the header is on line %d. What is above it is not read.", file, leading[titles][0])
    header_line, header = leading[titles]
    separator, _ = header_of(header)
    # Strict, so that a quote left open is an error instead of swallowing the rows after it.
    rest = (line for _, line in itertools.chain(leading[titles:], numbered))
    reader = csv.reader(rest, delimiter=separator, strict=True)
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


def _title_lines(lines: list[str]) -> int:
    """How many lines stand above the header: the first with usual names for both a text and a label."""
    for number, line in enumerate(lines):
        cells = header_of(line)[1]
        has_text, has_label = first_match(cells, TEXT_NAMES), first_match(cells, LABEL_NAMES)
        if (has_text and has_label) or (number == 0 and (has_text or has_label)):
            return number
    return 0


def _column_names(cells: list[str], place: str) -> list[str]:
    names = [cell.strip() or f"column {number}" for number, cell in enumerate(cells, 1)]
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise InputError(f"{place}: two columns are named {repeated[0]!r}. Give each column its own name.")
    return names
