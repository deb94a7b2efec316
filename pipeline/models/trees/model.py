"""`trees`: the mean of whole LightGBM models, one for each fold and shape. Each is one task.

Trees that grow across workers would depend on their number. The defaults were chosen on held-out training
rows of 21 tables.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from chunkwise.pipeline.cluster.executor import Executor, run_each
from chunkwise.pipeline.core.arrays import Array, Arrays
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.data.rows.views import FOLDS
from chunkwise.pipeline.features.cells import SPELLINGS, CellFeatures, CellFeaturizer
from chunkwise.pipeline.features.chunks import BlockAddress
from chunkwise.pipeline.kinds.table import TableInput
from chunkwise.pipeline.models.base import Fit, Model
from chunkwise.pipeline.models.blocks import TrainingRows
from chunkwise.pipeline.models.held_out import HeldOut
from chunkwise.pipeline.models.settings import BEST, ModelSettings
from chunkwise.pipeline.models.trees.boosting import (
    MANY_LABELS,
    Examples,
    Growth,
    boosted,
    joined_forests,
    level_by_level,
)
from chunkwise.pipeline.models.trees.encodings import Encoder
from chunkwise.pipeline.models.trees.table import Table
from chunkwise.pipeline.models.weighing import weighed
from chunkwise.pipeline.predict.trees import Forest, TreesConfiguration, filled, narrowed, widened
from chunkwise.pipeline.store.array_files import map_arrays
from chunkwise.pipeline.targets.losses import SIGMOID, SOFTMAX
from chunkwise.pipeline.targets.predictions import HeldOutLogits

# Within these, a worker needs under 4 GB. They are fixed, since the weights must not depend on free memory.
MOST_CELLS, MOST_LOGITS, MOST_LABELS = 50_000_000, 10_000_000, 100
# These limit one run. The trees bound the time of an answer, and the rows that of training.
_FEWEST_ROUNDS, _MOST_ROUNDS, _MOST_TREES, _ROWS_TO_SEE = 40, 1000, 1700, 300_000_000
_RATE, _RATE_TIMES_ROUNDS = 0.08, 16  # Fewer rounds need longer steps.
_LARGE_ROWS = 200_000
_BLUR = 0.25  # of the spread of an earlier model's logits


class Shape(NamedTuple):
    leaves: int
    depth: int
    takes_further: bool  # whether it gets the encodings of pairs and numbers
    rate_factor: float = 1.0
    has_random_limits: bool = False


# In the order of their worth. Small trees suit noisy labels, and the further encodings can mislead.
_SHAPES = (
    Shape(31, 8, True),
    Shape(8, 5, False, rate_factor=1.25),
    Shape(31, 8, True, rate_factor=1.5, has_random_limits=True),
    Shape(63, 8, False, rate_factor=0.5),
)


@dataclass(frozen=True, kw_only=True)
class Trees(Model[CellFeatures]):
    epochs: int | None = None  # the most rounds
    learning_rate: float | None = None
    shapes: int = 1

    losses = (SOFTMAX, SIGMOID)
    reads_text = False

    @classmethod
    def for_rows(cls, rows: Rows, settings: ModelSettings) -> Self:
        is_costly = rows.counts.train > _LARGE_ROWS or rows.learned_labels > MANY_LABELS
        return cls(shapes=1 if is_costly else 2)

    def for_effort(self, effort: str) -> list[Self]:
        return [replace(self, shapes=len(_SHAPES)) if effort == BEST and self.shapes > 1 else self]

    def objection(self, rows: Rows) -> str | None:
        count, labels = rows.counts.train + rows.counts.validation, len(rows.labels)
        if not rows.kind.fields:
            return "a click log or a LIBSVM file is streamed, and trees need whole columns in memory"
        if labels > MOST_LABELS:
            return f"each label needs trees of its own, and there are over {MOST_LABELS}"
        columns = len(TableInput.of(rows.columns).without_dates.slots)
        if count * columns > MOST_CELLS or count * labels > MOST_LOGITS:
            return (
                f"{count:,} rows with {columns:,} columns and {labels} labels would not fit a worker's memory"
            )
        return None

    def featurizer(self, rows: Rows) -> CellFeaturizer:
        return CellFeaturizer.of(rows)

    def fit(self, rows: TrainingRows[CellFeatures], executor: Executor, checkpoints: str) -> Fit:
        validation = [] if rows.learns_all else rows.validation
        blocks = rows.training + rows.validation if rows.learns_all else rows.training
        job = _Job(replace(rows, earlier=None), blocks, self)
        ready = executor.submit("encode-categories", job.prepare, rows.earlier)
        tasks = [
            [executor.submit("grow-trees", job.grow, ready, shape, fold) for fold in range(FOLDS)]
            for shape in _SHAPES[: self.shapes]
        ]
        [fit] = run_each(executor, "join-trees", job.join, [(ready, tasks, validation)])
        return fit


class _Ready(NamedTuple):
    """What all folds share."""

    encoder: Encoder
    biases: Array
    earlier: HeldOutLogits | None  # calibrated
    earlier_factor: float

    def starts(self, table: Table) -> Array:
        if not self.earlier:
            return np.broadcast_to(self.biases, (len(table), table.width))
        return narrowed(self.earlier.logits_for(table.keys), table.width)


class _Grown(NamedTuple):
    forest: Forest
    held_out: HeldOutLogits


@dataclass(frozen=True)
class _Job:
    """The tasks, in their order."""

    rows: TrainingRows[CellFeatures]
    blocks: list[BlockAddress]
    model: Trees

    def prepare(self, earlier: HeldOutLogits | None) -> _Ready:
        table = Table.of(self.rows, self.blocks)
        encoder, biases = Encoder.of(table), np.zeros(table.width, np.float32)
        if earlier:
            factor = np.float32(1 / HeldOut.of(earlier, self.rows.loss).scores.temperature)
            return _Ready(encoder, biases, earlier._replace(logits=earlier.logits * factor), float(factor))
        if not np.ndim(table.priors):  # Otherwise the priors do this.
            logs = np.log((table.has_label * table.weights[:, None]).sum(axis=0, dtype=np.float64) + 0.5)
            biases = narrowed(logs[None] - logs.mean(), table.width)[0].astype(np.float32)
        return _Ready(encoder, biases, None, 0.0)

    def grow(self, ready: _Ready, shape: Shape, fold: int) -> _Grown | None:
        """Return None if the fold has no rows, or all of them."""
        table = Table.of(self.rows, self.blocks)
        is_held_out = table.parts % FOLDS == fold
        if (count := int(np.count_nonzero(~is_held_out))) in (0, len(table)):
            return None
        table = table.take(np.argsort(is_held_out, kind="stable"))
        starts, numbers = ready.starts(table), table.cells.numbers.shape[1]
        first_encoded = numbers + (table.width if ready.earlier else 0)
        columns = first_encoded + ready.encoder.width(shape.takes_further)
        features = np.empty((len(table), columns), np.float32)
        features[:, :numbers] = filled(table.cells.numbers)
        if ready.earlier:  # The shipped model's logits differ a little from these, so no detail may count.
            noise = np.random.default_rng([self.model.seed, fold]).normal(0, _BLUR, starts.shape)
            features[:, numbers:first_encoded] = starts + noise * starts.std(axis=0)
        ready.encoder.fill(features[:, first_encoded:], table, fold)
        training, held_out = (
            Examples(table.take(own), features[own], starts[own])
            for own in (slice(count), slice(count, None))
        )
        growth = self._growth(shape, table)
        forest = boosted(training, held_out, growth, self.rows.loss, (self.model.seed * FOLDS + fold) % 2**31)
        logits = widened(held_out.starts + forest.sums(held_out.features, growth.depth), table.labels)
        return _Grown(forest, held_out.table.held_out(logits))

    def _growth(self, shape: Shape, table: Table) -> Growth:
        affordable = min(_MOST_TREES, _ROWS_TO_SEE // len(table)) // table.width
        rounds = min(max(affordable, _FEWEST_ROUNDS), _MOST_ROUNDS)
        rate = self.model.learning_rate or max(_RATE * shape.rate_factor, _RATE_TIMES_ROUNDS / rounds)
        leaves, depth = (127, 10) if len(table) > _LARGE_ROWS else (shape.leaves, shape.depth)
        return Growth(leaves, depth, self.model.epochs or rounds, rate, shape.has_random_limits)

    def join(
        self, ready: _Ready, shapes: Sequence[Sequence[_Grown | None]], validation: list[BlockAddress]
    ) -> Fit:
        """Weigh the shapes on the rows that each fold held out. With `validation` blocks, score on those."""
        grown = [[each for each in folds if each] for folds in shapes]
        if not grown[0]:
            raise InputError("Trees need rows that differ from each other. Add some, or pass --effort fast.")
        by_shape = [HeldOutLogits.join([each.held_out for each in own]) for own in grown]
        weighing = weighed(by_shape, self.rows.loss)
        # The sum must keep the scale of what the trees start from, so the factors add up to 1.
        shares = [factor / sum(weighing.factors) for factor in weighing.factors]
        forests, factors = [], []
        for own, share in zip(grown, shares, strict=True):
            if share:
                forests += [each.forest for each in own]
                factors += [share / len(own)] * len(own)
        forest, depth = level_by_level(joined_forests(forests, factors))
        held = weighing.held_out.logits()
        held = held._replace(logits=held.logits / sum(weighing.factors))
        if validation:
            table = Table.of(self.rows, validation)
            features = np.hstack([filled(table.cells.numbers), ready.encoder.encodings.features(table.cells)])
            held = table.held_out(widened(ready.biases + forest.sums(features, depth), table.labels))
        arrays = {**forest._asdict(), **ready.encoder.encodings._asdict(), **self._categories()}
        configuration = TreesConfiguration(depth=depth, earlier_factor=ready.earlier_factor)
        return Fit(configuration, {**arrays, "biases": ready.biases}, HeldOut.of(held, self.rows.loss))

    def _categories(self) -> Arrays:
        places = [np.unique(self.rows.load_block(each.location)["places"]) for each in self.blocks]
        known = np.unique(np.concatenate(places))
        return map_arrays(f"{self.rows.folder}/{SPELLINGS}") | {"field_places": known}
