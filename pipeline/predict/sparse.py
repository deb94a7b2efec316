"""From the inputs of a stored model to the sparse rows that it was trained on."""

import msgspec
import numpy as np
from msgspec import Struct

from chunkwise.pipeline.arrays import Arrays
from chunkwise.pipeline.inputs.packed import Inputs
from chunkwise.pipeline.inputs.tokens import TOKENIZER_VERSION
from chunkwise.pipeline.inputs.word_features import (
    FIELD_VALUE,
    Lexicon,
    SparseRows,
    constant_rows,
    side_by_side,
    weigh,
)
from chunkwise.pipeline.predict.classifier import ModelDescription
from chunkwise.pipeline.records import require_known


class SparseConfiguration(Struct, frozen=True, omit_defaults=True):
    tokenizer: int  # its version
    fields: int | None = None  # the version of a table's features
    hash_bits: int | None = None
    is_constant: bool = False  # If so, only the model's encoders read the input.


class SparseLookup:
    def __init__(self, description: ModelDescription, arrays: Arrays) -> None:
        configuration = msgspec.convert(description.configuration, SparseConfiguration)
        require_known(configuration.tokenizer, TOKENIZER_VERSION, "This model's tokenizer")
        self._kind, self._scales = description.columns.kind, arrays.get("feature_scales", np.empty(0))
        self._text = Lexicon(arrays) if self._kind.has_text and not configuration.is_constant else None
        self._table = None
        if configuration.hash_bits:
            from chunkwise.pipeline.inputs.field_features import FIELDS_VERSION, FieldLexicon
            from chunkwise.pipeline.inputs.table import TableInput

            require_known(configuration.fields or 0, FIELDS_VERSION, "This model's table")
            self._table = FieldLexicon(arrays, TableInput.of(description.columns), configuration.hash_bits)
        self.columns = sum(each.columns for each in (self._text, self._table) if each) or 1
        if self._text and len(self._scales) != self._text.features:
            raise ValueError(f"it has {len(self._scales)} scales for {self._text.features} features")

    def rows(self, inputs: Inputs) -> SparseRows:
        if not self._text:
            return self._table.look_up(inputs) if self._table else constant_rows(len(inputs))
        words = self._text.look_up(self._kind.texts(inputs))
        weigh(*words, self._scales)
        if not self._table:
            return words
        return side_by_side(words, self._table.look_up(inputs), self._text.columns, FIELD_VALUE)


def weight_columns(labels: int) -> int:
    """With two labels, the first one's logit is held at 0."""
    return 1 if labels == 2 else labels
