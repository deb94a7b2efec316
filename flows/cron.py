"""When a schedule fires. All dates are Prefect's own, because cron libraries disagree."""

import asyncio
import re
from datetime import UTC, datetime, timedelta
from itertools import pairwise

from msgspec import Struct
from prefect.client.schemas.schedules import CronSchedule
from prefect.server.schemas.schedules import SCHEDULE_TYPES
from pydantic import BaseModel, TypeAdapter, ValidationError

from chunkwise.pipeline.core.errors import InputError

_EXAMPLE = "An example: --cron '0 3 * * *' --timezone Europe/Paris."
_LAST_VALUES = (59, 23, 31, 12, 6)  # of each field
_WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_SAMPLED_DATES = 400


class Cron(Struct, frozen=True):
    cron: str
    timezone: str

    @classmethod
    def checked(cls, cron: str, timezone: str) -> "Cron":
        """Refuse what would not run as the user means it."""
        fields = cron.split()
        if len(fields) != 5 and not cron.startswith("@"):
            raise InputError(
                f"--cron {cron!r} needs five fields: the minute, hour, day, month and weekday. {_EXAMPLE}"
            )
        own = cls(" ".join(map(_without_idle_ranges, fields, _LAST_VALUES)), timezone)
        try:
            fires = own.next_dates(1)
        except ValidationError as error:
            problem = error.errors()[0]
            raise InputError(
                f"--{problem['loc'][0]} {problem['input']!r} is not valid. {_EXAMPLE}"
            ) from error
        if not fires:
            raise InputError(f"--cron {cron!r} never fires, because there is no such day. {_EXAMPLE}")
        return own

    def for_prefect(self) -> CronSchedule:
        return CronSchedule(cron=self.cron, timezone=self.timezone)

    def next_dates(self, count: int) -> list[datetime]:
        return dates_of(self.for_prefect(), count, datetime.now(UTC))

    def longest_gap(self) -> timedelta:
        """The next dates of a frequent schedule may all lie before its weekend. So we also look at one date
        in each of its hours, and at one in each of its days."""
        gap, fields = self._longest_gap_ahead(), self.cron.split()
        if self.cron.startswith("@"):
            return gap
        for finer_fields, unit in ((1, timedelta(hours=1)), (2, timedelta(hours=25))):
            coarse = Cron(" ".join(["0"] * finer_fields + fields[finer_fields:]), self.timezone)
            if (pause := coarse._longest_gap_ahead()) > unit:
                gap = max(gap, pause)
        return gap

    def _longest_gap_ahead(self) -> timedelta:
        return max(later - earlier for earlier, later in pairwise(self.next_dates(_SAMPLED_DATES)))


def _without_idle_ranges(field: str, last: int) -> str:
    """Prefect takes a range of one value, such as 3-3, mon-1 or the hours 23/2, for all values."""
    parts = []
    for part in field.split(","):
        found = re.fullmatch(r"(\w+)(?:-(\w+))?(?:/\d+)?", part.lower())
        if found:
            start, end = _value_of(found[1]), _value_of(found[2] or str(last))
            is_sunday_twice = last == _LAST_VALUES[-1] and (start, end) == (7, 0)
            if start == end or is_sunday_twice:
                part = found[1]
        parts.append(part)
    return ",".join(parts)


def _value_of(word: str) -> int | str:
    if word in _WEEKDAYS:
        return _WEEKDAYS.index(word)
    if word in _MONTHS:
        return _MONTHS.index(word) + 1
    return int(word) if word.isdecimal() else word


def dates_of(schedule: BaseModel, count: int, start: datetime) -> list[datetime]:
    """Take any of Prefect's schedules, and return the dates that its scheduler would plan."""
    planner: SCHEDULE_TYPES = TypeAdapter(SCHEDULE_TYPES).validate_python(schedule.model_dump())
    try:
        return list(map(in_utc, asyncio.run(planner.get_dates(count, start))))
    except ValueError:  # It has found no date.
        return []


def in_utc(moment: datetime) -> datetime:
    return datetime.fromtimestamp(moment.timestamp(), UTC)
