"""All rows that trees learn from, in one worker's memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from chunkwise.pipeline.core.arrays import Array, Arrays
from chunkwise.pipeline.features.cells import CellFeatures
from chunkwise.pipeline.features.chunks import BlockAddress
from chunkwise.pipeline.models.blocks import TrainingRows
from chunkwise.pipeline.models.held_out import logits_of_block
from chunkwise.pipeline.predict.cells import Cells
from chunkwise.pipeline.targets.label_arrays import codes_of, indicator, joined
from chunkwise.pipeline.targets.losses import Priors
from chunkwise.pipeline.targets.predictions import HeldOutLogits


@dataclass(frozen=True)
class Table:
    arrays: Arrays  # those of a block that have an entry for each row
    priors: Priors
    labels: int
    width: int  # how many trees a round has

    @classmethod
    def of(cls, rows: TrainingRows[CellFeatures], addresses: Sequence[BlockAddress]) -> "Table":
        """The rows come in the order of their keys, so the number of chunks plays no part."""
        blocks = [rows.load_block(each.location) for each in addresses]
        arrays = {name: joined([block[name] for block in blocks]) for name in blocks[0] if name != "priors"}
        table = cls(arrays, blocks[0].get("priors", 0.0), rows.labels, rows.loss.columns(rows.labels))
        return table.take(np.lexsort((table.parts, table.weights, codes_of(arrays["labels"]), table.keys)))

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, rows: Array | slice) -> "Table":
        return replace(self, arrays={name: array[rows] for name, array in self.arrays.items()})

    @property
    def cells(self) -> Cells:
        return Cells(self.arrays["numbers"], self.arrays["places"])

    @property
    def keys(self) -> Array:
        return self.arrays["keys"]

    @property
    def parts(self) -> Array:
        return self.arrays["parts"]

    @property
    def weights(self) -> Array:
        return self.arrays["weights"]

    @cached_property
    def has_label(self) -> Array:
        return np.asfortranarray(indicator(self.arrays["labels"], self.labels))  # as LightGBM has its sums

    def held_out(self, logits: Array) -> HeldOutLogits:
        held = logits_of_block(np.ascontiguousarray(logits, np.float32), self.arrays)
        return held._replace(priors=self.priors)
