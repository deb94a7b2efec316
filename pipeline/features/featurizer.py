"""The interface that every featurizer has, and the step that uses one to write a run's blocks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
from msgspec import Struct, structs

from chunkwise.pipeline.cluster.executor import Executor, consecutive_shares, even_task_count, run_each
from chunkwise.pipeline.core.arrays import Array, Arrays
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.features.chunks import (
    BlockAddress,
    BlockRows,
    Chunk,
    deal_rows,
    is_log,
    rows_by_block,
)
from chunkwise.pipeline.features.unstored import MakesBlocksQuickly, UnstoredBlocks
from chunkwise.pipeline.features.vectors import Vectors, fitted_vectors
from chunkwise.pipeline.store import files
from chunkwise.pipeline.store.array_files import map_arrays
from chunkwise.pipeline.store.outputs import Output, Store, output_key
from chunkwise.pipeline.targets.label_arrays import codes_of

_MOST_UNSTORED_PASSES = 2


class Features(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a featurizer found out. Each featurizer adds, in a subclass, what its models need to know."""

    summary: str  # for the log
    is_sorted: bool = False  # whether neighbours in a block make good minibatches
    truncated_share: float | None = None  # of the texts
    training_rows: int = 0  # `write_blocks` fills this in.


F = TypeVar("F", bound=Features)
T = TypeVar("T")


@dataclass(frozen=True)
class BlockOrder:
    """The blocks that a featurizer is to write, and what it makes them from."""

    rows: Rows
    vectors_url: str | None
    blocks: dict[str, BlockRows]  # by their URLs
    folder: str  # This is kept, for whatever else the model needs.
    scratch: str  # This is removed afterwards.

    @property
    def dealt_rows(self) -> int:
        return sum(block.rows for block in self.blocks.values())


class Featurizer(Protocol[F]):
    """A frozen dataclass of the settings that shape the blocks. Its fields go into their cache key."""

    facts_type: type[F]

    def write(self, order: BlockOrder, executor: Executor) -> F:
        """Fit on the training rows, and write each block with its `labels` and `weights`."""

    def added_bytes(self) -> int:
        """Return how many bytes of text a row's further features are worth. That keeps the blocks small."""
        return 0


class Blocks(Struct, Generic[F], frozen=True):
    chunks: list[Chunk]  # Each block's location is its name in the output's folder.
    features: F
    vector_coverage: float | None


@dataclass(frozen=True)
class BlockRequest(Generic[F]):
    """All that the blocks depend on."""

    rows: Rows
    vectors: Vectors
    featurizer: Featurizer[F]
    chunks: int
    seed: int
    class_weight: str
    is_stored: bool


def stores_blocks(rows: Rows, featurizer: Featurizer[Any], passes: int) -> bool:
    """The blocks of a log are runs of consecutive rows. For a pass or two, they need no files."""
    is_quick = is_log(rows) and not rows.kind.has_text and isinstance(featurizer, MakesBlocksQuickly)
    return not is_quick or passes > _MOST_UNSTORED_PASSES


def write_blocks(request: BlockRequest[F], executor: Executor, store: Store) -> Output[Blocks[F]]:
    """Deal the rows into chunks and write their blocks, unless an earlier run has done so."""
    rows, vectors = request.rows, request.vectors

    def write(folder: str) -> Blocks[F]:
        ready = fitted_vectors(vectors, rows, request.seed, executor, store)
        dealing = (rows, request.chunks, request.seed, request.class_weight, request.featurizer.added_bytes())
        [chunks] = run_each(executor, "deal-rows", deal_rows, [(*dealing, folder)])
        blocks = rows_by_block(chunks, folder, rows.target) if request.is_stored else {}
        with store.attempt("scratch") as scratch:
            features = request.featurizer.write(
                BlockOrder(rows, ready.url, blocks, folder, scratch), executor
            )
            run_each(executor, "remove-scratch", files.remove, [(scratch,)])
        return Blocks(chunks, structs.replace(features, training_rows=rows.counts.train), ready.coverage)

    facts_type = Blocks[request.featurizer.facts_type]  # type: ignore[name-defined]
    return store.make("features", output_key(request), facts_type, write)


def located_blocks(
    request: BlockRequest[F], blocks: Output[Blocks[F]]
) -> tuple[list[Chunk], Callable[[Any], Arrays]]:
    """Return the chunks, and the function that loads a block from its location there."""
    unstored = (
        {} if request.is_stored else rows_by_block(blocks.facts.chunks, blocks.folder, request.rows.target)
    )

    def located(names: list[BlockAddress]) -> list[BlockAddress]:
        return [BlockAddress(unstored.get(url := blocks.url(name), url), rows) for name, rows in names]

    chunks = [Chunk(located(each.train), located(each.validation)) for each in blocks.facts.chunks]
    if request.is_stored:
        return chunks, map_arrays
    assert isinstance(request.featurizer, MakesBlocksQuickly)
    return chunks, UnstoredBlocks(request.featurizer, blocks.folder, request.rows)


def shared_out(items: list[T], most: int) -> list[list[T]]:
    """Split the items into tasks of at most `most`: an even number of tasks, if there are enough items."""
    return consecutive_shares(items, min(len(items), even_task_count(len(items), most)))


def in_key_order(rows: Rows, numbers: Array, block: BlockRows) -> tuple[Array, dict[str, Array]]:
    """Order these rows independently of the source. Return that order, and `labels` and `weights` in it."""
    index = rows.index()
    order = np.lexsort(
        [codes_of(index[name][numbers]) for name in ("weights", "labels", "keys") if name in index]
    )
    return order, block.targets(index, numbers[order])
