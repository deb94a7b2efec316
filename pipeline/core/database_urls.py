"""Taking a database's URL apart, as people paste it: its password may hold @ / # ? or spaces as they are.

SQLAlchemy would take the rest of such a password for the host, and an error would then show it.
"""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

_DIALECTS = (
    "postgres|postgresql|sqlite|mysql|mariadb|mssql|oracle|"
    "bigquery|clickhouse|cockroachdb|databricks|duckdb|redshift|snowflake|trino"
)
SCHEME = rf"(?i:{_DIALECTS}|\w+\+\w+)"  # Any other dialect is known by its driver, as in hana+hdbcli.
LOGIN = re.compile(rf"\b({SCHEME}://)(?!/).*@")  # Its password may hold any character.

_START = re.compile(rf"({SCHEME})://(.*)", re.DOTALL)
_FILE = re.compile(r"()(/[^?]*)(?:\?(.*))?", re.DOTALL)
# SQL Server's addresses may name an instance, as in host\SQLEXPRESS, or have a comma before the port.
# The login ends at the first @ that a whole address follows. A later @ can only be in a value of the query.
_SERVER = re.compile(
    r"""(?:(.*?)@)??
        ( (?:\[[\w:.%]*\]|[\w.%-]*) (?:\\[\w$-]+)? (?:[:,]\d+)? (?:/[^?@=]*(?=\?\w+=)|(?:/[^?@=]*)?(?!.*@)) )
        (?:\?(.*))?""",
    re.DOTALL | re.VERBOSE,
)
_FILE_STARTS = {"sqlite": rb"SQLite format 3\0", "duckdb": rb".{8}DUCK.{4}\0{4}"}
_FILE_ENDINGS = {".db": "sqlite", ".sqlite": "sqlite", ".sqlite3": "sqlite", ".duckdb": "duckdb"}


@dataclass(frozen=True, repr=False)
class DatabaseUrl:
    scheme: str
    user: str = ""
    password: str = ""
    place: str | None = None  # host, port and database; None if the URL cannot be taken apart
    query: str = ""

    def __str__(self) -> str:
        """Show only what is surely no secret."""
        return f"{self.scheme}://{'…' if self.place is None else self.place}"

    @property
    def dialect(self) -> str:
        return self.scheme.partition("+")[0].lower()

    @property
    def file(self) -> str | None:
        """Return the path of a database that is a file."""
        if self.dialect in ("sqlite", "duckdb") and self.place and self.place.startswith("/"):
            return unquote(self.place[1:].removeprefix("file:"))
        return None

    def with_file(self, path: str) -> str:
        escaped = path.replace("%", "%25").replace("?", "%3F")
        return f"{self.scheme}:///{escaped}{'?' * bool(self.query)}{self.query}"


def file_dialect(start: bytes) -> str | None:
    """Tell a database's file by its first bytes."""
    return next((name for name, each in _FILE_STARTS.items() if re.match(each, start, re.DOTALL)), None)


def database_of(source: str) -> DatabaseUrl | None:
    """Take a database's URL, or the path of its file. Return None if the source is neither."""
    if "://" in source.removeprefix("file://"):
        return database_url(source)
    path = Path(os.path.expanduser(source.removeprefix("file://")))  # noqa: PTH111 (It never raises.)
    dialect = None
    with suppress(OSError):  # Whoever reads the source will say what is wrong with it.
        if path.is_file():
            with path.open("rb") as file:
                dialect = file_dialect(file.read(20))
        elif not path.exists():  # It may be only on the machine that will run a schedule.
            dialect = _FILE_ENDINGS.get(path.suffix.lower())
    return database_url(DatabaseUrl(dialect).with_file(str(path))) if dialect else None


def database_url(source: str) -> DatabaseUrl | None:
    """Return None if the source is no database's URL."""
    if not (start := _START.fullmatch(source)):
        return None
    scheme, rest = start.groups()
    is_file = DatabaseUrl(scheme, place=rest).file is not None
    if not (parts := (_FILE if is_file else _SERVER).fullmatch(rest)):
        return DatabaseUrl(scheme)
    login, place, query = parts.groups("")
    user, _, password = login.partition(":")
    return DatabaseUrl(scheme, user, password, place, query)
