"""Tables as a kind of input: the columns that a model reads, and a row of them packed into one input.

A packed row is its numbers, its categories, its dates, and last its text or its LIBSVM features, with tabs
between. Row keys and stored models depend on how each cell is spelled there.
"""

import csv
import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.kinds.batches import (
    SPREADSHEET_ERRORS,
    TABLE,
    TEXT,
    Batch,
    all_matches,
    cell_text,
    frame_of,
    given_batches,
    plain_name,
)
from chunkwise.pipeline.kinds.categories import BOOLEANS, canonical
from chunkwise.pipeline.kinds.column_roles import named_column, named_label
from chunkwise.pipeline.kinds.dates import DateParts, packed_dates
from chunkwise.pipeline.kinds.kind import ColumnHint, Columns, InputKind, Slot
from chunkwise.pipeline.kinds.numbers import plain_numbers
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.kinds.text import fold_all, keys_of

NUMBERS, CATEGORIES, DATES, FEATURES = "numbers", "categories", "dates", "features"
LARGEST_NUMBER = 1e38  # in single precision
_NO_VALUE = {"", "na", "n/a", "nan", "nat", "<na>", "null", "none", "?", "\\n"}
_NO_VALUE |= set(map(str.lower, SPREADSHEET_ERRORS))
_WHOLE_AS_FLOAT = re.compile(r"-?\d+\.0")
_VALUE = r"[-+]?+(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:[eE](?:-[0-9]{1,3}+|\+?+0*[0-2]?[0-9]))?+"
FEATURE = re.compile(rf"[0-9]{{1,20}}+:{_VALUE}")
_FEATURES = re.compile(rf"(?:{FEATURE.pattern}(?: |$))*+")
_LONG_INDEX = re.compile(r"([0-9]{20}):")


@dataclass(frozen=True)
class TableInput(InputKind):
    numbers: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    text: str | None = None  # the names of its columns, with commas between
    features: str | None = None
    dates: tuple[str, ...] = ()
    # `Columns` explains these.
    with_years: tuple[str, ...] = ()
    decimal_comma: bool = field(default=False, compare=False)
    day_first: bool | None = field(default=None, compare=False)
    blanks: tuple[str, ...] = field(default=(), compare=False)

    name = TABLE
    batch_kinds: ClassVar = {TABLE, TEXT}  # Any file of named columns may hold a table.
    request_column = FEATURES
    cell_type = "any"  # MLflow would refuse even a whole number for a double.
    default_metric = "log_loss"
    may_be_log = True

    @classmethod
    def of(cls, columns: Columns) -> Self:
        return cls(
            split_names(columns.numbers),
            split_names(columns.categories),
            columns.text,
            columns.features,
            split_names(columns.dates),
            columns.with_years,
            columns.decimal_comma,
            columns.day_first,
            columns.blanks,
        )

    def columns(self, label: str) -> Columns:
        return Columns(
            text=self.text,
            numbers=joined_names(self.numbers) or None,
            categories=joined_names(self.categories) or None,
            dates=joined_names(self.dates) or None,
            features=self.features,
            label=label,
            day_first=self.day_first,
            blanks=self.blanks,
            with_years=self.with_years,
        )

    @cached_property
    def slots(self) -> list[Slot]:
        named = {NUMBERS: self.numbers, CATEGORIES: self.categories, DATES: self.dates}
        last = [(role, "") for role, name in ((FEATURES, self.features), (TEXT, self.text)) if name]
        return [(role, name) for role, names in named.items() for name in names] + last

    @property
    def fields(self) -> int:
        """A click log has none. Its categories are hashes, and it has too many rows to look at each."""
        return 0 if self == CRITEO else len(self.numbers) + len(self.categories) + len(self.dates)

    @cached_property
    def without_dates(self) -> "TableInput":
        """Return the table that `with_date_parts` gives."""
        if not self.dates:
            return self
        parts = DateParts(self.dates, self.with_years)
        return TableInput(self.numbers + parts.numbers, self.categories + parts.categories, self.text)

    def with_date_parts(self, rows: Inputs) -> Inputs:
        """Replace the dates by the numbers and categories that a model learns from."""
        if not (self.dates and len(rows)):
            return rows
        by_role: dict[str, list[Sequence[str]]] = defaultdict(list)
        for role, _, cells in self.cells_by_column(rows):
            by_role[role].append(cells)
        numbers, categories = DateParts(self.dates, self.with_years).cells(by_role[DATES])
        columns = [*by_role[NUMBERS], *numbers, *by_role[CATEGORIES], *categories, *by_role[TEXT]]
        return Inputs.of(map("\t".join, zip(*columns, strict=True)))

    @property
    def has_spellings(self) -> bool:
        return bool(self.categories and self.fields)

    def respelled(self, rows: Inputs, spell: Callable[[str, str], str]) -> Inputs:
        """Replace each category by what `spell` makes of its column's name and its cell."""
        if not len(rows):
            return rows
        columns = []
        for role, name, cells in self.cells_by_column(rows):
            if role == CATEGORIES:
                spellings = {cell: spell(name, cell) for cell in set(cells)}
                cells = list(map(spellings.__getitem__, cells))
            columns.append(cells)
        return Inputs.of(map("\t".join, zip(*columns, strict=True)))

    def find_columns(
        self, batch: Batch, text: str | None, label: ColumnHint, besides: Sequence[str]
    ) -> tuple[Self, str]:
        found = named_label(batch, label, besides)
        return self, found or named_column(batch, str(label.usual), "--label-column")

    def find_inputs(self, batch: Batch, text: str | None, label: str) -> Self:
        return replace(self, text=self.text and (text or self.text))

    def read(self, batch: Batch) -> Inputs:
        if batch.packed and self == CRITEO:
            return batch.packed
        batch.refuse_short_rows()
        batch.refuse_misspelled_keys(self.column_names)
        numbers = plain_numbers(batch, list(map(batch.column, self.numbers)), self.decimal_comma)
        number = partial(_number, blanks=self.blanks)
        cells = [_spelled(batch, name, number, own) for name, own in zip(self.numbers, numbers, strict=True)]
        cells += [_spelled(batch, name, _category) for name in self.categories]
        for name in self.dates:
            filled = _spelled(batch, name, lambda cell: "" if is_blank(cell, self.blanks) else cell.strip())
            cells.append(packed_dates(batch, name, filled, self.day_first))
        if self.features:
            cells.append(_spelled(batch, self.features, _features))
        if self.text:
            cells.append(batch.joined_texts(all_matches(batch.names, self.text) or [batch.column(self.text)]))
        return Inputs.of(map("\t".join, zip(*cells, strict=True)))

    def from_python(self, values: Any) -> Iterator[Inputs]:
        """Take a DataFrame, a list of dictionaries, or a list of LIBSVM's strings."""
        is_rows = isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping)
        if is_rows and not hasattr(values, "columns"):
            values = ({FEATURES: row} if isinstance(row, str) else row for row in values)
        return map(self.read, given_batches(values))

    def from_request(self, data: Any) -> Any:
        return [data] if isinstance(data, str) else frame_of(data) if isinstance(data, Mapping) else data

    def keys(self, inputs: Inputs) -> Array:
        from chunkwise.pipeline.kinds.table_keys import packed_keys  # It imports Numba.

        return packed_keys(inputs.content, inputs.offsets)

    def measure(self, batch: Batch, inputs: Inputs) -> dict[str, Array]:
        lengths = np.diff(inputs.offsets).astype(np.int32)
        index = {"keys": self.keys(inputs), "lengths": lengths, "characters": lengths}
        if self.text:  # The text decides the row's side, as it does for a model of the text alone.
            folded = fold_all(self.texts(inputs))
            index["texts"] = np.where(list(map(len, folded)), keys_of(folded), index["keys"])
        if self != CRITEO and not self.features:
            index["forms"] = self.keys(self._in_canonical_form(inputs))
        return index

    def _in_canonical_form(self, rows: Inputs) -> Inputs:
        """Return rows that are equal however their categories and their columns' names were spelled."""
        if self.has_spellings:
            rows = self.respelled(rows, lambda name, cell: canonical(cell))
        numbers, categories, dates = (
            tuple(sorted(names, key=_plain_order)) for names in (self.numbers, self.categories, self.dates)
        )
        return self.narrowed(rows, replace(self, numbers=numbers, categories=categories, dates=dates).slots)

    def default_split(self, batch: Batch) -> str:
        return "order" if holds_clicks(batch) else "key"

    def as_text(self, row: bytes) -> str:
        return "; ".join(f"{name}: {cell}" for name, cell in self.as_cells(row).items() if cell)

    def as_cells(self, row: bytes) -> dict[str, str]:
        cells = zip(self.slots, row.decode().split("\t", len(self.slots) - 1), strict=True)
        return {name or self.text or role: shown_cell(role, cell) for (role, name), cell in cells}


