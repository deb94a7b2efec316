"""Blocks that have no file. A worker makes each from the rows when it is asked for it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from chunkwise.pipeline.core.arrays import Array, Arrays
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.features.chunks import BlockRows
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.store import cached

# A round mostly ends inside a block, and the worker's other chunks have their turn before the next begins.
_KEPT_BLOCKS = 16

BlockMaker = Callable[[Inputs], dict[str, Array]]


@runtime_checkable
class MakesBlocksQuickly(Protocol):
    """A featurizer that, for rows without a text, makes a block about as quickly as it could store one."""

    def block_maker(self, rows: Rows, folder: str) -> BlockMaker:
        """`write` has filled the folder, from an order without blocks."""


@dataclass(frozen=True)
class UnstoredBlocks:
    """Loads a block, given its rows. Tasks share the result, so they must not change it."""

    featurizer: MakesBlocksQuickly
    folder: str
    rows: Rows = field(compare=False)  # The folder implies them.

    def __call__(self, block: BlockRows) -> Arrays:
        return _made(self, block)


@functools.lru_cache(maxsize=_KEPT_BLOCKS)
def _made(blocks: UnstoredBlocks, block: BlockRows) -> Arrays:
    make, sides = _opened(blocks)
    numbers, index = block.numbers(), Rows.index(blocks.rows) | {"sides": sides}
    made = make(blocks.rows.gather(numbers)) | block.targets(index, numbers)
    cached.recheck()  # What came from a damaged file must not outlive this task.
    return made


@functools.lru_cache(maxsize=1)  # A worker builds the lexicon's table once for all its tasks.
def _opened(blocks: UnstoredBlocks) -> tuple[BlockMaker, Array]:
    make = blocks.featurizer.block_maker(blocks.rows, blocks.folder)
    sides = blocks.rows.index()["sides"].copy()  # A view of the rows would work them out for each block.
    cached.recheck()
    return make, sides
