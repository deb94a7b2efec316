"""The tasks of a round: a local step for each chunk, sums of changes, and an outer step for each shard.

Any of them may run again, anywhere, with the same result. `graph.py` ties them together.
"""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from chunkwise.pipeline.cluster.executor import InProcess, reduce_tree, task_site
from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.features.chunks import BlockAddress
from chunkwise.pipeline.models.averaging.changes import Change, add_changes
from chunkwise.pipeline.models.averaging.outer_step import Averaging
from chunkwise.pipeline.models.averaging.positions import Position, Start
from chunkwise.pipeline.models.averaging.protocol import Deriving, Learner, Piece, Sparse, Step
from chunkwise.pipeline.models.averaging.sampler import Sampler
from chunkwise.pipeline.models.averaging.stripes import Excerpt, Narrowed, rows_used
from chunkwise.pipeline.models.blocks import Block
from chunkwise.pipeline.models.history import ChunkRecord, OuterStepRecord, ShardReport

FAN_IN = 4  # Changing this changes the weights, because another tree of sums rounds differently.
# A round's record counts the transfers of these tasks' results, and not those of the steps before training.
_COUNTED = ("local-step", "sum-changes", "outer-step", "open-state", "pass-state", "shard-")

Planned = Sequence[tuple[BlockAddress, Array]]  # some blocks, and the rows to take from each


@dataclass(frozen=True)
class Setup:
    """What every task of a run needs."""

    learner: Learner
    load_block: Callable[[Any], Block]
    sampler: Sampler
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

    def planned(self, setup: Setup, chunk: int, blocks: Sequence[BlockAddress]) -> Planned:
        return list(setup.sampler.rows(blocks, self.epoch, chunk, self.minibatches))


@dataclass(frozen=True)
class _Partial:
    change: Change
    chunks: list[ChunkRecord] = field(default_factory=list)
    seconds: float = 0.0  # spent summing
    traffic: Counter[str] = field(default_factory=Counter)

    def __sizeof__(self) -> int:
        return self.change.nbytes


class _Whole:
    """Does for a state in one shard what `Narrowed` does for excerpts."""

    def __init__(self, start: Start) -> None:
        self.state = start.open().state

    def renumbered(self, piece: Piece) -> Piece:
        return piece

    def by_stripe(self, change: Change) -> list[Change]:
        return [change]


def view_of(learner: Learner, sources: Sequence[Any]) -> _Whole | Narrowed:
    """`sources` are either one whole position, or an excerpt of each shard."""
    if len(sources) == 1:
        return _Whole(sources[0])
    assert isinstance(learner, Sparse)
    return Narrowed(learner, sources)


class _Pieces(Sequence[Piece]):
    """Opens each block only when it is reached, so that a step can cover more rows than fit in memory."""

    def __init__(self, planned: Planned, setup: Setup, view: _Whole | Narrowed) -> None:
        self._planned, self._load_block, self._view = planned, setup.load_block, view
        self.rows, self.seconds = sum(len(rows) for _, rows in planned), 0.0

    def __len__(self) -> int:
        return len(self._planned)

    def __getitem__(self, number: Any) -> Any:
        (address, rows), began = self._planned[number], time.perf_counter()
        piece = self._view.renumbered(Piece(self._load_block(address.location), rows))
        self.seconds += time.perf_counter() - began
        return piece


def rows_needed(setup: Setup, shards: int, plans: Sequence[Callable[[], Planned]]) -> list[list[Array]]:
    """Return, for each shard, the rows of it that each plan uses."""
    assert isinstance(setup.learner, Sparse)
    steps = ((Piece(setup.load_block(block.location), rows) for block, rows in plan()) for plan in plans)
    used = [rows_used(pieces, setup.learner.features, shards) for pieces in steps]
    return [list(own) for own in zip(*used, strict=True)]


def excerpt(learner: Sparse, shard: Position, needed: Sequence[Array], plan: int) -> Excerpt:
    return Excerpt.of(learner, shard.state, needed[plan])


def local_step(
    setup: Setup, chunk: int, blocks: Sequence[BlockAddress], round: Round, *sources: Start | Excerpt
) -> _Partial | list[_Partial]:
    """Return the chunk's change, or with several shards its change of each."""
    site, began, clock = task_site.get(), time.time(), time.perf_counter()
    sampler, learner, (fetch_seconds, traffic) = setup.sampler, setup.learner, _fetched()
    view = view_of(learner, sources)
    opened = time.perf_counter()
    pieces = _Pieces(round.planned(setup, chunk, blocks), setup, view)
    loaded = time.perf_counter()
    change, loss = Change(), None
    if rows := pieces.rows:
        seed = (sampler.seed, round.epoch, chunk, round.minibatches.start)
        step = Step(sampler.batch_size or rows, round.rate_factor, seed)
        deltas, total_loss = learner.local_step(view.state, pieces, step)
        change, loss = setup.averaging.change_of(deltas, rows, view.state, learner.roles), total_loss / rows
    first, *others = map(_Partial, view.by_stripe(change))
    record = ChunkRecord(
        chunk=chunk,
        worker=site.worker,
        rows=rows,
        loss=loss,
        started=began - fetch_seconds,
        fetch_seconds=fetch_seconds + opened - clock,
        load_seconds=loaded - opened + pieces.seconds,
        fit_seconds=time.perf_counter() - loaded - pieces.seconds,
        change_bytes=change.nbytes,
        state_bytes=sum(array.nbytes for array in view.state.values()),
    )
    first = replace(first, chunks=[record], traffic=traffic)
    return [first, *others] if others else first


def sum_changes(*parts: _Partial) -> _Partial:
    clock, (seconds, traffic) = time.perf_counter(), _fetched()
    change = add_changes([part.change for part in parts])
    seconds += time.perf_counter() - clock + sum(part.seconds for part in parts)
    for part in parts:
        traffic.update(part.traffic)
    return _Partial(change, [record for part in parts for record in part.chunks], seconds, traffic)


def outer_step(setup: Setup, start: Start, round: Round, *parts: _Partial) -> Position:
    """A shard's owner sums the chunks in the tree that the workers form for a whole state, and so the number
    of shards cannot change the weights."""
    began, (fetch_seconds, traffic) = time.time(), _fetched()
    total = sum_changes(*reduce_tree(InProcess(), "sum-changes", sum_changes, parts, FAN_IN))
    clock, before = time.perf_counter(), start.open()
    state, velocity = setup.averaging.outer_step(
        before.state, before.velocity, total.change, setup.learner.roles, round.most_delay
    )
    if isinstance(setup.learner, Deriving):
        state = setup.learner.derive(state, round.rate_factor)
    seconds = fetch_seconds + total.seconds + time.perf_counter() - clock
    own = OuterStepRecord(task_site.get().worker, began - fetch_seconds, fetch_seconds + time.time() - began)
    return Position(state, velocity, ShardReport(total.chunks, own, seconds, traffic + total.traffic))


def _fetched() -> tuple[float, Counter[str]]:
    """Return how long this worker has fetched since it was last asked, and the bytes at both ends."""
    site, seconds, traffic = task_site.get(), 0.0, Counter[str]()
    for transfer in site.new_transfers(_COUNTED):
        seconds += transfer.seconds
        traffic.update({site.worker: transfer.size, transfer.sender: transfer.size})
    return seconds, traffic
