"""A few cells for each column of a table, spread as its values are. Explanations try them in a row."""

import numpy as np

from chunkwise.pipeline.core.arrays import Arrays
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.kinds.table import CATEGORIES, DATES, NUMBERS
from chunkwise.pipeline.predict.cells import DenseReader, by_place

_COUNT = 7  # as many as there are weekdays
_SAMPLE_BYTES = 200_000


def typical_cells(rows: Rows, arrays: Arrays) -> tuple[tuple[str, ...], ...]:
    """`arrays` are a model's. Numbers and dates are rounded, and categories are hashed."""
    if not rows.kind.fields:
        return ()
    sample, found = rows.sample(_SAMPLE_BYTES, as_read=True), []
    places = iter(DenseReader(rows.columns, arrays).cells(sample).places.T)
    chosen = (2 * np.arange(_COUNT) + 1) * len(sample) // (2 * _COUNT)
    for role, _, cells in rows.kind.cells_by_column(sample):
        if role == NUMBERS:
            numbers = np.sort([float(cell or "nan") for cell in cells])[chosen]
            found.append(tuple("" if np.isnan(each) else f"{each:.3g}" for each in numbers))
        elif role == CATEGORIES:
            found.append(tuple(map(by_place, np.sort(next(places))[chosen].tolist())))
        elif role == DATES:
            dates = np.sort(cells)[chosen].tolist()
            found.append(tuple(each and _on_weekday(each, weekday) for weekday, each in enumerate(dates)))
    return tuple(found)


def _on_weekday(cell: str, weekday: int) -> str:
    """Move a date by a few days, to the start of its hour. A clock time alone has no weekday."""
    hour = np.datetime64(cell).astype("datetime64[h]")
    days = int(hour.astype("datetime64[D]").astype(int))
    return f"{hour - np.timedelta64((days - weekday) % 7 if days else 0, 'D')}:00:00"
