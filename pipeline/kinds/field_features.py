"""A table's packed row as one sparse row: a constant, its numbers, and its hashed categories or indices.

Training and prediction share this code. Stored models depend on every formula in it.
"""

import math
import re
from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.core.arrays import Array, Arrays, offsets_of
from chunkwise.pipeline.core.fast_paths import with_kernel
from chunkwise.pipeline.kinds.categories import canonical
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.kinds.table import LARGEST_NUMBER, TableInput
from chunkwise.pipeline.kinds.text import fold, keys_of
from chunkwise.pipeline.kinds.tokens import ALL_BITS, MIXER, fnv
from chunkwise.pipeline.kinds.word_features import FIELD_VALUE, SparseRows, dense_rows, side_by_side

# Version 2 added `field_centres`, and other values beside a text than FIELD_VALUE. Version 3 hashes the
# canonical form of a category, where the earlier ones hash its spelling.
FIELDS_VERSION, FIRST_CANONICAL_VERSION = 3, 3
DISTINCT_SPELLINGS = "distinct_spellings"  # A model has this array only if it has such spellings.
MOST_DEVIATIONS = 5.0  # A scaled number is clipped here, so that an outlier cannot outvote its row.
_DECIMAL = re.compile(rb"[-+]?([0-9]*)\.?([0-9]*)(?:[eE]([-+]?[0-9]+))?")


class Hashed(NamedTuple):
    """Row i has the places `places[offsets[i]:offsets[i + 1]]`. Only LIBSVM rows have `values`."""

    offsets: Array
    places: Array
    values: Array


class Numeric(NamedTuple):
    numbers: Array  # of shape (rows, numeric columns)
    buckets: Array  # of shape (numeric columns, rows), or empty
    scaled: Array  # like `numbers`, or empty
    width: int  # how many features each column has


class LearnedCells(NamedTuple):
    """Turns packed rows into those that a model learns from, with no dates and one form of each category."""

    given: TableInput
    is_canonical: bool  # If False, the model hashes each cell as it is spelled.
    distinct: frozenset[int]  # the keys of the spellings that are categories of their own

    @classmethod
    def of(cls, arrays: Arrays, given: TableInput, version: int = FIELDS_VERSION) -> "LearnedCells":
        is_canonical = version >= FIRST_CANONICAL_VERSION and given.without_dates.has_spellings
        return cls(given, is_canonical, frozenset(arrays.get(DISTINCT_SPELLINGS, np.empty(0)).tolist()))

    @property
    def fields(self) -> TableInput:
        return self.given.without_dates

    def applied(self, rows: Inputs) -> Inputs:
        rows = self.given.with_date_parts(rows)
        return self.fields.respelled(rows, self._form) if self.is_canonical else rows

    def _form(self, name: str, cell: str) -> str:
        """No canonical form starts with a space."""
        if self.distinct and spelling_key(name, cell) in self.distinct:
            return f" ={cell}"
        return canonical(cell) or " empty"  # It is a category too, because `None` may well be one.


def spelling_key(name: str, cell: str) -> int:
    return int(keys_of([fold(name) + b"\t" + fold(cell)])[0])


@with_kernel("field_kernels")
def numbers_of(rows: Inputs, fields: TableInput) -> Array:
    """Return an array of shape (rows, numeric columns), with NaN for an empty cell."""
    count = len(fields.numbers)
    numbers = (
        _decimal(cell) if cell else math.nan for row in rows for cell in row.split(b"\t", count)[:count]
    )
    return np.fromiter(numbers, np.float32).reshape(len(rows), count)


@with_kernel("field_kernels")
def hashed(rows: Inputs, fields: TableInput, bits: int) -> Hashed:
    """A category's place depends on its column's name, so equal values of two columns stay apart. An index
    that fits is its own place, so that the indices of a usual file never collide."""
    seeds, offsets = keys_of(map(fold, fields.categories)).tolist(), [0]
    places: list[int] = []
    values = []
    for row in rows:
        if fields.features:
            for index, _, number in (pair.partition(b":") for pair in row.split()):
                if value := np.float32(_decimal(number)):
                    places.append(_place(int(index), bits) if int(index) >> bits else int(index))
                    values.append(value)
        else:
            cells = zip(seeds, row.split(b"\t")[len(fields.numbers) :], strict=False)
            places += [_place(fnv(seed, cell), bits) for seed, cell in cells if cell]
        offsets.append(len(places))
    return Hashed(np.array(offsets, np.int64), np.array(places, np.int32), np.array(values, np.float32))


def signed_log(numbers: Array) -> Array:
    return np.asarray(np.sign(numbers) * np.log1p(np.abs(numbers)))


