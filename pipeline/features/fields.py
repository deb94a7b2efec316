"""The featurizer for a table's numbers and categories, and any text beside them. It runs on workers.

A first pass counts the hashed features of the training rows. Those that are kept, and the scales of the
numbers, make a FieldLexicon. The blocks then get what prediction would make of their rows.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.cluster.executor import Executor, reduce_tree, run_each
from chunkwise.pipeline.core.arrays import Array, Arrays, offsets_of
from chunkwise.pipeline.data.rows.split import TRAIN
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.features.chunks import BlockRows
from chunkwise.pipeline.features.featurizer import BlockOrder, Featurizer, shared_out
from chunkwise.pipeline.features.field_spellings import distinct_spellings
from chunkwise.pipeline.features.unstored import BlockMaker
from chunkwise.pipeline.features.vocabulary import commonest_first
from chunkwise.pipeline.features.words import SparseFeatures, WordFeaturizer
from chunkwise.pipeline.kinds.field_features import (
    MOST_DEVIATIONS,
    FieldLexicon,
    Hashed,
    LearnedCells,
    hashed,
    numbers_of,
    signed_log,
)
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.kinds.table import TableInput
from chunkwise.pipeline.kinds.word_features import FIELD_VALUE, SparseRows
from chunkwise.pipeline.store.array_files import map_arrays, save_arrays

FIELD_ARRAYS = "fields.safetensors"
_PARTS_A_TASK, _BLOCKS_A_TASK = 32, 24  # Each task has to build a table of all the hash places.
_FAN_IN = 4
MOST_EDGES = 32
_ROWS_A_BUCKET = 200
_SKEWED = 3.0  # a number whose skewness is greater is scaled by its logarithm
_OUTLYING = 3.0  # times the typical value
_LEAST_DEVIATION = 1e-6  # of the largest value. A smaller one is float32's rounding.
_MOST_USES = 2**32 - 1  # A count stops here, so that it takes only four bytes.
_SAMPLE_BYTES = 5_000_000


class Uses(NamedTuple):
    """How often the training rows use each hash place."""

    places: Array
    counts: Array
    largest: Array  # the largest absolute value at each place. It is empty for categories.


@dataclass(frozen=True)
class TableFeaturizer(Featurizer[SparseFeatures]):
    bits: int
    min_count: int
    numbers: str
    most_features: int
    words: WordFeaturizer | None  # for the text, if the table has one

    facts_type = SparseFeatures

    def write(self, order: BlockOrder, executor: Executor) -> SparseFeatures:
        rows, url = order.rows, f"{order.folder}/{FIELD_ARRAYS}"
        spellings = executor.submit("compare-spellings", distinct_spellings, rows)
        counted = [
            executor.submit("count-categories", self._count_uses, rows, own, spellings)
            for own in shared_out(list(range(len(rows.part_rows))), _PARTS_A_TASK)
        ]
        sums = reduce_tree(executor, "sum-counts", add_uses, counted, _FAN_IN)
        lexicon = executor.submit("make-lexicon", self._write_lexicon, rows, url, spellings, *sums)
        del counted, sums
        blocks = [
            (block, f"{order.scratch}/text-{at}", dealt)
            for at, (block, dealt) in enumerate(order.blocks.items())
        ]
        facts: SparseFeatures = executor.gather([lexicon])[0]
        if self.words:
            text_order = replace(order, blocks={text_url: dealt for _, text_url, dealt in blocks})
            text = self.words.write(text_order, executor)
            facts = SparseFeatures(
                summary=f"{text.summary} of the text, and {facts.summary}",
                columns=text.columns + facts.columns,
                features_a_row=text.features_a_row + facts.features_a_row,
                text_columns=text.columns,
                text_weakness=text.text_weakness,
                hash_bits=self.bits,
            )
        tasks = [(rows, own, url, facts) for own in shared_out(blocks, _BLOCKS_A_TASK)]
        run_each(executor, "hash-rows", self._write_blocks, tasks)
        return facts

    def block_maker(self, rows: Rows, folder: str) -> BlockMaker:
        arrays = {name: array.copy() for name, array in map_arrays(f"{folder}/{FIELD_ARRAYS}").items()}
        lexicon = FieldLexicon(arrays, TableInput.of(rows.columns), self.bits)
        return lambda inputs: lexicon.look_up(inputs)._asdict()

    def _count_uses(self, rows: Rows, parts: list[int], spellings: Arrays) -> Uses:
        cells = LearnedCells.of(spellings, TableInput.of(rows.columns))
        fields, starts = cells.fields, offsets_of(rows.part_rows)
        is_training = rows.index()["sides"] == TRAIN
        counts = np.zeros(1 << self.bits, np.uint32)
        largest = np.zeros(1 << self.bits if fields.features else 0, np.float32)
        for part in parts:
            if len(training := np.flatnonzero(is_training[starts[part] : starts[part + 1]])):
                inputs = rows.inputs_in_part(part, training, as_read=True)
                found = hashed(cells.applied(inputs), fields, self.bits)
                np.add.at(counts, found.places, np.uint32(1))
                if fields.features:
                    np.maximum.at(largest, found.places, np.abs(found.values))
        return _of_used(counts, largest)

    def _write_lexicon(self, rows: Rows, url: str, spellings: Arrays, *parts: Uses) -> SparseFeatures:
        uses, fields = add_uses(*parts), TableInput.of(rows.columns)
        sample = rows.sample(_SAMPLE_BYTES, as_read=True)
        kept = np.flatnonzero(uses.counts >= self.min_count).astype(np.int32)
        kept = kept[commonest_first(uses.counts[kept])[: self.most_features]]
        arrays = {
            **_measure_numbers(rows, sample, self.numbers),
            **spellings,
            "field_places": uses.places[kept],
            "field_scales": np.empty(0, np.float32),
        }
        if fields.features:
            arrays |= _measure_values(uses, kept, hashed(sample, fields, self.bits), rows.counts.train)
        del uses, kept  # They can be as large as the lexicon's table.
        save_arrays(url, arrays)
        lexicon = FieldLexicon(arrays, fields, self.bits)
        found = lexicon.look_up(sample.take(np.flatnonzero(sample.offsets[:-1] < _SAMPLE_BYTES // 10)))
        return SparseFeatures(
            summary=f"{len(fields.numbers):,} numbers and {len(arrays['field_places']):,} hashed features",
            columns=lexicon.columns,
            features_a_row=len(found.columns) / (len(found.offsets) - 1),
            typical_value=float(np.abs(found.values).mean()) if len(found.values) else 1.0,
            text_columns=0,
            text_weakness=0.0,
            hash_bits=self.bits,
        )

    def _write_blocks(
        self, rows: Rows, blocks: list[tuple[str, str, BlockRows]], url: str, facts: SparseFeatures
    ) -> None:
        lexicon, index = FieldLexicon(map_arrays(url), TableInput.of(rows.columns), self.bits), rows.index()
        for block_url, text_url, dealt in blocks:
            numbers = dealt.numbers()
            found = lexicon.look_up(rows.gather(numbers))
            if facts.text_columns:
                text = SparseRows(*map(map_arrays(text_url).__getitem__, SparseRows._fields))
                found = lexicon.beside(text, facts.text_columns, found, field_value(facts))
            save_arrays(block_url, found._asdict() | dealt.targets(index, numbers))


def field_value(features: SparseFeatures) -> float:
    """Return what a table's features are multiplied by beside its text. The less the text says, the more
    they count. The numbers were chosen on synthetic tables, and on real texts with synthetic fields."""
    return round(FIELD_VALUE + 1.2 * features.text_weakness**4, 2)


def add_uses(*parts: Uses) -> Uses:
    size = max(int(part.places.max(initial=0)) for part in parts) + 1
    counts = np.zeros(size, np.uint32)
    largest = np.zeros(size if any(len(part.largest) for part in parts) else 0, np.float32)
    for part in parts:
        counts[part.places] += np.minimum(part.counts, _MOST_USES - counts[part.places])
        if len(largest):
            np.maximum.at(largest, part.places, part.largest)
    return _of_used(counts, largest)


def _of_used(counts: Array, largest: Array) -> Uses:
    """The arrays have an entry for every place."""
    places = np.flatnonzero(counts != 0).astype(np.int32)
    return Uses(places, counts[places], largest[places] if len(largest) else largest)


def _measure_numbers(rows: Rows, sample: Inputs, how: str) -> dict[str, Array]:
    """From a sample, find each number's mean and deviation, and buckets that hold equally many rows."""
    fields = TableInput.of(rows.columns)
    numbers = numbers_of(fields.with_date_parts(sample), fields.without_dates)
    most = min(max(rows.counts.train // _ROWS_A_BUCKET, 1 if how == "both" else 4), MOST_EDGES)
    edges = np.full((numbers.shape[1], most), np.inf, np.float32)
    scales = np.zeros((numbers.shape[1], 3), np.float64)
    for column, cells in enumerate(numbers.T):
        if len(distinct := np.unique(cells := cells[~np.isnan(cells)].astype(np.float64))) < 2:
            continue
        if len(distinct) > most + 1:
            distinct = np.unique(np.quantile(cells, np.linspace(0, 1, most + 2)[1:], method="lower"))
        edges[column, : max(len(distinct) - 1, 1)] = distinct[:-1] if len(distinct) > 1 else distinct
        is_skewed = abs(np.mean(((cells - cells.mean()) / cells.std()) ** 3)) > _SKEWED
        cells = signed_log(cells) if is_skewed else cells
        scales[column] = is_skewed, cells.mean(), 1 / max(cells.std(), 1e-30)
    return {
        "number_edges": edges[:, : 0 if how == "scaled" else None],
        "number_scales": scales[:, : 0 if how == "bucketed" else None],
    }


def _measure_values(uses: Uses, kept: Array, sample: Hashed, rows: int) -> dict[str, Array]:
    """Scale LIBSVM's features, and standardise those that most rows have. `kept` has the commonest first."""
    at = np.searchsorted(uses.places, sample.places)
    values, sampled_rows = sample.values.astype(np.float64), len(sample.offsets) - 1
    counts, sums, squares = (np.bincount(at, values**power, len(uses.places))[kept] for power in range(3))
    largest = uses.largest[kept].astype(np.float64).clip(1e-30)
    typical = np.where(counts, np.sqrt(squares / counts.clip(1)), largest)
    # Values within 1 are already scaled, perhaps row by row. Scaling each column would undo that.
    is_scaled = 0.1 < uses.largest.max(initial=1e-30) <= 1
    # Dividing by an outlier would leave a feature's other values too small to learn from.
    has_outliers = (largest > _OUTLYING * typical).any()
    units = np.maximum(typical, largest / MOST_DEVIATIONS) if has_outliers else largest
    scales = np.ones(len(kept)) if is_scaled else 1 / units

    dense = slice(np.count_nonzero(uses.counts[kept] > rows // 2))
    means = sums[dense] / sampled_rows
    deviations = np.sqrt((squares[dense] / sampled_rows - means**2).clip(0))
    size = np.sqrt((squares * scales**2).sum() / max(counts.sum(), 1))  # of a typical scaled value
    varies = deviations > _LEAST_DEVIATION * largest[dense]
    scales[dense] = np.where(varies, size / deviations.clip(1e-30), scales[dense])
    centres = {"field_centres": (means * scales[dense]).astype(np.float32)} if len(means) else {}
    return {"field_scales": scales.astype(np.float32), **centres}
