"""All that training, evaluation and the registry know of a model."""

from collections.abc import Mapping, Sequence
from enum import Enum
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from chunkwise.pipeline.arrays import Array, Arrays

if TYPE_CHECKING:
    from chunkwise.pipeline.executor import Executor
    from chunkwise.pipeline.features.chunks import BlockOrder
    from chunkwise.pipeline.settings import Settings
    from chunkwise.pipeline.sources.inputs import Inputs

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


class Predictor(Protocol):
    def logits(self, texts: "Inputs") -> Array:
        """Shape (rows, labels). Safe to call from several threads."""


@runtime_checkable
class MayGetStuck(Protocol):
    """A learner that can fail to learn what is there. A run of it that stays at chance is stopped."""

    def symptoms(self, state: State, block: Block) -> dict[str, float]:
        """The length of the `gradient`, and the share of a small batch that can be `memorised`."""


class ModelKind(Protocol):
    @property
    def anneals(self) -> bool:
        """Whether its steps stay so large that the last state is a matter of luck, unless the rate falls."""

    def defaults(self, input_kind: str, training_rows: int) -> Mapping[str, Any] | None:
        """Of each `by_model` setting that it takes. None if it does not take this kind of input."""

    def code_digest(self) -> str | None:
        """Of any code beyond ours that the weights depend on."""

    def write_blocks(self, order: "BlockOrder", settings: "Settings", executor: "Executor") -> dict[str, Any]:
        """Returns facts about the features, as JSON values: a `summary`, and whether each block
        `is_sorted` so that neighbours make good minibatches."""

    def learner(
        self, folder: str, facts: Mapping[str, Any], labels: int, settings: "Settings"
    ) -> Learner: ...

    def export(self, folder: str, learner: Any, state: State) -> tuple[dict[str, Any], Arrays]:
        """The configuration and the arrays that `predictor` needs, and nothing of the optimizer."""

    def predictor(self, configuration: Mapping[str, Any], arrays: Arrays, labels: int) -> Predictor:
        """Raises ValueError if the arrays do not fit together."""


def log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))
