"""What `ChunkwiseClassifier` takes beside a plain matrix: raw texts, and a weight for each row."""

from typing import Any

import numpy as np
import scipy.sparse
from sklearn.utils import check_array

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.kinds.text import TextInput


def are_texts(given: Any) -> bool:
    """Tell a list, an array or a Series of strings from a matrix. One column of a DataFrame counts too."""
    if hasattr(given, "iloc") and given.shape[1:] == (1,):
        return any(isinstance(cell, str) and " " in cell.strip() for cell in given.iloc[:, 0])
    is_flat = isinstance(given, list | tuple) or getattr(given, "ndim", 0) == 1
    return isinstance(given, str) or (is_flat and any(isinstance(cell, str) for cell in given))


def texts_of(given: Any) -> Inputs:
    return Inputs.concatenate(list(TextInput().from_python(given)) or [Inputs.of([])])


def checked_weights(given: Any, rows: int) -> Array | None:
    if given is None:
        return None
    given = np.full(rows, given) if np.isscalar(given) else given
    weights = check_array(given, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (rows,):
        raise InputError(f"sample_weight must have the shape ({rows},), not {weights.shape}.")
    if (weights < 0).any() or not weights.any():
        raise InputError("sample_weight must have no negative weight, and at least one that is not zero.")
    return np.asarray(weights)


def in_order_of_content(matrix: Any, labels: Array) -> Array:
    """Return the rows' numbers in an order that does not depend on the given one."""
    if isinstance(matrix, Inputs):
        contents: list[Any] = list(matrix)
    else:
        rows = scipy.sparse.csr_array(matrix).sorted_indices()
        parts = (np.split(each, rows.indptr[1:-1]) for each in (rows.indices, rows.data))
        contents = [(columns.tobytes(), values.tobytes()) for columns, values in zip(*parts, strict=True)]
    return np.array(sorted(range(len(labels)), key=lambda row: (contents[row], labels[row].tobytes())))
