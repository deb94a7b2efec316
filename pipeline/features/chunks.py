"""Dealing the training and validation rows into chunks, each a list of blocks of bounded size."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from chunkwise.pipeline.arrays import Array, Arrays
from chunkwise.pipeline.sources.rows import Rows
from chunkwise.pipeline.sources.split import TRAIN, VALIDATION, mix

BLOCK_BYTES = 1 << 23  # of text
_ROW_BYTES = 200  # what a row costs beyond its text


class BlockAddress(NamedTuple):
    location: Any  # whatever the chunk loader understands; in a run, a URL
    rows: int


@dataclass(frozen=True)
class Chunk:
    train: list[BlockAddress]
    validation: list[BlockAddress]


@dataclass(frozen=True)
class BlockOrder:
    """The blocks that a kind of model is to write, and what it makes them from."""

    rows: Rows
    vectors_url: str | None
    blocks: dict[str, Array]  # each one's URL and row numbers
    label_weights: Array
    folder: str  # kept, for what else the model needs
    scratch: str  # removed afterwards


def in_key_order(rows: Rows, numbers: Array, label_weights: Array) -> tuple[Array, dict[str, Array]]:
    """An order of these rows that does not depend on the source's, and `labels` and `weights` in it."""
    index = rows.index()
    order = np.lexsort((index["labels"][numbers], index["keys"][numbers]))
    labels = index["labels"][numbers][order]
    return order, {"labels": labels, "weights": label_weights[labels]}


def default_chunks(training_rows: int) -> int:
    """Small data gains nothing from many chunks, and a round has a cost for each."""
    return 2 if training_rows < 50_000 else 4 if training_rows < 200_000 else 8


def deal(index: Arrays, chunks: int, seed: int) -> list[dict[str, list[Array]]]:
    """For each chunk, the row numbers of each of its `train` and `validation` blocks.

    Each label is dealt out evenly, in an order made from the keys and the seed. The source's own order
    plays no part, so a file sorted by label gives the same chunks as a shuffled one.
    """
    dealt: list[dict[str, list[Array]]] = [{} for _ in range(chunks)]
    for name, side in (("train", TRAIN), ("validation", VALIDATION)):
        rows = np.flatnonzero(index["sides"] == side)
        rows = rows[np.lexsort((mix(index["keys"][rows], seed), index["labels"][rows]))]
        for number, chunk in enumerate(dealt):
            own = np.random.default_rng([seed, side, number]).permutation(rows[number::chunks])
            size = int(index["lengths"][own].sum(dtype=np.int64)) + _ROW_BYTES * len(own)
            blocks = min(len(own), -(-size // BLOCK_BYTES))
            chunk[name] = np.array_split(own, blocks) if blocks else []
    return dealt


def label_weights(index: Arrays, labels: int, class_weight: str) -> Array:
    """The weight of a row of each label. The mean over the rows is 1."""
    if class_weight == "none":
        return np.ones(labels, np.float32)
    counts = np.bincount(index["labels"][np.isin(index["sides"], (TRAIN, VALIDATION))], minlength=labels)
    return np.asarray(counts.sum() / (labels * counts), np.float32)
