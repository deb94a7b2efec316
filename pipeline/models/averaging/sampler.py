"""Which rows a chunk trains on in each round. It depends on the data and the settings alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.features.chunks import BlockAddress
from chunkwise.pipeline.models.averaging.protocol import Schedule

ROUNDS_AN_EPOCH = 4


@dataclass(frozen=True)
class Sampler:
    """A minibatch never spans two blocks, so a block's last one may be short."""

    seed: int
    batch_size: int | None  # None for all rows
    average_every: int | None = None
    keeps_neighbours: bool = False  # In blocks that are sorted by length, neighbours need little padding.
    rows_a_step: int = Schedule().rows_a_step

    def minibatches(self, blocks: Sequence[BlockAddress]) -> int:
        if not self.batch_size:
            return 1
        return sum(-(-block.rows // self.batch_size) for block in blocks)

    def rounds_and_length(self, chunks: Sequence[Sequence[BlockAddress]]) -> tuple[int, int]:
        """Return how many rounds an epoch has, and how many minibatches each takes from a chunk."""
        if not self.batch_size:
            return 1, 1
        most = max(1, *map(self.minibatches, chunks))
        rounds = max(ROUNDS_AN_EPOCH, -(-most // max(1, self.rows_a_step // self.batch_size)))
        length = self.average_every or -(-most // rounds)
        return -(-most // length), length

    def rows(
        self, blocks: Sequence[BlockAddress], epoch: int, chunk: int, minibatches: range
    ) -> Iterator[tuple[BlockAddress, Array]]:
        """Yield the rows of these minibatches of the chunk's epoch, block by block."""
        if not self.batch_size:
            yield from ((block, np.arange(block.rows)) for block in blocks)
            return
        before = 0
        for number in np.random.default_rng([self.seed, epoch, chunk]).permutation(len(blocks)).tolist():
            block = blocks[number]
            start, stop = max(minibatches.start - before, 0), minibatches.stop - before
            before += self.minibatches([block])
            if stop > 0 and start * self.batch_size < block.rows:
                random = np.random.default_rng([self.seed, epoch, chunk, number + 1])
                if self.keeps_neighbours:
                    order = self._neighbours(block.rows, self.batch_size, epoch, random)
                else:
                    order = random.permutation(block.rows)
                yield block, order[start * self.batch_size : stop * self.batch_size]

    def _neighbours(self, rows: int, batch_size: int, epoch: int, random: np.random.Generator) -> Array:
        """Shuffle so that a minibatch holds rows that lie near each other. All chunks order their
        minibatches alike, so that no chunk gets only long texts in a round while the others wait."""
        order = np.argsort(np.arange(rows) + random.uniform(0, 3 * batch_size, rows), kind="stable")
        whole = rows - rows % batch_size
        batches = order[:whole].reshape(-1, batch_size)
        turns = np.argsort(np.random.default_rng([self.seed, epoch]).random(len(batches)), kind="stable")
        return np.concatenate([batches[turns].reshape(-1), order[whole:]])
