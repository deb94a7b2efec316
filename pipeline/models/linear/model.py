"""`linear`: softmax regression over a text's words, pairs and mean word vector, and a table's fields."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from chunkwise.pipeline.arrays import Array, Arrays
from chunkwise.pipeline.cluster.executor import Executor
from chunkwise.pipeline.features.fields import FIELD_ARRAYS, TableRecipe, write_table_blocks
from chunkwise.pipeline.features.words import prediction_arrays, write_text_blocks
from chunkwise.pipeline.inputs.field_features import FIELDS_VERSION, FieldLexicon
from chunkwise.pipeline.inputs.kind import IMAGE, TABLE, TEXT, Inputs, input_kind
from chunkwise.pipeline.inputs.table import CRITEO, Fields
from chunkwise.pipeline.inputs.tokens import TOKENIZER_VERSION
from chunkwise.pipeline.inputs.word_features import FIELD_VALUE, Lexicon, SparseRows, side_by_side, weigh
from chunkwise.pipeline.models.linear import kernels
from chunkwise.pipeline.models.linear.learner import LinearLearner, linear_learner, weight_columns
from chunkwise.pipeline.models.protocol import Pace, State
from chunkwise.pipeline.settings import ALL, Settings
from chunkwise.pipeline.store.array_files import map_arrays

if TYPE_CHECKING:
    from chunkwise.pipeline.features.chunks import BlockOrder
    from chunkwise.pipeline.rows.stored import Rows

FEATURE_BYTES = 85_000_000  # with the word vectors, a model stays under 100 MB
MOST_FEATURES = 2_000_000
FULL_BATCH = {"epochs": 200, "patience": 10}
_SHARED = {
    **dict.fromkeys(("max_features", "average_every")),  # derived from the data
    "patience": 2,
    "batch_size": 1,
    "optimizer": "adagrad",
    "outer_momentum": 0.0,
    "learning_rate_decay": 0.0,
    "l1": 0.0,
    "max_delay": 0,
}
_TABLE = {"hash_bits": 24, "min_count": 2, "numbers": "both"}
_TEXTS_TO_SEE, _TABLE_ROWS_TO_SEE = 600_000, 5_000_000  # a large set learns as much in fewer epochs
_TABLE_ROWS_A_STEP = 60_000


def text_epochs(rows: int) -> int:
    return min(max(_TEXTS_TO_SEE // rows, 2), 10)


def table_epochs(rows: int) -> int:
    return min(max(_TABLE_ROWS_TO_SEE // rows, 1), 30)


def table_pace(is_full_batch: bool) -> Pace:
    """Most of the loss on clicks is beyond any model, so a gain of 0.1% is real. Rare categories are
    memorised from their second epoch on, so the finish leaves the training rows alone."""
    return Pace(_TABLE_ROWS_A_STEP, 0.001, 10 if is_full_batch else 1, finishes_on_all=is_full_batch)


class LinearPredictor:
    def __init__(self, arrays: Arrays, labels: int, fields: Fields, bits: int | None) -> None:
        self._fields, self._scales = fields, arrays.get("feature_scales", np.empty(0))
        self._text = Lexicon(arrays) if fields.text else None
        self._table = FieldLexicon(arrays, fields, bits) if bits else None
        shape = (sum(each.columns for each in (self._text, self._table) if each), weight_columns(labels))
        self._weights = _whole_weights(arrays, shape)
        if self._weights.shape != shape or (self._text and len(self._scales) != self._text.features):
            raise ValueError(f"its weights have the shape {self._weights.shape}, and it needs {shape}")

    def logits(self, inputs: Inputs) -> Array:
        return kernels.logits(*self._rows(inputs), self._weights)

    def _rows(self, inputs: Inputs) -> SparseRows:
        if not self._text:
            assert self._table
            return self._table.look_up(inputs)
        words = self._text.look_up(self._fields.narrowed(inputs, Fields(text=TEXT)))
        weigh(*words, self._scales)
        if not self._table:
            return words
        return side_by_side(words, self._table.look_up(inputs), self._text.columns, FIELD_VALUE)


class Linear:
    def defaults(self, rows: "Rows", settings: Settings) -> Mapping[str, Any] | None:
        if rows.kind == IMAGE:
            return None
        count = rows.counts["train"]
        text = {"char_ngrams": None, "epochs": text_epochs(count)} if TEXT in rows.columns else {}
        defaults = _SHARED | {"epochs": table_epochs(count)} | text
        if rows.kind == TABLE:
            defaults |= _TABLE | ({"numbers": "bucketed"} if Fields.of(rows.columns) == CRITEO else {})
        return defaults | (FULL_BATCH if settings.batch_size == ALL else {})

    def code_digest(self) -> None:
        return None

    def write_blocks(self, order: "BlockOrder", settings: Settings, executor: Executor) -> dict[str, Any]:
        bytes_a_feature = 12 + 4 * weight_columns(order.rows.learned_labels)
        most = settings.max_features or min(MOST_FEATURES, FEATURE_BYTES // bytes_a_feature)
        if order.rows.kind == TEXT:
            return write_text_blocks(order, most, settings.char_ngrams, executor)
        assert settings.hash_bits and settings.min_count and settings.numbers
        recipe = TableRecipe(
            settings.hash_bits, settings.min_count, settings.numbers, most, settings.char_ngrams
        )
        return write_table_blocks(order, recipe, executor)

    def learner(
        self, folder: str, facts: Mapping[str, Any], labels: int, settings: Settings
    ) -> LinearLearner:
        assert settings.optimizer
        return linear_learner(
            facts["columns"],
            labels,
            facts["features_a_row"],
            facts.get("typical_value"),
            settings.optimizer,
            settings.minibatch_rows,
            settings.learning_rate,
            momentum=settings.momentum,
            l1=settings.l1 or 0.0,
            l2=settings.l2,
        )

    def pace(self, facts: Mapping[str, Any], settings: Settings) -> Pace:
        is_full_batch = settings.batch_size == ALL
        if is_full_batch or "typical_value" in facts:
            return table_pace(is_full_batch)
        return Pace(finishing_epochs=2 if facts["training_rows"] < _TEXTS_TO_SEE / 6 else 1)

    def export(
        self, folder: str, facts: Mapping[str, Any], learner: LinearLearner, state: State
    ) -> tuple[dict[str, Any], Arrays]:
        configuration, weights, bits = (
            {"tokenizer": TOKENIZER_VERSION},
            state["weights"],
            facts.get("hash_bits"),
        )
        arrays = prediction_arrays(folder) if not bits or facts["text_columns"] else {}
        if bits:
            configuration |= {"fields": FIELDS_VERSION, "hash_bits": bits}
            arrays |= map_arrays(f"{folder}/{FIELD_ARRAYS}")
            first = len(weights) - len(arrays["field_places"])
            is_used = weights[first:].any(axis=1)
            weights = np.concatenate([weights[:first], weights[first:][is_used]])
            arrays |= {
                name: arrays[name][is_used] for name in ("field_places", "field_scales") if len(arrays[name])
            }
        if not learner.l1:
            return configuration, arrays | {"weights": weights}
        is_kept = weights.reshape(-1) != 0
        return configuration, arrays | {
            "is_kept": np.packbits(is_kept),
            "weights": weights.reshape(-1)[is_kept],
        }

    def predictor(
        self, configuration: Mapping[str, Any], arrays: Arrays, labels: int, columns: Mapping[str, str]
    ) -> LinearPredictor:
        for part, known in (("tokenizer", TOKENIZER_VERSION), ("fields", FIELDS_VERSION)):
            if configuration.get(part, known) != known:
                raise ValueError(f"it needs {part} version {configuration[part]}; upgrade chunkwise")
        bits = configuration["hash_bits"] if input_kind(columns) == TABLE else None
        return LinearPredictor(arrays, labels, Fields.of(columns), bits)


def _whole_weights(arrays: Arrays, shape: tuple[int, int]) -> Array:
    """With L1, only those that are not 0 are stored, and a bit for each says which they are."""
    if "is_kept" not in arrays:
        return arrays["weights"]
    weights = np.zeros(shape, np.float32)
    weights.reshape(-1)[np.unpackbits(arrays["is_kept"], count=weights.size).astype(bool)] = arrays["weights"]
    return weights


def kind_named(name: str) -> Linear:
    return Linear()
