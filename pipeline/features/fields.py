"""The featurizer for a table's numbers and categories, and any text beside them. It runs on workers."""

from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np

from chunkwise.pipeline.arrays import Array
from chunkwise.pipeline.cluster.executor import Executor, reduce_tree, run_each
from chunkwise.pipeline.features.chunks import Weighting
from chunkwise.pipeline.features.featurizer import BlockOrder, Featurizer
from chunkwise.pipeline.features.words import SparseFeatures, WordFeaturizer
from chunkwise.pipeline.inputs.field_features import FieldLexicon, hashed, numbers_of, signed_log
from chunkwise.pipeline.inputs.packed import Inputs
from chunkwise.pipeline.inputs.table import TableInput
from chunkwise.pipeline.inputs.word_features import FIELD_VALUE, SparseRows, side_by_side
from chunkwise.pipeline.jit import AHEAD, compiled, prefetch
from chunkwise.pipeline.rows.split import TRAIN
from chunkwise.pipeline.rows.stored import Rows
from chunkwise.pipeline.store.array_files import map_arrays, save_arrays

T = TypeVar("T")

FIELD_ARRAYS = "fields.safetensors"
MOST_EDGES = 32
_ROWS_A_BUCKET = 200
_SKEWED = 3.0  # a number whose skewness is greater is scaled by its logarithm
_SAMPLE_BYTES = 5_000_000
_PARTS_A_TASK, _BLOCKS_A_TASK = 32, 24  # Each task has to build a table of all the hash places.
_FAN_IN = 4


class _Uses(NamedTuple):
    places: Array
    counts: Array
    largest: Array  # the largest absolute value at each place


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
        sample = executor.submit("sample-rows", Rows.sample, rows, _SAMPLE_BYTES, True)
        uses = [
            executor.submit("count-categories", _count, rows, own, self.bits)
            for own in _shared_out(list(range(len(rows.part_rows))), _PARTS_A_TASK)
        ]
        sums = reduce_tree(executor, "sum-counts", _add, uses, _FAN_IN)
        numbers = executor.submit("measure-numbers", _measure_numbers, rows, sample, self.numbers)
        lexicon = executor.submit("make-lexicon", _write_lexicon, rows, self, url, sample, numbers, *sums)
        del uses, sums
        blocks = [(block, f"{order.scratch}/text-{at}") for at, block in enumerate(order.blocks)]
        dealt_url = f"{order.scratch}/dealt.safetensors"  # It is too large to send through the scheduler.
        save_arrays(dealt_url, order.blocks)
        facts: SparseFeatures = executor.gather([lexicon])[0]
        if self.words:
            text_order = replace(order, blocks={text_url: order.blocks[block] for block, text_url in blocks})
            text = self.words.write(text_order, executor)
            facts = SparseFeatures(
                summary=f"{text.summary} of the text, and {facts.summary}",
                columns=text.columns + facts.columns,
                features_a_row=text.features_a_row + facts.features_a_row,
                text_columns=text.columns,
                hash_bits=self.bits,
            )
        tasks = [
            (rows, own, dealt_url, order.weighting, url, self.bits, facts.text_columns)
            for own in _shared_out(blocks, _BLOCKS_A_TASK)
        ]
        run_each(executor, "hash-rows", _write_blocks, tasks)
        return facts


