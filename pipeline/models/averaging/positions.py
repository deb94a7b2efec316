"""Where a round starts from: a state, whole or in shards, in memory or at an address."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from chunkwise.pipeline.core.arrays import Arrays
from chunkwise.pipeline.models.averaging.protocol import Learner, Sparse, State
from chunkwise.pipeline.models.history import ShardReport

# A smaller state travels whole in less time than Dask needs for the many tasks that move its excerpts.
SHARDED_BYTES = 1 << 27
_MOST_PAIRS = 1024  # A round has two tasks for each pair of a chunk and a shard.
_FEWEST_SHARDS = 4  # unless there are fewer chunks


@dataclass(frozen=True)
class Position:
    """Everything that a round starts from, and the report of the round that led here."""

    state: State
    velocity: Arrays = field(default_factory=dict)  # of the outer optimizer
    report: ShardReport | None = None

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
    features: int | None = None  # of one shard

    def open(self) -> Position:
        if self.features is None:
            return Position(self.learner.initial_state())
        assert isinstance(self.learner, Sparse)
        return Position(self.learner.initial_rows(self.features))


@dataclass(frozen=True)
class Sharded:
    """A position in shards. Each holds one stripe of the features, as `stripes.py` describes."""

    learner: Sparse
    shards: Sequence[Start]

    def open(self) -> Position:
        """Assemble the state, for the export. Training never does this."""
        state = dict(self.learner.initial_rows(self.learner.features))
        for stripe, shard in enumerate(self.shards):
            own = shard.open().state
            for name in self.learner.feature_arrays:
                state[name][stripe :: len(self.shards)] = own[name]
        return Position(state)


def shards_of(start: Start) -> Sequence[Start]:
    return start.shards if isinstance(start, Sharded) else [start]


def joined(learner: Learner, shards: Sequence[Start]) -> Start:
    if len(shards) == 1:
        return shards[0]
    assert isinstance(learner, Sparse)
    return Sharded(learner, shards)


def beginning(learner: Learner, shards: int) -> Start:
    if shards == 1:
        return Beginning(learner)
    assert isinstance(learner, Sparse)
    lengths = [len(range(stripe, learner.features, shards)) for stripe in range(shards)]
    return Sharded(learner, [Beginning(learner, length) for length in lengths])


def default_shards(learner: Learner, chunks: int) -> int:
    if not isinstance(learner, Sparse):
        return 1
    size = learner.features * sum(learner.initial_rows(1)[name].nbytes for name in learner.feature_arrays)
    return shards_for(chunks) if size >= SHARDED_BYTES else 1


def shards_for(chunks: int) -> int:
    """With a shard for each chunk, an owner handles as many bytes as a chunk, however many there are."""
    return min(chunks, max(_MOST_PAIRS // chunks, _FEWEST_SHARDS))
