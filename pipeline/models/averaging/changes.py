"""The changes that chunks make in a round, and how they are summed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.core.arrays import Array, as_table
from chunkwise.pipeline.core.errors import ChunkwiseError
from chunkwise.pipeline.core.jit import compiled

_ONCE = np.ones(1, np.float32)


class Touched(NamedTuple):
    """The changed rows of an array. Arrays with the same rows share one, so it is summed and sent once."""

    rows: Array
    by: Array  # for each, the training rows of the chunks that touched it


class Summed(NamedTuple):
    """One array's changes, summed over some chunks: `weight * values`, in the touched rows or everywhere."""

    values: Array
    weight: float
    touched: Touched | None
    uses: Array | None = None  # for each touched row, the training rows that used it


@dataclass(frozen=True)
class Change:
    """What some chunks did in a round. The default is the result of a chunk with no rows left."""

    arrays: Mapping[str, Summed] = field(default_factory=dict)
    rows: int = 0
    chunks: int = 0

    @property
    def nbytes(self) -> int:
        parts = [
            part for each in self.arrays.values() for part in (each.values, each.uses, *(each.touched or ()))
        ]
        return sum({id(part): part.nbytes for part in parts if isinstance(part, np.ndarray)}.values())


_Unions = dict[tuple[int, ...], tuple[Touched, list[Array]]]


def add_changes(changes: Sequence[Change]) -> Change:
    """Sum the changes in the given order. Chunks without rows are left out."""
    changes = [change for change in changes if change.rows]
    if len(changes) < 2:
        return changes[0] if changes else Change()
    names = dict.fromkeys(name for change in changes for name in change.arrays)
    unions: _Unions = {}
    arrays = {
        name: _add([each.arrays[name] for each in changes if name in each.arrays], unions) for name in names
    }
    return Change(arrays, sum(each.rows for each in changes), sum(each.chunks for each in changes))


def _add(parts: list[Summed], unions: _Unions) -> Summed:
    touched = [part.touched for part in parts if part.touched]
    if not touched:
        return Summed(np.sum([part.weight * part.values for part in parts], axis=0), 1.0, None)
    if len(touched) < len(parts):
        raise ChunkwiseError("A learner must change an array by rows in every chunk, or in none.")
    if (key := tuple(map(id, touched))) not in unions:
        unions[key] = _union(touched)
    union, places = unions[key]
    total = np.zeros((len(union.rows), *parts[0].values.shape[1:]), parts[0].values.dtype)
    uses = None if parts[0].uses is None else np.zeros(len(union.rows), np.float32)
    for part, own in zip(parts, places, strict=True):
        add_rows(as_table(total), own, as_table(part.values), np.full(1, part.weight, total.dtype))
        if uses is not None and part.uses is not None:
            add_rows(as_table(uses), own, as_table(part.uses), _ONCE)
    return Summed(total, 1.0, union, uses)


def _union(parts: list[Touched]) -> tuple[Touched, list[Array]]:
    """Return the union of the parts' rows, and the positions of each part's rows in it."""
    slots = np.zeros(1 + max(int(part.rows.max(initial=0)) for part in parts), np.int32)
    for part in parts:
        _mark(part.rows, slots)
    rows = _number_marked(slots)
    union = Touched(rows, np.zeros(len(rows), np.float32))
    return union, [_place(part.rows, part.by, slots, union.by) for part in parts]


@compiled
def _place(rows: Array, by: Array, slots: Array, total_by: Array) -> Array:
    """Return the positions of the rows, and add `by` to the total there."""
    places = np.empty(len(rows), np.int32)
    for index in range(len(rows)):
        place = places[index] = slots[np.uint32(rows[index])]
        total_by[np.uint32(place)] += by[index]
    return places


@compiled
def _mark(rows: Array, slots: Array) -> None:
    for row in rows:
        slots[np.uint64(row)] = 1


@compiled
def _number_marked(slots: Array) -> Array:
    """Return the marked rows, and replace each mark by its row's position among them."""
    marked, count = np.empty(len(slots) + 1, np.int32), 0
    for row in range(len(slots)):
        marked[np.uint64(count)] = row
        slots[row], count = count, count + slots[row]
    return marked[:count].copy()


@compiled
def add_rows(table: Array, rows: Array, values: Array, factors: Array) -> None:
    """Add `factors * values` to these rows. One factor may serve all."""
    for index in range(len(rows)):
        row, factor = np.uint64(rows[index]), factors[index if len(factors) > 1 else 0]
        for column in range(table.shape[1]):
            table[row, column] += factor * values[index, column]
