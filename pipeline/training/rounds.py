"""One round as a graph of pure tasks: a local step for each chunk, a tree of sums, and the outer step.

Any of them may run again, anywhere, with the same result. Only a small record leaves the workers.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from chunkwise.pipeline.arrays import Array, Arrays
from chunkwise.pipeline.cluster.executor import Executor, Handle, reduce_tree, task_site
from chunkwise.pipeline.features.chunks import BlockAddress
from chunkwise.pipeline.models.protocol import Block, Deriving, Learner, Piece, State, Step
from chunkwise.pipeline.training.averaging import Averaging
from chunkwise.pipeline.training.changes import Change, add_changes
from chunkwise.pipeline.training.history import ChunkRecord, OuterStepRecord, RoundRecord
from chunkwise.pipeline.training.schedule import Schedule

FAN_IN = 4  # Changing this changes the weights, because another tree of sums rounds differently.


@dataclass(frozen=True)
class Setup:
    """What every task of a run needs."""

    learner: Learner
    load_block: Callable[[Any], Block]
    schedule: Schedule
    averaging: Averaging = field(default_factory=Averaging)


@dataclass(frozen=True)
class Round:
    epoch: int
    minibatches: range
    rate_factor: float
    delay: int = 0  # The chunks start from a state that is this many rounds older than the latest.
    most_delay: int = 0  # among the rounds between two checkpoints
    number: int = 1
    rounds: int = 1  # in this epoch
    is_finishing: bool = False


@dataclass(frozen=True)
class Position:
    """Everything that a round starts from, and the record of the round that led here."""

    state: State
    velocity: Arrays = field(default_factory=dict)  # of the outer optimizer
    record: RoundRecord | None = None

    def open(self) -> "Position":
        return self

    def __sizeof__(self) -> int:  # Dask uses this to place and spill results.
        return sum(array.nbytes for arrays in (self.state, self.velocity) for array in arrays.values())


class Start(Protocol):
    """A position, or the address of one."""

    def open(self) -> Position: ...


@dataclass(frozen=True)
class Beginning:
    learner: Learner

    def open(self) -> Position:
        return Position(self.learner.initial_state())


@dataclass(frozen=True)
class _Partial:
    change: Change
    chunks: list[ChunkRecord]
    seconds: float = 0.0  # spent summing
    bytes_moved: int = 0

    def __sizeof__(self) -> int:
        return self.change.nbytes


class _Pieces(Sequence[Piece]):
    """Opens each block only when it is reached, so that a step can cover more rows than fit in memory."""

    def __init__(self, planned: list[tuple[BlockAddress, Array]], load_block: Callable[[Any], Block]) -> None:
        self._planned, self._load_block = planned, load_block
        self.rows, self.seconds = sum(len(rows) for _, rows in planned), 0.0

    def __len__(self) -> int:
        return len(self._planned)

    def __getitem__(self, number: Any) -> Any:
        (address, rows), began = self._planned[number], time.perf_counter()
        block = self._load_block(address.location)
        self.seconds += time.perf_counter() - began
        return Piece(block, rows)


def submit_round(
    executor: Executor,
    setup: Setup,
    positions: Sequence[Handle],
    chunks: Sequence[Sequence[BlockAddress]],
    round: Round,
) -> tuple[Handle, Handle]:
    """Return handles for the position that follows the last of `positions`, and for the round's record."""
    start = positions[-1 - round.delay]
    steps = [
        executor.submit(
            "local-step", _local_step, setup, start, number, blocks, round, near=number / len(chunks)
        )
        for number, blocks in enumerate(chunks)
    ]
    sums = reduce_tree(executor, "sum-changes", _sum, steps, FAN_IN)
    position = executor.submit("outer-step", _outer_step, setup, positions[-1], round, *sums)
    return position, executor.submit("round-record", _record_of, position)


def _local_step(
    setup: Setup, start: Start, chunk: int, blocks: Sequence[BlockAddress], round: Round
) -> _Partial:
    site, began, clock = task_site.get(), time.time(), time.perf_counter()
    state = start.open().state
    opened = time.perf_counter()
    schedule, learner = setup.schedule, setup.learner
    pieces = _Pieces(list(schedule.rows(blocks, round.epoch, chunk, round.minibatches)), setup.load_block)
    loaded = time.perf_counter()
    change, loss = Change(), None
    if rows := pieces.rows:
        seed = (schedule.seed, round.epoch, chunk, round.minibatches.start)
        result = learner.local_step(state, pieces, Step(schedule.batch_size or rows, round.rate_factor, seed))
        change, loss = (
            setup.averaging.change_of(result.deltas, rows, state, learner.roles),
            result.loss / rows,
        )
    record = ChunkRecord(
        chunk=chunk,
        worker=site.worker,
        rows=rows,
        loss=loss,
        started=began - site.fetch_seconds,
        fetch_seconds=site.fetch_seconds + opened - clock,
        load_seconds=loaded - opened + pieces.seconds,
        fit_seconds=time.perf_counter() - loaded - pieces.seconds,
        change_bytes=change.nbytes,
    )
    return _Partial(change, [record], bytes_moved=site.fetch_bytes)


def _sum(*parts: _Partial) -> _Partial:
    site, clock = task_site.get(), time.perf_counter()
    change = add_changes([part.change for part in parts])
    seconds = site.fetch_seconds + time.perf_counter() - clock + sum(part.seconds for part in parts)
    chunks = [record for part in parts for record in part.chunks]
    return _Partial(change, chunks, seconds, site.fetch_bytes + sum(part.bytes_moved for part in parts))


def _outer_step(setup: Setup, start: Start, round: Round, *parts: _Partial) -> Position:
    site, began = task_site.get(), time.time()
    total = _sum(*parts)
    clock, before = time.perf_counter(), start.open()
    state, velocity = setup.averaging.outer_step(
        before.state, before.velocity, total.change, setup.learner.roles, round.most_delay
    )
    if isinstance(setup.learner, Deriving):
        state = setup.learner.derive(state, round.rate_factor)
    loss = sum(each.loss * each.rows for each in total.chunks if each.loss is not None)
    record = RoundRecord(
        epoch=round.epoch,
        round=round.number,
        rounds=round.rounds,
        finishing=round.is_finishing,
        rows=total.change.rows,
        delay=round.delay,
        loss=loss / total.change.rows,
        averaging_seconds=total.seconds + time.perf_counter() - clock,
        bytes_moved=total.bytes_moved,
        chunks=total.chunks,
        outer_step=OuterStepRecord(
            site.worker, began - site.fetch_seconds, site.fetch_seconds + time.time() - began
        ),
    )
    return Position(state, velocity, record)


def _record_of(position: Position) -> RoundRecord | None:
    return position.record
