"""Finding out how a CSV file is written: its separator, its quoting, and whether it has a header."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable
from functools import partial

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.formats.containers import Member
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.formats.csv_quoting import (
    Dialect,
    has_bare_quotes,
    has_escapes,
    is_padded,
    single_quoted,
)
from chunkwise.pipeline.data.formats.grids import likeliest_header, trimmed
from chunkwise.pipeline.data.formats.text_files import TextFile
from chunkwise.pipeline.kinds.batches import MOST_COLUMNS

_SEPARATORS = ",\t;|"
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 1000, 1 << 18
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*', re.DOTALL)
_ESCAPED_QUOTE = re.compile(r'\\"\w')
_COMMA_BESIDE_TEXT = re.compile(r"(?<!\d),|,(?!\d)")


def sample_lines(lines: Iterable[str]) -> list[str]:
    sample, size = [], 0
    for line in itertools.islice(lines, _SAMPLE_LINES):
        # The ends of a very long line show enough of its form.
        sample.append(
            line
            if len(line) <= 2 * _SAMPLE_CHARACTERS
            else line[:_SAMPLE_CHARACTERS] + line[-_SAMPLE_CHARACTERS:]
        )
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
    dialect = Dialect(separator, has_escapes=any(map(_ESCAPED_QUOTE.search, sample)), is_padded=True)
    rows = dialect.reader(sample, is_strict=False)
    return [cells for row in rows if (cells := trimmed(row[: MOST_COLUMNS + 1]))]


def find_dialect(file: TextFile, member: Member, reading: Reading, searched: TextFile) -> tuple[Dialect, int]:
    """Also return how many lines are to be skipped. `searched` is the file, or else its start."""
    form, skipped = reading.form, reading.form.skip_lines or 0
    sample, separator = sample_lines(file.lines(skipped)), form.separator
    if hint := _EXCEL_HINT.fullmatch("".join(sample[:1])):
        separator, skipped, sample = separator or hint[1], skipped + 1, sample[1:]
    all_lines, lines = (partial(each.lines, skipped) for each in (file, searched))
    if form.quotes is None and (dialect := single_quoted(sample, separator or _SEPARATORS, all_lines)):
        return dialect, skipped
    separator = separator or _separator(sample, member, reading)
    dialect = Dialect(separator, is_padded=is_padded(sample, separator))
    if form.quotes is False:
        return dialect._replace(quote=None), skipped
    if has_escapes(dialect, searched.pieces(), lines):
        return dialect._replace(has_escapes=True), skipped
    is_bare = not form.quotes and separator in "\t|" and has_bare_quotes(lines(), sample, separator)
    return dialect._replace(quote=None) if is_bare else dialect, skipped


def _separator(sample: list[str], member: Member, reading: Reading) -> str:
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
    if best == [",", ";"] and fits[";"][1] and not any(map(_COMMA_BESIDE_TEXT.search, sample)):
        return ";"  # The commas are decimal ones.
    if len(best) > 1 and fits[best[0]][1] and "\t" not in best:
        raise InputError(
            f"{member.shown}: cannot tell whether {best[0]!r} or {best[1]!r} separates the cells. "
            "Pass --separator."
        )
    return usual if not best else "\t" if "\t" in best and fits["\t"][1] else best[0]


def is_headerless_table(sample: list[str]) -> bool:
    return usual_width(sample) is not None


def usual_width(sample: list[str]) -> int | None:
    """Texts have commas here and there, and a table has the same number of cells in nearly every row."""
    for table in filter(None, (_split(sample, separator) for separator in _SEPARATORS)):
        [(width, rows)] = Counter(map(len, table)).most_common(1)
        if width > 1 and rows > 0.9 * len(table):
            return width
    return None
