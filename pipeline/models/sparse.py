"""What all models on sparse rows share: the features of a text or a table, and their export."""

from dataclasses import dataclass, replace
from typing import Self

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.features.featurizer import Featurizer
from chunkwise.pipeline.features.fields import FIELD_ARRAYS, TableFeaturizer, field_value
from chunkwise.pipeline.features.words import SparseFeatures, WordFeaturizer, prediction_arrays
from chunkwise.pipeline.kinds.field_features import FIELDS_VERSION
from chunkwise.pipeline.kinds.table import CRITEO
from chunkwise.pipeline.kinds.tokens import TOKENIZER_VERSION
from chunkwise.pipeline.models.base import Model
from chunkwise.pipeline.models.blocks import TrainingRows
from chunkwise.pipeline.models.settings import HASH_BITS, MIN_COUNT, ModelSettings
from chunkwise.pipeline.predict.sparse import SparseConfiguration
from chunkwise.pipeline.store.array_files import map_arrays

FEATURE_BYTES = 85_000_000  # With the word vectors, a model then stays under 100 MB.
MOST_FEATURES = 2_000_000


@dataclass(frozen=True, kw_only=True)
class SparseModel(Model[SparseFeatures]):
    """A model for texts and tables. Its blocks hold SparseRows, and its predictor uses a SparseLookup."""

    max_features: int | None = None
    char_ngrams: int | None = None
    # Only a table has these three.
    hash_bits: int | None = None
    min_count: int | None = None
    numbers: str | None = None

    @classmethod
    def for_rows(cls, rows: Rows, settings: ModelSettings) -> Self:
        if rows.kind.is_plain_text:
            return cls()
        if settings.char_ngrams and not rows.kind.has_text:
            raise InputError("--char-ngrams does not apply to a table without a text. Leave it out.")
        numbers = "bucketed" if rows.kind == CRITEO else "both"
        return cls(hash_bits=HASH_BITS, min_count=MIN_COUNT, numbers=numbers)

    def takes(self, setting: str) -> bool:
        is_for_tables = setting in ("hash_bits", "min_count", "numbers")
        return bool(self.hash_bits) if is_for_tables else super().takes(setting)

    def without_fields(self) -> Self:
        """Return the model that reads only a table's text."""
        return replace(self, hash_bits=None, min_count=None, numbers=None)

    def featurizer(self, rows: Rows) -> Featurizer[SparseFeatures]:
        bytes_a_feature = 12 + 4 * rows.target.loss.columns(rows.learned_labels)
        most = self.max_features or min(MOST_FEATURES, FEATURE_BYTES // bytes_a_feature)
        # If an encoder reads the text too, weak words do not make it weak.
        words = WordFeaturizer(most, self.char_ngrams, bool(self.hash_bits) and not self.encoders)
        if not (self.hash_bits and self.min_count and self.numbers):
            return words
        return TableFeaturizer(
            self.hash_bits, self.min_count, self.numbers, most, words if rows.kind.has_text else None
        )

    def export_features(
        self, rows: TrainingRows[SparseFeatures]
    ) -> tuple[SparseConfiguration, dict[str, Array]]:
        """Return the configuration and the arrays that a SparseLookup needs."""
        features, folder = rows.features, rows.folder
        arrays = prediction_arrays(folder) if features.text_columns else {}
        if not self.hash_bits:
            return SparseConfiguration(TOKENIZER_VERSION, has_overlap=features.has_overlap), arrays
        arrays |= map_arrays(f"{folder}/{FIELD_ARRAYS}")
        value = field_value(features)
        return SparseConfiguration(
            TOKENIZER_VERSION, FIELDS_VERSION, self.hash_bits, field_value=value
        ), arrays
