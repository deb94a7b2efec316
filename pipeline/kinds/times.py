"""Dates and times as people and programs write them."""

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.kinds.batches import Batch

_MILLISECONDS_FROM = 1e11  # Read as seconds, this would be past the year 5000.
_DAY_AND_MONTH = re.compile(r"\b([0-9]{1,2})([-/.]) ?([0-9]{1,2})\2 ?([0-9]{4})\b")
_SHORT_YEAR = re.compile(r"\b([0-9]{1,2})[-/]([A-Za-z]{3})[-/]([0-9]{2})\b")  # as Excel and Jira write it
_NUMBERED_SHORT_YEAR = re.compile(r"^(?:[0-9]{1,2}/[0-9]{1,2}/|[0-9]{2}\.[0-9]{2}\.)([0-9]{2})\b")
_CLOCK = re.compile(
    r"(?<![-+0-9])([0-9]{1,2}):([0-5][0-9])(?::([0-5][0-9](?:\.[0-9]+)?))?(?: ?([AP])M)?", re.I
)
# The year comes first, or the month has its name.
_LEAVES_NO_DOUBT = re.compile(r"^[0-9]{4}[-/.]|\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)", re.I)
_YEAR = re.compile(r"\b[0-9]{4}\b")


class Times:
    """Reads one column of times, and remembers whether it writes the day before the month."""

    def __init__(self, orders: Iterable[bool] = ()) -> None:
        self.orders = set(orders)  # True stands for the day first.

    def seconds(
        self, cells: Sequence[str], batch: Batch, further: Iterable[Sequence[str]] = ()
    ) -> list[float]:
        """Return seconds since 1970. `further` cells are read only if these leave the order in doubt."""
        seconds = {cell: found for cell in cells if (found := _as_programs_write(cell)) is not None}
        readings = {cell: _readings(cell) for cell in dict.fromkeys(cells) if cell not in seconds}
        self._note(readings.values())
        if not self.orders and any(len(set(each.values())) > 1 for each in readings.values()):
            for more in further:
                self._note(_readings(cell) for cell in set(more) if _as_programs_write(cell) is None)
                if self.orders:
                    break
        for cell, own in readings.items():
            chosen = set(own.values())
            chosen = {own[order] for order in self.orders} if len(chosen) > 1 else chosen
            if len(chosen) != 1:
                cause = "may have the day or the month first" if own else "is not understood"
                raise InputError(
                    f"{batch.place(cells.index(cell))}: the time {cell[:40]!r} {cause}. Write it as "
                    "2025-03-31, 2025-03-31T14:05:00Z or seconds since 1970."
                )
            seconds[cell] = chosen.pop()
        return [seconds[cell] for cell in cells]

    def _note(self, readings: Iterable[dict[bool, float]]) -> None:
        self.orders.update(*(each for each in readings if len(each) == 1))


def possible_orders(time: str) -> set[bool]:
    """Return the orders of day and month in which this is a time. There are none if it is no time."""
    return {True, False} if _as_programs_write(time) is not None else set(_readings(time))


def time_of_day(cell: str) -> float | None:
    """Return the seconds since midnight, if the cell holds a clock time and nothing else."""
    clock = _CLOCK.fullmatch(cell)
    return _since_midnight(*clock.groups("")) if clock else None


def _as_programs_write(time: str) -> float | None:
    """Read ISO 8601, or seconds or milliseconds since 1970. Most times are so, and need none of the rest."""
    try:
        if "-" in time[1:] or len(time) == 8:
            return _seconds(datetime.fromisoformat(time))
    except ValueError:
        pass
    try:
        number = float(time)
    except ValueError:
        return None
    if not math.isfinite(number):
        return None
    return number / 1000 if number >= _MILLISECONDS_FROM else number


def _readings(time: str) -> dict[bool, float]:
    """Return the seconds by whether the day comes first, for each order that is possible."""
    # The clock is set aside, because dateutil is slow and a file has few different days.
    clock = _CLOCK.search(time := time[:100].strip())
    day = time.replace(clock[0], " 00:00 ") if clock else time
    if (since_midnight := _since_midnight(*clock.groups("")) if clock else 0) is None:
        return {}
    return {order: midnight + since_midnight for order, midnight in _midnights(day).items()}


def _since_midnight(hours: str, minutes: str, seconds: str, half: str) -> float | None:
    if int(hours) > (12 if half else 23):
        return None
    hour = int(hours) % 12 + 12 * (half.lower() == "p") if half else int(hours)
    return 3600 * hour + 60 * int(minutes) + float(seconds or 0)


@lru_cache(maxsize=1 << 12)
def _midnights(day: str) -> dict[bool, float]:
    day = re.sub(r"(GMT|UTC)(?=[-+])", "", day)  # dateutil would reverse the sign.
    day = _SHORT_YEAR.sub(lambda found: f"{found[1]} {found[2]} {_whole_year(found[3])}", day)
    day = _NUMBERED_SHORT_YEAR.sub(lambda found: found[0][:-2] + _whole_year(found[1]), day)
    if numbers := _DAY_AND_MONTH.search(day):
        first, mark, second, year = numbers.groups()
        # Nobody writes the month first with full stops.
        orders = {True: (second, first)} | ({} if mark == "." else {False: (first, second)})
        spellings = {
            order: day.replace(numbers[0], f"{year}-{month}-{own}")
            for order, (month, own) in orders.items()
            if int(month) <= 12
        }
    else:
        spellings = dict.fromkeys((True, False), day) if _LEAVES_NO_DOUBT.search(day) else {}
    return {order: found for order, each in spellings.items() if (found := _parsed(each)) is not None}


def _whole_year(digits: str) -> str:
    """Birthdays in the 1950s are commoner than dates in the 2050s."""
    return f"19{digits}" if int(digits) > 45 else f"20{digits}"


def _parsed(time: str) -> float | None:
    """dateutil would fill in what is missing from today's date and the machine's zone."""
    from dateutil import parser  # A model loads faster without it.

    def zone(name: str | None, offset: int | None) -> int | None:
        if name and offset is None:
            raise ValueError(name)
        return offset

    with suppress(ValueError, OverflowError):
        if _YEAR.search(time):
            one, other = (
                parser.parse(time, default=datetime(each, each, each), tzinfos=zone) for each in (1, 3)
            )
            return _seconds(one) if one == other else None
    return None


def _seconds(moment: datetime) -> float:
    """A time without a zone is UTC, so that the machine's zone never matters."""
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
