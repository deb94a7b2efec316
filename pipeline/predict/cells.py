"""A table's rows as two dense arrays, which trees and the network for tables start from."""

import re
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from chunkwise.pipeline.core.arrays import Array, Arrays
from chunkwise.pipeline.core.records import require_known
from chunkwise.pipeline.kinds.field_features import FIELDS_VERSION, LearnedCells, hashed, numbers_of
from chunkwise.pipeline.kinds.kind import Columns
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.kinds.table import CATEGORIES, TableInput

BITS = 31  # of a category's hash
_BY_PLACE = re.compile("\0([0-7][0-9a-f]{7})")


class Cells(NamedTuple):
    numbers: Array  # of shape (rows, numeric columns), with NaN for an empty cell
    places: Array  # of shape (rows, categorical columns): the hash of each category with its column's name


class CellsConfiguration(Struct, frozen=True, kw_only=True):
    """With the array `field_places`, this also tells KnownCategories which categories a model knows."""

    fields: int = FIELDS_VERSION
    hash_bits: Annotated[int, Meta(ge=BITS, le=BITS)] = BITS


class DenseReader:
    def __init__(self, columns: Columns, arrays: Arrays, version: int = FIELDS_VERSION) -> None:
        require_known(version, FIELDS_VERSION, "This model's table")
        self._learned = LearnedCells.of(arrays, TableInput.of(columns))
        fields = self._learned.fields
        self.numbers, self.categories = len(fields.numbers), len(fields.categories)
        if not fields.fields:
            raise ValueError("it has no columns of numbers, categories or dates")

    def cells(self, rows: Inputs) -> Cells:
        rows, fields = self._learned.applied(rows), self._learned.fields
        # Even an empty cell has a form by now, so each has a place.
        places = hashed(rows, fields, BITS).places.reshape(len(rows), self.categories)
        if not rows.content.all():
            columns = [cells for role, _, cells in fields.cells_by_column(rows) if role == CATEGORIES]
            for own, cells in zip(places.T, columns, strict=True):
                for row, found in enumerate(map(_BY_PLACE.fullmatch, cells)):
                    own[row] = int(found[1], 16) if found else own[row]
        return Cells(numbers_of(rows, fields), places)


def by_place(place: int) -> str:
    """Return a cell that stands for the category with this hash, so that a model need not store its name. The
    linear model takes it for an unknown category."""
    return f"\0{place:08x}"