class FieldLexicon:
    """Turns a table's packed rows into sparse rows.

    The array `field_places` lists the hashed places that are features, and `field_scales` scales LIBSVM's
    values. For each numeric column, `number_edges` has the upper ends of its buckets, and `number_scales` has
    whether its logarithm is taken, its centre and its factor. Either of those two may have no columns.
    `field_centres`, if it is there, is subtracted from the first scaled LIBSVM features.
    """

    def __init__(self, arrays: Arrays, fields: TableInput, bits: int, version: int = FIELDS_VERSION) -> None:
        self._arrays, self._bits, self._cells = arrays, bits, LearnedCells.of(arrays, fields, version)
        self._fields = fields = self._cells.fields
        edges, scales = arrays["number_edges"].shape[1], arrays["number_scales"].shape[1]
        self._number_columns = edges + bool(edges) + bool(scales)
        self.first_hashed = 1 + len(fields.numbers) * self._number_columns
        self.columns = self.first_hashed + len(arrays["field_places"])
        self._places = np.zeros(1 << bits, np.int32)  # Pages that are never written cost nothing.
        self._places[arrays["field_places"]] = np.arange(1, len(arrays["field_places"]) + 1, dtype=np.int32)

    def look_up(self, rows: Inputs) -> SparseRows:
        """The result's `values` are empty if the table has only features whose value is 1."""
        rows = self._cells.applied(rows)
        arrays, found = self._arrays, hashed(rows, self._fields, self._bits)
        numbers, scales = numbers_of(rows, self._fields), arrays["number_scales"]
        scaled = np.empty((len(rows), 0), np.float32)
        if scales.size:
            unskewed = np.where(scales[:, 0], signed_log(numbers), numbers).astype(float)
            scaled = (unskewed - scales[:, 1]) * scales[:, 2]
            scaled = scaled.clip(-MOST_DEVIATIONS, MOST_DEVIATIONS).astype(np.float32)
        features = _features_at(self._places, found.places)
        values = found.values
        if len(values):
            values = values * np.append(arrays["field_scales"], np.float32(0))[features]
        found = Hashed(found.offsets, features, values)
        if len(centres := arrays.get("field_centres", values[:0])):
            found = _centred(found, centres)
        numeric = Numeric(numbers, _buckets_of(numbers, arrays["number_edges"]), scaled, self._number_columns)
        has_values = bool(scales.size or self._fields.features)
        return _rows_of(numeric, found, self.first_hashed, has_values)

    def beside(self, text: SparseRows, text_columns: int, own: SparseRows, value: float) -> SparseRows:
        """Join what `look_up` gave to a text's rows, multiplied by `value`. Buckets only correct the scaled
        numbers, and would learn noise at a larger value than FIELD_VALUE."""
        arrays = self._arrays
        if value != FIELD_VALUE and arrays["number_edges"].size and arrays["number_scales"].size:
            is_bucket = (own.columns < self.first_hashed) & (own.columns % self._number_columns > 0)
            own = own._replace(values=np.where(is_bucket, np.float32(FIELD_VALUE / value), 1) * own.values)
        return side_by_side(text, own, text_columns, value)


def _centred(found: Hashed, centres: Array) -> Hashed:
    """Give every row each of the centred features, since one that is left out has the value 0."""
    is_dense = (found.places >= 0) & (found.places < len(centres))
    rows = np.arange(len(found.offsets) - 1).repeat(np.diff(found.offsets))
    table = np.zeros((len(found.offsets) - 1, len(centres)), np.float32)
    table[rows[is_dense], found.places[is_dense]] = found.values[is_dense]
    dense = dense_rows((table - centres).clip(-MOST_DEVIATIONS, MOST_DEVIATIONS))
    return Hashed(*side_by_side(dense, _only(found, ~is_dense), 0, 1))


def _only(found: Hashed, is_kept: Array) -> SparseRows:
    values = found.values[is_kept] if len(found.values) else found.values
    return SparseRows(offsets_of(is_kept)[found.offsets], found.places[is_kept], values)


@with_kernel("field_kernels")
def _features_at(table: Array, places: Array) -> Array:
    """Return each place's feature number, or -1 if it is no feature. `places` may be overwritten."""
    return np.asarray(table[places] - 1)


@with_kernel("field_kernels")
def _buckets_of(numbers: Array, edges: Array) -> Array:
    buckets = (edges[:, None, :] < numbers.T[:, :, None]).sum(axis=2, dtype=np.int32)
    return np.asarray(buckets if edges.size else buckets[:0])


@with_kernel("field_kernels")
def _rows_of(numeric: Numeric, found: Hashed, first_hashed: int, has_values: bool) -> SparseRows:
    """`found` has features in place of hashed places."""
    numbers, buckets, scaled, width = numeric
    # After the constant, each number has an entry for its bucket and one for its scaled value.
    shape, firsts = (len(numbers), 1 + 2 * numbers.shape[1]), 1 + width * np.arange(numbers.shape[1])
    columns, values, is_used = np.zeros(shape, np.int32), np.ones(shape, np.float32), np.zeros(shape, bool)
    is_used[:, 0] = True
    if len(buckets):
        columns[:, 1::2], is_used[:, 1::2] = firsts + buckets.T, ~np.isnan(numbers)
    if scaled.shape[1]:
        columns[:, 2::2], values[:, 2::2], is_used[:, 2::2] = firsts + width - 1, scaled, ~np.isnan(numbers)
    own = SparseRows(offsets_of(is_used.sum(axis=1)), columns[is_used], values[is_used])
    rows = side_by_side(own, _only(found, found.places >= 0), first_hashed, 1)
    return rows if has_values else rows._replace(values=rows.values[:0])


def _decimal(cell: bytes) -> float:
    """Unlike `float`, this rounds after each digit, as the kernel does."""
    whole, fraction, exponent = _DECIMAL.match(cell).groups(b"0")  # type: ignore[union-attr]
    value, unit = 0.0, 0.1
    for digit in whole:
        value = value * 10 + (digit - ord("0"))
    for digit in fraction:
        value, unit = value + unit * (digit - ord("0")), unit / 10
    value = min(min(value, 1e300) * math.pow(10, float(exponent)), LARGEST_NUMBER)
    return -value if cell.startswith(b"-") else value


def _place(key: int, bits: int) -> int:
    for _ in range(2):
        key = (key ^ key >> 32) * MIXER & ALL_BITS
    return key >> 64 - bits
