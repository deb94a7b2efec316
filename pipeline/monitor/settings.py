"""Which rows a look for drift compares, and how it can end."""

from dataclasses import dataclass
from typing import ClassVar

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.core.setting_fields import Declared, seconds_of, setting
from chunkwise.pipeline.data.fetch.names import absolute_source

STEADY, DRIFTED, TOO_FEW_ROWS = "steady", "drifted", "too_few_rows"


@dataclass(frozen=True)
class TrafficSettings(Declared):
    group: ClassVar = "which rows are compared"

    since: str | None = setting(None, "Use only the rows of this last period, such as 24h or 7d.")
    reference: str | None = setting(
        None,
        "Compare with the rows of this source, in place of the model's test rows. They need no labels.",
        anchor=absolute_source,
    )
    time_column: str | None = setting(
        None, "Read each row's time for --since from this column. The log of serve needs none."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.since:
            seconds_of(self.since, "--since")
        elif self.time_column:
            raise InputError("--time-column is for --since. Pass that too, or leave it out.")
