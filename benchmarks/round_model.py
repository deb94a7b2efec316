"""The cost model of a round, as docs/benchmarks.md describes it."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from chunkwise.pipeline.models.averaging.graph import COPIES
from chunkwise.pipeline.models.averaging.rounds import FAN_IN

# A feature has these bytes, with two labels. For an excerpt, its number travels there and back.
STATE_BYTES, EXCERPT_BYTES, CHANGE_BYTES = 8, 16, 20


class Costs(NamedTuple):
    """In seconds."""

    row: float  # to train on
    held: float  # a feature of the state that a local step holds
    summed: float  # a feature of a change, in a sum
    applied: float  # a feature of the last sum, in the outer step
    byte: float  # between two workers
    task: float  # of the client's, the scheduler's and a worker's attention
    hop: float  # from the end of a task to the start of one that waited for it


class Estimate(NamedTuple):
    """In seconds."""

    training: float
    merging: float
    transfers: float
    scheduling: float


class Shape(NamedTuple):
    """What a round is made of."""

    touched: Callable[[int], float]  # the distinct features of so many rows
    features: int
    rows: int  # in a local step
    chunks: int
    workers: int
    shards: int = 1

    def levels(self) -> Iterator[tuple[int, int, float]]:
        """For each level of the tree, yield its sums, the changes in a sum, and the features of a change."""
        changes = self.chunks
        while changes > 1:
            sums = -(-changes // FAN_IN)
            yield sums, min(changes, FAN_IN), self.touched(self.chunks // changes * self.rows)
            changes = sums

    def turns(self, tasks: int) -> int:
        return -(-tasks // self.workers)

    @property
    def relays(self) -> list[int]:
        """Count, level by level, the tasks that hand a whole state on."""
        return [-(-self.chunks // COPIES**level) for level in range(1, 9) if COPIES**level < self.chunks]

    @property
    def all_bytes(self) -> float:
        """Return what all workers send together, if each has a chunk."""
        if self.shards > 1:
            return self.chunks * self.touched(self.rows) * (EXCERPT_BYTES + CHANGE_BYTES)
        changes = sum(sums * (group - 1) * size for sums, group, size in self.levels())
        return (self.workers - 1) * self.features * STATE_BYTES + changes * CHANGE_BYTES

    @property
    def busiest_bytes(self) -> float:
        if self.shards > 1:
            own = self.touched(self.rows) * (EXCERPT_BYTES + CHANGE_BYTES) * (1 - 1 / self.workers)
            return own * (self.turns(self.chunks) + self.turns(self.shards) * self.chunks / self.shards)
        takers = [min(self.workers, count) for count in (self.chunks, *self.relays, 1)]
        copies = sum(math.ceil(many / few) - 1 for many, few in itertools.pairwise(takers))
        moved = float(copies * self.features * STATE_BYTES)
        for sums, group, size in self.levels():
            holders = min(max(self.workers / sums, 1), group)
            moved += self.turns(sums) * (group - group / holders) * size * CHANGE_BYTES
        return moved


def estimate(costs: Costs, shape: Shape) -> Estimate:
    chunks, shards, levels = shape.chunks, shape.shards, list(shape.levels())
    applied = costs.applied * shape.touched(chunks * shape.rows)
    if shards > 1:
        held, tasks, hops = shape.touched(shape.rows), 2 * chunks * shards + chunks + 2 * shards, 4
        summed = sum(sums * group * size for sums, group, size in levels)
        merging = shape.turns(shards) * (summed * costs.summed + applied) / shards
    else:
        tasks = chunks + 1 + sum(sums for sums, _, _ in levels) + sum(shape.relays)
        held, hops = shape.features, 1 + len(levels) + len(shape.relays)
        merging = (
            applied + sum(shape.turns(sums) * group * size for sums, group, size in levels) * costs.summed
        )
    training = shape.turns(chunks) * (held * costs.held + shape.rows * costs.row)
    return Estimate(
        training, merging, shape.busiest_bytes * costs.byte, tasks * costs.task + hops * costs.hop
    )


def seconds_on(cores: int, costs: Costs, shape: Shape) -> float:
    """Return a round's time where many workers share few cores, so that all of their work counts."""
    if shape.workers <= cores:
        return sum(estimate(costs, shape))
    alone = estimate(costs, shape._replace(workers=1))
    # Each byte takes the time of both ends, which `costs.byte` has measured side by side.
    work = alone.training + alone.merging + 2 * shape.all_bytes * costs.byte
    return work / cores + alone.scheduling
