"""Merging the chunks' changes (the reduce), and making the next state from them (the outer step)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.arrays import Array, Arrays, as_table
from chunkwise.pipeline.compiled import compiled
from chunkwise.pipeline.errors import ChunkwiseError
from chunkwise.pipeline.models.protocol import Delta, Merge, Role, State

# A feature that a chunk's step uses far more often than this has all but settled within that step.
SETTLING_USES = 30
MOST_SETTLED_FACTOR = 1.5  # from 2 on, each overshoot would be larger than the last
_SWINGING_USES = 300  # chosen on validation rows: with 30 a delayed run lags, and with 3,000 it swings


def _scaled(touching: Array, uses: Array, rows: int, chunks: int) -> Array:
    """AdaGrad, left to see m chunks' rows one after another, would have moved a rare feature about root m
    times as far as it did on one of them. A settled one would overshoot by that, further in every round."""
    root = np.sqrt(np.maximum(touching * chunks / rows, 1))
    settled = np.minimum(root, MOST_SETTLED_FACTOR)
    return np.asarray(touching / (settled + (root - settled) / (1 + uses / chunks / SETTLING_USES)))


def _damping(uses: Array | None, chunks: int, delay: int) -> Array:
    """Rounds that have not seen each other's changes all correct the same error of a settled feature. That
    swings ever further once the factor reaches about pi / (2 delay + 1), so it is kept to half of that."""
    settled = 1.0 if uses is None else uses / (uses + chunks * _SWINGING_USES)
    return np.asarray(1 + 2 * delay * settled, np.float32)


# What the row-weighted sum of a feature's changes is divided by, given the training rows of the chunks
# that touched it, the rows that used it, the rows of all chunks, and the number of chunks that had rows.
RULES: dict[str, Callable[[Array, Array, int, int], Array]] = {
    "mean": lambda touching, uses, rows, chunks: np.full_like(touching, rows),
    "touched": lambda touching, uses, rows, chunks: touching,
    "scaled": _scaled,
}


class Summed(NamedTuple):
    """One array's changes, summed over some chunks: `weight * values`, at `rows` or everywhere."""

    values: Array
    rows: Array | None
    weight: float
    touching: Array | None  # for each of `rows`, the training rows of the chunks that touched it
    uses: Array | None = None  # for each of `rows`, the training rows that used it


@dataclass(frozen=True)
class Change:
    """What some chunks did in a round. The default is the result of a chunk with no rows left."""

    arrays: Mapping[str, Summed] = field(default_factory=dict)
    rows: int = 0
    chunks: int = 0

    @property
    def nbytes(self) -> int:
        return sum(
            part.nbytes for each in self.arrays.values() for part in each if isinstance(part, np.ndarray)
        )


@dataclass(frozen=True)
class Averaging:
    rule: str = "scaled"
    outer_momentum: float = 0.0
    reset_optimizer: bool = False

    def change_of(
        self, deltas: Mapping[str, Delta], rows: int, state: State, roles: Mapping[str, Role]
    ) -> Change:
        """One chunk's deltas, checked against the state and ready to be summed."""
        arrays = {}
        for name, delta in deltas.items():
            _check_delta(name, delta, state)
            merge, is_optimizer_state, *_ = roles[name]
            if merge is not Merge.KEEP and not (is_optimizer_state and self.reset_optimizer):
                touching = None if delta.rows is None else np.full(len(delta.rows), rows, np.float32)
                weight = 1.0 if merge is Merge.SUM else rows
                arrays[name] = Summed(delta.values, delta.rows, weight, touching, delta.uses)
        return Change(arrays, rows, 1)

    def outer_step(
        self, state: State, velocity: Arrays, change: Change, roles: Mapping[str, Role], delay: int = 0
    ) -> tuple[State, Arrays]:
        """The next state and outer velocity. The given ones are left as they are. The change was made from
        the state of `delay` rounds earlier."""
        next_state, next_velocity = dict(state), dict(velocity)
        for name, summed in change.arrays.items():
            role = roles[name]
            factors = summed.weight / self._divisors(summed, change, role)
            if delay and not (role.only_grows or role.merge is Merge.SUM):
                factors = factors / _damping(summed.uses, change.chunks, delay)
            is_learned = not (role.is_optimizer_state or role.is_statistic or role.merge is Merge.SUM)
            has_momentum = self.outer_momentum and is_learned
            moved = np.zeros_like(state[name]) if has_momentum else state[name].copy()
            if summed.rows is None:
                moved += (factors * summed.values).astype(moved.dtype)
            else:
                _add_rows(as_table(moved), summed.rows, as_table(summed.values), factors.astype(moved.dtype))
            if has_momentum:  # Nesterov's
                next_velocity[name] = self.outer_momentum * velocity.get(name, 0.0) + moved
                moved += state[name] + self.outer_momentum * next_velocity[name]
            next_state[name] = moved
        return next_state, next_velocity

    def _divisors(self, summed: Summed, change: Change, role: Role) -> Array:
        touching = np.array(change.rows, np.float32) if summed.touching is None else summed.touching
        if role.merge is Merge.SUM:
            return np.ones_like(touching)
        rule = "mean" if role.merge is Merge.MEAN or summed.rows is None else self.rule
        if role.is_optimizer_state and rule == "scaled":  # growing the accumulators faster costs accuracy
            rule = "touched"
        uses = np.zeros_like(touching) if summed.uses is None else summed.uses
        return RULES[rule](touching, uses, change.rows, change.chunks)


