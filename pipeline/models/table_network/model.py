"""`table-network`: five small networks that train side by side, in chunks and rounds.

Each member skips the rows of one fold. So one run gives an ensemble, and out-of-fold logits for all rows.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
from msgspec import Struct
from scipy.special import ndtri

from chunkwise.pipeline.cluster.executor import Executor, run_each
from chunkwise.pipeline.core.arrays import Arrays
from chunkwise.pipeline.core.errors import InputError, extra_advice
from chunkwise.pipeline.core.fast_paths import is_installed
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.data.rows.views import FOLDS
from chunkwise.pipeline.features.cells import SPELLINGS, CellFeatures, CellFeaturizer
from chunkwise.pipeline.features.chunks import Chunk
from chunkwise.pipeline.features.featurizer import BlockOrder
from chunkwise.pipeline.models.averaging.loop import Job
from chunkwise.pipeline.models.averaging.model import AveragedModel
from chunkwise.pipeline.models.averaging.protocol import Schedule, State
from chunkwise.pipeline.models.blocks import TrainingRows
from chunkwise.pipeline.models.settings import ALL, BEST, ModelSettings
from chunkwise.pipeline.predict.cells import CellsConfiguration
from chunkwise.pipeline.predict.table_network import Scales, weight_shapes
from chunkwise.pipeline.store.array_files import map_arrays, save_arrays

if TYPE_CHECKING:
    from chunkwise.pipeline.models.table_network.learner import TableLearner

MOST_ROWS, MOST_COLUMNS = 2_000_000, 500
_SCALES = "scales.safetensors"
_ROWS_TO_SEE, _FEWEST_EPOCHS, _MOST_EPOCHS = 1_200_000, 3, 50
_MOST_ROWS_FOR_TWO = 100_000
_ROWS_A_STEP = 4096
_BY_CHUNKS, _BATCH_ROWS, _SMALL_BATCH_ROWS, _SMALL_CHUNK_ROWS = "auto", 128, 32, 5000
_LEVELS, _SAMPLE_ROWS = 64, 100_000
_FEWEST_CATEGORY_ROWS, _MOST_CATEGORIES = 5, 4000


@dataclass(frozen=True, kw_only=True)
class TableNetwork(AveragedModel[CellFeatures]):
    patience: int = 10  # Until the rate has fallen, the loss is noisy.
    batch_size: int | str = _BY_CHUNKS
    learning_rate: float | None = 0.01
    width: int = 128
    dropout: float = 0.1
    l2: float = 0.03  # It shrinks the weights directly, as in AdamW.
    device: str = "cpu"

    reads_text = False

    def __post_init__(self) -> None:
        if self.batch_size == ALL:
            raise InputError("--batch-size all is for the model linear. Leave it out.")

    @classmethod
    def for_rows(cls, rows: Rows, settings: ModelSettings) -> Self:
        return cls(epochs=min(max(_ROWS_TO_SEE // rows.counts.train, _FEWEST_EPOCHS), _MOST_EPOCHS))

    def objection(self, rows: Rows) -> str | None:
        if not is_installed("torch"):
            return f"it needs PyTorch. {extra_advice('neural')}"
        if not rows.kind.fields:
            return "it takes named columns, and no click log or LIBSVM file"
        if rows.counts.train > MOST_ROWS or rows.kind.fields > MOST_COLUMNS:
            return f"it takes at most {MOST_ROWS:,} rows and {MOST_COLUMNS} columns"
        return None

    def for_effort(self, effort: str) -> list[Self]:
        """Noisy labels need far more restraint than clean ones. Large data has few epochs, and needs none."""
        is_large = self.epochs < _ROWS_TO_SEE // _MOST_ROWS_FOR_TWO
        return [self] if effort != BEST or is_large else [self, replace(self, dropout=0.15, l2=0.2)]

    @property
    def title(self) -> str:
        return f"network with a decay of {self.l2:g}"

    def with_given(self, settings: ModelSettings) -> Self:
        return super().with_given(replace(ModelSettings.part_of(settings), l2=settings.l2 or self.l2))

    def featurizer(self, rows: Rows) -> CellFeaturizer:
        return _ScalingFeaturizer.of(rows)

    def schedule(self, features: CellFeatures) -> Schedule:
        return Schedule(_ROWS_A_STEP, real_gain=0.002, finishing_epochs=0, falls_to_zero=True)

    def job(self, rows: TrainingRows[CellFeatures]) -> Job:
        if self.batch_size == _BY_CHUNKS:
            return self._for_chunks(rows).job(rows)
        if not rows.learns_all:
            return super().job(rows)
        both = [each.train + each.validation for each in rows.chunks]
        return super().job(replace(rows, chunks=[Chunk(each, each) for each in both]))

    def _for_chunks(self, rows: TrainingRows[CellFeatures]) -> Self:
        """Many small chunks would take too few steps to keep up with one."""
        chunks = len(rows.chunks)
        if chunks > 2 and rows.features.training_rows < chunks * _SMALL_CHUNK_ROWS:
            return replace(self, batch_size=_SMALL_BATCH_ROWS, outer_momentum=self.outer_momentum or 0.5)
        return replace(self, batch_size=_BATCH_ROWS)

    def learner(self, rows: TrainingRows[CellFeatures]) -> "TableLearner":
        from chunkwise.pipeline.models.neural.optimizer import Optimizer
        from chunkwise.pipeline.models.table_network.learner import TableLearner

        stored = map_arrays(f"{rows.folder}/{_SCALES}")
        scales = Scales(**{name: np.array(each) for name, each in stored.items()})
        assert self.learning_rate
        optimizer = Optimizer("adam", self.learning_rate, 0, ModelSettings.momentum, 0, 0, decay=self.l2)
        shapes = weight_shapes(scales, rows.features.categories, FOLDS, self.width, rows.labels)
        return TableLearner(scales, shapes, optimizer, self.dropout, rows.learns_all, self.seed, self.device)

    def export(
        self, rows: TrainingRows[CellFeatures], learner: "TableLearner", state: State
    ) -> tuple[Struct, Arrays]:
        weights = {name: state[name] for name in learner.shapes}
        known = map_arrays(f"{rows.folder}/{SPELLINGS}") | {"field_places": learner.scales.common_places}
        return CellsConfiguration(), weights | learner.scales._asdict() | known


class _ScalingFeaturizer(CellFeaturizer):
    def write(self, order: BlockOrder, executor: Executor) -> CellFeatures:
        facts, url = super().write(order, executor), f"{order.folder}/{_SCALES}"
        run_each(executor, "measure-columns", _write_scales, [(list(order.blocks), url)])
        return facts


def _write_scales(urls: list[str], url: str) -> None:
    """The scales know no label, so validation rows may have a part in them."""
    blocks = list(map(map_arrays, urls))
    step = 1 + sum(len(block["keys"]) for block in blocks) // _SAMPLE_ROWS
    numbers, places = (
        np.concatenate([block[name][::step] for block in blocks]) for name in ("numbers", "places")
    )
    levels = (np.arange(_LEVELS) + 0.5) / _LEVELS
    quantiles, normal_values = np.zeros((2, numbers.shape[1], _LEVELS), np.float32)
    for column, cells in enumerate(numbers.T):
        if len(cells := cells[~np.isnan(cells)]):
            # The ends keep a value apart that hardly any row has, as in a rare flag.
            own = np.quantile(cells, [0, *levels[1:-1], 1], method="nearest")
            ties = np.unique(own, return_inverse=True)[1]
            quantiles[column] = own
            normal_values[column] = (np.bincount(ties, ndtri(levels)) / np.bincount(ties))[ties]
    known, counts = np.unique(places, return_counts=True)
    most = min(np.count_nonzero(counts >= _FEWEST_CATEGORY_ROWS), _MOST_CATEGORIES)
    common = np.argsort(-counts, kind="stable")[:most]
    has_gaps = np.flatnonzero(np.isnan(numbers).any(axis=0)).astype(np.int32)
    save_arrays(url, Scales(quantiles, normal_values, has_gaps, np.sort(known[common]))._asdict())
