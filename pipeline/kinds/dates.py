"""A table's dates: how they are packed, and the numbers and categories that a model gets in their place.

The year is not among those, because next year's rows would all be unlike the training rows. Stored models
depend on every rule here, so a change needs a new FIELDS_VERSION.
"""

import itertools
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from typing import TypeVar

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.kinds.batches import Batch
from chunkwise.pipeline.kinds.times import Times, possible_orders, time_of_day

T = TypeVar("T")

DAY = 86_400  # seconds
_MOST_COMPARED = 8  # So many dates of a row give 28 distances.
_MONTH = re.compile(r"[0-9]{4}-[0-9]{2}")
_NUMBER = re.compile(r"[-+]?[0-9]*\.?[0-9]*")
_TIMESTAMP = re.compile(r"[0-9]{9,10}(?:\.[0-9]+)?|[0-9]{12,13}")  # seconds or milliseconds since 1970
_EARLIEST, _LATEST = -62_135_596_800, 253_402_300_799  # the years 1 and 9999


def date_orders(cell: str) -> set[bool]:
    """Return the orders of day and month in which the cell is a date. There are none if it is no date."""
    return possible_orders(time) if (time := _as_time(cell)) else set()


def packed_dates(batch: Batch, name: str, cells: list[str], day_first: bool | None) -> list[str]:
    """Spell each of the column's filled cells as 2025-03-31T14:05:00, in UTC."""
    rows = [row for row, cell in enumerate(cells) if cell]
    times = [_as_time(cells[row]) for row in rows]
    for row, time in zip(rows, times, strict=True):
        if time is None:
            raise InputError(
                f"{batch.place(row)}, column {name!r}: {cells[row][:40]!r} is not a date. Write it as "
                "2025-03-31, or leave the cell empty."
            )
    places = Batch(batch.file, {}, [f"{batch.place(row)}, column {name!r}" for row in rows])
    seconds = np.full(len(cells), np.nan)
    seconds[rows] = Times([] if day_first is None else [day_first]).seconds(list(filter(None, times)), places)
    moments = np.floor(seconds.clip(_EARLIEST, _LATEST)).astype("datetime64[s]")
    return list(np.where(np.isnat(moments), "", np.datetime_as_string(moments)).tolist())


def _as_time(cell: str) -> str | None:
    """Return the cell in a form that Times reads. It would take any number for seconds since 1970."""
    if (since_midnight := time_of_day(cell)) is not None:
        return str(since_midnight)
    if _MONTH.fullmatch(cell):
        return f"{cell}-01"
    if not _NUMBER.fullmatch(cell) or _TIMESTAMP.fullmatch(cell):
        return cell
    with suppress(ValueError):
        return str(date.fromisoformat(cell.removesuffix(".0")))  # as in 20250331
    return None


@dataclass(frozen=True)
class DateParts:
    """What some date columns give. A clock time alone counts as one on the first of January 1970."""

    names: tuple[str, ...]
    with_years: tuple[str, ...]  # Those that span many years, as birthdays do, give their year too.

    @property
    def numbers(self) -> tuple[str, ...]:
        own = [f"{name}: {part}" for name in self.names for part in ("day of the month", "time of day")]
        years = [f"{name}: year" for name in self.names if name in self.with_years]
        distances = [f"{first} to {second}" for first, second in self._pairs(self.names)]
        return (*own, *years, *distances)

    @property
    def categories(self) -> tuple[str, ...]:
        return tuple(f"{name}: {part}" for name in self.names for part in ("weekday", "month", "hour"))

    def cells(self, columns: Sequence[Sequence[str]]) -> tuple[list[list[str]], list[list[str]]]:
        """Return the cells of the `numbers` and of the `categories`, given those of the packed dates."""
        moments = [np.array(cells, "datetime64[s]") for cells in columns]
        seconds = [np.where(np.isnat(own), np.nan, own.astype(np.int64)) for own in moments]
        numbers, years, categories = [], [], []
        for name, moment, own in zip(self.names, moments, seconds, strict=True):
            months = moment.astype("datetime64[M]")
            days_into_month = (moment - months) / np.timedelta64(1, "D")
            month = np.where(np.isnan(own), np.nan, months.astype(np.int64) % 12 + 1)
            numbers += [np.floor(days_into_month) + 1, own % DAY / 3600]
            categories += [(own // DAY + 3) % 7, month, own % DAY // 3600]
            if name in self.with_years:
                years.append(1970 + own / (365.25 * DAY))
        distances = [_days_between(first, second) for first, second in self._pairs(seconds)]
        return list(map(_spelled, numbers + years + distances)), list(map(_spelled, categories))

    @staticmethod
    def _pairs(columns: Sequence[T]) -> list[tuple[T, T]]:
        return list(itertools.combinations(columns[:_MOST_COMPARED], 2))


def _days_between(first: Array, second: Array) -> Array:
    """The distance from a clock time to a date would only tell the year."""
    are_alike = (first // DAY == 0) == (second // DAY == 0)
    return np.where(are_alike, (second - first) / DAY, np.nan)


def _spelled(numbers: Array) -> list[str]:
    return ["" if number != number else f"{number:.7g}" for number in numbers.tolist()]
