"""`transformer`: a pretrained encoder, fine-tuned together with a head. It is served like a frozen one."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from msgspec import Struct

from chunkwise.pipeline.core.arrays import Arrays
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.features.encoders.preparing import TrainableEncoder
from chunkwise.pipeline.features.featurizer import Features
from chunkwise.pipeline.features.subwords import SAMPLE, SubwordFeaturizer
from chunkwise.pipeline.kinds.tokens import TOKENIZER_VERSION
from chunkwise.pipeline.models.averaging.model import AveragedModel
from chunkwise.pipeline.models.averaging.protocol import Schedule, State
from chunkwise.pipeline.models.base import EncoderUse, Head
from chunkwise.pipeline.models.blocks import TrainingRows
from chunkwise.pipeline.models.settings import ALL, NETWORK_BATCH_SIZE, ModelSettings
from chunkwise.pipeline.predict.sparse import SparseConfiguration

if TYPE_CHECKING:
    from chunkwise.pipeline.models.neural.fine_tuning import TransformerLearner

_TEXTS_TO_SEE = 20_000  # before the finishing epochs
_RATE = 1e-4  # for one chunk and an encoder of 384 dimensions
_WARM_UP_SHARE = 0.1


@dataclass(frozen=True, kw_only=True)
class Transformer(AveragedModel[Features]):
    batch_size: int | str = NETWORK_BATCH_SIZE
    momentum: float = ModelSettings.momentum
    l2: float = ModelSettings.l2
    clip: float = 1.0
    sequence_length: int | None = None  # With None, the encoder's own.
    freeze_embeddings: bool = True  # They are half of a small encoder, and training them gains nothing.
    device: str = "cpu"
    encoders: tuple[TrainableEncoder, ...] = ()  # It has one.

    encoder_use = EncoderUse.FINE_TUNED

    def __post_init__(self) -> None:
        if self.batch_size == ALL:
            raise InputError("--batch-size all is for the model linear. Leave it out.")

    @classmethod
    def for_rows(cls, rows: Rows, settings: ModelSettings) -> Self:
        return cls(epochs=min(max(round(_TEXTS_TO_SEE / rows.counts.train), 1), 6))

    def featurizer(self, rows: Rows) -> SubwordFeaturizer:
        return SubwordFeaturizer(self.encoders[0].cut_to(self.sequence_length))

    def schedule(self, features: Features) -> Schedule:
        return Schedule(rows_a_step=2048, finishing_epochs=1 if self.epochs == 1 else 2, anneals=True)

    def learner(self, rows: TrainingRows[Features]) -> "TransformerLearner":
        from chunkwise.pipeline.models.neural.fine_tuning import AdamW, TransformerLearner

        assert isinstance(self.batch_size, int)
        encoder = self.encoders[0].cut_to(self.sequence_length)
        steps = self.epochs * rows.features.training_rows / (len(rows.chunks) * self.batch_size)
        # Averaging is like a larger minibatch, which takes fewer steps and bears larger ones.
        usual_rate = _RATE * math.sqrt(min(len(rows.chunks), 16)) * (384 / encoder.dimensions()) ** 1.5
        rate = self.learning_rate or usual_rate
        optimizer = AdamW(rate, 1 + int(_WARM_UP_SHARE * steps), self.momentum, self.l2, self.clip)
        sample_url = f"{rows.folder}/{SAMPLE}"
        return TransformerLearner(
            encoder, rows.labels, optimizer, sample_url, self.freeze_embeddings, self.device, rows.loss
        )

    def export(
        self, rows: TrainingRows[Features], learner: "TransformerLearner", state: State
    ) -> tuple[Struct, Arrays]:
        """All that it has learned is in its head."""
        nothing = np.zeros((1, rows.loss.columns(rows.labels)), np.float32)
        return SparseConfiguration(TOKENIZER_VERSION, is_constant=True), {"weights": nothing}

    def heads(self, rows: TrainingRows[Features], learner: "TransformerLearner", state: State) -> list[Head]:
        return [learner.head(state)]
