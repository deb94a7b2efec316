"""What every reader gives: rows as named columns, with the place that each came from."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from chunkwise.pipeline.errors import InputError

if TYPE_CHECKING:
    from chunkwise.pipeline.inputs.kind import Inputs
    from chunkwise.pipeline.inputs.table import Fields

BATCH_ROWS = 4096
BATCH_CHARACTERS = 1 << 22
MOST_ROW_CHARACTERS = 1 << 24
MOST_COLUMNS = 10_000

Place = int | str  # a line or row of the file, or the name of a file of its own
RowCells = dict[str, Any]  # by the names of the user's columns
Record = tuple[Place, RowCells, int]  # and its cells, and its size in characters


@dataclass(frozen=True)
class Batch:
    """Cells keep the types that their format gave them. A missing one is None."""

    file: str
    columns: dict[str, list[Any]]
    places: Sequence[Place]
    unit: str = "line"  # what a place counts
    is_test: bool = False  # from the source's own test part
    kind: str = "text"  # of input. Images are in the column `image`
    types: Mapping[str, Any] = field(default_factory=dict)  # Arrow's, where the file declares them
    packed: "tuple[Fields, Inputs] | None" = None  # where the reader could pack the rows itself

    def __len__(self) -> int:
        return len(self.places)

    @property
    def names(self) -> list[str]:
        return list(self.columns)

    def strings(self, name: str) -> list[str]:
        cells = self.columns[name]
        return cells if set(map(type, cells)) == {str} else list(map(cell_text, cells))

    def place(self, row: int) -> str:
        place = self.places[row]
        return place if isinstance(place, str) else f"{self.file}, {self.unit} {place}"

    def with_columns(self, added: dict[str, list[Any]]) -> "Batch":
        """A column whose name is taken by an added one gets `input_` in front. Images are left out."""
        new_names = {}
        for name in self.columns:
            new_names[name] = name
            while new_names[name] in added or (new_names[name] != name and new_names[name] in self.columns):
                new_names[name] = f"input_{new_names[name]}"
        columns = {
            new_names[name]: cells for name, cells in self.columns.items() if not name == self.kind == "image"
        }
        return replace(
            self, columns=columns | added, types={new_names[name]: kind for name, kind in self.types.items()}
        )

    def take(self, rows: Sequence[int]) -> "Batch":
        columns = {name: [cells[row] for row in rows] for name, cells in self.columns.items()}
        return replace(self, columns=columns, places=[self.places[row] for row in rows], packed=None)


def cell_text(cell: Any) -> str:
    """A cell as it would stand in a CSV file."""
    if isinstance(cell, str):
        return cell
    if cell is None or cell != cell:  # NaN
        return ""
    if isinstance(cell, bool | list | dict):
        return json.dumps(cell, ensure_ascii=False, default=cell_text)
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return str(cell.isoformat() if hasattr(cell, "isoformat") else cell)


def in_batches(records: Iterable[Record], file: str, unit: str = "line") -> Iterator[Batch]:
    """Group one file's records. A column stays known even through batches that lack it."""
    names: RowCells = {}
    rows: list[RowCells] = []
    places: list[Place] = []
    size = 0

    def batch() -> Batch:
        return Batch(file, {name: [row.get(name) for row in rows] for name in names}, places, unit)

    for place, cells, characters in records:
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


def too_long(place: str) -> InputError:
    return InputError(f"{place}: a row may have at most {MOST_ROW_CHARACTERS:,} characters. Shorten it.")


def too_many_columns(place: str) -> InputError:
    return InputError(f"{place}: a table may have at most {MOST_COLUMNS:,} columns. Export fewer.")
