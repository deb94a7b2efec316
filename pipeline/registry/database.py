"""The SQLite file of the embedded registry, and the schema that any database of MLflow must have."""

import sqlite3
from contextlib import closing
from pathlib import Path

from chunkwise.pipeline.core.environment import home, home_folder
from chunkwise.pipeline.core.errors import InputError, redact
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


def run_folders(name: str = "*") -> list[Path]:
    """Return the folders with the files of this model's runs. Each is named after its run."""
    return [each.parent for each in artifacts_folder().glob(f"{name}/*/artifacts")]


def _is_known_run(run_id: str) -> bool:
    if not database_path().exists():
        return False
    with opened() as live:
        return bool(live.execute("SELECT 1 FROM runs WHERE run_uuid = ?", [run_id]).fetchone())


def require_no_traces(name: str = "*") -> None:
    """Call this if the database or the model is missing. Any new model would take a lost champion's place."""
    folders, path = run_folders(name), database_path()
    if not folders or any(_is_known_run(each.name) for each in folders):
        return
    if not path.exists():
        raise InputError(
            f"{path} is missing, but the files of its models are still there. {databases.ways_out(path)}"
        )
    raise InputError(
        f"{path} does not know the model {name}, but its files are still there. Restore a database that "
        f"has it. Or move {folders[0].parent} away to start this model afresh."
    )


def _open_as_mlflow_does(path: Path) -> None:
    """This makes the tables of a new database, and fails on one that MLflow cannot use."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    SqlAlchemyStore(sqlite_uri(path), artifacts_folder().as_uri()).engine.dispose()


def create_database() -> None:
    """Build it elsewhere and rename it, because a database left half made by a race or a kill never opens."""
    home_folder("mlflow")
    with databases.building(database_path()) as unfinished:
        if not database_path().exists():
            require_no_traces()
            _open_as_mlflow_does(unfinished)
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


def embedded_database() -> databases.LibraryDatabase:
    """It brings the file to the schema of the installed MLflow."""
    path = database_path()
    note = path.with_name("schema.json")
    return databases.LibraryDatabase(path, note, "MLflow", "mlflow-skinny", _known_revisions, _upgrade)


def require_current_schema(uri: str) -> None:
    """Refuse a user's own database if MLflow would migrate it on opening. Other programs may depend on it."""
    from alembic.migration import MigrationContext
    from mlflow import __version__ as installed
    from mlflow.store.db.utils import create_sqlalchemy_engine_with_retry

    engine = create_sqlalchemy_engine_with_retry(uri)
    with engine.connect() as connection:
        revision = MigrationContext.configure(connection).get_current_revision()
    engine.dispose()
    newest, *older = _known_revisions()
    if revision in older:
        raise InputError(
            f"{redact(uri)} is from an older MLflow than the installed {installed}. chunkwise does not "
            "upgrade a database of your own. Back it up, and run `mlflow db upgrade` on it."
        )
    if revision not in (None, newest):
        raise InputError(
            f"{redact(uri)} is from a newer MLflow than the installed {installed}. Upgrade MLflow."
        )


def _upgrade(path: Path) -> None:
    from mlflow.db import commands

    commands.main(["upgrade", sqlite_uri(path)], standalone_mode=False)
    _open_as_mlflow_does(path)


def _known_revisions() -> list[str]:
    """Return those of the installed MLflow, newest first."""
    from alembic.script import ScriptDirectory
    from mlflow.store import db_migrations

    return [script.revision for script in ScriptDirectory(db_migrations.__path__[0]).walk_revisions()]
