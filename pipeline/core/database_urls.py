"""Taking a database's URL apart, as people paste it: its password may hold @ / # ? or spaces as they are.

SQLAlchemy would take the rest of such a password for the host, and an error would then show it.
"""

import re
from dataclasses import dataclass
from urllib.parse import unquote

_DIALECTS = (
    "postgres|postgresql|sqlite|mysql|mariadb|mssql|oracle|"
    "bigquery|clickhouse|cockroachdb|databricks|duckdb|redshift|snowflake|trino"
)
SCHEME = rf"(?i:{_DIALECTS}|\w+\+\w+)"  # Any other dialect is known by its driver, as in hana+hdbcli.
LOGIN = re.compile(rf"\b({SCHEME}://)(?!/).*@")  # Its password may hold any character.

_START = re.compile(rf"({SCHEME})://(.*)", re.DOTALL)
_FILE = re.compile(r"()(/[^?]*)(?:\?(.*))?", re.DOTALL)
# The login ends at the first @ that a whole address follows. A later @ can only be in a value of the query.
_SERVER = re.compile(
    r"""(?:(.*?)@)??
        ( (?:\[[\w:.%]*\]|[\w.%-]*) (?::\d+)? (?:/[^?@=]*(?=\?\w+=)|(?:/[^?@=]*)?(?!.*@)) )
        (?:\?(.*))?""",
    re.DOTALL | re.VERBOSE,
)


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


def database_url(source: str) -> DatabaseUrl | None:
    """Return None if the source is no database."""
    if not (start := _START.fullmatch(source)):
        return None
    scheme, rest = start.groups()
    is_file = DatabaseUrl(scheme, place=rest).file is not None
    if not (parts := (_FILE if is_file else _SERVER).fullmatch(rest)):
        return DatabaseUrl(scheme)
    login, place, query = parts.groups("")
    user, _, password = login.partition(":")
    return DatabaseUrl(scheme, user, password, place, query)
