"""Brings the embedded registry's database to the schema of the installed MLflow."""

from pathlib import Path

from chunkwise.pipeline.core.errors import InputError, redact
from chunkwise.pipeline.registry import database
from chunkwise.pipeline.store.databases import LibraryDatabase


def embedded_database() -> LibraryDatabase:
    path = database.database_path()
    note = path.with_name("schema.json")
    return LibraryDatabase(path, note, "MLflow", "mlflow-skinny", _known_revisions, _upgrade)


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

    commands.main(["upgrade", database.sqlite_uri(path)], standalone_mode=False)
    database.open_as_mlflow_does(path)


def _known_revisions() -> list[str]:
    """Return those of the installed MLflow, newest first."""
    from alembic.script import ScriptDirectory
    from mlflow.store import db_migrations

    return [script.revision for script in ScriptDirectory(db_migrations.__path__[0]).walk_revisions()]
