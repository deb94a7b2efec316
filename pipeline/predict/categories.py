"""Which categories a model of a table knows, and which columns of a source have mostly others."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from chunkwise.pipeline.core.arrays import Array, Arrays
from chunkwise.pipeline.core.errors import listed
from chunkwise.pipeline.core.fast_paths import plain_code
from chunkwise.pipeline.kinds.categories import canonical
from chunkwise.pipeline.kinds.field_features import LearnedCells, hashed
from chunkwise.pipeline.kinds.kind import InputKind
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.kinds.table import CATEGORIES, TableInput
from chunkwise.pipeline.predict.classifier import Classifier

_ROWS_A_BATCH = 100  # So many tell whether most values are unknown.


@dataclass
class UnknownCategories:
    """For each column: how many of the cells that were looked at are filled, and how many are unknown."""

    filled: Counter[str] = field(default_factory=Counter)
    unknown: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, model: Classifier, inputs: Inputs) -> "UnknownCategories":
        return model.categories.unknown_in(inputs) if model.categories else cls()

    def add(self, other: "UnknownCategories") -> None:
        self.filled.update(other.filled)
        self.unknown.update(other.unknown)

    def warnings(self) -> list[str]:
        names = [name for name, cells in self.filled.items() if 2 * self.unknown[name] > cells]
        if not names:
            return []
        return [
            f"Most values of {listed(names)} are unknown to the model, so they do not count in its answers. "
            "Write them as the training rows did, or train on rows that have them."
        ]


@dataclass(frozen=True)
class KnownCategories:
    cells: LearnedCells
    places: Array  # to which the known categories are hashed
    bits: int

    @classmethod
    def of(
        cls, kind: InputKind, configuration: Mapping[str, Any], arrays: Arrays
    ) -> "KnownCategories | None":
        """Return None for a model without categories. Its predictor must have checked the arrays."""
        if not (isinstance(kind, TableInput) and kind.categories and "field_places" in arrays):
            return None
        cells = LearnedCells.of(arrays, kind, configuration.get("fields") or 0)
        return cls(cells, arrays["field_places"], configuration["hash_bits"])

    def as_understood(self, cell: str) -> str:
        return canonical(cell) if self.cells.is_canonical else cell

    def unknown_in(self, inputs: Inputs) -> UnknownCategories:
        found = UnknownCategories()
        if not len(inputs):
            return found
        sample = inputs.take(np.arange(0, len(inputs), -(-len(inputs) // _ROWS_A_BATCH)))
        with plain_code():
            for role, name, cells in self.cells.given.cells_by_column(sample):
                if role == CATEGORIES:
                    counts = Counter(filter(self.as_understood, cells))
                    found.filled[name] = counts.total()
                    found.unknown[name] = int(self._are_unknown(name, list(counts)) @ list(counts.values()))
        return found

    def _are_unknown(self, name: str, cells: list[str]) -> Array:
        column = TableInput(categories=(name,))
        rows = self.cells._replace(given=column).applied(Inputs.of(cells))
        places = hashed(rows, column, self.bits).places
        return np.asarray(np.searchsorted(self._sorted, places) == np.searchsorted(self._sorted, places + 1))

    @cached_property
    def _sorted(self) -> Array:
        return np.sort(self.places)
