"""How a CSV file is written: its separator, its quote mark, and whether a backslash escapes that mark.

Libraries' sniffers go wrong on titles, padded cells, stray quote marks in TSV, and escapes that come late.
"""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.formats.containers import Member
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.formats.grids import MOST_TITLE_ROWS, likeliest_header, trimmed
from chunkwise.pipeline.data.formats.text_files import TextFile
from chunkwise.pipeline.kinds.batches import MOST_COLUMNS, MOST_ROW_CHARACTERS

_SEPARATORS = ",\t;|"
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 1000, 1 << 18
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*', re.DOTALL)
_ESCAPED_QUOTE = re.compile(r'\\"\w')
_COMMA_BESIDE_TEXT = re.compile(r"(?<!\d),|,(?!\d)")
_ESCAPED_APOSTROPHE = re.compile(r"\w['\\]'\w")
_QUOTED_CELL = re.compile(r' *"[^"]*+(?:""[^"]*+)*+"')


class Dialect(NamedTuple):
    separator: str
    quote: str | None = '"'
    has_escapes: bool = False
    is_padded: bool = False

    @property
    def is_usual(self) -> bool:
        """Whether a quote mark's place alone tells its meaning, as Arrow and the cutting of files need."""
        return self.separator.isascii() and self.quote != "'" and not (self.has_escapes or self.is_padded)

    @property
    def unusual_quoting(self) -> str | None:
        if self.quote == "'":
            return "single quotes, backslash escapes" if self.has_escapes else "single quotes"
        return "backslash escapes" if self.has_escapes else None

    def reader(self, lines: Iterable[str], is_strict: bool = True) -> Any:
        """Without `is_strict`, a quote that is left open swallows the rows after it."""
        csv.field_size_limit(max(csv.field_size_limit(), 2 * MOST_ROW_CHARACTERS))
        return csv.reader(
            self._with_plain_backslashes(lines) if self.has_escapes else lines,
            delimiter=self.separator,
            quotechar=self.quote,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            escapechar="\\" if self.has_escapes else None,
            skipinitialspace=self.is_padded,
            strict=is_strict,
        )

    def fits(self, lines: Iterable[str], is_sample: bool = False) -> bool:
        """Tell whether every quote is in place, and the rows below any title have one width. A sample may
        end inside a cell."""
        runs: dict[int, int] = {}  # how many rows follow one another with each width
        try:
            for width, rows in itertools.groupby(filter(any, self.reader(lines)), len):
                if sum(runs.values()) > MOST_TITLE_ROWS or runs.pop(width, 0) > 1:
                    return False
                runs[width] = 0
                for _ in rows:
                    runs[width] += 1
        except csv.Error as error:
            if not (is_sample and "end of data" in str(error)):
                return False
        return bool(runs) and 2 * runs[width] > sum(runs.values())

    def _with_plain_backslashes(self, lines: Iterable[str]) -> Iterator[str]:
        """The csv module drops every backslash, but most programs write the one of `C:\\temp` as it is."""
        pattern = re.compile(rf"(\\[\\\r\n{self.quote}{re.escape(self.separator)}])|\\")
        return (pattern.sub(lambda found: found[1] or "\\\\", line) for line in lines)


def find_dialect(file: TextFile, member: Member, reading: Reading, searched: TextFile) -> tuple[Dialect, int]:
    """Also return how many lines are to be skipped. `searched` is the file, or else its start."""
    form, skipped = reading.form, reading.form.skip_lines or 0
    sample, separator = sample_lines(file.lines(skipped)), form.separator
    if hint := _EXCEL_HINT.fullmatch("".join(sample[:1])):
        separator, skipped, sample = separator or hint[1], skipped + 1, sample[1:]
    if form.quotes is None and (dialect := _single_quoted(sample, separator or _SEPARATORS, file, skipped)):
        return dialect, skipped
    separator = separator or _separator(sample, member, reading)
    dialect = Dialect(separator, is_padded=_is_padded(sample, separator))
    if form.quotes is False:
        return dialect._replace(quote=None), skipped
    if _has_escapes(dialect, searched, skipped):
        return dialect._replace(has_escapes=True), skipped
    if not form.quotes and has_bare_quotes(searched.lines(skipped), sample, separator):
        return dialect._replace(quote=None), skipped
    return dialect, skipped


def _separator(sample: list[str], member: Member, reading: Reading) -> str:
    """Prefer the separator that reveals known column names, and then one that gives the rows one width."""
    usual = "\t" if member.suffix in (".tsv", ".tab") else ","
    tables = {separator: _split(sample, separator) for separator in usual + _SEPARATORS.replace(usual, "")}
    fits = {separator: _fit(table, reading) for separator, table in tables.items() if table}
    if not fits:
        return usual
    best = [separator for separator, fit in fits.items() if fit == max(fits.values())]
    if best == [",", ";"] and fits[";"].has_columns and not any(map(_COMMA_BESIDE_TEXT.search, sample)):
        return ";"  # The commas are decimal ones.
    if len(best) > 1 and fits[best[0]].has_columns:
        if "\t" in best:
            return "\t"
        raise InputError(
            f"{member.shown}: cannot tell whether {best[0]!r} or {best[1]!r} separates the cells. "
            "Pass --separator."
        )
    return best[0]


class _Fit(NamedTuple):
    known_names: int
    has_columns: bool
    fitting_rows: float  # as a share of all


