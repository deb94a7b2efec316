"""The featurizer for models that take a table's cells as dense arrays, and score themselves on folds."""

from dataclasses import dataclass

import numpy as np

from chunkwise.pipeline.cluster.executor import Executor, run_each
from chunkwise.pipeline.core.arrays import Arrays
from chunkwise.pipeline.data.rows.split import TEST
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.data.rows.views import grouping_key, parts_of
from chunkwise.pipeline.features.chunks import BlockRows
from chunkwise.pipeline.features.featurizer import BlockOrder, Features, Featurizer, shared_out
from chunkwise.pipeline.features.field_spellings import distinct_spellings
from chunkwise.pipeline.kinds.table import TableInput
from chunkwise.pipeline.predict.cells import DenseReader
from chunkwise.pipeline.store.array_files import map_arrays, save_arrays

SPELLINGS = "spellings.safetensors"  # A model must export these arrays, for its DenseReader.
_BLOCKS_A_TASK = 8


class CellFeatures(Features, frozen=True, kw_only=True):
    """Each block has the arrays of `Cells`. For each row it also has its part (see `views.py`), and what a
    validation block has, since any row is held out once."""

    numbers: int
    categories: int


@dataclass(frozen=True)
class CellFeaturizer(Featurizer[CellFeatures]):
    grouping: str  # The parts depend on this too.

    facts_type = CellFeatures

    @classmethod
    def of(cls, rows: Rows) -> "CellFeaturizer":
        return cls(grouping_key(rows))

    def write(self, order: BlockOrder, executor: Executor) -> CellFeatures:
        rows, parts_url = order.rows, f"{order.scratch}/parts.safetensors"
        spellings = executor.submit(
            "compare-spellings", _write_spellings, rows, f"{order.folder}/{SPELLINGS}"
        )
        parts = executor.submit("deal-folds", _write_parts, rows, parts_url)
        shares = shared_out(list(order.blocks.items()), _BLOCKS_A_TASK)
        run_each(executor, "read-cells", _write_blocks, [(rows, own, spellings, parts) for own in shares])
        fields = TableInput.of(rows.columns).without_dates
        numbers, categories = len(fields.numbers), len(fields.categories)
        summary = f"{numbers:,} numbers and {categories:,} categories a row"
        return CellFeatures(summary=summary, numbers=numbers, categories=categories)


def _write_spellings(rows: Rows, url: str) -> Arrays:
    save_arrays(url, spellings := distinct_spellings(rows))
    return spellings


def _write_parts(rows: Rows, url: str) -> str:
    index = rows.index()
    parts, used = np.zeros(len(index["sides"]), np.uint8), np.flatnonzero(index["sides"] < TEST)
    parts[used] = parts_of(rows, index, used)
    save_arrays(url, {"parts": parts})
    return url


def _write_blocks(rows: Rows, blocks: list[tuple[str, BlockRows]], spellings: Arrays, parts_url: str) -> None:
    reader, index = DenseReader(rows.columns, spellings), rows.index() | map_arrays(parts_url)
    for url, dealt in blocks:
        numbers = dealt.numbers()
        own = {name: index[name][numbers] for name in ("keys", "times", "parts") if name in index}
        save_arrays(url, reader.cells(rows.gather(numbers))._asdict() | own | dealt.targets(index, numbers))
