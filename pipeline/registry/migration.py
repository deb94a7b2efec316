"""Brings the embedded registry's database to the schema of the installed MLflow.

Left to itself, MLflow either refuses an older database, or migrates it in place with no lock and no backup.
Its migrations are not transactions, so a kill would leave a database that never opens. So we migrate a copy,
and write that back in one transaction.
"""

import logging
import shutil
import sqlite3
from contextlib import closing, suppress
from importlib import metadata
from pathlib import Path

from msgspec import Struct

from chunkwise.pipeline.errors import ChunkwiseError, InputError, TransientError, describe, redact
from chunkwise.pipeline.records import from_json, to_json
from chunkwise.pipeline.registry import database
from chunkwise.pipeline.registry.database import database_path
from chunkwise.pipeline.store.durable import move_into_place

log = logging.getLogger(__name__)

_LOCKED = "database is locked"  # in SQLite's words


class Schema(Struct, frozen=True):
    """The last MLflow that opened the database, and its revision. It spares us reading the migrations."""

    mlflow: str
    revision: str


def migrate_if_needed() -> None:
    from mlflow import __version__ as installed

    noted = _noted_schema()
    with database.opened() as live:
        revision = _revision_of(live)
    if noted == Schema(installed, revision):
        return
    newest, *older = _known_revisions()
    if revision in older:
        _migrate(revision, installed)
        migrate_if_needed()  # Another release of MLflow may have had the lock before us.
    elif revision == newest:
        with suppress(OSError):  # The home may be read-only. A missing or torn note only costs time.
            _note_path().write_bytes(to_json(Schema(installed, revision)))
    else:
        needed = f"mlflow-skinny>={noted.mlflow}" if noted and noted.revision == revision else "mlflow-skinny"
        backups = [path for path in map(_backup_path, (newest, *older)) if path.exists()]
        way_back = f" Or copy {backups[0]} over it, and lose what was registered since." if backups else ""
        raise InputError(
            f"{database_path()} is from a newer MLflow than the installed {installed}, and was left as it "
            f'is. Upgrade with `pip install --upgrade "{needed}"`, and mlflow too if you have it.{way_back}'
        )


def is_known_to_be_current() -> bool:
    """Tell without importing MLflow whether the installed one has opened the database as it is."""
    with suppress(sqlite3.Error, InputError, metadata.PackageNotFoundError), database.opened() as live:
        return _noted_schema() == Schema(metadata.version("mlflow-skinny"), _revision_of(live))
    return False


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


def _migrate(revision: str, installed: str) -> None:
    try:
        with database.building() as copy, database.opened() as live:
            # The lock outlasts the transaction. Others can then read, but not write what we would overwrite.
            live.executescript("BEGIN IMMEDIATE; PRAGMA locking_mode = EXCLUSIVE; ROLLBACK")
            if _revision_of(live) != revision:
                return
            backup = _backup_path(revision)
            with closing(sqlite3.connect(copy)) as snapshot:
                live.backup(snapshot)
            shutil.copymode(database_path(), copy)
            move_into_place(copy, backup)
            log.warning("Upgrading the registry for MLflow %s. Its backup is %s.", installed, backup)
            _upgrade(shutil.copyfile(backup, copy))
            # A rename would leave the processes that have the database open with the old file.
            with closing(sqlite3.connect(copy)) as upgraded:
                upgraded.backup(live, progress=_fail_if_busy)
    except ChunkwiseError:
        raise
    except Exception as error:
        raise (TransientError if _LOCKED in str(error) else ChunkwiseError)(
            f"{database_path()} is from an older MLflow, and could not be upgraded for {installed}. "
            f"{describe(error).rstrip('.')}. It was left as it is. Make sure that you can write to its "
            "folder and that no other program uses it, or go back to the MLflow that you had."
        ) from error


def _upgrade(path: Path) -> None:
    from mlflow.db import commands

    commands.main(["upgrade", database.sqlite_uri(path)], standalone_mode=False)
    database.open_as_mlflow_does(path)


def _fail_if_busy(status: int, remaining: int, total: int) -> None:
    """Python would otherwise try for ever, if a reader never ends its transaction."""
    if status == sqlite3.SQLITE_BUSY:
        raise sqlite3.OperationalError(_LOCKED)


def _revision_of(live: sqlite3.Connection) -> str:
    try:
        [(revision,)] = live.execute("SELECT version_num FROM alembic_version")
    except (sqlite3.DatabaseError, ValueError) as error:
        if isinstance(error, sqlite3.OperationalError) and error.sqlite_errorcode != sqlite3.SQLITE_ERROR:
            raise  # It is locked or out of reach, but may be sound.
        raise InputError(
            f"{database_path()} is damaged ({error}). Restore it from a backup, or move it away to start "
            "with an empty registry."
        ) from error
    return str(revision)


def _known_revisions() -> list[str]:
    """Return those of the installed MLflow, newest first."""
    from alembic.script import ScriptDirectory
    from mlflow.store import db_migrations

    return [script.revision for script in ScriptDirectory(db_migrations.__path__[0]).walk_revisions()]


def _noted_schema() -> Schema | None:
    with suppress(OSError, ValueError):
        return from_json(_note_path().read_bytes(), Schema)
    return None


def _note_path() -> Path:
    return database_path().with_name("schema.json")


def _backup_path(revision: str) -> Path:
    return database_path().parent / "backups" / f"mlflow-{revision}.db"
