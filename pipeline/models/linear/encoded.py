"""`linear` with frozen encoders: their vectors stand beside a text's words, or for an image."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from msgspec import Struct

from chunkwise.pipeline.core.arrays import Arrays
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.features.embedded import CENTRES, EmbeddedFeaturizer
from chunkwise.pipeline.features.encoders.embeddings import Embeddings
from chunkwise.pipeline.features.words import SparseFeatures
from chunkwise.pipeline.kinds.tokens import TOKENIZER_VERSION
from chunkwise.pipeline.models.base import Head
from chunkwise.pipeline.models.linear.model import Linear, text_epochs
from chunkwise.pipeline.models.protocol import State
from chunkwise.pipeline.models.settings import ModelSettings
from chunkwise.pipeline.predict.sparse import SparseConfiguration
from chunkwise.pipeline.store.array_files import map_arrays


@dataclass(frozen=True, kw_only=True)
class EncodedLinear(Linear):
    """The last rows of its weights belong to the encoders, and are exported as their heads."""

    encoders: tuple[Embeddings, ...] = ()
    encoder_weight: float = 1.0

    has_only_words = False

    def featurizer(self, rows: Rows) -> EmbeddedFeaturizer:
        return EmbeddedFeaturizer(super().featurizer(rows), self.encoders, self.encoder_weight)

    def export(
        self, features: SparseFeatures, folder: str, learner: Any, state: State
    ) -> tuple[Struct, Arrays]:
        own = state["weights"][: -sum(each.dimensions for each in self.encoders)]
        return super().export(features, folder, learner, {"weights": own})

    def heads(self, folder: str, learner: Any, state: State) -> list[Head]:
        centres, sizes = map_arrays(f"{folder}/{CENTRES}"), [each.dimensions for each in self.encoders]
        factor = EmbeddedFeaturizer(None, self.encoders, self.encoder_weight).factor
        parts = np.split(factor * state["weights"][-sum(sizes) :], np.cumsum(sizes)[:-1])
        return [
            Head(each.encoder.name, each.encoder.content(), centres[each.content_key], weights)
            for each, weights in zip(self.encoders, parts, strict=True)
        ]


@dataclass(frozen=True, kw_only=True)
class ImageLinear(EncodedLinear):
    image_size: int | None = None

    @classmethod
    def for_rows(cls, rows: Rows, settings: ModelSettings) -> Self:
        return cls().with_epochs(text_epochs(rows.counts.train), settings)

    def takes(self, setting: str) -> bool:
        return setting not in ("max_features", "char_ngrams") and super().takes(setting)

    def featurizer(self, rows: Rows) -> EmbeddedFeaturizer:
        return EmbeddedFeaturizer(None, self.encoders, self.encoder_weight)

    def export(
        self, features: SparseFeatures, folder: str, learner: Any, state: State
    ) -> tuple[Struct, Arrays]:
        return SparseConfiguration(TOKENIZER_VERSION, is_constant=True), {"weights": state["weights"][:1]}
