"""The settings that say which rows of a database are the source."""

from dataclasses import dataclass
from typing import ClassVar

from chunkwise.pipeline.setting_fields import Declared, setting


@dataclass(frozen=True)
class Selection(Declared):
    group: ClassVar = "a database as the source"

    query: str | None = setting(None, "Read the rows that this SQL query returns.")
    table: str | None = setting(None, "Read this table or view.")
