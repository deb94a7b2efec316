"""The learner protocol, which is all that the training loop knows of a model."""

from collections.abc import Mapping, Sequence
from enum import Enum
from typing import NamedTuple, Protocol, runtime_checkable

from msgspec import Struct

from chunkwise.pipeline.arrays import Array, Arrays

State = Arrays  # weights and optimizer state alike
Block = Arrays  # `labels` and `weights`, one a row, and the inputs in whatever form the learner likes


class Merge(Enum):
    MEAN = "mean"  # over all chunks, weighted by their rows
    TOUCHED = "touched"  # row by row of the array, by the run's averaging rule
    SUM = "sum"
    KEEP = "keep"  # changes are dropped


class Role(NamedTuple):
    merge: Merge
    is_optimizer_state: bool = False
    is_statistic: bool = False  # measured and not learned, so no momentum may carry it further
    only_grows: bool = False  # so a change that comes late cannot make it swing


class Delta(NamedTuple):
    """What to add to an array: to these distinct, ascending rows of it, or to all of it."""

    values: Array
    rows: Array | None = None
    uses: Array | None = None  # for each of `rows`, how many training rows used it


class Piece(NamedTuple):
    """Rows of a block in the order to train on them. Each `batch_size` of them make a minibatch."""

    block: Block
    rows: Array


class Step(NamedTuple):
    batch_size: int
    rate_factor: float  # the decay so far
    seed: tuple[int, ...]  # of this chunk in this round, for dropout and the like


class LocalResult(NamedTuple):
    deltas: Mapping[str, Delta]
    loss: float  # summed over the rows, each as it was met


class Learner(Protocol):
    """Pure functions of their arguments, which may be shared with other tasks and must not be changed."""

    @property
    def roles(self) -> Mapping[str, Role]: ...

    def initial_state(self) -> State: ...

    def local_step(self, state: State, pieces: Sequence[Piece], step: Step) -> LocalResult: ...

    def logits(self, state: State, block: Block) -> Array:
        """Shape (rows, labels)."""


class Symptoms(Struct, frozen=True):
    gradient: float  # its length
    memorised: float  # the share of a small batch that the learner can learn by heart


@runtime_checkable
class MayGetStuck(Protocol):
    """A learner that can fail to learn what is there. A run of it that stays at chance is stopped."""

    def symptoms(self, state: State, block: Block) -> Symptoms: ...


@runtime_checkable
class Deriving(Protocol):
    """A learner whose weights are worked out from other arrays, once the chunks' changes are merged."""

    def derive(self, state: State, rate_factor: float) -> State: ...


class Pace(NamedTuple):
    """How a model is best trained, beyond its settings."""

    rows_a_step: int = 25_000  # at most, unless --average-every says otherwise
    real_gain: float = 0.01  # of the validation loss
    finishing_epochs: int = 2
    finishes_on_all: bool = True  # else on the validation rows alone
    anneals: bool = False  # whether the rate falls to 0 over the finish
    max_delay: int = 0  # The finish is never delayed, because it has to settle what the delays left swinging.
