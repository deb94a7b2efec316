"""Dealing features into stripes, and the small state that holds only the features of some rows.

With S stripes, feature f is row f // S of stripe f % S. Features are numbered commonest first, so every
stripe gets its share of the common ones. The first of S plain ranges would get them all.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from chunkwise.pipeline.core.arrays import Array, offsets_of
from chunkwise.pipeline.core.jit import compiled, count_ones
from chunkwise.pipeline.models.averaging.changes import Change, Summed, Touched
from chunkwise.pipeline.models.averaging.protocol import Piece, Sparse, State

_WORD = np.uint32(64)  # A set of features has a bit for each, in words of this many.
_ONE = np.uint64(1)


@dataclass(frozen=True)
class Excerpt:
    """Some rows of one stripe's state."""

    rows: Array
    state: State

    @classmethod
    def of(cls, learner: Sparse, state: State, rows: Array) -> "Excerpt":
        return cls(rows, {name: state[name].take(rows, axis=0) for name in learner.feature_arrays})

    def __sizeof__(self) -> int:
        return self.rows.nbytes + sum(array.nbytes for array in self.state.values())


def rows_used(pieces: Iterable[Piece], features: int, stripes: int) -> list[Array]:
    """Return, for each stripe, its rows that these pieces use."""
    bits = _empty_set(features, stripes)
    for block, rows in pieces:
        _mark_used(block["offsets"], block["columns"], np.sort(rows), bits)
    unpacked = (np.unpackbits(own.view(np.uint8), bitorder="little").view(bool) for own in bits)
    return [np.flatnonzero(own).astype(np.int32) for own in unpacked]


class Narrowed:
    """A state that holds one excerpt of each stripe, end to end. A learner treats every feature alike, so it
    gives the same numbers on this as on the whole state, provided that its rows are renumbered to match."""

    def __init__(self, learner: Sparse, excerpts: Sequence[Excerpt]) -> None:
        self._rows = [each.rows for each in excerpts]
        self._starts = offsets_of([len(rows) for rows in self._rows])
        self._bits = _empty_set(learner.features, len(excerpts))
        for own, rows in zip(self._bits, self._rows, strict=True):
            is_used = np.zeros(len(own) * int(_WORD), bool)
            is_used[rows] = True
            own[:] = np.packbits(is_used, bitorder="little").view(np.uint64)
        self._before = offsets_of(np.bitwise_count(self._bits).reshape(-1))[:-1].reshape(self._bits.shape)
        self.state: State = dict(learner.initial_rows(0)) | {
            name: np.concatenate([each.state[name] for each in excerpts]) for name in learner.feature_arrays
        }

    def renumbered(self, piece: Piece) -> Piece:
        block, rows = piece
        columns = np.zeros_like(block["columns"])
        _renumber(block["offsets"], block["columns"], np.sort(rows), self._bits, self._before, columns)
        return Piece({**block, "columns": columns}, rows)

    def by_stripe(self, change: Change) -> list[Change]:
        """Cut a change of this state into one for each stripe. All get the arrays that have no features."""
        return [self._within(change, stripe) for stripe in range(len(self._rows))]

    def _within(self, change: Change, stripe: int) -> Change:
        arrays, cuts = dict(change.arrays), {}
        for name, (values, weight, touched, uses) in change.arrays.items():
            if touched is None:
                continue
            if id(touched) not in cuts:
                own = slice(*touched.rows.searchsorted(self._starts[stripe : stripe + 2].astype(np.int32)))
                rows = self._rows[stripe][touched.rows[own] - self._starts[stripe]]
                cuts[id(touched)] = own, Touched(rows, touched.by[own])
            own, cut = cuts[id(touched)]
            arrays[name] = Summed(values[own], weight, cut, None if uses is None else uses[own])
        return replace(change, arrays=arrays)


def _empty_set(features: int, stripes: int) -> Array:
    return np.zeros((stripes, features // stripes // int(_WORD) + 1), np.uint64)


@compiled
def _place(feature: int, stripes: int) -> tuple[np.uint32, np.uint32, np.uint64]:
    """Return where a feature is in a set: its stripe, its word and its bit."""
    row, stripe = divmod(np.uint32(feature), np.uint32(stripes))
    return stripe, row // _WORD, _ONE << np.uint64(row % _WORD)


@compiled
def _mark_used(offsets: Array, columns: Array, rows: Array, bits: Array) -> None:
    for row in rows:
        for entry in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            stripe, word, bit = _place(columns[entry], len(bits))
            bits[stripe, word] |= bit


@compiled
def _renumber(
    offsets: Array, columns: Array, rows: Array, bits: Array, before: Array, numbers: Array
) -> None:
    """A feature's new number is the count of the set bits before its own."""
    for row in rows:
        for entry in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            stripe, word, bit = _place(columns[entry], len(bits))
            numbers[entry] = before[stripe, word] + count_ones(bits[stripe, word] & (bit - _ONE))
