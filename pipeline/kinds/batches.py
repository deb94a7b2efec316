"""What every reader gives: rows as named columns, with the place that each came from."""

import difflib
import fnmatch
import itertools
import json
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.kinds.packed import Inputs

if TYPE_CHECKING:
    from chunkwise.pipeline.kinds.numbers import DecimalMark

BATCH_ROWS = 4096
BATCH_CHARACTERS = 1 << 22
MOST_ROW_CHARACTERS = 1 << 24
MOST_COLUMNS = 10_000

LEAST_LIKENESS = 0.75  # of a name to its misspelling. Swapping two letters of four gives this.
_DIGITS = re.compile(r"\d+")
_BETWEEN_WORDS = re.compile(r"[\s_\-\ufeff\u200b]+")

# A spreadsheet shows these where a formula has failed, and writes them into CSV files too.
SPREADSHEET_ERRORS = frozenset(
    [
        *("#N/A", "#NULL!", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#SPILL!", "#CALC!", "#ERROR!"),
        *("#NV", "#BEZUG!", "#WERT!", "#N/D", "#¡REF!", "#¡VALOR!", "#VALEUR!"),  # German, Spanish and French
    ]
)

TEXT, IMAGE, TABLE = "text", "image", "table"  # the kinds of input

Place = int | str  # a line or row of the file, or the name of a file of its own
RowCells = dict[str, Any]  # by the names of the user's columns
Record = tuple[Place, RowCells, int]  # one row: its place, its cells and its size in characters


class LabelSet(list[str]):
    """A label cell in which someone has judged every label. If it is empty, none of them applies, whereas
    an empty plain list stands for a row that is not labelled yet."""


class PackedLines(NamedTuple):
    """Where packed rows lie in a click log. Each is a stretch of it, but for the separator."""

    url: str | None  # None unless the log is a file of the work folder, or lies in one
    start: int
    starts: Array  # of each row, from there
    separator: str


@dataclass(frozen=True)
class Batch:
    """Cells keep the types that their format gave them. A missing one is None."""

    file: str
    columns: dict[str, list[Any]]
    places: Sequence[Place]
    unit: str = "line"  # what a place counts
    is_test: bool = False  # from the source's own test part
    kind: str = TEXT  # the kind of input, as far as the format tells. Images are in the column `image`.
    types: Mapping[str, Any] = field(default_factory=dict)  # Arrow's, where the file declares them
    packed: Inputs | None = None  # the rows of a click log, where its reader could pack them itself
    lines: PackedLines | None = None  # of those
    decimal_mark: "DecimalMark | None" = field(default=None, compare=False)  # of the whole file
    short_rows: frozenset[Place] = frozenset()  # the lines of a CSV file that have too few cells

    def __len__(self) -> int:
        return len(self.places)

    @property
    def names(self) -> list[str]:
        return list(self.columns)

    def strings(self, name: str) -> list[str]:
        cells = self.columns[name]
        return cells if set(map(type, cells)) == {str} else list(map(cell_text, cells))

    def object_columns(self) -> list[str]:
        """Return the columns whose first filled cell has fields of its own."""
        return [
            name for name, cells in self.columns.items() if isinstance(next(filter(None, cells), 0), dict)
        ]

    def place(self, row: int) -> str:
        place = self.places[row]
        return place if isinstance(place, str) else f"{self.file}, {self.unit} {place}"

    @property
    def listed_names(self) -> str:
        return ", ".join(repr(name[:40]) for name in self.names[:30])

    def column(self, name: str) -> str:
        """Return the name as this batch spells it."""
        if found := first_match(self.columns, [name]):
            return found
        raise self.lacking(name)

    def lacking(self, name: str) -> InputError:
        return InputError(f"{self.file} lacks the column {name!r}. Its columns are: {self.listed_names}.")

    def converted(self, name: str, convert: Callable[[Any], Any]) -> list[Any]:
        """Convert a column's cells. An error then names the cell."""
        cells: list[Any] = []
        try:
            cells.extend(map(convert, self.columns[name]))
        except InputError as error:
            raise InputError(f"{self.place(len(cells))}, column {name!r}: {error}") from None
        return cells

    def joined_texts(self, names: Sequence[str]) -> list[str]:
        columns = [self.strings(name) for name in names]
        if len(columns) == 1:
            return columns[0]
        return ["\n\n".join(filter(None, row)) for row in zip(*columns, strict=True)]

    def require_single_values(self, name: str, role: str) -> None:
        if set(map(type, self.columns[name])) == {str}:
            return
        for row, cell in enumerate(self.columns[name]):
            if isinstance(cell, dict | list):
                raise InputError(
                    f"{self.place(row)}: {name!r} holds several values, and a row has one {role}. Keep one "
                    f"for each row, or check --{role}-column."
                )

    def refuse_short_rows(self, has_shifted: Callable[[int], bool] = lambda row: True) -> None:
        """Nothing tells which cell such a row lacks, so those after it may be in the wrong columns."""
        for row, place in enumerate(self.places if self.short_rows else ()):
            if place in self.short_rows and has_shifted(row):
                raise InputError(
                    f"{self.place(row)}: this row has too few cells for the columns {self.listed_names}. "
                    "Give it a separator for each cell, also for an empty one."
                )

    def refuse_slipped_labels(self, name: str) -> None:
        """A short row's label has slipped if the whole rows have that value only in a later column."""
        if not self.short_rows or name not in self.columns:
            return
        whole = self.take([row for row, place in enumerate(self.places) if place not in self.short_rows])
        later = {cell for each in self.names[self.names.index(name) + 1 :] for cell in whole.strings(each)}
        foreign, labels = later - {"", *whole.strings(name)}, self.strings(name)
        self.refuse_short_rows(lambda row: labels[row] in foreign)

    def refuse_misspelled_keys(self, wanted: Sequence[str]) -> None:
        """JSON may leave out an empty cell. But a key like it that only such rows have is a mistake."""
        names = dict.fromkeys(name for each in wanted if (name := first_match(self.columns, [each])))
        others = {plain_name(name): name for name in self.names if name not in names and not self.types}
        for name in (name for name in names if others and None in self.columns[name]):
            for alike in difflib.get_close_matches(plain_name(name), others, cutoff=LEAST_LIKENESS):
                rows = [row for row, cell in enumerate(self.columns[others[alike]]) if cell is not None]
                are_exclusive = rows and all(self.columns[name][row] is None for row in rows)
                if are_exclusive and _is_one_slip_apart(alike, plain_name(name)):
                    raise InputError(
                        f"{self.place(rows[0])} has {others[alike]!r} and lacks {name!r}. Correct the name."
                    )

    def with_columns(self, added: dict[str, list[Any]]) -> "Batch":
        """Add columns. An old column with the same name gets `input_` in front. Images are left out."""
        new_names = {}
        for name in self.columns:
            new_names[name] = name
            while new_names[name] in added or (new_names[name] != name and new_names[name] in self.columns):
                new_names[name] = f"input_{new_names[name]}"
        columns = {
            new_names[name]: cells for name, cells in self.columns.items() if not name == self.kind == IMAGE
        }
        return replace(
            self, columns=columns | added, types={new_names[name]: kind for name, kind in self.types.items()}
        )

    def take(self, rows: Sequence[int]) -> "Batch":
        columns = {name: [cells[row] for row in rows] for name, cells in self.columns.items()}
        return replace(
            self, columns=columns, places=[self.places[row] for row in rows], packed=None, lines=None
        )


def cell_text(cell: Any) -> str:
    """Return the cell as it would stand in a CSV file."""
    if isinstance(cell, str):
        return cell
    if cell is None or cell != cell:  # NaN
        return ""
    if isinstance(cell, bool | list | dict):
        return json.dumps(cell, ensure_ascii=False, default=cell_text)
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return str(cell.isoformat() if hasattr(cell, "isoformat") else cell)


def frame_of(data: Any) -> Any:
    """Make a pandas DataFrame of whatever MLflow passes, such as a dictionary of columns or of one row."""
    import pandas as pd

    if isinstance(data, Mapping):
        data = {name: np.atleast_1d(column) for name, column in data.items()}
    return pd.DataFrame(data)


def batch_of_frame(frame: Any, file: str, first_row: int = 1) -> Batch:
    """Take a DataFrame of pandas or of Polars."""
    if hasattr(frame, "iloc"):
        cells = frame.to_numpy(object, copy=True)
        cells[frame.isna().to_numpy(bool)] = None
        columns = dict(zip(map(str, frame.columns), cells.T.tolist(), strict=True))
    else:
        columns = frame.to_dict(as_series=False)
    return Batch(file, columns, range(first_row, first_row + len(frame)), "row")


def given_batches(rows: Any) -> Iterator[Batch]:
    """Take a DataFrame, or dictionaries."""
    if hasattr(rows, "columns") and hasattr(rows, "to_dict"):
        by_position = getattr(rows, "iloc", rows)
        starts = range(0, len(rows), BATCH_ROWS)
        return (batch_of_frame(by_position[at : at + BATCH_ROWS], "The table", at + 1) for at in starts)
    if hasattr(rows, "columns") or isinstance(rows, str | bytes | Mapping) or not isinstance(rows, Iterable):
        raise InputError("Give a DataFrame or a list of rows, not a single one: predict([row]).")
    return _batches_of_alike(map(_cells, rows))


def _batches_of_alike(rows: Iterable[RowCells]) -> Iterator[Batch]:
    """Only rows with the same keys share a batch, so a misspelled key never counts as an empty cell."""
    for _, group in itertools.groupby(enumerate(rows, 1), lambda numbered: numbered[1].keys()):
        for batch in in_batches(((number, cells, 0) for number, cells in group), "The list", "row"):
            yield replace(batch, file=batch.place(0), places=list(map(batch.place, range(len(batch)))))


def _cells(row: Any) -> RowCells:
    if not isinstance(row, Mapping):
        raise InputError(f"A row must be a dictionary of its columns, not {type(row).__name__}.")
    return {str(name): cell for name, cell in row.items()}


def in_batches(
    records: Iterable[Record], file: str, unit: str = "line", known: Iterable[str] = ()
) -> Iterator[Batch]:
    """Group one file's records. A column stays known even through batches that lack it."""
    names: RowCells = dict.fromkeys(known)
    by_plain_name = {plain_name(name): name for name in names}
    rows: list[RowCells] = []
    places: list[Place] = []
    size = 0

    def batch() -> Batch:
        return Batch(file, {name: [row.get(name) for row in rows] for name in names}, places, unit)

    for place, cells, characters in records:
        if not cells.keys() <= names.keys():
            cells = _under_known_names(cells, names, by_plain_name)
        names.update(cells)
        if len(names) > MOST_COLUMNS:
            raise too_many_columns(f"{file}, {unit} {place}")
        rows.append(cells)
        places.append(place)
        size += characters + len(names)
        if len(rows) == BATCH_ROWS or size >= BATCH_CHARACTERS:
            yield batch()
            rows, places, size = [], [], 0
    if rows:
        yield batch()


def _is_one_slip_apart(first: str, second: str) -> bool:
    """Tell whether one letter was added, lost, changed or moved. Another digit makes another name."""
    shared = sum(block.size for block in difflib.SequenceMatcher(None, first, second).get_matching_blocks())
    return max(len(first), len(second)) - shared <= 1 and _DIGITS.sub("", first) != _DIGITS.sub("", second)


def _under_known_names(cells: RowCells, names: RowCells, by_plain_name: dict[str, str]) -> RowCells:
    """`Plan` in one row and `plan` in another are one column. This adds new names to `by_plain_name`."""
    renamed = {}
    for name, cell in cells.items():
        known = name if name in names else by_plain_name.setdefault(plain_name(name), name)
        renamed[name if known in cells or known in renamed else known] = cell
    return renamed


def unnamed_column(position: int) -> str:
    return f"column {position + 1}"


def is_unnamed(name: str) -> bool:
    return bool(re.fullmatch(r"column \d+", name))


def too_long(place: str) -> InputError:
    return InputError(f"{place}: a row may have at most {MOST_ROW_CHARACTERS:,} characters. Shorten it.")


def too_many_columns(place: str) -> InputError:
    return InputError(f"{place}: a table may have at most {MOST_COLUMNS:,} columns. Export fewer.")


@lru_cache(maxsize=2 * MOST_COLUMNS)
def plain_name(name: str) -> str:
    """`Ticket_Text` and ` ticket text` are one name."""
    return _BETWEEN_WORDS.sub(" ", unicodedata.normalize("NFC", name)).strip().casefold()


def first_match(names: Collection[str], wanted: Sequence[str | None]) -> str | None:
    """Return the column for the first wanted name that is present. An exact spelling is preferred."""
    for name in filter(None, wanted):
        if name in names:
            return name
        if found := next((each for each in names if plain_name(each) == plain_name(name)), None):
            return found
    return None


def all_matches(names: Sequence[str], wanted: str | None) -> list[str]:
    """Return the columns that `wanted` names, as in `subject,body`. The list is empty if one is missing."""
    if found := first_match(names, [wanted]):
        return [found]
    parts = [first_match(names, [part]) for part in (wanted or "").split(",")]
    return [part for part in parts if part] if all(parts) else []


def pattern_matches(names: Sequence[str], patterns: Sequence[str]) -> list[str]:
    """Return the columns that fit any of these patterns, such as `tag_*`, in any case."""
    folded = [pattern.casefold() for pattern in patterns]
    return [name for name in names if any(fnmatch.fnmatch(name.casefold(), each) for each in folded)]
