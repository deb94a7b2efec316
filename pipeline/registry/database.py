"""The SQLite file of the embedded registry."""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from chunkwise.pipeline.environment import home, home_folder
from chunkwise.pipeline.errors import TransientError
from chunkwise.pipeline.store.durable import move_into_place

LOCK_SECONDS = 900
_BUSY_SECONDS = 20  # MLflow waits as long.
_SCRATCH = "unfinished-"


def database_path() -> Path:
    return home() / "mlflow" / "mlflow.db"


def artifacts_folder() -> Path:
    """Links are resolved, so that every way to reach a home gives the same path."""
    return home().resolve() / "mlflow" / "artifacts"


def sqlite_uri(path: Path) -> str:
    from sqlalchemy import URL

    return str(URL.create("sqlite", database=str(path)))  # This escapes a % or a ? in the path.


def opened() -> closing[sqlite3.Connection]:
    """SQLite opens it for reading alone if it cannot be written. The caller begins its own transactions."""
    uri = f"{database_path().as_uri()}?mode=rw"
    return closing(sqlite3.connect(uri, _BUSY_SECONDS, isolation_level=None, uri=True))


def is_read_only(error: sqlite3.Error) -> bool:
    return error.sqlite_errorname.startswith(("SQLITE_READONLY", "SQLITE_CANTOPEN"))


@contextmanager
def building() -> Iterator[Path]:
    """Lock out the others that would create or upgrade the database, and yield a path to build one at."""
    folder = home_folder("mlflow")
    try:
        with FileLock(folder / "create.lock", timeout=LOCK_SECONDS):
            for left_by_a_kill in folder.glob(f"{_SCRATCH}*"):
                shutil.rmtree(left_by_a_kill, ignore_errors=True)
            with tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=folder) as scratch:
                yield Path(scratch) / "mlflow.db"
    except Timeout as error:
        raise TransientError(f"Another process has held {error.lock_file} for {LOCK_SECONDS} s.") from error


def open_as_mlflow_does(path: Path) -> None:
    """This makes the tables of a new database, and fails on one that MLflow cannot use."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    SqlAlchemyStore(sqlite_uri(path), artifacts_folder().as_uri()).engine.dispose()


def create_database() -> None:
    """Build it elsewhere and rename it, because a database left half made by a race or a kill never opens."""
    with building() as unfinished:
        if not database_path().exists():
            open_as_mlflow_does(unfinished)
            move_into_place(unfinished, database_path())
