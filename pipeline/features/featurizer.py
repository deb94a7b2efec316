"""The interface that every featurizer has, and the step that uses one to write a run's blocks."""

from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import numpy as np
from msgspec import Struct, structs

from chunkwise.pipeline.arrays import Array
from chunkwise.pipeline.cluster.executor import Executor
from chunkwise.pipeline.features.chunks import BlockAddress, Chunk, Weighting, deal, deal_stretches
from chunkwise.pipeline.features.vectors import Vectors, fitted_vectors
from chunkwise.pipeline.rows.stored import Rows
from chunkwise.pipeline.store import files
from chunkwise.pipeline.store.keys import output_key
from chunkwise.pipeline.store.outputs import Output, Store
from chunkwise.pipeline.targets import codes_of


class Features(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a featurizer found out. Each featurizer adds, in a subclass, what its models need to know."""

    summary: str  # for the log
    is_sorted: bool = False  # whether neighbours in a block make good minibatches
    truncated_share: float | None = None  # of the texts
    training_rows: int = 0  # `write_blocks` fills this in.


F = TypeVar("F", bound=Features)


@dataclass(frozen=True)
class BlockOrder:
    """The blocks that a featurizer is to write, and what it makes them from."""

    rows: Rows
    vectors_url: str | None
    blocks: dict[str, Array]  # each one's URL and row numbers
    weighting: Weighting
    folder: str  # This is kept, for whatever else the model needs.
    scratch: str  # This is removed afterwards.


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


def write_blocks(request: BlockRequest[F], executor: Executor, store: Store) -> Output[Blocks[F]]:
    """Deal the rows into chunks and write their blocks, unless an earlier run has done so."""
    rows, vectors = request.rows, request.vectors

    def write(folder: str) -> Blocks[F]:
        ready = fitted_vectors(vectors, rows, request.seed, executor, store)
        index, blocks = rows.index(), {}
        if added := request.featurizer.added_bytes():
            index["lengths"] = index["lengths"] + added
        is_log = rows.split_rule.by == "order" and rows.kind.may_be_log
        dealt = deal_stretches(index, request.chunks) if is_log else deal(index, request.chunks, request.seed)
        chunks = [Chunk([], []) for _ in dealt]
        for chunk, sides in enumerate(dealt):
            for side, side_blocks in sides.items():
                for number, block_rows in enumerate(side_blocks):
                    name = f"{side}-{chunk}-{number}.safetensors"
                    blocks[f"{folder}/{name}"] = block_rows
                    getattr(chunks[chunk], side).append(BlockAddress(name, len(block_rows)))
        weighting = Weighting.of(index, rows.learned_labels, request.class_weight)
        with store.attempt("scratch") as scratch:
            order = BlockOrder(rows, ready.url, blocks, weighting, folder, scratch)
            features = request.featurizer.write(order, executor)
            files.remove(scratch)
        return Blocks(chunks, structs.replace(features, training_rows=rows.counts.train), ready.coverage)

    facts_type = Blocks[request.featurizer.facts_type]  # type: ignore[name-defined]
    return store.make("features", output_key(request), facts_type, write)


def in_key_order(rows: Rows, numbers: Array, weighting: Weighting) -> tuple[Array, dict[str, Array]]:
    """Order these rows independently of the source. Return that order, and `labels` and `weights` in it."""
    index = rows.index()
    order = np.lexsort(
        [codes_of(index[name][numbers]) for name in ("weights", "labels", "keys") if name in index]
    )
    return order, weighting.targets(index, numbers[order])
