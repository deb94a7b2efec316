"""Blocks that have no file. A worker makes each from the rows when it is asked for it."""

import functools
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from chunkwise.pipeline.core.arrays import Array, Arrays
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.features.dealing import BlockRows
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.store import cached

# A round mostly ends inside a block, and the worker's other chunks have their turn before the next begins.
KEPT_BYTES = 1 << 27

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
        make, sides, kept = _opened(self)
        if found := kept.get(block):
            return found
        numbers, index = block.numbers(), Rows.index(self.rows) | {"sides": sides}
        made = make(self.rows.gather(numbers)) | block.targets(index, numbers)
        cached.recheck()  # What came from a damaged file must not outlive this task.
        kept.add(block, made)
        return made


class _Latest:
    """The blocks that were made last."""

    def __init__(self) -> None:
        self._blocks: dict[BlockRows, Arrays] = {}
        self._lock = threading.Lock()
        self.get = self._blocks.get

    def add(self, block: BlockRows, arrays: Arrays) -> None:
        with self._lock:
            self._blocks[block] = arrays
            while sum(array.nbytes for each in self._blocks.values() for array in each.values()) > KEPT_BYTES:
                del self._blocks[next(iter(self._blocks))]


@functools.lru_cache(maxsize=1)  # A worker builds the lexicon's table once for all its tasks.
def _opened(blocks: UnstoredBlocks) -> tuple[BlockMaker, Array, _Latest]:
    make = blocks.featurizer.block_maker(blocks.rows, blocks.folder)
    sides = blocks.rows.index()["sides"].copy()  # A view of the rows would work them out for each block.
    cached.recheck()
    return make, sides, _Latest()
