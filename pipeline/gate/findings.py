"""What a failed check tells a person: a sentence, and a table of the rows behind it."""

import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec import Struct, structs

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.errors import cut_short
from chunkwise.pipeline.data.formats.writing import writer_for
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.kinds.batches import Batch
from chunkwise.pipeline.kinds.kind import InputKind
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.targets.label_arrays import JOINER, names_of

SHOWN_ROWS, _SHOWN_CHARACTERS = 10, 300
MOST_ROWS, _MOST_CHARACTERS = 100_000, 1000  # in the download
_MOST_IMAGES = 50

Cells = Callable[[Array], Sequence[str]]  # It returns a column's cells for the rows of these numbers.


class Table(Struct, frozen=True, omit_defaults=True):
    columns: list[str]
    rows: list[list[str]]
    count: int  # of all the rows that belong in it
    has_images: bool = False  # If so, the last column holds PNG files in base 64.

    def first(self, rows: int = SHOWN_ROWS) -> "Table":
        if self.has_images:
            return structs.replace(self, rows=self.rows[:rows])
        shown = [[cut_short(cell, _SHOWN_CHARACTERS) for cell in row] for row in self.rows[:rows]]
        return structs.replace(self, rows=shown)

    def without_images(self) -> "Table":
        if not self.has_images:
            return self
        return Table(self.columns[:-1], [row[:-1] for row in self.rows], self.count)


class Finding(NamedTuple):
    sentence: str
    # Many findings are dropped, so the table is made only when it is needed.
    table: Callable[[], Table] | None = None
    subjects: tuple[str, ...] = ()  # the labels or slices. To accept it for some is not to accept it for all.


Failed = dict[str, Finding]  # by the name of the check


@dataclass(frozen=True)
class Quoter:
    """Tables are stored in the registry, so they hold the user's inputs and ids only if the report may.

    They hold only today's rows. One that has left the source may have been erased on purpose.
    """

    rows: Rows
    may_quote: bool

    def finding(self, sentence: str, numbers: Array, beside: Mapping[str, Cells] | None = None) -> Finding:
        return Finding(sentence, lambda: self.table(numbers, beside))

    def table(
        self, numbers: Array, beside: Mapping[str, Cells] | None = None, most: int = MOST_ROWS
    ) -> Table:
        """The columns `beside` follow the label."""
        chosen, rows = numbers[:most], self.rows
        if not len(chosen):
            return Table([], [], 0)
        columns: dict[str, Sequence[str]] = {"row": list(map(str, rows.numbers_in_source(chosen)))}
        if self.may_quote and (ids := rows.ids_of(chosen)):
            columns["id"] = ids
        columns["label"] = shown_labels(rows.index()["labels"][chosen], rows.labels)
        columns |= {title: cells(chosen) for title, cells in (beside or {}).items()}
        if not self.may_quote:
            return table_of(columns, len(numbers))
        quoted = chosen if rows.kind.is_printable else chosen[:_MOST_IMAGES]
        return table_of(columns, len(numbers), rows.kind, rows.gather(quoted))

    def cells_of(self, column: str | None) -> dict[str, Cells]:
        """Return one of a table's columns, to show beside the label."""

        def cells(numbers: Array) -> list[str]:
            return [self.rows.kind.as_cells(row).get(str(column), "") for row in self.rows.gather(numbers)]

        return {f"value of {column}": cells} if column and self.may_quote else {}


def table_of(
    columns: Mapping[str, Sequence[str]],
    count: int,
    kind: InputKind | None = None,
    inputs: Inputs | None = None,
) -> Table:
    """Any `inputs` make the last column."""
    if kind and inputs is not None:
        if kind.is_printable:
            cells = [" ".join(cut_short(kind.as_text(row), _MOST_CHARACTERS).split()) for row in inputs]
        else:
            cells = list(map(kind.as_thumbnail, inputs))
        columns = {**columns, "input": cells + [""] * (len(columns["label"]) - len(cells))}
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    return Table(list(columns), rows, count, has_images=bool(kind and not kind.is_printable))


def counts_table(what: str, names: Sequence[str], then: Mapping[str, int], now: Mapping[str, int]) -> Table:
    rows = [[name, str(then[name]), str(now.get(name, 0))] for name in names]
    return Table([what, "rows before", "rows now"], rows, len(rows))


def shown_labels(labels: Array, names: Sequence[str]) -> list[str]:
    return list(map(JOINER.join, names_of(labels, names)))


def first_then(first: Array, others: Array) -> Array:
    """Put the clearest rows before the rest."""
    return np.append(first, others[~np.isin(others, first)])


def as_csv(tables: Mapping[str, Table]) -> bytes:
    """Join the tables of all checks in one file. The writer keeps a spreadsheet from running any cell."""
    writer, file, pieces = writer_for("rows.csv"), io.BytesIO(), []
    for check, table in tables.items():
        plain = table.without_images()
        columns = {name: [row[at] for row in plain.rows] for at, name in enumerate(plain.columns)}
        batch = Batch(check, {"check": [check] * len(plain.rows), **columns}, range(len(plain.rows)))
        pieces.append(writer.encode(batch))
    writer.join(pieces, file)
    return file.getvalue()
