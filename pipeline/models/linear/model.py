"""`linear`: softmax regression over a text's words, pairs and mean word vector, and a table's fields."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from msgspec import Struct

from chunkwise.pipeline.arrays import Array, Arrays
from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.features.featurizer import F
from chunkwise.pipeline.features.fields import FIELD_ARRAYS, TableFeatures, TableFeaturizer
from chunkwise.pipeline.features.words import WordFeatures, WordFeaturizer, prediction_arrays
from chunkwise.pipeline.inputs.field_features import FIELDS_VERSION
from chunkwise.pipeline.inputs.table import CRITEO
from chunkwise.pipeline.inputs.tokens import TOKENIZER_VERSION
from chunkwise.pipeline.models.base import Model
from chunkwise.pipeline.models.linear.learner import LinearLearner, linear_learner
from chunkwise.pipeline.models.protocol import Pace, State
from chunkwise.pipeline.models.settings import ALL, HASH_BITS, MIN_COUNT, ModelSettings
from chunkwise.pipeline.predict.linear import LinearConfiguration, weight_columns
from chunkwise.pipeline.rows.stored import Rows
from chunkwise.pipeline.store.array_files import map_arrays

FEATURE_BYTES = 85_000_000  # With the word vectors, a model then stays under 100 MB.
MOST_FEATURES = 2_000_000
_TEXTS_TO_SEE, _TABLE_ROWS_TO_SEE = 600_000, 5_000_000  # A large set learns as much in fewer epochs.
_TABLE_ROWS_A_STEP = 60_000


def text_epochs(rows: int) -> int:
    return min(max(_TEXTS_TO_SEE // rows, 2), 10)


def table_epochs(rows: int) -> int:
    return min(max(_TABLE_ROWS_TO_SEE // rows, 1), 30)


@dataclass(frozen=True, kw_only=True)
class Linear(Model[F]):
    optimizer: str = "adagrad"
    l1: float = 0.0
    max_delay: int = 0
    max_features: int | None = None

    @classmethod
    def with_epochs(cls, epochs: int, settings: ModelSettings) -> Self:
        """Full-batch descent takes one step an epoch, so it needs far more of them."""
        return cls(epochs=200, patience=10) if settings.batch_size == ALL else cls(epochs=epochs)

    def sparse_learner(
        self, columns: int, labels: int, features_a_row: float, typical_value: float | None
    ) -> LinearLearner:
        steps = (self.optimizer, self.minibatch_rows, self.learning_rate)
        return linear_learner(
            columns,
            labels,
            features_a_row,
            typical_value,
            *steps,
            momentum=self.momentum,
            l1=self.l1,
            l2=self.l2,
        )

    def table_pace(self) -> Pace:
        """No model can remove most of the loss on clicks, so a gain of 0.1% counts. A second epoch memorises
        rare categories, so the finishing epoch skips the training rows, except in full-batch descent."""
        is_full_batch = self.batch_size == ALL
        return Pace(
            _TABLE_ROWS_A_STEP, 0.001, 10 if is_full_batch else 1, is_full_batch, max_delay=self.max_delay
        )

    def pace(self, features: F) -> Pace:
        if self.batch_size == ALL:
            return self.table_pace()
        is_small = features.training_rows < _TEXTS_TO_SEE / 6
        return Pace(finishing_epochs=2 if is_small else 1, max_delay=self.max_delay)

    def _most_features(self, rows: Rows) -> int:
        bytes_a_feature = 12 + 4 * weight_columns(rows.learned_labels)
        return self.max_features or min(MOST_FEATURES, FEATURE_BYTES // bytes_a_feature)

    def _stored(self, weights: Array) -> dict[str, Array]:
        """With L1, most weights are 0. Store only the others, and one bit a weight that marks them."""
        if not self.l1:
            return {"weights": weights}
        is_kept = weights.reshape(-1) != 0
        return {"is_kept": np.packbits(is_kept), "weights": weights.reshape(-1)[is_kept]}


@dataclass(frozen=True, kw_only=True)
class TextLinear(Linear[WordFeatures]):
    char_ngrams: int | None = None

    @classmethod
    def for_rows(cls, rows: Rows, settings: ModelSettings) -> Self:
        return cls.with_epochs(text_epochs(rows.counts.train), settings)

    def featurizer(self, rows: Rows) -> WordFeaturizer:
        return WordFeaturizer(self._most_features(rows), self.char_ngrams)

    def learner(self, features: WordFeatures, folder: str, labels: int) -> LinearLearner:
        return self.sparse_learner(features.columns, labels, features.features_a_row, None)

    def export(
        self, features: WordFeatures, folder: str, learner: Any, state: State
    ) -> tuple[Struct, Arrays]:
        return LinearConfiguration(TOKENIZER_VERSION), prediction_arrays(folder) | self._stored(
            state["weights"]
        )


@dataclass(frozen=True, kw_only=True)
class TableLinear(Linear[TableFeatures]):
    hash_bits: int = HASH_BITS
    min_count: int = MIN_COUNT
    numbers: str = "both"
    char_ngrams: int | None = None

    @classmethod
    def for_rows(cls, rows: Rows, settings: ModelSettings) -> Self:
        if settings.char_ngrams and not rows.kind.has_text:
            raise InputError("--char-ngrams does not apply to a table without a text. Leave it out.")
        model = cls.with_epochs(
            (text_epochs if rows.kind.has_text else table_epochs)(rows.counts.train), settings
        )
        return replace(model, numbers="bucketed") if rows.kind == CRITEO else model

    def featurizer(self, rows: Rows) -> TableFeaturizer:
        most = self._most_features(rows)
        words = WordFeaturizer(most, self.char_ngrams) if rows.kind.has_text else None
        return TableFeaturizer(self.hash_bits, self.min_count, self.numbers, most, words)

    def learner(self, features: TableFeatures, folder: str, labels: int) -> LinearLearner:
        return self.sparse_learner(features.columns, labels, features.features_a_row, features.typical_value)

    def pace(self, features: TableFeatures) -> Pace:
        return super().pace(features) if features.text_columns else self.table_pace()

    def export(
        self, features: TableFeatures, folder: str, learner: Any, state: State
    ) -> tuple[Struct, Arrays]:
        """Hashed features whose weights are all 0 are left out."""
        arrays = prediction_arrays(folder) if features.text_columns else {}
        arrays |= map_arrays(f"{folder}/{FIELD_ARRAYS}")
        others, hashed = np.split(state["weights"], [features.columns - len(arrays["field_places"])])
        is_used = hashed.any(axis=1)
        arrays |= {
            name: arrays[name][is_used] for name in ("field_places", "field_scales") if len(arrays[name])
        }
        arrays |= self._stored(np.concatenate([others, hashed[is_used]]))
        return LinearConfiguration(TOKENIZER_VERSION, FIELDS_VERSION, self.hash_bits), arrays
