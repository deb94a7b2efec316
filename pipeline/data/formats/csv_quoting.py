"""How a CSV file quotes its cells: with which mark, and whether a backslash escapes a mark inside them."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from chunkwise.pipeline.data.formats.grids import MOST_TITLE_ROWS
from chunkwise.pipeline.kinds.batches import MOST_ROW_CHARACTERS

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


def single_quoted(sample: list[str], separators: str, lines: Callable[[], Iterable[str]]) -> Dialect | None:
    """A text may well be a quotation. So single quotes enclose cells only if nearly every row has them, if
    the apostrophes inside them are escaped, or if the rows cannot be read otherwise."""
    for separator in separators:
        edge = re.escape(separator)
        opening, closing = re.compile(rf"(?:^|{edge}) ?'"), re.compile(rf"'(?:{edge}|\s*$)")
        if not ((opened := list(filter(opening.search, sample))) and any(map(closing.search, sample))):
            continue
        usual = Dialect(separator, is_padded=is_padded(sample, separator, "'"))
        plain = _widths(usual, sample)
        is_certain = len(opened) >= 0.9 * (len(plain) - 1) or any(map(_ESCAPED_APOSTROPHE.search, opened))
        is_ragged = not any(each.fits(sample, True) for each in (usual, usual._replace(quote=None)))
        for dialect in (usual._replace(quote="'", has_escapes=each) for each in (False, True)):
            widths = _widths(dialect, sample)
            # Two stray marks would swallow the rows between them, so fewer rows alone prove nothing.
            mends_rows = widths != plain and (len(widths) == len(plain) or is_ragged)
            if max(widths, default=0) > 1 and (is_certain or mends_rows) and dialect.fits(lines()):
                return dialect
    return None


def _widths(dialect: Dialect, sample: list[str]) -> list[int]:
    return [len(row) for row in dialect.reader(sample, is_strict=False) if any(row)]


def has_escapes(dialect: Dialect, pieces: Iterable[str], lines: Callable[[], Iterable[str]]) -> bool:
    """The whole file decides, because its first escaped quote may come late."""
    sign = re.compile(rf'\\"(?!"[^\r\n{re.escape(dialect.separator)}])')
    return (
        any(map(sign.search, pieces))
        and not dialect.fits(lines())
        and dialect._replace(has_escapes=True).fits(lines())
    )


def is_padded(sample: list[str], separator: str, quote: str = '"') -> bool:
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
