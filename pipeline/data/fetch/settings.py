"""The settings that say which rows of a database are the source."""

from dataclasses import dataclass
from typing import ClassVar

from chunkwise.pipeline.core.database_urls import database_of
from chunkwise.pipeline.core.errors import InputError, redact
from chunkwise.pipeline.core.setting_fields import Declared, setting


@dataclass(frozen=True)
class Selection(Declared):
    group: ClassVar = "a database as the source"

    query: str | None = setting(None, "Read the rows that this SQL query returns.")
    table: str | None = setting(None, "Read this table or view, as in tickets or support.tickets.")
    query_timeout: int | None = setting(
        None,
        "Give up an attempt to read the rows after this many seconds. The default is 3600.",
        least=1,
        most=1_000_000,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.query and self.table:
            raise InputError("Give --query or --table, not both.")


def require_fit(source: str, selection: Selection | None) -> None:
    """Only a command's main source has a `selection`."""
    if not (database := database_of(source)):
        if selection and (selection.query or selection.table):
            raise InputError(
                f"{'--query' if selection.query else '--table'} is for a database, and {redact(source)} is "
                "none. Leave it out, or give a SQLite or DuckDB file, or a URL such as postgresql://host/shop."
            )
    elif selection is None:
        raise InputError(
            f"{redact(source)}: only SOURCE can be a database, because --query and --table belong to it. "
            "Export these rows to a file, and give that."
        )
    elif selection.query:
        from chunkwise.pipeline.data.fetch.queries import require_one_select  # Its parser is slow to load.

        require_one_select(selection.query, database.dialect)
