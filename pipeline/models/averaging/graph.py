"""Rounds as a graph of tasks. Only small records leave the workers.

Dask moves only whole results. So for a sharded state, one small task cuts out each part that has to travel
between a chunk and a shard's owner.
"""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter, getitem, methodcaller
from typing import Any

import numpy as np

from chunkwise.pipeline.cluster.executor import Executor, Handle, reduce_tree
from chunkwise.pipeline.features.chunks import BlockAddress
from chunkwise.pipeline.models.averaging.positions import Position, Start, shards_of
from chunkwise.pipeline.models.averaging.protocol import Piece
from chunkwise.pipeline.models.averaging.rounds import (
    FAN_IN,
    Planned,
    Round,
    Setup,
    excerpt,
    local_step,
    outer_step,
    rows_needed,
    sum_changes,
    view_of,
)

COPIES = 8  # A worker hands a whole state to at most this many others, which hand it on.

Shards = Sequence[Handle]  # Each stands for a `Start`.


def opened(executor: Executor, start: Start) -> Shards:
    """Have each owner open its shard. A whole state's file is opened by each task that needs it."""
    shards = shards_of(start)
    if len(shards) == 1 and not isinstance(start, Position):
        return shards
    return for_each_shard(executor, "open-state", methodcaller("open"), shards)


def for_each_shard(
    executor: Executor, name: str, function: Callable[[Any], Any], shards: Shards
) -> list[Handle]:
    return [
        executor.submit(name, function, shard, near=_owner(number, len(shards)))
        for number, shard in enumerate(shards)
    ]


def submit_rounds(
    executor: Executor,
    setup: Setup,
    shards: Shards,
    chunks: Sequence[Sequence[BlockAddress]],
    rounds: Sequence[Round],
) -> tuple[Shards, list[list[Handle]]]:
    """Return the position after these rounds, and each round's report from each shard."""
    readers = [
        _Reader(
            executor,
            setup,
            len(shards),
            [partial(round.planned, setup, chunk, blocks) for round in rounds],
            near=chunk / len(chunks),
        )
        for chunk, blocks in enumerate(chunks)
    ]
    positions, reports = deque([shards], rounds[0].most_delay + 1), []
    for number, round in enumerate(rounds):
        starts, steps = _handed_out(executor, positions[-1 - round.delay], len(chunks)), []
        for chunk, (blocks, reader) in enumerate(zip(chunks, readers, strict=True)):
            task = (setup, chunk, blocks, round, *reader.sources(starts[chunk], number))
            steps.append(executor.submit(_named("local-step", shards), local_step, *task, near=reader.near))
        positions.append(_merged(executor, setup, positions[-1], round, steps))
        reports.append(for_each_shard(executor, "round-record", attrgetter("report"), positions[-1]))
    return positions[-1], reports


def submit_scoring(
    executor: Executor,
    name: str,
    function: Callable[..., Any],
    setup: Setup,
    shards: Shards,
    block: BlockAddress,
    near: float | None = None,
) -> Handle:
    """Return a handle for `function(logits, block)`, with the block loaded."""
    reader = _Reader(executor, setup, len(shards), [partial(_all_rows, block)], near)
    return executor.submit(name, _score, function, setup, block, *reader.sources(shards, 0), near=near)


class _Reader:
    """Gets a chunk the state for each of its plans. Which features those use does not depend on the weights,
    so the owners are told once, in advance."""

    def __init__(
        self,
        executor: Executor,
        setup: Setup,
        shards: int,
        plans: Sequence[Callable[[], Planned]],
        near: float | None,
    ) -> None:
        self._executor, self._learner, self.near = executor, setup.learner, near
        self._needed: list[Handle] = []
        if shards > 1:
            needed = executor.submit("shard-features", rows_needed, setup, shards, plans, near=near)
            self._needed = [
                executor.submit("shard-request", getitem, needed, shard, near=near) for shard in range(shards)
            ]

    def sources(self, shards: Shards, plan: int) -> Sequence[Handle]:
        if not self._needed:
            return shards
        return [
            self._executor.submit(
                "shard-excerpt", excerpt, self._learner, shard, needed, plan, near=_owner(number, len(shards))
            )
            for number, (shard, needed) in enumerate(zip(shards, self._needed, strict=True))
        ]


def _handed_out(executor: Executor, shards: Shards, takers: int, spacing: float = 0) -> list[Shards]:
    """Return a position for each taker. A whole state spreads in a tree, or one worker would send it all."""
    if len(shards) > 1 or takers <= COPIES:
        return [shards] * takers
    spacing = COPIES * (spacing or 1 / takers)
    copies = [
        [executor.submit("pass-state", methodcaller("open"), *source, near=number * spacing)]
        for number, source in enumerate(_handed_out(executor, shards, -(-takers // COPIES), spacing))
    ]
    return [copies[taker // COPIES] for taker in range(takers)]


def _merged(executor: Executor, setup: Setup, shards: Shards, round: Round, steps: list[Handle]) -> Shards:
    def changes_of(shard: int) -> Sequence[Handle]:
        if len(shards) == 1:
            return reduce_tree(executor, "sum-changes", sum_changes, steps, FAN_IN)
        return [
            executor.submit("shard-change", getitem, step, shard, near=chunk / len(steps))
            for chunk, step in enumerate(steps)
        ]

    name, count = _named("outer-step", shards), len(shards)
    return [
        executor.submit(name, outer_step, setup, shard, round, *changes_of(at), near=_owner(at, count))
        for at, shard in enumerate(shards)
    ]


def _named(name: str, shards: Shards) -> str:
    """The prefix keeps a task in place. Elsewhere, its whole result would have to come back to be cut."""
    return f"shard-{name}" if len(shards) > 1 else name


def _owner(shard: int, shards: int) -> float | None:
    """A whole state has no owner, and Dask works on it wherever the fewest bytes have to move."""
    return shard / shards if shards > 1 else None


def _all_rows(block: BlockAddress) -> Planned:
    return [(block, np.arange(block.rows))]


def _score(function: Callable[..., Any], setup: Setup, address: BlockAddress, *sources: Any) -> Any:
    view, block = view_of(setup.learner, sources), setup.load_block(address.location)
    own = view.renumbered(Piece(block, np.arange(address.rows))).block
    return function(setup.learner.logits(view.state, own), block)