CRITEO = TableInput(tuple(f"I{n}" for n in range(1, 14)), tuple(f"C{n}" for n in range(1, 27)))


def holds_clicks(batch: Batch) -> bool:
    names = {name.strip().upper() for name in batch.names}
    return bool(batch.packed) or names >= {*CRITEO.numbers, *CRITEO.categories}


def is_blank(cell: str, blanks: Collection[str] = ()) -> bool:
    """Tell whether a cell of numbers or dates stands for no value."""
    word = cell.strip().lower()
    return word in _NO_VALUE or word in blanks


def shown_cell(role: str, cell: str) -> str:
    if role != DATES:
        return cell
    return cell.removesuffix("T00:00:00").removeprefix("1970-01-01T").replace("T", " ")


def split_names(names: str | None) -> tuple[str, ...]:
    """Split the names at commas. A name that holds a comma is in double quotes."""
    return tuple(next(csv.reader([names]))) if names else ()


def joined_names(names: Iterable[str]) -> str:
    return ",".join('"{}"'.format(n.replace('"', '""')) if set(n) & set(',"\r\n') else n for n in names)


def natural_order(name: str) -> str:
    """Columns are sorted by this, so that their order in the file or the flag cannot change a row's key."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def _plain_order(name: str) -> str:
    return natural_order(plain_name(name))


def _spelled(
    batch: Batch, name: str, spell: Callable[[str], str], cells: list[str] | None = None
) -> list[str]:
    cells = cells or batch.strings(batch.column(name))
    spellings = dict.fromkeys(cells, "")
    for cell in spellings:
        try:
            spellings[cell] = spell(cell)
        except ValueError as error:
            raise InputError(f"{batch.place(cells.index(cell))}, column {name!r}: {error}") from None
    return list(map(spellings.__getitem__, cells))


def _number(cell: str, blanks: Collection[str]) -> str:
    word = cell.strip().lower()
    if word in _NO_VALUE or word in blanks:
        return ""
    if word in BOOLEANS:
        return BOOLEANS[word]
    try:
        number = float(word)
    except ValueError:
        number = math.nan
    if not abs(number) < LARGEST_NUMBER:
        raise ValueError(
            f"{cell[:40]!r} is not a finite number. Write it as 1234.5, leave the cell empty, or, if the "
            "column holds categories, name it in --categorical-columns."
        )
    return cell_text(number + 0.0).removesuffix(".0")


def _category(cell: str) -> str:
    """Read 3.0 as 3, because a column of whole numbers turns into floats wherever it has a gap."""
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
