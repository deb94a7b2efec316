"""A table's rows as two dense arrays, which trees and the network for tables start from."""

from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from chunkwise.pipeline.core.arrays import Array, Arrays
from chunkwise.pipeline.core.records import require_known
from chunkwise.pipeline.kinds.field_features import FIELDS_VERSION, LearnedCells, hashed, numbers_of
from chunkwise.pipeline.kinds.kind import Columns
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.kinds.table import TableInput

BITS = 31  # of a category's hash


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
        self.numbers, self.categories = (
            len(self._learned.fields.numbers),
            len(self._learned.fields.categories),
        )
        if not self._learned.fields.fields:
            raise ValueError("it has no columns of numbers, categories or dates")

    def cells(self, rows: Inputs) -> Cells:
        rows, fields = self._learned.applied(rows), self._learned.fields
        places = hashed(rows, fields, BITS).places  # Even an empty cell has a form by now.
        return Cells(numbers_of(rows, fields), places.reshape(len(rows), self.categories))
