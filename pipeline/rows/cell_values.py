"""A row's weight and its time, from their cells."""

import math
from contextlib import suppress
from datetime import UTC, datetime

from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.inputs.batches import Batch

_MOST_WEIGHT = 1e12
_MILLISECONDS_FROM = 1e11  # Read as seconds, this would be past the year 5000.


def weight_in(cell: str, batch: Batch, row: int) -> float:
    with suppress(ValueError):
        if 1 / _MOST_WEIGHT <= (weight := float(cell)) <= _MOST_WEIGHT:
            return weight
    raise InputError(
        f"{batch.place(row)}: the weight {cell[:40]!r} is not a number from {1 / _MOST_WEIGHT:g} to "
        f"{_MOST_WEIGHT:g}. Correct it, or remove the row."
    )


def seconds_in(time: str, batch: Batch, row: int) -> float:
    """Return seconds since 1970. A time without a zone is UTC, so that the machine's zone never matters."""
    try:
        moment = datetime.fromisoformat(time) if "-" in time[1:] or len(time) == 8 else None
    except ValueError:
        moment = None
    if moment:
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    try:
        number = float(time)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(
            f"{batch.place(row)}: the time {time[:40]!r} is not understood. Write it as 2025-03-31, "
            "2025-03-31T14:05:00Z or seconds since 1970."
        )
    return number / 1000 if number >= _MILLISECONDS_FROM else number
