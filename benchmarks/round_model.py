"""The cost model of a round, as docs/cluster.md states it."""

from collections.abc import Callable
from typing import NamedTuple

from chunkwise.pipeline.training.rounds import FAN_IN

STATE_BYTES, CHANGE_BYTES = 8, 20  # of a feature, with two labels


class Costs(NamedTuple):
    """In seconds."""

    row: float  # to train on
    step: float  # what a local step takes without any rows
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


def estimate(
    costs: Costs, touched: Callable[[int], float], features: int, chunks: int, workers: int, rows: int
) -> Estimate:
    """`touched` gives the distinct features of so many rows, and each chunk trains on `rows`."""
    training = -(-chunks // workers) * (costs.step + rows * costs.row)
    merging = costs.applied * touched(chunks * rows)
    moved = (workers - 1) * features * STATE_BYTES  # all from the worker that made the state
    tasks, hops, changes = chunks + 1, 1, chunks
    while changes > 1:
        group, sums, size = min(changes, FAN_IN), -(-changes // FAN_IN), touched(chunks // changes * rows)
        turns, holders = -(-sums // workers), min(max(workers / sums, 1), group)
        merging += turns * group * size * costs.summed
        moved += turns * (group - group / holders) * size * CHANGE_BYTES
        tasks, hops, changes = tasks + sums, hops + 1, sums
    return Estimate(training, merging, moved * costs.byte, tasks * costs.task + hops * costs.hop)
