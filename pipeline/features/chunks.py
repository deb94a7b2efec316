"""Dealing the training and validation rows into chunks, each a list of blocks of bounded size."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from chunkwise.pipeline.core.arrays import Array, Arrays
from chunkwise.pipeline.data.rows.split import TEST, TRAIN, VALIDATION, mix
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.store.array_files import map_arrays, save_arrays
from chunkwise.pipeline.targets.label_arrays import strata_of
from chunkwise.pipeline.targets.losses import Weighting
from chunkwise.pipeline.targets.target import Target

BLOCK_BYTES = 1 << 23  # of text
_ROW_BYTES = 200  # what a row costs beyond its text
# 16 chunks start at 25.6 million rows, and 64 at 410 million. An epoch then has at least 16 rounds. With
# fewer, one pass over a click log learned less.
_ROWS_A_SQUARED_CHUNK = 100_000
_DEALT = "dealt.safetensors"  # the `numbers` of all blocks' rows end to end, and their Weighting


class BlockAddress(NamedTuple):
    location: Any  # whatever the chunk loader understands; in a run, a URL
    rows: int


@dataclass(frozen=True)
class Chunk:
    train: list[BlockAddress]
    validation: list[BlockAddress]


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


def weighting_of(index: Arrays, target: Target, labels: int, is_balanced: bool) -> Weighting:
    used = index["sides"] < TEST
    own, weights = target.learned(index["labels"][used]), None
    if "weights" in index:  # sorted, so that the source's order cannot change the rounding
        order = np.argsort(index["weights"][used])
        own, weights = own[order], index["weights"][used][order]
    return target.loss.weighting(own, labels, weights, is_balanced)


def block_targets(index: Arrays, rows: Array, target: Target, weighting: Weighting) -> dict[str, Array]:
    """Return the arrays that `models/blocks.py` promises of every block."""
    labels = target.learned(index["labels"][rows])
    weights = target.loss.row_factors(weighting.factors, labels)
    if "weights" in index:
        weights = weights * index["weights"][rows]
    arrays = {"labels": labels, "weights": weights.astype(np.float32)}
    if weighting.priors is not None:
        arrays["priors"] = weighting.priors
    if len(rows) and index["sides"][rows[0]] == VALIDATION:
        arrays |= {name: index[name][rows] for name in ("keys", "times") if name in index}
    return arrays


def default_chunks(training_rows: int) -> int:
    """Small data gains nothing from many chunks, and a round has a cost for each.

    So more chunks need longer rounds too, and twice as many need four times the rows.
    """
    if training_rows < 200_000:
        return 2 if training_rows < 50_000 else 4
    chunks = 8
    while training_rows >= _ROWS_A_SQUARED_CHUNK * (2 * chunks) ** 2:
        chunks *= 2
    return chunks


def is_log(rows: Rows) -> bool:
    return rows.split_rule.by == "order" and rows.kind.may_be_log


def deal_rows(
    rows: Rows, count: int, seed: int, class_weight: str, added_bytes: int, folder: str
) -> list[Chunk]:
    """Return `count` chunks, in which a block's location is its name. The row numbers stay in a file."""
    index = rows.index()
    index["lengths"] = index["lengths"] + added_bytes
    dealt = _deal_stretches(index, count) if is_log(rows) else deal(index, count, seed)
    chunks, numbers = [Chunk([], []) for _ in dealt], []
    for chunk, sides in enumerate(dealt):
        for side, blocks in sides.items():
            for at, own in enumerate(blocks):
                address = BlockAddress(f"{side}-{chunk}-{at}.safetensors", len(own))
                getattr(chunks[chunk], side).append(address)
                numbers.append(own)
    weighting = weighting_of(index, rows.target, rows.learned_labels, class_weight == "balanced")
    arrays = {name: array for name, array in weighting._asdict().items() if array is not None}
    joined = np.concatenate(numbers, dtype=np.min_scalar_type(len(index["sides"])), casting="unsafe")
    save_arrays(f"{folder}/{_DEALT}", arrays | {"numbers": joined})
    return chunks


def rows_by_block(chunks: list[Chunk], folder: str, target: Target) -> dict[str, BlockRows]:
    """Return the rows of each block that `deal_rows` has named, by the block's URL."""
    blocks, start = {}, 0
    for name, rows in (block for chunk in chunks for block in chunk.train + chunk.validation):
        blocks[f"{folder}/{name}"] = BlockRows(f"{folder}/{_DEALT}", start, start + rows, target)
        start += rows
    return blocks


def deal(index: Arrays, chunks: int, seed: int) -> list[dict[str, list[Array]]]:
    """For each chunk, return the row numbers of each of its `train` and `validation` blocks.

    Each label is dealt out evenly, in an order made from the keys and the seed. The source's own order
    plays no part, so a file sorted by label gives the same chunks as a shuffled one.
    """
    dealt: list[dict[str, list[Array]]] = [{} for _ in range(chunks)]
    for name, side in (("train", TRAIN), ("validation", VALIDATION)):
        rows = np.flatnonzero(index["sides"] == side)
        ties = [index["weights"][rows]] if "weights" in index else []
        rows = rows[np.lexsort((*ties, mix(index["keys"][rows], seed), strata_of(index["labels"][rows])))]
        for number, chunk in enumerate(dealt):
            own = np.random.default_rng([seed, side, number]).permutation(rows[number::chunks])
            blocks = _blocks_for(index["lengths"][own])
            chunk[name] = np.array_split(own, blocks) if blocks else []
    return dealt


def _deal_stretches(index: Arrays, chunks: int) -> list[dict[str, list[Array]]]:
    """Deal a log, which is ordered by time and not by label. Each block is a run of consecutive rows,
    which spares moving every row. The schedule shuffles the blocks, and the rows within each."""
    dealt: list[dict[str, list[Array]]] = [{} for _ in range(chunks)]
    for name, side in (("train", TRAIN), ("validation", VALIDATION)):
        rows = np.flatnonzero(index["sides"] == side)
        blocks = np.array_split(rows, chunks * max(-(-_blocks_for(index["lengths"][rows]) // chunks), 1))
        for number, chunk in enumerate(dealt):
            chunk[name] = [block for block in blocks[number::chunks] if len(block)]
    return dealt


def _blocks_for(lengths: Array) -> int:
    size = int(lengths.sum(dtype=np.int64)) + _ROW_BYTES * len(lengths)
    return min(len(lengths), -(-size // BLOCK_BYTES))
