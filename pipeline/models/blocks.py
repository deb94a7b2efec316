"""The rows of a run as a model gets them: blocks of numbers, which lie where the workers can load them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from chunkwise.pipeline.cluster.executor import Executor, run_each
from chunkwise.pipeline.core.arrays import Array, Arrays
from chunkwise.pipeline.features.chunks import BlockAddress, Chunk
from chunkwise.pipeline.features.featurizer import F
from chunkwise.pipeline.models.averaging.settings import TrainingSettings
from chunkwise.pipeline.models.held_out import HeldOut, logits_of_block
from chunkwise.pipeline.targets.losses import Loss
from chunkwise.pipeline.targets.predictions import HeldOutLogits

T = TypeVar("T")

# A block holds each row's `labels` and `weights`, its input in the featurizer's form and, for validation, its
# `keys` and any `times`. With the softmax loss, `labels` has one number for each row. With the sigmoid loss
# it is a table, and the block holds each label's `priors` too.
Block = Arrays


@dataclass(frozen=True)
class TrainingRows(Generic[F]):
    features: F  # what the featurizer found out
    folder: str  # that the featurizer wrote into
    chunks: Sequence[Chunk]
    load_block: Callable[[Any], Block]  # from its location
    labels: int
    loss: Loss
    settings: TrainingSettings
    vector_coverage: float | None = None
    earlier: HeldOutLogits | None = None  # another model's out-of-fold logits, which a model may build on

    @property
    def training(self) -> list[BlockAddress]:
        return [block for chunk in self.chunks for block in chunk.train]

    @property
    def validation(self) -> list[BlockAddress]:
        return [block for chunk in self.chunks for block in chunk.validation]

    @property
    def learns_all(self) -> bool:
        """Tell whether the final weights are to learn from every row that the blocks have."""
        return self.settings.train_on_validation or not self.validation

    def over_training_blocks(self, function: Callable[[Block], T], executor: Executor) -> list[T]:
        """Call the function on the workers. The results come in an order that no worker can change."""
        return self._over(self.training, function, executor)

    def held_out(self, logits: Callable[[Block], Array], executor: Executor) -> HeldOut | None:
        """Score the validation rows on the workers. Return None if the run trains on all rows."""
        parts = self._over(self.validation, lambda block: logits_of_block(logits(block), block), executor)
        return HeldOut.of(HeldOutLogits.join(parts), self.loss) if parts else None

    def _over(
        self, blocks: list[BlockAddress], function: Callable[[Block], T], executor: Executor
    ) -> list[T]:
        load, tasks = self.load_block, [(block.location,) for block in blocks]
        return run_each(executor, "fit-block", lambda location: function(load(location)), tasks)
