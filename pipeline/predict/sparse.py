"""From the inputs of a stored model to the sparse rows that it was trained on."""

from typing import TYPE_CHECKING, Annotated

import msgspec
import numpy as np
from msgspec import Meta, Struct

from chunkwise.pipeline.core.arrays import Arrays
from chunkwise.pipeline.core.records import require_known
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.kinds.tokens import TOKENIZER_VERSION
from chunkwise.pipeline.kinds.word_features import FIELD_VALUE, Lexicon, SparseRows, constant_rows, weigh
from chunkwise.pipeline.predict.classifier import ModelDescription
from chunkwise.pipeline.predict.stored_arrays import checked, checked_below

if TYPE_CHECKING:
    from chunkwise.pipeline.kinds.table import TableInput

# These are the most that --char-ngrams and --hash-bits allow.
_LONGEST_GRAM, _MOST_HASH_BITS = 8, 28


class SparseConfiguration(Struct, frozen=True, omit_defaults=True):
    tokenizer: int  # its version
    fields: int | None = None  # the version of a table's features
    hash_bits: Annotated[int, Meta(ge=1, le=_MOST_HASH_BITS)] | None = None
    is_constant: bool = False  # If so, only the model's encoders read the input.
    field_value: Annotated[float, Meta(gt=0, le=100)] = FIELD_VALUE  # of a table's features beside a text
    has_overlap: bool = False  # whether it learned the words of `with_overlap`


class SparseLookup:
    def __init__(self, description: ModelDescription, arrays: Arrays) -> None:
        configuration = msgspec.convert(description.configuration, SparseConfiguration)
        require_known(configuration.tokenizer, TOKENIZER_VERSION, "This model's tokenizer")
        self._kind, self._scales = description.columns.kind, arrays.get("feature_scales", np.empty(0))
        self._text = (
            _checked_lexicon(arrays, configuration.tokenizer)
            if self._kind.has_text and not configuration.is_constant
            else None
        )
        self._has_overlap = configuration.has_overlap
        self._table, self._field_value = None, configuration.field_value
        if configuration.hash_bits:
            from chunkwise.pipeline.kinds.field_features import FIELDS_VERSION, FieldLexicon
            from chunkwise.pipeline.kinds.table import TableInput

            require_known(configuration.fields or 0, FIELDS_VERSION, "This model's table")
            if not isinstance(self._kind, TableInput):
                raise ValueError("it has a table's features, and no table's columns")
            _check_fields(arrays, self._kind.without_dates, configuration.hash_bits)
            self._table = FieldLexicon(arrays, self._kind, configuration.hash_bits, configuration.fields or 0)
        self.columns = sum(each.columns for each in (self._text, self._table) if each) or 1

    def rows(self, inputs: Inputs) -> SparseRows:
        if not self._text:
            return self._table.look_up(inputs) if self._table else constant_rows(len(inputs))
        texts = self._kind.texts(inputs)
        if self._has_overlap:
            from chunkwise.pipeline.kinds.pairs import with_overlap  # Other models load faster without it.

            texts = with_overlap(texts)
        words = self._text.look_up(texts)
        weigh(*words, self._scales)
        if not self._table:
            return words
        return self._table.beside(words, self._text.columns, self._table.look_up(inputs), self._field_value)


def _checked_lexicon(arrays: Arrays, tokenizer: int) -> Lexicon:
    features, words = (len(checked(arrays, name, np.uint64, None)) for name in ("feature_keys", "word_keys"))
    checked(arrays, "feature_scales", np.float32, features)
    checked(arrays, "word_weights", np.float32, words)
    checked(arrays, "word_vectors", np.float16, words, len(checked(arrays, "word_centre", np.float32, None)))
    checked_below(arrays, "char_ngrams", _LONGEST_GRAM + 1, length=1)
    return Lexicon(arrays, tokenizer)


def _check_fields(arrays: Arrays, fields: "TableInput", bits: int) -> None:
    if fields.features and len(fields.slots) > 1:  # The kernel would take the other cells for pairs.
        raise ValueError("it has other columns beside its index:value pairs")
    places, numbers = checked_below(arrays, "field_places", 1 << bits), len(fields.numbers)
    checked(arrays, "field_scales", np.float32, len(places) if fields.features else 0)
    most_centres = len(arrays["field_scales"])
    if "field_centres" in arrays and len(checked(arrays, "field_centres", np.float32, None)) > most_centres:
        raise ValueError("it has more field_centres than field_scales")
    if "distinct_spellings" in arrays:
        checked(arrays, "distinct_spellings", np.uint64, None)
    checked(arrays, "number_edges", np.float32, numbers, None, finite=False)
    if checked(arrays, "number_scales", np.float64, numbers, None).shape[1]:
        checked(arrays, "number_scales", np.float64, numbers, 3)


def width_of(description: ModelDescription) -> int:
    return description.target.loss.columns(len(description.labels))