def add_changes(changes: Sequence[Change]) -> Change:
    """Sum in the given order. Chunks without rows count for nothing."""
    changes = [change for change in changes if change.rows]
    if len(changes) < 2:
        return changes[0] if changes else Change()
    names = dict.fromkeys(name for change in changes for name in change.arrays)
    arrays = {name: _add([each.arrays[name] for each in changes if name in each.arrays]) for name in names}
    return Change(arrays, sum(each.rows for each in changes), sum(each.chunks for each in changes))


def check_state(state: State, expected: State) -> None:
    for name in sorted(state.keys() | expected.keys()):
        has, needs = (
            str(each[name].shape) if name in each else "no such array" for each in (state, expected)
        )
        if has != needs:
            raise ChunkwiseError(f"The state does not fit the model: for {name!r} it has {has}, not {needs}.")


def _check_delta(name: str, delta: Delta, state: State) -> None:
    if name not in state:
        raise ChunkwiseError(f"A chunk changed {name!r}, but the state has only {', '.join(state)}.")
    shape = state[name].shape
    needs = shape if delta.rows is None else (len(delta.rows), *shape[1:])
    is_outside = (
        delta.rows is not None and len(delta.rows) and not 0 <= delta.rows[0] <= delta.rows[-1] < shape[0]
    )
    if delta.values.shape != needs or is_outside:
        raise ChunkwiseError(
            f"A chunk's change of {name!r}, of shape {delta.values.shape}, does not fit the state's {shape}."
        )


def _add(parts: list[Summed]) -> Summed:
    sparse = [(part, part.rows) for part in parts if part.rows is not None]
    if not sparse:
        return Summed(np.sum([part.weight * part.values for part in parts], axis=0), None, 1.0, None)
    if len(sparse) < len(parts):
        raise ChunkwiseError("A learner must change an array by rows in every chunk, or in none.")
    slots = np.zeros(1 + max(int(rows.max(initial=0)) for _, rows in sparse), np.int32)
    for _, rows in sparse:
        _mark(rows, slots)
    union = _number_marked(slots)
    values = np.zeros((len(union), *parts[0].values.shape[1:]), parts[0].values.dtype)
    touching, uses = np.zeros((2, len(union)), np.float32)
    for part, rows in sparse:
        assert part.touching is not None
        targets, weight = slots.take(rows), np.full(1, part.weight, values.dtype)
        _add_rows(as_table(values), targets, as_table(part.values), weight)
        for total, own in ((touching, part.touching), (uses, part.uses)):
            if own is not None:
                _add_rows(as_table(total), targets, as_table(own), np.ones(1, np.float32))
    return Summed(values, union, 1.0, touching, None if parts[0].uses is None else uses)


@compiled
def _mark(rows: Array, slots: Array) -> None:
    for row in rows:
        slots[np.uint64(row)] = 1


@compiled
def _number_marked(slots: Array) -> Array:
    """The marked rows. Each mark is replaced by its row's position among them."""
    marked, count = np.empty(len(slots) + 1, np.int32), 0
    for row in range(len(slots)):
        marked[np.uint64(count)] = row
        slots[row], count = count, count + slots[row]
    return marked[:count].copy()


@compiled
def _add_rows(table: Array, rows: Array, values: Array, factors: Array) -> None:
    """With a factor for each row, or one for all."""
    for index in range(len(rows)):
        row, factor = np.uint64(rows[index]), factors[index if len(factors) > 1 else 0]
        if table.shape[1] == 1:
            table[row, 0] += factor * values[index, 0]
        else:
            for column in range(table.shape[1]):
                table[row, column] += factor * values[index, column]
