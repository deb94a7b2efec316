"""Answers from the model `linear`."""

import msgspec
import numpy as np
from msgspec import Struct

from chunkwise.pipeline.arrays import Array, Arrays
from chunkwise.pipeline.inputs.packed import Inputs
from chunkwise.pipeline.inputs.tokens import TOKENIZER_VERSION
from chunkwise.pipeline.inputs.word_features import FIELD_VALUE, Lexicon, SparseRows, side_by_side, weigh
from chunkwise.pipeline.jit import compiled
from chunkwise.pipeline.predict.classifier import ModelDescription
from chunkwise.pipeline.records import require_known


class LinearConfiguration(Struct, frozen=True, omit_defaults=True):
    tokenizer: int  # its version
    fields: int | None = None  # the version of a table's features
    hash_bits: int | None = None


class LinearPredictor:
    def __init__(self, description: ModelDescription, arrays: Arrays) -> None:
        configuration = msgspec.convert(description.configuration, LinearConfiguration)
        require_known(configuration.tokenizer, TOKENIZER_VERSION, "This model's tokenizer")
        self._kind, self._scales = description.columns.kind, arrays.get("feature_scales", np.empty(0))
        self._text = Lexicon(arrays) if self._kind.has_text else None
        self._table = None
        if configuration.hash_bits:
            from chunkwise.pipeline.inputs.field_features import FIELDS_VERSION, FieldLexicon
            from chunkwise.pipeline.inputs.table import TableInput

            require_known(configuration.fields or 0, FIELDS_VERSION, "This model's table")
            self._table = FieldLexicon(arrays, TableInput.of(description.columns), configuration.hash_bits)
        features = sum(each.columns for each in (self._text, self._table) if each)
        shape = (features, weight_columns(len(description.labels)))
        self._weights = _whole_weights(arrays, shape)
        if self._weights.shape != shape or (self._text and len(self._scales) != self._text.features):
            raise ValueError(f"its weights have the shape {self._weights.shape}, and it needs {shape}")

    def logits(self, inputs: Inputs) -> Array:
        return sparse_logits(*self._rows(inputs), self._weights)

    def _rows(self, inputs: Inputs) -> SparseRows:
        if not self._text:
            assert self._table
            return self._table.look_up(inputs)
        words = self._text.look_up(self._kind.texts(inputs))
        weigh(*words, self._scales)
        if not self._table:
            return words
        return side_by_side(words, self._table.look_up(inputs), self._text.columns, FIELD_VALUE)


def weight_columns(labels: int) -> int:
    """With two labels, the first one's logit is held at 0."""
    return 1 if labels == 2 else labels


def _whole_weights(arrays: Arrays, shape: tuple[int, int]) -> Array:
    """Put back the zeros. With L1, only the other weights are stored, and `is_kept` marks their places."""
    if "is_kept" not in arrays:
        return arrays["weights"]
    weights = np.zeros(shape, np.float32)
    weights.reshape(-1)[np.unpackbits(arrays["is_kept"], count=weights.size).astype(bool)] = arrays["weights"]
    return weights


@compiled
def sparse_logits(offsets: Array, columns: Array, values: Array, weights: Array) -> Array:
    width = weights.shape[1]
    result = np.zeros((len(offsets) - 1, max(width, 2)), np.float32)
    for row in range(len(result)):
        scores, logit = result[row], np.float32(0)
        for entry in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            column, value = np.uint32(columns[entry]), values[entry] if len(values) else np.float32(1)
            if width == 1:
                logit += value * weights[column, 0]
            else:
                for label in range(width):
                    scores[label] += value * weights[column, label]
        scores[-1] += logit
    return result
