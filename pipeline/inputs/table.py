"""The columns of a table that a model reads, and a row of them packed into one input.

A packed row is its numbers, its categories, and last its text or its LIBSVM features, with tabs between.
Row keys and stored models depend on how each cell is spelled there.
"""

import csv
import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.inputs.batches import Batch, cell_text
from chunkwise.pipeline.inputs.column_roles import all_matches, first_match, joined_texts, listed_columns
from chunkwise.pipeline.inputs.kind import TEXT, Inputs

NUMBERS, CATEGORIES, FEATURES = "numbers", "categories", "features"
LARGEST_NUMBER = 1e38  # in single precision
_SPELLED_NUMBERS = dict.fromkeys(("", "na", "n/a", "nan", "null", "none", "?", "\\n"), "")
_SPELLED_NUMBERS |= {"true": "1", "false": "0"}
_WHOLE_AS_FLOAT = re.compile(r"-?\d+\.0")
_VALUE = r"[-+]?+(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:[eE](?:-[0-9]{1,3}+|\+?+0*[0-2]?[0-9]))?+"
FEATURE = re.compile(rf"[0-9]{{1,20}}+:{_VALUE}")
_FEATURES = re.compile(rf"(?:{FEATURE.pattern}(?: |$))*+")
_LONG_INDEX = re.compile(r"([0-9]{20}):")


class Fields(NamedTuple):
    numbers: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    text: str | None = None  # the names of its columns, with commas between
    features: str | None = None

    @classmethod
    def of(cls, columns: Mapping[str, str]) -> "Fields":
        numbers, categories = (split_names(columns.get(role)) for role in (NUMBERS, CATEGORIES))
        return cls(numbers, categories, columns.get(TEXT), columns.get(FEATURES))

    def columns(self) -> dict[str, str]:
        numbers, categories = map(_joined_names, (self.numbers, self.categories))
        roles = {TEXT: self.text, NUMBERS: numbers, CATEGORIES: categories, FEATURES: self.features}
        return {role: names for role, names in roles.items() if names}

    def pack(self, batch: Batch) -> Inputs:
        if batch.packed and batch.packed[0] == self:
            return batch.packed[1]
        cells = [_spelled(batch, name, _number) for name in self.numbers]
        cells += [_spelled(batch, name, _category) for name in self.categories]
        if self.features:
            cells.append(_spelled(batch, self.features, _features))
        if self.text:
            names = all_matches(batch.names, self.text) or [_column(batch, self.text)]
            cells.append(joined_texts(batch, names))
        return Inputs.of(map("\t".join, zip(*cells, strict=True)))

    def cells(self, row: bytes) -> dict[tuple[str, str], bytes]:
        """By role and name."""
        slots = self._slots()
        return dict(zip(slots, row.split(b"\t", len(slots) - 1), strict=True))

    def lacks(self, other: "Fields") -> list[str]:
        return [name or role for role, name in other._slots() if (role, name) not in self._slots()]

    def narrowed(self, rows: Inputs, other: "Fields") -> Inputs:
        """Our rows as those of `other`, which has none that we lack. A text alone is a plain text."""
        if self._slots() == (slots := other._slots()):
            return rows
        return Inputs.join([b"\t".join(map(self.cells(row).__getitem__, slots)) for row in rows])

    def _slots(self) -> list[tuple[str, str]]:
        last = [(role, "") for role, name in ((FEATURES, self.features), (TEXT, self.text)) if name]
        return [(NUMBERS, name) for name in self.numbers] + [(CATEGORIES, n) for n in self.categories] + last


CRITEO = Fields(tuple(f"I{n}" for n in range(1, 14)), tuple(f"C{n}" for n in range(1, 27)))


def has_click_columns(names: Iterable[str]) -> bool:
    return {name.strip().upper() for name in names} >= {*CRITEO.numbers, *CRITEO.categories}


def split_names(names: str | None) -> tuple[str, ...]:
    """A name that holds a comma is in double quotes."""
    return tuple(next(csv.reader([names]))) if names else ()


def _joined_names(names: Iterable[str]) -> str:
    return ",".join('"{}"'.format(n.replace('"', '""')) if set(n) & set(',"\r\n') else n for n in names)


def _column(batch: Batch, name: str) -> str:
    if found := first_match(batch.names, [name]):
        return found
    raise InputError(f"{batch.file} lacks the column {name!r}. Its columns are: {listed_columns(batch)}.")


def _spelled(batch: Batch, name: str, spell: Callable[[str], str]) -> list[str]:
    cells: list[Any] = batch.strings(_column(batch, name))
    spellings = dict.fromkeys(cells, "")
    for cell in spellings:
        try:
            spellings[cell] = spell(cell)
        except ValueError as error:
            raise InputError(f"{batch.place(cells.index(cell))}, column {name!r}: {error}") from None
    return list(map(spellings.__getitem__, cells))


def _number(cell: str) -> str:
    if (word := cell.strip().lower()) in _SPELLED_NUMBERS:
        return _SPELLED_NUMBERS[word]
    try:
        number = float(word)
    except ValueError:
        number = math.nan
    if not abs(number) < LARGEST_NUMBER:
        raise ValueError(
            f"{cell[:40]!r} is not a finite number. Write it as 1234.5, leave the cell empty, or, if the "
            "column holds categories, name it in --categorical-columns beside the other columns to use."
        )
    return cell_text(number + 0.0).removesuffix(".0")


def _category(cell: str) -> str:
    """A column of whole numbers turns into floats wherever it has a gap."""
    cell = " ".join(cell.split())
    return cell[:-2] if _WHOLE_AS_FLOAT.fullmatch(cell) else cell


def _features(cell: str) -> str:
    pairs = cell.split()
    if not _FEATURES.fullmatch(cell := " ".join(pairs)):
        bad = next(pair for pair in pairs if not FEATURE.fullmatch(pair))
        raise ValueError(f"{bad[:60]!r} is not an index and a number under 1e30, as in 12:0.5.")
    if large := [index for index in _LONG_INDEX.findall(cell) if int(index) >= 2**64]:
        raise ValueError(f"the index {large[0]} needs more than 64 bits. Renumber the features.")
    return cell
