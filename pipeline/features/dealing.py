"""The task that deals a run's rows into blocks. The row numbers stay in a file, and only counts come back."""

from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.core.arrays import Array, Arrays
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.features.chunks import (
    BlockAddress,
    Chunk,
    block_targets,
    deal,
    deal_stretches,
    weighting_of,
)
from chunkwise.pipeline.store.array_files import map_arrays, save_arrays
from chunkwise.pipeline.targets.losses import Weighting
from chunkwise.pipeline.targets.target import Target

# It has the `numbers` of all blocks' rows end to end, and the arrays of their Weighting. Rows with a
# text also have their `places` among those numbers, or -1.
DEALT = "dealt.safetensors"


class BlockRows(NamedTuple):
    """Where the numbers of one block's rows lie."""

    url: str
    start: int
    stop: int
    target: Target

    @property
    def rows(self) -> int:
        return self.stop - self.start

    def numbers(self) -> Array:
        return map_arrays(self.url)["numbers"][self.start : self.stop].astype(np.int64)

    def targets(self, index: Arrays, numbers: Array) -> dict[str, Array]:
        """Return the `labels` and `weights` of these rows."""
        dealt = map_arrays(self.url)
        return block_targets(index, numbers, self.target, Weighting(dealt["factors"], dealt.get("priors")))


def is_log(rows: Rows) -> bool:
    return rows.split_rule.by == "order" and rows.kind.may_be_log


def deal_rows(
    rows: Rows, count: int, seed: int, class_weight: str, added_bytes: int, folder: str
) -> list[Chunk]:
    """Return `count` chunks. Each block's location is its name."""
    index = rows.index()
    if added_bytes:
        index["lengths"] = index["lengths"] + added_bytes
    dealt = deal_stretches(index, count) if is_log(rows) else deal(index, count, seed)
    chunks, numbers = [Chunk([], []) for _ in dealt], []
    for chunk, sides in enumerate(dealt):
        for side, blocks in sides.items():
            for at, own in enumerate(blocks):
                getattr(chunks[chunk], side).append(
                    BlockAddress(f"{side}-{chunk}-{at}.safetensors", len(own))
                )
                numbers.append(own)
    weighting = weighting_of(index, rows.target, rows.learned_labels, class_weight == "balanced")
    arrays = {name: array for name, array in weighting._asdict().items() if array is not None}
    joined = np.concatenate(numbers, dtype=np.min_scalar_type(len(index["sides"])), casting="unsafe")
    if rows.kind.has_text:
        arrays["places"] = np.full(len(index["sides"]), -1)
        arrays["places"][joined] = np.arange(len(joined))
    save_arrays(f"{folder}/{DEALT}", arrays | {"numbers": joined})
    return chunks


def rows_by_block(chunks: list[Chunk], folder: str, target: Target) -> dict[str, BlockRows]:
    """Return the rows of each block that `deal_rows` has named, by the block's URL."""
    blocks, start = {}, 0
    for name, rows in (block for chunk in chunks for block in chunk.train + chunk.validation):
        blocks[f"{folder}/{name}"] = BlockRows(f"{folder}/{DEALT}", start, start + rows, target)
        start += rows
    return blocks
