"""A connection to a database that can only read, and whose errors are ours and hold no password."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event
from urllib.parse import unquote

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError, NoSuchModuleError, SQLAlchemyError

from chunkwise.pipeline.core.database_urls import DatabaseUrl
from chunkwise.pipeline.core.environment import database_password, is_offline
from chunkwise.pipeline.core.errors import ChunkwiseError, InputError, TransientError, extra_advice, redact
from chunkwise.pipeline.data.fetch.urls import is_loopback, secrets_in

_PACKAGES = {"psycopg2": "psycopg2-binary", "MySQLdb": "mysqlclient", "mysql": "mysql-connector-python"}
_DIALECT_PACKAGES = {
    "bigquery": "sqlalchemy-bigquery",
    "clickhouse": "clickhouse-sqlalchemy",
    "cockroachdb": "sqlalchemy-cockroachdb",
    "databricks": "databricks-sqlalchemy",
    "duckdb": "duckdb-engine",
    "redshift": "sqlalchemy-redshift",
    "snowflake": "snowflake-sqlalchemy",
    "trino": "trino",
}
# libpq would wait for hours for a machine that has vanished. The URL's own values come before these.
_LIBPQ_WAITS = {
    "connect_timeout": "20",
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
}
_READ_ONLY = dict.fromkeys(("postgresql", "mysql", "mariadb", "oracle"), "SET TRANSACTION READ ONLY")
# A failed login has no SQLSTATE in libpq, so only its words tell it from a server that is away.
_REFUSAL = re.compile(
    r"authentication|password|does not exist|pg_hba|denied|not permitted|login failed|unknown database|"
    r"invalid|certificate|not support SSL",
    re.IGNORECASE,
)
_TRANSIENT_STATES = ("08", "40", "53", "55P03", "57", "58")  # connection, deadlock, resources, lock, shutdown
_LOCKED = re.compile(r"\block(ed)?\b")
_BUSY = re.compile(r"database is locked|lock wait timeout|deadlock", re.IGNORECASE)


def engine_for(address: DatabaseUrl) -> sa.Engine:
    """Check the URL and its driver. This does not connect yet."""
    if address.file is not None and not Path(address.file).expanduser().is_file():
        raise InputError(
            f"{address.file}: no such database file. In a URL, a relative path follows three slashes, as in "
            "sqlite:///shop.db, and an absolute one follows four."
        )
    try:
        if address.dialect == "sqlite":
            return _sqlite_engine(address)
        if address.dialect == "duckdb" and address.file:  # A writer would lock out every other reader.
            url = _url(address).set(database=str(Path(address.file).expanduser()))
            return sa.create_engine(url, connect_args={"read_only": True}, poolclass=sa.NullPool)
        return sa.create_engine(_url(address), poolclass=sa.NullPool)
    except ImportError as error:
        module = (error.name or "").partition(".")[0]
        remedy = (
            extra_advice("postgres")
            if module == "psycopg" or (not module and address.dialect.startswith("postgres"))
            else f"Install it: pip install {_PACKAGES.get(module, module)}"
        )
        raise InputError(f"{address} needs a driver that is missing ({error}). {remedy}") from None
    except NoSuchModuleError:
        if package := _DIALECT_PACKAGES.get(address.dialect):
            raise InputError(f"{address} needs a package that is missing: pip install {package}") from None
        raise InputError(
            f"SQLAlchemy does not know {address.scheme}://. Correct it, or install the package with that "
            "dialect."
        ) from None
    except InputError:
        raise
    except (SQLAlchemyError, ValueError):  # Their messages quote parts of the URL.
        raise InputError(
            f"{address} is not a usable database URL. Write it as postgresql://user:password@host:5432/shop "
            "or sqlite:///shop.db."
        ) from None


def _sqlite_engine(address: DatabaseUrl) -> sa.Engine:
    if not address.file:
        raise ValueError("it names no file")
    uri = f"{Path(address.file).expanduser().absolute().as_uri()}?mode=ro"
    return sa.create_engine(
        "sqlite://", creator=lambda: sqlite3.connect(uri, uri=True), poolclass=sa.NullPool
    )


def _url(address: DatabaseUrl) -> sa.URL:
    if address.place is None:
        raise ValueError("it cannot be taken apart")
    # SQLAlchemy refuses `postgres`, and its default driver differs between its releases.
    scheme = re.sub(r"^postgres(ql)?(\+asyncpg)?$", "postgresql+psycopg", address.scheme.lower())
    url = sa.make_url(f"{re.sub(r'^postgres[+]', 'postgresql+', scheme)}://{address.place}")
    url = url.update_query_string(address.query).set(
        username=unquote(address.user) or None,
        password=unquote(address.password) or (None if address.file else database_password()),
        host=url.host and unquote(url.host),  # It may be the folder of a socket.
    )
    hosts = [host for host in (url.host, *url.normalized_query.get("host", ())) if host]
    if is_offline() and not all(host.startswith("/") or is_loopback(host) for host in hosts):
        raise InputError(f"CHUNKWISE_OFFLINE forbids reading {address}. Unset it, or give a local copy.")
    if url.get_dialect().is_async:
        raise InputError(f"{address} names an async driver. Leave out +{url.get_driver_name()}.")
    return url.set(query={**_LIBPQ_WAITS, **url.query}) if "psycopg" in url.drivername else url


@contextmanager
def reading_from(address: DatabaseUrl, seconds: int, given_up: Event) -> Iterator[sa.Connection]:
    """Yield a connection whose transaction is never committed. A query ends if nobody waits for it."""
    engine = engine_for(address)
    try:
        connection = engine.connect()
    except (DBAPIError, TypeError, ValueError) as error:  # The latter two come of a bad option in the URL.
        raise _login_error(error, address) from None
    try:
        with connection:
            if statement := _READ_ONLY.get(engine.name):
                connection.exec_driver_sql(statement)
            if isinstance(driver := connection.connection.driver_connection, sqlite3.Connection):
                driver.set_progress_handler(given_up.is_set, 100_000)
            elif engine.name == "postgresql":
                _prepare_postgres(connection, seconds)
            yield connection
    except DBAPIError as error:
        raise _query_error(error, address) from None


def _prepare_postgres(connection: sa.Connection, seconds: int) -> None:
    # A limit that the server's administrator has set stays. Ours ends just after the caller has given up.
    connection.exec_driver_sql(
        f"SELECT set_config('statement_timeout', '{seconds + 1}s', true) "
        "WHERE current_setting('statement_timeout') = '0'"
    )
    if connection.engine.driver == "psycopg":
        from psycopg.types import TypeInfo

        # The driver would give an array of enums, which is a usual way to store labels, as one string.
        own_types = (
            "SELECT typname, oid, typarray FROM pg_type WHERE typcategory IN ('E', 'S') AND oid > 16383"
        )
        for name, oid, array_oid in connection.exec_driver_sql(own_types):
            TypeInfo(name, oid, array_oid).register(connection.connection.driver_connection)


def _login_error(error: Exception, address: DatabaseUrl) -> ChunkwiseError:
    cause = _cause(error, address)
    if isinstance(error, DBAPIError):
        # A file is never away, but a writer may hold it for a while.
        may_pass = _LOCKED.search(cause) if address.file else not _REFUSAL.search(str(error.orig))
        if may_pass:
            return TransientError(f"The database {address} does not answer: {cause}")
    remedy = "Check the URL, and the password in it or in CHUNKWISE_DATABASE_PASSWORD."
    return InputError(f"Could not open {address}: {cause}. {'Check the file.' if address.file else remedy}")


def _query_error(error: DBAPIError, address: DatabaseUrl) -> ChunkwiseError:
    cause = _cause(error, address)
    state = getattr(error.orig, "sqlstate", None) or getattr(error.orig, "pgcode", None) or ""
    if error.connection_invalidated or state.startswith(_TRANSIENT_STATES) or _BUSY.match(str(error.orig)):
        return TransientError(f"Reading {address} was cut short: {cause}")
    return InputError(f"Could not read {address}: {cause}. Check the URL, and --query or --table.")


def _cause(error: Exception, address: DatabaseUrl) -> str:
    """Return the driver's own words. PostgreSQL's pointer is left out, as it points into the cursor's SQL."""
    text = re.sub(r"\nLINE \d+:.*\n *\^", ".", str(getattr(error, "orig", error)))
    for secret in filter(None, [*secrets_in(address), database_password()]):
        text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
    return redact(" ".join(text.split())).rstrip(".")
