"""The changes that chunks make in a round, and how they are summed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.cluster.executor import task_site
from chunkwise.pipeline.cluster.threads import in_threads
from chunkwise.pipeline.core.arrays import Array, as_table
from chunkwise.pipeline.core.errors import ChunkwiseError
from chunkwise.pipeline.core.jit import add_scaled, compiled

_ONCE = np.ones(1, np.float32)
_THREADED_BYTES = 1 << 22
_CACHED_BYTES = 1 << 19  # So many bytes of a sum stay in the processor's cache while all terms are added.


class Touched(NamedTuple):
    """The changed rows of an array. Arrays with the same rows share one, so it is summed and sent once."""

    rows: Array
    by: Array  # for each, the training rows of the chunks that touched it


@dataclass(frozen=True)
class Terms:
    """A sum of changed rows that is worked out slice by slice, when it is used, and so within the cache."""

    parts: Sequence["Summed"]
    places: Sequence[Array]  # of each part's rows, among those of the sum
    rows: int

    def __getitem__(self, own: slice) -> Array:
        first, ends = self.parts[0].values[:0], np.array(own.indices(self.rows)[:2], np.int32)
        total = np.zeros((ends[1] - ends[0], *first.shape[1:]), first.dtype)
        for part, places in zip(self.parts, self.places, strict=True):
            within, weight = slice(*places.searchsorted(ends)), np.full(1, part.weight, total.dtype)
            add_rows(as_table(total), places[within], as_table(part.values[within]), weight, int(ends[0]))
        return total


class Summed(NamedTuple):
    """One array's changes, summed over some chunks: `weight * values`, in the touched rows or everywhere."""

    values: Array | Terms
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

    def worked_out(self) -> "Change":
        terms = {name: each for name, each in self.arrays.items() if isinstance(each.values, Terms)}
        sums = {name: each._replace(values=each.values[:]) for name, each in terms.items()}
        return replace(self, arrays={**self.arrays, **sums})


_Unions = dict[tuple[int, ...], tuple[Touched, list[Array]]]


def add_changes(changes: Sequence[Change]) -> Change:
    """Sum the changes in the given order. Chunks without rows are left out. The sum may hold `Terms`."""
    changes = [change.worked_out() for change in changes if change.rows]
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
        return Summed(np.sum([part.weight * np.asarray(part.values) for part in parts], axis=0), 1.0, None)
    if len(touched) < len(parts):
        raise ChunkwiseError("A learner must change an array by rows in every chunk, or in none.")
    if (key := tuple(map(id, touched))) not in unions:
        unions[key] = _union(touched)
    union, places = unions[key]
    uses = None if parts[0].uses is None else np.zeros(len(union.rows), np.float32)
    for part, own in zip(parts, places, strict=True):
        if uses is not None and part.uses is not None:
            add_rows(as_table(uses), own, as_table(part.uses), _ONCE, 0)
    return Summed(Terms(parts, places, len(union.rows)), 1.0, union, uses)


def with_rows_added(array: Array, rows: Array, values: Array | Terms, factors: Array) -> Array:
    """Return a copy of the array, with `factors * values` added to these rows."""
    result = np.empty(array.shape, array.dtype)
    length = max(_CACHED_BYTES // max(array[:1].nbytes, 1), 1)
    edges = [0, *rows[length::length].tolist(), len(array)]

    def fill(numbers: Array) -> None:
        for number in numbers.tolist():
            own, span = slice(number * length, (number + 1) * length), slice(*edges[number : number + 2])
            result[span] = array[span]
            add_rows(as_table(result), rows[own], as_table(values[own]), factors[own], 0)

    # One core cannot use all of the memory's speed, and the other workers are waiting for this step.
    threads = min(task_site.get().workers, 2) if array.nbytes > _THREADED_BYTES else 1
    list(in_threads(fill, np.array_split(np.arange(len(edges) - 1), threads)))
    return result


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
def add_rows(table: Array, rows: Array, values: Array, factors: Array, first_row: int) -> None:
    """Add `factors * values` to these rows. The table begins at `first_row`. One factor may serve all."""
    width = table.shape[1]
    for index in range(len(rows)):
        row, factor = rows[index] - first_row, factors[index if len(factors) > 1 else 0]
        if width == 1:
            table[np.uint64(row), 0] += factor * values[index, 0]
        else:
            add_scaled(table, row * width, values, index * width, factor, width)
