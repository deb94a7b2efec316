"""The featurizer that puts the vectors of frozen encoders beside the other features of a row."""

import math
from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from chunkwise.pipeline.cluster.executor import Executor, run_each
from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.data.rows.split import TRAIN
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.features.encoders.embeddings import Embeddings
from chunkwise.pipeline.features.featurizer import BlockOrder, Featurizer
from chunkwise.pipeline.features.words import SparseFeatures
from chunkwise.pipeline.kinds.word_features import SparseRows, constant_rows, dense_rows, side_by_side
from chunkwise.pipeline.predict.heads import centred
from chunkwise.pipeline.store.array_files import map_arrays, save_arrays

CENTRES = "centres.safetensors"  # by the encoder's digest
_DENSE_SHARE = 0.5  # It sets the learning rate. On training rows, 0.4 and 2.5 times that had more loss.


@dataclass(frozen=True)
class EmbeddedFeaturizer(Featurizer[SparseFeatures]):
    """A row holds the other featurizer's columns, or else a constant, and then each encoder's."""

    other: Featurizer[SparseFeatures] | None
    embeddings: tuple[Embeddings, ...]
    weight: float  # the length of all the vectors together. The words have length 1.

    facts_type = SparseFeatures

    @property
    def factor(self) -> float:
        return self.weight / math.sqrt(len(self.embeddings))

    def added_bytes(self) -> int:
        return sum(each.dimensions for each in self.embeddings)

    def write(self, order: BlockOrder, executor: Executor) -> SparseFeatures:
        [dimensions] = run_each(executor, "centre-vectors", self._write_centres, [(order.rows, order.folder)])
        others = {url: f"{order.scratch}/other-{at}" for at, url in enumerate(order.blocks)}
        if self.other:
            blocks = {others[url]: dealt for url, dealt in order.blocks.items()}
            facts = self.other.write(replace(order, blocks=blocks), executor)
        else:
            facts = SparseFeatures(
                summary="A constant", columns=1, features_a_row=1, text_columns=1, text_weakness=0.0
            )
        tasks = [
            (replace(order, blocks={url: dealt}), others[url], facts.columns)
            for url, dealt in order.blocks.items()
        ]
        run_each(executor, "add-vectors", self._write_block, tasks)
        # A step moves a logit by the sum of the values, which for F words of length 1 is about the root of F.
        reach = math.sqrt(facts.features_a_row) + _DENSE_SHARE * self.weight * math.sqrt(dimensions)
        return structs.replace(
            facts,
            summary=f"{facts.summary}, and {dimensions:,} dimensions from an encoder",
            columns=facts.columns + dimensions,
            features_a_row=reach**2,
        )

    def _write_centres(self, rows: Rows, folder: str) -> int:
        """Sums of float16 are exact in float64, so the order of the rows cannot change them."""
        is_training = np.split(rows.index()["sides"] == TRAIN, np.cumsum(rows.part_rows)[:-1])
        centres = {}
        for each in self.embeddings:
            sums = [each.part(at)["vectors"][own].sum(0, np.float64) for at, own in enumerate(is_training)]
            centres[each.content_key] = (np.sum(sums, axis=0) / rows.counts.train).astype(np.float32)
        save_arrays(f"{folder}/{CENTRES}", centres)
        return sum(map(len, centres.values()))

    def _write_block(self, order: BlockOrder, other_url: str, first_column: int) -> None:
        [(url, dealt)], centres = order.blocks.items(), map_arrays(f"{order.folder}/{CENTRES}")
        numbers = dealt.numbers()
        vectors: Array = np.hstack(
            [centred(each.of(numbers), centres[each.content_key]) for each in self.embeddings]
        )
        if self.other:
            other = SparseRows(*map(map_arrays(other_url).__getitem__, SparseRows._fields))
        else:
            other = constant_rows(len(numbers))
        both = side_by_side(other, dense_rows(vectors), first_column, self.factor)
        save_arrays(url, both._asdict() | dealt.targets(order.rows.index(), numbers))
