"""`linear`: softmax regression over a text's words, pairs and mean word vector, and a table's fields."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from msgspec import Struct

from chunkwise.pipeline.core.arrays import Array, Arrays
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.features.words import SparseFeatures
from chunkwise.pipeline.models.linear.learner import LinearLearner
from chunkwise.pipeline.models.linear.rates import linear_learner
from chunkwise.pipeline.models.protocol import Pace, State
from chunkwise.pipeline.models.settings import ALL, ModelSettings
from chunkwise.pipeline.models.sparse import SparseModel

_TEXTS_TO_SEE, _TABLE_ROWS_TO_SEE = 600_000, 5_000_000  # A large set learns as much in fewer epochs.
_TABLE_ROWS_A_STEP, _FEW_TABLE_ROWS = 60_000, 5000


def text_epochs(rows: int) -> int:
    return min(max(_TEXTS_TO_SEE // rows, 2), 10)


def table_epochs(rows: int) -> int:
    return min(max(_TABLE_ROWS_TO_SEE // rows, 1), 30)


@dataclass(frozen=True, kw_only=True)
class Linear(SparseModel):
    optimizer: str = "adagrad"
    l1: float = 0.0
    max_delay: int = 0
    momentum: float = ModelSettings.momentum
    l2: float = ModelSettings.l2

    takes_several_labels = True

    @classmethod
    def for_rows(cls, rows: Rows, settings: ModelSettings) -> Self:
        epochs = (text_epochs if rows.kind.has_text else table_epochs)(rows.counts.train)
        return super().for_rows(rows, settings).with_epochs(epochs, settings)

    def with_epochs(self, epochs: int, settings: ModelSettings) -> Self:
        """Full-batch descent takes one step an epoch, so it needs far more of them."""
        return (
            replace(self, epochs=200, patience=10)
            if settings.batch_size == ALL
            else replace(self, epochs=epochs)
        )

    def learner(self, features: SparseFeatures, folder: str, labels: int) -> LinearLearner:
        sizes = (features.columns, labels, features.features_a_row, features.typical_value)
        return self.sparse_learner(*sizes, features.text_weakness)

    def sparse_learner(
        self,
        columns: int,
        labels: int,
        features_a_row: float,
        typical_value: float | None,
        weakness: float = 0.0,
    ) -> LinearLearner:
        steps = (self.optimizer, self.minibatch_rows, self.learning_rate)
        return linear_learner(
            columns,
            labels,
            features_a_row,
            typical_value,
            *steps,
            multi_label=self.multi_label,
            weakness=weakness,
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

    def pace(self, features: SparseFeatures) -> Pace:
        if self.batch_size == ALL:
            return self.table_pace()
        if not features.text_columns:
            # A few validation rows alone would pull the weights their way. Dense rows have nothing rare.
            is_dense = (
                features.training_rows < _FEW_TABLE_ROWS and features.columns <= 4 * features.features_a_row
            )
            pace = self.table_pace()
            return pace._replace(finishing_epochs=3, finishes_on_all=True) if is_dense else pace
        is_small = features.training_rows < _TEXTS_TO_SEE / 6
        # A text's rate is high, so rounds that all start from no weights overshoot for good. But each of its
        # features has a small value, and takes far longer to settle than a category does.
        return Pace(
            finishing_epochs=2 if is_small else 1, max_delay=self.max_delay, first_delay=0, swinging_uses=3000
        )

    def export(
        self, features: SparseFeatures, folder: str, learner: Any, state: State
    ) -> tuple[Struct, Arrays]:
        configuration, arrays = self.export_features(features, folder)
        weights = state["weights"]
        if self.hash_bits:
            weights, arrays = _without_unused_fields(weights, arrays)
        if not self.l1:
            return configuration, arrays | {"weights": weights}
        # With L1, most weights are 0. Only the others are stored, with a bit for each that says which.
        is_kept = weights.reshape(-1) != 0
        return configuration, arrays | {
            "is_kept": np.packbits(is_kept),
            "weights": weights.reshape(-1)[is_kept],
        }


def _without_unused_fields(weights: Array, arrays: dict[str, Array]) -> tuple[Array, dict[str, Array]]:
    """Drop the hashed features whose weights are all 0."""
    others, hashed = np.split(weights, [len(weights) - len(arrays["field_places"])])
    is_used = np.asarray(hashed.any(axis=1))
    kept = {name: arrays[name][is_used] for name in ("field_places", "field_scales") if len(arrays[name])}
    if "field_centres" in arrays:
        kept["field_centres"] = arrays["field_centres"][is_used[: len(arrays["field_centres"])]]
    return np.concatenate([others, hashed[is_used]]), arrays | kept
