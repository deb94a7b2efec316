"""A row's weight and its time, from their cells."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.inputs.batches import Batch

_MOST_WEIGHT = 1e12
_MILLISECONDS_FROM = 1e11  # Read as seconds, this would be past the year 5000.
_DAY_AND_MONTH = re.compile(r"([0-9]{1,2})([-/.])([0-9]{1,2})\2([0-9]{4})\b")
_YEAR = re.compile(r"\b[0-9]{4}\b")


def weight_in(cell: str, batch: Batch, row: int) -> float:
    with suppress(ValueError):
        if 1 / _MOST_WEIGHT <= (weight := float(cell)) <= _MOST_WEIGHT:
            return weight
    raise InputError(
        f"{batch.place(row)}: the weight {cell[:40]!r} is not a number from {1 / _MOST_WEIGHT:g} to "
        f"{_MOST_WEIGHT:g}. Correct it, or remove the row."
    )


class Times:
    """Reads one column of times, and remembers whether it writes the day before the month."""

    def __init__(self) -> None:
        self._orders: set[bool] = set()  # True stands for the day first.

    def seconds(self, cells: Sequence[str], batch: Batch) -> list[float]:
        """Return seconds since 1970."""
        readings = {cell: _readings(cell) for cell in dict.fromkeys(cells)}
        self._orders.update(*(each for each in readings.values() if len(each) == 1))
        seconds = {}
        for cell, own in readings.items():
            chosen = set(own.values())
            chosen = {own[order] for order in self._orders} if len(chosen) > 1 else chosen
            if len(chosen) != 1:
                cause = "may have the day or the month first" if own else "is not understood"
                raise InputError(
                    f"{batch.place(cells.index(cell))}: the time {cell[:40]!r} {cause}. Write it as "
                    "2025-03-31, 2025-03-31T14:05:00Z or seconds since 1970."
                )
            seconds[cell] = chosen.pop()
        return [seconds[cell] for cell in cells]


def _readings(time: str) -> dict[bool, float]:
    """Return the seconds by whether the day comes first, for each order that is possible."""
    with suppress(ValueError):
        if "-" in time[1:] or len(time) == 8:
            return dict.fromkeys((True, False), _seconds(datetime.fromisoformat(time)))
    with suppress(ValueError):
        if math.isfinite(number := float(time)):
            return dict.fromkeys((True, False), number / 1000 if number >= _MILLISECONDS_FROM else number)
    if not (start := _DAY_AND_MONTH.match(time)):
        return dict.fromkeys((True, False), seconds) if (seconds := _parsed(time)) is not None else {}
    first, mark, second, year = start.groups()
    # Nobody writes the month first with full stops.
    dates = {True: f"{year}-{second}-{first}"} | ({} if mark == "." else {False: f"{year}-{first}-{second}"})
    found = {
        order: _parsed(date + time[start.end() :])
        for order, date in dates.items()
        if int(date.split("-")[1]) <= 12
    }
    return {order: seconds for order, seconds in found.items() if seconds is not None}


def _parsed(time: str) -> float | None:
    """dateutil would fill in what is missing from today's date and the machine's zone."""
    from dateutil import parser

    def zone(name: str | None, offset: int | None) -> int | None:
        if name and offset is None:
            raise ValueError(name)
        return offset

    with suppress(ValueError, OverflowError):
        if _YEAR.search(time) and len(time) < 100:
            one, other = (
                parser.parse(time, default=datetime(each, each, each), tzinfos=zone) for each in (1, 3)
            )
            return _seconds(one) if one == other else None
    return None


def _seconds(moment: datetime) -> float:
    """A time without a zone is UTC, so that the machine's zone never matters."""
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
