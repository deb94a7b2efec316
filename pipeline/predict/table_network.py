"""The network for tables, after RealMLP and TabM. It answers on NumPy, and learns on PyTorch.

Several members run side by side, and each array has them on its first axis.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import msgspec
import numpy as np

from chunkwise.pipeline.core.arrays import Array, Arrays
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.predict.cells import Cells, CellsConfiguration, DenseReader
from chunkwise.pipeline.predict.classifier import ModelDescription
from chunkwise.pipeline.predict.stored_arrays import checked, checked_below

LAYERS, WAVES, EMBEDDING = 3, 4, 8
_ROWS_AT_ONCE = 512


class Scales(NamedTuple):
    """Makes each numeric column normal, and numbers the common categories."""

    quantiles: Array  # of shape (numeric columns, levels)
    normal_values: Array  # at those quantiles
    has_gaps: Array  # the numeric columns that have empty cells
    common_places: Array  # sorted

    def applied(self, cells: Cells) -> tuple[Array, Array]:
        """Return the numbers, followed by marks for their gaps. Also return each category's row in the
        embeddings, which is 0 for all rare ones."""
        numbers = np.empty(cells.numbers.shape, np.float32)
        for column, own in enumerate(cells.numbers.T):
            numbers[:, column] = np.interp(own, self.quantiles[column], self.normal_values[column])
        is_empty = np.isnan(cells.numbers)
        firsts, ends = (np.searchsorted(self.common_places, cells.places, side) for side in ("left", "right"))
        marked = np.hstack([np.where(is_empty, 0, numbers), is_empty[:, self.has_gaps]], dtype=np.float32)
        return marked, np.where(ends > firsts, ends, 0)


def weight_shapes(
    scales: Scales, categories: int, members: int, width: int, labels: int
) -> dict[str, tuple[int, ...]]:
    numbers = len(scales.quantiles) + len(scales.has_gaps)
    sizes = [numbers * (1 + WAVES) + categories * EMBEDDING, *[width] * LAYERS, labels]
    shapes: dict[str, tuple[int, ...]] = {
        "frequencies": (members, 1, numbers, WAVES),
        "phases": (members, 1, numbers, WAVES),
        "embeddings": (members, 1 + len(scales.common_places), EMBEDDING),
        "factors": (members, 1, sizes[0]),
    }
    for layer in range(LAYERS + 1):
        shapes[f"weights_{layer}"] = (members, sizes[layer], sizes[layer + 1])
        shapes[f"biases_{layer}"] = (members, 1, sizes[layer + 1])
    return shapes


def member_logits(
    library: ModuleType, weights: Any, numbers: Any, categories: Any, activate: Callable[[Any], Any]
) -> Any:
    """Return an array of shape (members, rows, labels). `library` is numpy or torch."""
    members, rows = len(weights["factors"]), len(numbers)
    waves = library.cos(numbers[:, :, None] * (2 * np.pi * weights["frequencies"]) + weights["phases"])
    parts = [
        library.broadcast_to(numbers, (members, *numbers.shape)),
        waves.reshape(members, rows, WAVES * numbers.shape[1]),
        weights["embeddings"][:, categories].reshape(members, rows, EMBEDDING * categories.shape[1]),
    ]
    units = library.concatenate(parts, axis=2) * weights["factors"]
    for layer in range(LAYERS):
        units = activate(units @ weights[f"weights_{layer}"] + weights[f"biases_{layer}"])
    return units @ weights[f"weights_{LAYERS}"] + weights[f"biases_{LAYERS}"]


def _silu(units: Array) -> Array:
    return np.asarray(0.5 * units * (1 + np.tanh(0.5 * units)))  # Unlike exp, tanh cannot overflow.


class TableNetworkPredictor:
    def __init__(self, description: ModelDescription, arrays: Arrays) -> None:
        configuration = msgspec.convert(description.configuration, CellsConfiguration)
        self._reader = reader = DenseReader(description.columns, arrays, configuration.fields)
        quantiles = checked(arrays, "quantiles", np.float32, reader.numbers, None)
        self._scales = Scales(
            quantiles,
            checked(arrays, "normal_values", np.float32, *quantiles.shape),
            checked_below(arrays, "has_gaps", reader.numbers),
            checked(arrays, "common_places", np.int32, None),
        )
        members, _, width = checked(arrays, "biases_0", np.float32, None, 1, None).shape
        self._labels = len(description.labels)
        shapes = weight_shapes(self._scales, reader.categories, members, width, self._labels)
        self._weights = {name: checked(arrays, name, np.float32, *shape) for name, shape in shapes.items()}

    def logits(self, inputs: Inputs) -> Array:
        logits = [np.empty((0, self._labels), np.float32)]
        for part in inputs.in_parts(_ROWS_AT_ONCE):
            numbers, categories = self._scales.applied(self._reader.cells(part))
            logits.append(member_logits(np, self._weights, numbers, categories, _silu).mean(axis=0))
        return np.concatenate(logits)
