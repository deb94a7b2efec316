"""A head is the linear layer on top of an encoder. A model's logits are its own plus those of its heads."""

from collections.abc import Mapping, Sequence

import numpy as np

from chunkwise.pipeline.core.arrays import Array, Arrays
from chunkwise.pipeline.core.environment import usable_cores
from chunkwise.pipeline.kinds.encoder import Embedder, Encoder, unit_length
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.kinds.word_features import dense_rows
from chunkwise.pipeline.predict.classifier import ModelDescription, Predictor
from chunkwise.pipeline.predict.linear import sparse_logits
from chunkwise.pipeline.predict.sparse import width_of
from chunkwise.pipeline.predict.stored_arrays import checked

_MOST_THREADS = 4


def head_arrays(digest: str, centre: Array, weights: Array) -> dict[str, Array]:
    """The names hold the encoder's digest, so the model's `weights_sha256` covers the encoder too."""
    return {f"{digest}/centre": centre.astype(np.float32), f"{digest}/weights": weights.astype(np.float32)}


def centred(vectors: Array, centre: Array) -> Array:
    """An encoder's vectors all lean one way. What is left without that tells the labels apart better."""
    return unit_length(vectors - centre)


def _checked_head(
    arrays: Arrays, digest: str, embedder: Embedder, width: int
) -> tuple[Embedder, Array, Array]:
    # Any other embedder stands in for an encoder in the very run that made these arrays.
    dimensions = embedder.dimensions() if isinstance(embedder, Encoder) else None
    centre = checked(arrays, f"{digest}/centre", np.float32, dimensions)
    return embedder, centre, checked(arrays, f"{digest}/weights", np.float32, len(centre), width)


class WithHeads:
    def __init__(
        self, own: Predictor, description: ModelDescription, arrays: Arrays, embedders: Mapping[str, Embedder]
    ) -> None:
        self._own, self._kind = own, description.columns.kind
        self._heads: Sequence[tuple[Embedder, Array, Array]] = [
            _checked_head(arrays, each.digest, embedders[each.digest], width_of(description))
            for each in description.encoders
        ]
        self._threads = min(usable_cores(), _MOST_THREADS)

    def logits(self, inputs: Inputs) -> Array:
        return self.logits_and_vectors(inputs)[0]

    def vectors(self, texts: Inputs) -> Array:
        embedder, centre, _ = self._heads[0]
        return centred(embedder.embed(texts, self._threads), centre)

    def logits_and_vectors(self, inputs: Inputs) -> tuple[Array, Array]:
        logits, vectors = self._own.logits(inputs), []
        read = self._kind.for_encoder(inputs)
        for embedder, centre, weights in self._heads:
            vectors.append(centred(embedder.embed(read, self._threads), centre))
            # A matrix product would round differently for one row than for many.
            logits += sparse_logits(*dense_rows(vectors[-1]), weights)
        return logits, vectors[0]