def _shared_out(items: list[T], most: int) -> list[list[T]]:
    """Split the items into tasks of at most `most`: an even number of tasks, if there are enough items."""
    tasks = min(len(items), 2 * -(-len(items) // (2 * most)))
    return [items[task::tasks] for task in range(tasks)]


def _count(rows: Rows, parts: list[int], bits: int) -> _Uses:
    fields = TableInput.of(rows.columns)
    counts, largest = np.zeros(1 << bits, np.int32), np.zeros(1 << bits if fields.features else 0, np.float32)
    for part in parts:
        inputs, index = rows.part(part, as_read=True)
        found = hashed(inputs.take(np.flatnonzero(index["sides"] == TRAIN)), fields, bits)
        _tally(found.places, found.values, counts, largest)
    places = np.flatnonzero(counts != 0)
    sizes = largest[places] if fields.features else np.ones(len(places), np.float32)
    return _Uses(places.astype(np.int32), counts[places].astype(np.int64), sizes)


@compiled
def _tally(places: Array, values: Array, counts: Array, largest: Array) -> None:
    for entry in range(len(places)):
        prefetch(counts, places[min(entry + AHEAD, len(places) - 1)])
        counts[np.uint32(places[entry])] += 1
    for entry in range(len(values)):
        largest[places[entry]] = max(largest[places[entry]], abs(values[entry]))


def _add(*parts: _Uses) -> _Uses:
    total = parts[0]
    for part in parts[1:]:
        room = len(total.places) + len(part.places)
        merged = _Uses(*(np.empty(room, array.dtype) for array in total))
        count = _merge(total, part, merged)
        total = _Uses(*(array[:count] for array in merged))
    return total


@compiled
def _merge(first: _Uses, second: _Uses, merged: _Uses) -> int:
    left, right, count, beyond = 0, 0, 0, np.int32(2**31 - 1)
    while left < len(first.places) or right < len(second.places):
        left_place = first.places[left] if left < len(first.places) else beyond
        right_place = second.places[right] if right < len(second.places) else beyond
        uses, largest = 0, np.float32(0)
        if left_place <= right_place:
            uses, largest, left = first.counts[left], first.largest[left], left + 1
        if right_place <= left_place:
            uses, largest, right = uses + second.counts[right], max(largest, second.largest[right]), right + 1
        merged.places[count], merged.counts[count] = min(left_place, right_place), uses
        merged.largest[count], count = largest, count + 1
    return count


def _measure_numbers(rows: Rows, sample: Inputs, how: str) -> dict[str, Array]:
    """From a sample, find each number's mean and deviation, and buckets that hold equally many rows."""
    numbers = numbers_of(sample, TableInput.of(rows.columns))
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


def _write_lexicon(
    rows: Rows,
    featurizer: TableFeaturizer,
    url: str,
    sample: Inputs,
    numbers: dict[str, Array],
    *parts: _Uses,
) -> SparseFeatures:
    uses, fields = _add(*parts), TableInput.of(rows.columns)
    kept = np.flatnonzero(uses.counts >= featurizer.min_count)
    kept = kept[np.argsort(-uses.counts[kept], kind="stable")[: featurizer.most_features]]
    # Values within 1 are already scaled, perhaps row by row. Scaling each column would undo that.
    is_scaled = 0.1 < uses.largest.max(initial=1e-30) <= 1
    scales = np.ones(len(kept)) if is_scaled else 1 / uses.largest[kept].clip(1e-30)
    arrays = numbers | {
        "field_places": uses.places[kept],
        "field_scales": scales.astype(np.float32)[: None if fields.features else 0],
    }
    save_arrays(url, arrays)
    lexicon = FieldLexicon(arrays, fields, featurizer.bits)
    found = lexicon.look_up(sample.take(np.flatnonzero(sample.offsets[:-1] < _SAMPLE_BYTES // 10)))
    return SparseFeatures(
        summary=f"{len(fields.numbers):,} numbers and {len(kept):,} hashed features",
        columns=lexicon.columns,
        features_a_row=len(found.columns) / (len(found.offsets) - 1),
        typical_value=float(np.abs(found.values).mean()) if len(found.values) else 1.0,
        text_columns=0,
        hash_bits=featurizer.bits,
    )


def _write_blocks(
    rows: Rows,
    blocks: list[tuple[str, str]],
    dealt_url: str,
    weighting: Weighting,
    url: str,
    bits: int,
    text_columns: int,
) -> None:
    lexicon, index = FieldLexicon(map_arrays(url), TableInput.of(rows.columns), bits), rows.index()
    dealt = map_arrays(dealt_url)
    for block_url, text_url in blocks:
        numbers = dealt[block_url]
        found = lexicon.look_up(rows.gather(numbers))
        if text_columns:
            text = map_arrays(text_url)
            found = side_by_side(
                SparseRows(*map(text.__getitem__, SparseRows._fields)), found, text_columns, FIELD_VALUE
            )
        save_arrays(block_url, found._asdict() | weighting.targets(index, numbers))
