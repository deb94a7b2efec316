"""The learner protocol, which is all that the training loop knows of a model."""

from collections.abc import Mapping, Sequence
from enum import Enum
from typing import NamedTuple, Protocol, runtime_checkable

from msgspec import Struct

from chunkwise.pipeline.core.arrays import Array, Arrays
from chunkwise.pipeline.models.blocks import Block

State = Arrays  # It holds both the weights and the optimizer's state.


class Merge(Enum):
    MEAN = "mean"  # over all chunks, weighted by their rows
    TOUCHED = "touched"  # row by row of the array, by the run's averaging rule
    SUM = "sum"
    KEEP = "keep"  # changes are dropped


class Role(NamedTuple):
    merge: Merge
    is_optimizer_state: bool = False
    is_statistic: bool = False  # It is measured and not learned, so outer momentum must not move it.
    only_grows: bool = False  # If so, a delayed change cannot make it swing, and needs no damping.


class Delta(NamedTuple):
    """Values to add to an array. `rows` must be distinct and ascending. None means the whole array."""

    values: Array
    rows: Array | None = None
    uses: Array | None = None  # for each of `rows`, how many training rows used it


class Piece(NamedTuple):
    """Some rows of a block, in training order. Every `batch_size` rows make one minibatch."""

    block: Block
    rows: Array


class Step(NamedTuple):
    batch_size: int
    rate_factor: float  # The learning rate is multiplied by this.
    seed: tuple[int, ...]  # It differs by chunk and round, and seeds dropout and the like.


class LocalResult(NamedTuple):
    deltas: Mapping[str, Delta]
    loss: float  # It is the sum of each row's loss just before training on that row.


class Learner(Protocol):
    """The methods must be pure. They must not change their arguments, which other tasks may share."""

    @property
    def roles(self) -> Mapping[str, Role]: ...

    def initial_state(self) -> State: ...

    def local_step(self, state: State, pieces: Sequence[Piece], step: Step) -> LocalResult: ...

    def logits(self, state: State, block: Block) -> Array:
        """Return an array of shape (rows, labels)."""


class Symptoms(Struct, frozen=True):
    gradient: float  # its length
    memorised: float  # the share of a small batch that the learner can learn by heart


@runtime_checkable
class MayGetStuck(Protocol):
    """A learner that can fail to learn even from good data. Training stops if it stays at chance."""

    def symptoms(self, state: State, block: Block) -> Symptoms: ...


@runtime_checkable
class Deriving(Protocol):
    """A learner whose weights are worked out from other arrays, once the chunks' changes are merged."""

    def derive(self, state: State, rate_factor: float) -> State: ...


@runtime_checkable
class Sparse(Protocol):
    """A learner whose state can be sharded. Its blocks name their features in `offsets` and `columns`.

    Its methods must accept a state with any number of features, and treat all features alike. They should
    release the GIL, because the chunks of a small run share one process.
    """

    @property
    def features(self) -> int: ...

    @property
    def feature_arrays(self) -> Sequence[str]:
        """Name the arrays that have a row for each feature. Others must be as new after every round."""

    def initial_rows(self, features: int) -> State:
        """Return the initial state, as if there were only this many features."""


class Schedule(NamedTuple):
    """How a model is best trained, beyond its settings."""

    rows_a_step: int = 25_000  # A chunk trains on at most this many a round, unless --average-every is given.
    real_gain: float = 0.01  # The validation loss must fall by this share to count as a gain.
    finishing_epochs: int = 2
    finishes_on_all: bool = True  # If False, the finishing epochs train on the validation rows alone.
    anneals: bool = False  # If True, the learning rate falls to 0 over the finishing epochs.
    falls_to_zero: bool = False  # If True, it does so over the other epochs.
    max_delay: int = 0  # Finishing epochs ignore this, so that weights which the delay made swing can settle.
    first_delay: int = 2  # the most before the first checkpoint, where the steps are longest
    swinging_uses: int = 300  # See `damping`. On clicks, a delayed run lagged with 30 and swung with 3,000.
    step_growth: int = 0  # in rows, for each chunk beyond the fourth

    def step_rows(self, chunks: int) -> int:
        """The cost of a round grows with its chunks. A quick learner's step must grow too, or more workers
        would only wait longer."""
        return max(self.rows_a_step, self.step_growth * (chunks - 4))
