"""The SQLite file of the embedded registry."""

import sqlite3
from contextlib import closing
from pathlib import Path

from chunkwise.pipeline.core.environment import home, home_folder
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.store import databases
from chunkwise.pipeline.store.durable import move_into_place


def database_path() -> Path:
    return home() / "mlflow" / "mlflow.db"


def artifacts_folder() -> Path:
    """Links are resolved, so that every way to reach a home gives the same path."""
    return home().resolve() / "mlflow" / "artifacts"


def sqlite_uri(path: Path) -> str:
    from sqlalchemy import URL

    return str(URL.create("sqlite", database=str(path)))  # This escapes a % or a ? in the path.


def opened() -> closing[sqlite3.Connection]:
    return databases.opened(database_path())


def is_read_only(error: sqlite3.Error) -> bool:
    return error.sqlite_errorname.startswith(("SQLITE_READONLY", "SQLITE_CANTOPEN"))


def run_folders(name: str = "*") -> list[Path]:
    """Return the folders with the files of this model's runs. Each is named after its run."""
    return [each.parent for each in artifacts_folder().glob(f"{name}/*/artifacts")]


def is_known_run(run_id: str) -> bool:
    if not database_path().exists():
        return False
    with opened() as live:
        return bool(live.execute("SELECT 1 FROM runs WHERE run_uuid = ?", [run_id]).fetchone())


def require_no_traces(name: str = "*") -> None:
    """Call this if the database or the model is missing. Any new model would take a lost champion's place."""
    folders, path = run_folders(name), database_path()
    if not folders or any(is_known_run(each.name) for each in folders):
        return
    if not path.exists():
        raise InputError(
            f"{path} is missing, but the files of its models are still there. {databases.ways_out(path)}"
        )
    raise InputError(
        f"{path} does not know the model {name}, but its files are still there. Restore a database that "
        f"has it. Or move {folders[0].parent} away to start this model afresh."
    )


def open_as_mlflow_does(path: Path) -> None:
    """This makes the tables of a new database, and fails on one that MLflow cannot use."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    SqlAlchemyStore(sqlite_uri(path), artifacts_folder().as_uri()).engine.dispose()


def create_database() -> None:
    """Build it elsewhere and rename it, because a database left half made by a race or a kill never opens."""
    home_folder("mlflow")
    with databases.building(database_path()) as unfinished:
        if not database_path().exists():
            require_no_traces()
            open_as_mlflow_does(unfinished)
            move_into_place(unfinished, database_path())


def purge_removed_versions() -> None:
    """MLflow keeps the tags of a removed version, and the reason among them can quote rows."""
    with opened() as live:
        purged = live.execute(
            "DELETE FROM model_version_tags WHERE (name, version) IN "
            "(SELECT name, version FROM model_versions WHERE current_stage = 'Deleted_Internal')"
        ).rowcount
    if purged:
        databases.compact(database_path())
