"""Finding out how a CSV file is written: its separator, its quoting, and whether it has a header."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable

from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.formats.containers import Member
from chunkwise.pipeline.formats.context import Reading
from chunkwise.pipeline.formats.grids import MOST_TITLE_ROWS, likeliest_header, trimmed
from chunkwise.pipeline.inputs.batches import MOST_COLUMNS, MOST_ROW_CHARACTERS

_SEPARATORS = ",\t;|"
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 1000, 1 << 18
_QUOTED_CELL = re.compile(r' *"[^"]*+(?:""[^"]*+)*+"')


def sample_lines(lines: Iterable[str]) -> list[str]:
    sample, size = [], 0
    for line in itertools.islice(lines, _SAMPLE_LINES):
        sample.append(line)
        if (size := size + len(line)) > _SAMPLE_CHARACTERS:
            break
    return sample


def has_known_header(sample: list[str], reading: Reading) -> bool:
    """Tell a table from a file with one text on each line, where the file's name does not."""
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


def find_separator(sample: list[str], member: Member, reading: Reading) -> str:
    """Prefer the separator that reveals known column names, and then one that gives the rows one width."""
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


def is_padded(sample: list[str], separator: str) -> bool:
    """Detect a space after each separator, as in `"a", "b"`, which would hide the quotes from the parser."""
    lines = [line for line in sample if separator in line]
    padded = sum(
        f"{separator} " in line and not re.search(rf"{re.escape(separator)}\S+\s*$", line[-200:])
        for line in lines
    )
    return separator != " " and padded > 0.9 * len(lines) and any(f'{separator} "' in line for line in lines)


def has_bare_quotes(lines: Iterable[str], sample: list[str], separator: str) -> bool:
    """Detect TSV that was written without quoting: every line is a whole row, and some cell has a stray
    quote mark. If the file were read with quoting, that mark would swallow the rows after it."""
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
