"""The outer step, which makes the next state from the chunks' summed changes, and its averaging rules.

Each rule works feature by feature, so it gives the same on any part of the state.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from chunkwise.pipeline.core.arrays import Array, Arrays, as_table
from chunkwise.pipeline.core.errors import ChunkwiseError
from chunkwise.pipeline.models.averaging.changes import Change, Summed, Touched, add_rows
from chunkwise.pipeline.models.averaging.protocol import Delta, Merge, Role, Schedule, State
from chunkwise.pipeline.models.averaging.settings import Rule, TrainingSettings

# A feature that a chunk's step uses far more often than this has all but settled within that step.
SETTLING_USES = 30
MOST_SETTLED_FACTOR = 1.5  # At 2 or more, each overshoot would be larger than the last.
# These three were chosen with 128 chunks, on held-out training rows of texts and clicks.
_FEW_CHUNKS, _MOST_BOOST, _BOOSTED_USES = 8, 2.0, 3


@dataclass(frozen=True)
class Averaging:
    rule: Rule = TrainingSettings.averaging
    outer_momentum: float = 0.0
    reset_optimizer: bool = False
    swinging_uses: int = Schedule().swinging_uses

    def change_of(
        self, deltas: Mapping[str, Delta], rows: int, state: State, roles: Mapping[str, Role]
    ) -> Change:
        """Check one chunk's deltas against the state, and make them ready to be summed."""
        arrays = {}
        distinct = {id(each.rows): each.rows for each in deltas.values() if each.rows is not None}
        touched = {key: Touched(own, np.full(len(own), rows, np.float32)) for key, own in distinct.items()}
        for name, delta in deltas.items():
            _check_delta(name, delta, state)
            merge, is_optimizer_state, *_ = roles[name]
            if merge is not Merge.KEEP and not (is_optimizer_state and self.reset_optimizer):
                weight = 1.0 if merge is Merge.SUM else rows
                values = delta.values
                if delta.rows is not None:
                    values = np.ascontiguousarray(values, state[name].dtype)
                arrays[name] = Summed(values, weight, touched.get(id(delta.rows)), delta.uses)
        return Change(arrays, rows, 1)

    def outer_step(
        self, state: State, velocity: Arrays, change: Change, roles: Mapping[str, Role], delay: int = 0
    ) -> tuple[State, Arrays]:
        """Return the next state and outer velocity, and leave the given ones as they are. This round and
        those around it started from states up to `delay` rounds old."""
        next_state, next_velocity = dict(state), dict(velocity)
        for name, summed in change.arrays.items():
            role = roles[name]
            factors = summed.weight / self._divisors(summed, change, role)
            if delay and not (role.only_grows or role.merge is Merge.SUM):
                factors = factors / damping(summed.uses, change.chunks, delay, self.swinging_uses)
            is_learned = not (role.is_optimizer_state or role.is_statistic or role.merge is Merge.SUM)
            has_momentum = self.outer_momentum and is_learned
            moved = np.zeros_like(state[name]) if has_momentum else state[name]
            if summed.touched is None:
                moved = np.asarray(moved + (factors * summed.values).astype(moved.dtype))
            else:
                moved = moved.copy()
                add_rows(
                    as_table(moved), summed.touched.rows, as_table(summed.values), factors.astype(moved.dtype)
                )
            if has_momentum:  # This is Nesterov momentum.
                next_velocity[name] = self.outer_momentum * velocity.get(name, 0.0) + moved
                moved += state[name] + self.outer_momentum * next_velocity[name]
            next_state[name] = moved
        return next_state, next_velocity

    def _divisors(self, summed: Summed, change: Change, role: Role) -> Array:
        touching = np.array(change.rows, np.float32) if summed.touched is None else summed.touched.by
        if role.merge is Merge.SUM:
            return np.ones_like(touching)
        rule: Rule = "mean" if role.merge is Merge.MEAN or summed.touched is None else self.rule
        if role.is_optimizer_state and rule == "scaled":  # Scaling the accumulators up costs accuracy.
            rule = "touched"
        uses = np.zeros_like(touching) if summed.uses is None else summed.uses
        return RULES[rule](touching, uses, change.rows, change.chunks)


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
    shape, rows = state[name].shape, delta.rows
    needs = shape if rows is None else (len(rows), *shape[1:])
    is_outside = rows is not None and len(rows) and not 0 <= rows[0] <= rows[-1] < shape[0]
    if delta.values.shape != needs or is_outside:
        raise ChunkwiseError(
            f"A chunk's change of {name!r}, of shape {delta.values.shape}, does not fit the state's {shape}."
        )


def _scaled(touching: Array, uses: Array, rows: int, chunks: int) -> Array:
    """Move a rare feature sqrt(m) times the mean of m chunks' changes, as AdaGrad would on their rows in
    turn. A settled feature gets a smaller factor, or it would overshoot further in every round."""
    root = np.sqrt(np.maximum(touching * chunks / rows, 1))
    if chunks > _FEW_CHUNKS:
        root = root * _boost(root, uses / chunks)
    settled = np.minimum(root, MOST_SETTLED_FACTOR)
    return np.asarray(touching / (settled + (root - settled) / (1 + uses / chunks / SETTLING_USES)))


def _boost(root: Array, uses_a_chunk: Array) -> Array:
    """AdaGrad's first steps on a feature hardly shrink. So where many chunks take only a step or two each,
    their changes nearly add up, and the root falls short. A learner that counts no uses gets no boost."""
    most = np.clip(root / math.sqrt(_FEW_CHUNKS), 1, _MOST_BOOST)
    return np.asarray(1 + (most - 1) * (uses_a_chunk > 0) / (1 + uses_a_chunk / _BOOSTED_USES))


def damping(uses: Array | None, chunks: int, delay: int, swinging_uses: int) -> Array:
    """Return what a delayed change is divided by. Delayed rounds all correct the same error of a settled
    feature, which swings ever further from a factor of about pi / (2 delay + 1) on. Stay at half of that."""
    settled = 1.0 if uses is None else uses / (uses + chunks * swinging_uses)
    return np.asarray(1 + 2 * delay * settled, np.float32)


# A rule returns the divisor for the row-weighted sum of a feature's changes. It gets the training rows of the
# chunks that touched it, the rows that used it, the rows of all chunks, and the number of chunks with rows.
RULES: dict[Rule, Callable[[Array, Array, int, int], Array]] = {
    "mean": lambda touching, uses, rows, chunks: np.full_like(touching, rows),
    "touched": lambda touching, uses, rows, chunks: touching,
    "scaled": _scaled,
}
