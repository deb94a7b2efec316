"""Dealing the training and validation rows into chunks, each a list of blocks of bounded size."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from chunkwise.pipeline.arrays import Array, Arrays
from chunkwise.pipeline.rows.split import TEST, TRAIN, VALIDATION, mix

BLOCK_BYTES = 1 << 23  # of text
_ROW_BYTES = 200  # what a row costs beyond its text


class BlockAddress(NamedTuple):
    location: Any  # whatever the chunk loader understands; in a run, a URL
    rows: int


@dataclass(frozen=True)
class Chunk:
    train: list[BlockAddress]
    validation: list[BlockAddress]


class Weighting(NamedTuple):
    """Each label has a factor for the weights of its rows, chosen so that the mean weight is 1."""

    factors: Array

    @classmethod
    def of(cls, index: Arrays, labels: int, class_weight: str) -> "Weighting":
        used = index["sides"] < TEST
        rows, keys = np.count_nonzero(used), index["labels"][used]
        if "weights" in index:  # sorted, so that the source's order cannot change the rounding
            order = np.argsort(index["weights"][used])
            totals = np.bincount(keys[order], index["weights"][used][order], labels)
        else:
            totals = np.bincount(keys, minlength=labels)
        is_balanced = class_weight == "balanced"
        return cls(rows / (labels * totals) if is_balanced else np.full(labels, rows / totals.sum()))

    def targets(self, index: Arrays, rows: Array) -> dict[str, Array]:
        """Return a block's `labels` and `weights`."""
        labels = index["labels"][rows]
        weights = self.factors[labels] * (index["weights"][rows] if "weights" in index else 1)
        return {"labels": labels, "weights": weights.astype(np.float32)}


def default_chunks(training_rows: int) -> int:
    """Small data gains nothing from many chunks, and a round has a cost for each."""
    return 2 if training_rows < 50_000 else 4 if training_rows < 200_000 else 8


def deal(index: Arrays, chunks: int, seed: int) -> list[dict[str, list[Array]]]:
    """For each chunk, return the row numbers of each of its `train` and `validation` blocks.

    Each label is dealt out evenly, in an order made from the keys and the seed. The source's own order
    plays no part, so a file sorted by label gives the same chunks as a shuffled one.
    """
    dealt: list[dict[str, list[Array]]] = [{} for _ in range(chunks)]
    for name, side in (("train", TRAIN), ("validation", VALIDATION)):
        rows = np.flatnonzero(index["sides"] == side)
        ties = [index["weights"][rows]] if "weights" in index else []
        rows = rows[np.lexsort((*ties, mix(index["keys"][rows], seed), index["labels"][rows]))]
        for number, chunk in enumerate(dealt):
            own = np.random.default_rng([seed, side, number]).permutation(rows[number::chunks])
            blocks = _blocks_for(index["lengths"][own])
            chunk[name] = np.array_split(own, blocks) if blocks else []
    return dealt


def deal_stretches(index: Arrays, chunks: int) -> list[dict[str, list[Array]]]:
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
