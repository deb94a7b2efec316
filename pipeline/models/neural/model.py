"""Networks on PyTorch, ours and the user's. PyTorch is imported only once one is built.

The defaults for text were chosen on IMDB training rows held out in runs of 250, which are mostly whole films.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

from msgspec import Struct

from chunkwise.pipeline.core.arrays import Arrays
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.features.featurizer import F
from chunkwise.pipeline.features.pixels import PixelFeatures, PixelFeaturizer
from chunkwise.pipeline.features.sequences import WORDS, SequenceFeatures, SequenceFeaturizer
from chunkwise.pipeline.kinds.tokens import TOKENIZER_VERSION
from chunkwise.pipeline.models.averaging.model import AveragedModel
from chunkwise.pipeline.models.averaging.protocol import Schedule, State
from chunkwise.pipeline.models.blocks import TrainingRows
from chunkwise.pipeline.models.settings import (
    ALL,
    LONGEST_DEFAULT_SIDE,
    NETWORK_BATCH_SIZE,
    SEQUENCE_LENGTH,
    ModelSettings,
)
from chunkwise.pipeline.predict import WORD_KEYS, code_digest
from chunkwise.pipeline.store.array_files import map_arrays

if TYPE_CHECKING:
    from chunkwise.pipeline.models.neural.learner import NetworkLearner
    from chunkwise.pipeline.predict.network import NetworkConfiguration

_IMAGES_TO_SEE = 450_000  # A large set gives as many updates in fewer epochs.
_RATES = {"adam": 0.003, "adagrad": 0.03, "sgd": 0.05}


@dataclass(frozen=True, kw_only=True)
class Network(AveragedModel[F]):
    batch_size: int | str = NETWORK_BATCH_SIZE
    optimizer: str = "adam"
    momentum: float = ModelSettings.momentum
    l2: float = ModelSettings.l2
    width: int = 128
    dropout: float = 0.3
    clip: float = 5.0
    device: str = "cpu"

    shifts_images: ClassVar[bool] = False  # If True, training shifts each image by a few pixels.

    def __post_init__(self) -> None:
        if self.batch_size == ALL or self.optimizer == "ftrl":
            raise InputError(
                "--batch-size all and --optimizer ftrl are for the model linear. Leave them out."
            )

    def export(self, rows: TrainingRows[F], learner: "NetworkLearner", state: State) -> tuple[Struct, Arrays]:
        from chunkwise.pipeline.models.neural.learner import network_arrays

        words = {WORD_KEYS: map_arrays(learner.words_url)["keys"]} if learner.words_url else {}
        return learner.blueprint.configuration, network_arrays(state) | words

    def _learner(
        self, configuration: "NetworkConfiguration", labels: int, words_url: str | None, is_frozen: bool
    ) -> "NetworkLearner":
        from chunkwise.pipeline.models.neural.learner import NetworkLearner, roles_of
        from chunkwise.pipeline.models.neural.optimizer import Optimizer
        from chunkwise.pipeline.predict.devices import exclusive_torch
        from chunkwise.pipeline.predict.network import Blueprint

        blueprint = Blueprint(self.model, labels, configuration, str(Path.cwd()), code_digest(self.model))
        rate = self.learning_rate or _RATES[self.optimizer]
        # With few labels the word vectors learn slowly, or rare words would fit the rows before the rest did.
        table_rate = 0 if is_frozen else min(0.01 * labels, 0.2) * rate / _RATES[self.optimizer]
        optimizer = Optimizer(self.optimizer, rate, table_rate, self.momentum, self.l2, self.clip)
        with exclusive_torch(self.seed):
            roles = roles_of(blueprint.build(), optimizer)
        return NetworkLearner(
            blueprint, optimizer, roles, words_url, self.seed, self.device, self.shifts_images
        )


@dataclass(frozen=True, kw_only=True)
class TextModel(Network[SequenceFeatures]):
    epochs: int = 7
    average_every: int | None = 4  # Word vectors that drift apart for longer no longer fit the other layers.
    max_features: int = 40_000
    sequence_length: int = SEQUENCE_LENGTH
    freeze_embeddings: bool = False

    @classmethod
    def for_rows(cls, rows: Rows, settings: ModelSettings) -> Self:
        """Keep fewer words when there are few labels, because rare words then soon overfit. The validation
        rows do not show that, because they share names with the training rows."""
        return cls(max_features=min(5000 * rows.learned_labels, cls.max_features))

    def featurizer(self, rows: Rows) -> SequenceFeaturizer:
        return SequenceFeaturizer(self.max_features, self.sequence_length, self.seed)

    def learner(self, rows: TrainingRows[SequenceFeatures]) -> "NetworkLearner":
        from chunkwise.pipeline.predict.network import TextConfiguration

        sizes = (self.width, self.dropout, self.sequence_length, getattr(self, "bidirectional", None))
        configuration = TextConfiguration(TOKENIZER_VERSION, *sizes, rows.features.embeddings_shape)
        return self._learner(configuration, rows.labels, f"{rows.folder}/{WORDS}", self.freeze_embeddings)

    def schedule(self, features: SequenceFeatures) -> Schedule:
        return Schedule(anneals=True)  # The last few minibatches must not decide the model.


@dataclass(frozen=True, kw_only=True)
class Cnn(TextModel):
    width: int = 256


@dataclass(frozen=True, kw_only=True)
class Recurrent(TextModel):
    bidirectional: bool = False


@dataclass(frozen=True, kw_only=True)
class ImageModel(Network[PixelFeatures]):
    width: int = 32
    patience: int = 4  # The validation loss of a few thousand images is noisy.
    average_every: int | None = 8
    outer_momentum: float = 0.5
    learning_rate_decay: float = 0.2
    image_size: int | None = None

    @classmethod
    def for_rows(cls, rows: Rows, settings: ModelSettings) -> Self:
        return cls(epochs=min(max(_IMAGES_TO_SEE // rows.counts.train, 5), 15))

    def featurizer(self, rows: Rows) -> PixelFeaturizer:
        """Limit the default size of the images, because larger ones take hours to train on a CPU."""
        return PixelFeaturizer(self.image_size, LONGEST_DEFAULT_SIDE)

    def learner(self, rows: TrainingRows[PixelFeatures]) -> "NetworkLearner":
        from chunkwise.pipeline.predict.network import ImageConfiguration

        features = rows.features
        pixels = (features.image_shape, features.pixel_mean, features.pixel_spread)
        configuration = ImageConfiguration(TOKENIZER_VERSION, self.width, self.dropout, None, None, *pixels)
        return self._learner(configuration, rows.labels, None, is_frozen=False)


@dataclass(frozen=True, kw_only=True)
class Mlp(ImageModel):
    width: int = 256
    dropout: float = 0.1


class Convnet(ImageModel):
    shifts_images = True
