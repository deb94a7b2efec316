"""The settings that say which rows of a database are the source. A query is never rewritten."""

import re
from dataclasses import dataclass
from typing import ClassVar

from chunkwise.pipeline.core.database_urls import database_url
from chunkwise.pipeline.core.errors import InputError, redact
from chunkwise.pipeline.core.setting_fields import Declared, setting

_NOT_CODE = re.compile(
    r"""--[^\n]* | /\*.*?\*/ | \bE'(?:[^'\\]|\\.|'')*' | '[^']*' | "[^"]*" | `[^`]*` | (\$\w*\$).*?\1""",
    re.DOTALL | re.IGNORECASE | re.VERBOSE,
)
_ONE_SELECT = re.compile(r"[\s(]*(select|with|values|table)\b[^;]*[;\s]*", re.IGNORECASE)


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
        if self.query and not is_one_select(self.query):
            raise InputError(
                "--query must be a single SELECT statement, because chunkwise only reads the database. "
                "To read a whole table, give --table."
            )


def require_fit(source: str, selection: Selection | None) -> None:
    """Only a command's main source has a `selection`."""
    if not database_url(source):
        if selection and (selection.query or selection.table):
            raise InputError(
                f"{'--query' if selection.query else '--table'} is for a database, and {redact(source)} is "
                "none. Leave it out, or give a URL such as sqlite:///shop.db or postgresql://user@host/shop."
            )
    elif selection is None:
        raise InputError(
            f"{redact(source)}: only SOURCE can be a database, because --query and --table belong to it. "
            "Export these rows to a file, and give that."
        )


def is_one_select(query: str) -> bool:
    return bool(_ONE_SELECT.fullmatch(_NOT_CODE.sub(" ", query)))


def has_order(query: str) -> bool:
    """An ORDER BY in brackets orders only a window or a subquery, and so does not count."""
    code, removed = _NOT_CODE.sub(" ", query), 1
    while removed:
        code, removed = re.subn(r"\([^()]*\)", " ", code)
    return bool(re.search(r"\border\s+by\b", code, re.IGNORECASE))
