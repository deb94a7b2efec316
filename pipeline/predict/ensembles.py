"""An ensemble's logits are the weighted sum of its models' logits."""

from collections.abc import Sequence
from typing import Protocol, cast, runtime_checkable

from msgspec import structs

from chunkwise.pipeline.core.arrays import Array, Arrays
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.predict.classifier import Encoding, ModelDescription, Predictor
from chunkwise.pipeline.predict.stored_arrays import under


@runtime_checkable
class BuildsOnFirst(Protocol):
    def logits_after(self, inputs: Inputs, earlier: Array) -> Array:
        """Return its logits, given those of the ensemble's first model."""


def members_of(description: ModelDescription, arrays: Arrays) -> list[tuple[ModelDescription, Arrays]]:
    """Return each further model as if it stood alone."""
    alone = (
        structs.replace(description, kind=each.kind, configuration=each.configuration)
        for each in description.members
    )
    return [(each, under(number, arrays)) for number, each in enumerate(alone, 1)]


class WithMembers:
    def __init__(self, first: Predictor, others: Sequence[Predictor], description: ModelDescription) -> None:
        self._first, self._factor = first, description.factor or 0.0
        self._others = [
            (each, isinstance(each, BuildsOnFirst), member.factor)
            for each, member in zip(others, description.members, strict=True)
        ]

    def logits(self, inputs: Inputs) -> Array:
        return self._sum(inputs, self._first.logits(inputs))

    def logits_and_vectors(self, inputs: Inputs) -> tuple[Array, Array | None]:
        logits, vectors = cast(Encoding, self._first).logits_and_vectors(inputs)
        return self._sum(inputs, logits), vectors

    def vectors(self, texts: Inputs) -> Array:
        return cast(Encoding, self._first).vectors(texts)

    def _sum(self, inputs: Inputs, first: Array) -> Array:
        total = self._factor * first
        for each, builds_on_first, factor in self._others:
            if builds_on_first:
                total += factor * cast(BuildsOnFirst, each).logits_after(inputs, first)
            else:
                total += factor * each.logits(inputs)
        return total
