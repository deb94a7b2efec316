"""The rows of a table that a Python caller holds."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.inputs.batches import BATCH_ROWS, Batch, RowCells, in_batches
from chunkwise.pipeline.inputs.table import FEATURES

_NAME = "The table"


def table_batches(rows: Any) -> Iterator[Batch]:
    """Of a DataFrame, or of a list of dictionaries or of LIBSVM's strings."""
    if hasattr(rows, "iloc"):
        frame = rows.to_frame(FEATURES) if rows.ndim == 1 else rows
        for start in range(0, len(frame), BATCH_ROWS):
            part = frame.iloc[start : start + BATCH_ROWS].rename(columns=str)
            cells = part.astype(object).where(part.notna(), None).to_dict("list")
            yield Batch(_NAME, cells, range(start + 1, start + 1 + len(part)), "row")
    elif isinstance(rows, str | bytes | Mapping) or not isinstance(rows, Iterable):
        raise InputError("Give a DataFrame or a list of rows, not a single one: predict([row]).")
    else:
        yield from in_batches(zip(itertools.count(1), map(_cells, rows), itertools.repeat(0)), _NAME, "row")


def _cells(row: Any) -> RowCells:
    if not isinstance(row, str | Mapping):
        raise InputError(f"A row must be a dictionary of its columns, not {type(row).__name__}.")
    return {FEATURES: row} if isinstance(row, str) else {str(name): cell for name, cell in row.items()}