def _fit(table: list[list[str]], reading: Reading) -> _Fit:
    filled = list(map(trimmed, table))
    at, names = likeliest_header(filled, reading)
    if names:
        width = len(filled[at])
        return _Fit(names, width > 1, sum(len(row) <= width for row in filled[at:]) / len(filled[at:]))
    width, share = _commonest_width(table)
    return _Fit(0, width > 1 and share > 0.5, share)


def _commonest_width(table: list[list[str]]) -> tuple[int, float]:
    """Also return its share of the rows. Empty cells at a row's end count if other rows fill them."""
    filled = [len(trimmed(row)) for row in table]
    widest = max(filled)
    written = [min(len(row), widest) for row in table]
    commonest = [Counter(widths).most_common(1)[0] for widths in (filled, written)]
    width, rows = max(commonest, key=lambda each: each[1])
    return width, rows / len(table)


def _single_quoted(sample: list[str], separators: str, file: TextFile, skipped: int) -> Dialect | None:
    """A text may well be a quotation. So single quotes enclose cells only if nearly every row has them, if
    the apostrophes inside them are escaped, or if the rows cannot be read otherwise."""
    for separator in separators:
        edge = re.escape(separator)
        opening, closing = re.compile(rf"(?:^|{edge}) ?'"), re.compile(rf"'(?:{edge}|\s*$)")
        opened = list(filter(opening.search, sample))
        if not (opened and any(map(closing.search, sample))):
            continue
        usual = Dialect(separator, is_padded=_is_padded(sample, separator, "'"))
        plain = _widths(usual, sample)
        is_certain = len(opened) >= 0.9 * (len(plain) - 1) or any(map(_ESCAPED_APOSTROPHE.search, opened))
        is_ragged = not any(each.fits(sample, True) for each in (usual, usual._replace(quote=None)))
        for dialect in (usual._replace(quote="'", has_escapes=each) for each in (False, True)):
            widths = _widths(dialect, sample)
            # Two stray marks would swallow the rows between them, so fewer rows alone prove nothing.
            mends_rows = widths != plain and (len(widths) == len(plain) or is_ragged)
            is_likely = max(widths, default=0) > 1 and (is_certain or mends_rows)
            if is_likely and dialect.fits(file.lines(skipped)):
                return dialect
    return None


def _widths(dialect: Dialect, sample: list[str]) -> list[int]:
    return [len(row) for row in dialect.reader(sample, is_strict=False) if any(row)]


def _has_escapes(dialect: Dialect, file: TextFile, skipped: int) -> bool:
    """The whole file decides, because its first escaped quote may come late."""
    sign = re.compile(rf'\\"(?!"[^\r\n{re.escape(dialect.separator)}])')
    return (
        any(map(sign.search, file.pieces()))
        and not dialect.fits(file.lines(skipped))
        and dialect._replace(has_escapes=True).fits(file.lines(skipped))
    )


def _is_padded(sample: list[str], separator: str, quote: str = '"') -> bool:
    """Detect a space after each separator, as in `"a", "b"`, which would hide the quotes from the parser."""
    lines = [line for line in sample if separator in line]
    padded = sum(
        f"{separator} " in line and not re.search(rf"{re.escape(separator)}\S+\s*$", line[-200:])
        for line in lines
    )
    is_usual = separator != " " and padded > 0.9 * len(lines)
    return is_usual and any(f"{separator} {quote}" in line for line in lines)


def has_bare_quotes(lines: Iterable[str], sample: list[str], separator: str) -> bool:
    """Detect TSV that was written without quoting: every line is a whole row, and some cell has a stray
    quote mark. If the file were read with quoting, that mark would swallow the rows after it."""
    if separator not in "\t|":
        return False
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


def sample_lines(lines: Iterable[str]) -> list[str]:
    sample: list[str] = []
    size = 0
    for line in itertools.islice(lines, _SAMPLE_LINES):
        if len(line) > 2 * _SAMPLE_CHARACTERS:  # The ends of a very long line show enough of its form.
            return [*sample, line[:_SAMPLE_CHARACTERS] + line[-_SAMPLE_CHARACTERS:]]
        sample.append(line)
        if (size := size + len(line)) > _SAMPLE_CHARACTERS:
            break
    return sample


def has_known_header(sample: list[str], reading: Reading) -> bool:
    """Tell a table from a file with one text on each line, where the file's name does not."""
    expected = bool(reading.form.text_column)
    for separator in _SEPARATORS:
        if table := list(map(trimmed, _split(sample, separator))):
            at, names = likeliest_header(table, reading)
            is_bare = len(table[at]) > 1 and " " not in sample[0].strip()
            if names > 1 or (names and at == 0 and (is_bare or expected or len(table[0]) == 1)):
                return True
    return False


def usual_width(sample: list[str]) -> int | None:
    """Texts have commas here and there, and a table has the same number of cells in nearly every row."""
    for table in filter(None, (_split(sample, separator) for separator in _SEPARATORS)):
        width, share = _commonest_width(table)
        if width > 1 and share > 0.9:
            return width
    return None


def _split(sample: list[str], separator: str) -> list[list[str]]:
    dialect = Dialect(separator, has_escapes=any(map(_ESCAPED_QUOTE.search, sample)), is_padded=True)
    rows = dialect.reader(sample, is_strict=False)
    return [row[: MOST_COLUMNS + 1] for row in rows if any(map(str.strip, row[: MOST_COLUMNS + 1]))]
