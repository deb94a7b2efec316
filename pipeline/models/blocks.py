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

    def over_training_blocks(self, function: Callable[[Block], T], executor: Executor) -> list[T]:
        """Call the function on the workers. The results come in an order that no worker can change."""
        return self._over([block for chunk in self.chunks for block in chunk.train], function, executor)

    def held_out(self, logits: Callable[[Block], Array], executor: Executor) -> HeldOut | None:
        """Score the validation rows on the workers. Return None if the run trains on all rows."""

        def of_block(block: Block) -> HeldOutLogits:
            return logits_of_block(logits(block), block)

        parts = self._over([block for chunk in self.chunks for block in chunk.validation], of_block, executor)
        return HeldOut.of(HeldOutLogits.join(parts), self.loss) if parts else None

    def _over(
        self, blocks: list[BlockAddress], function: Callable[[Block], T], executor: Executor
    ) -> list[T]:
        tasks = [(function, self.load_block, block.location) for block in blocks]
        return run_each(executor, "fit-block", _on_block, tasks)


def _on_block(function: Callable[[Block], T], load: Callable[[Any], Block], location: Any) -> T:
    return function(load(location))
