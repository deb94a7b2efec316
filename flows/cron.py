"""When a schedule fires. All dates are Prefect's own, because cron libraries disagree."""

import asyncio
import re
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import TYPE_CHECKING

from msgspec import Struct
from pydantic import BaseModel, TypeAdapter, ValidationError

from chunkwise.pipeline.errors import InputError

if TYPE_CHECKING:
    from prefect.client.schemas.schedules import CronSchedule

_EXAMPLE = "An example: --cron '0 3 * * *' --timezone Europe/Paris."
_ONE_VALUE_RANGE = re.compile(r"\b0*(\w+)-0*\1\b(/\d+)?", re.IGNORECASE)
_LAST_VALUES = ("59", "23", "31", "12|dec", "6|sat")  # of each field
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

    def for_prefect(self) -> "CronSchedule":
        from prefect.client.schemas.schedules import CronSchedule

        return CronSchedule(cron=self.cron, timezone=self.timezone)

    def next_dates(self, count: int) -> list[datetime]:
        return dates_of(self.for_prefect(), count, datetime.now(UTC))

    def longest_gap(self) -> timedelta:
        """The next dates of a frequent schedule may all lie before its weekend. So we also look at one date
        in each of its hours, and at one in each of its days."""
        gap, fields = self._longest_gap_ahead(), self.cron.split()
        for finer_fields, unit in ((1, timedelta(hours=1)), (2, timedelta(hours=25))) if fields[1:] else ():
            coarse = Cron(" ".join(["0"] * finer_fields + fields[finer_fields:]), self.timezone)
            if (pause := coarse._longest_gap_ahead()) > unit:
                gap = max(gap, pause)
        return gap

    def _longest_gap_ahead(self) -> timedelta:
        return max(later - earlier for earlier, later in pairwise(self.next_dates(_SAMPLED_DATES)))


def _without_idle_ranges(field: str, last: str) -> str:
    """Prefect takes a range of one value, such as 3-3 or the hours 23/2, for all values."""
    field = re.sub(rf"(?:^|(?<=,))({last})/\d+", r"\1", field, flags=re.IGNORECASE)
    return _ONE_VALUE_RANGE.sub(r"\1", field)


def dates_of(schedule: BaseModel, count: int, start: datetime) -> list[datetime]:
    """Take any of Prefect's schedules, and return the dates that its scheduler would plan."""
    from prefect.server.schemas.schedules import SCHEDULE_TYPES

    planner: SCHEDULE_TYPES = TypeAdapter(SCHEDULE_TYPES).validate_python(schedule.model_dump())
    try:
        return list(map(in_utc, asyncio.run(planner.get_dates(count, start))))
    except ValueError:  # It has found no date.
        return []


def in_utc(moment: datetime) -> datetime:
    return datetime.fromtimestamp(moment.timestamp(), UTC)
