"""The SQLite file of our own Prefect server."""

import os
import sqlite3
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from chunkwise.pipeline.core.environment import home
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.store.databases import LibraryDatabase, building, compact, opened, ways_out
from chunkwise.pipeline.store.durable import move_into_place

_NOTE = "migrated"
# Prefect's API deletes no events. The runs themselves stay, because they show that a schedule has fired.
_ERASE = """
    DELETE FROM log WHERE flow_run_id IN erased;
    DELETE FROM task_run WHERE flow_run_id IN erased;
    DELETE FROM artifact WHERE flow_run_id IN erased;
    DELETE FROM artifact_collection WHERE flow_run_id IN erased;
    CREATE TEMP TABLE their_events AS SELECT event_id FROM event_resources
        WHERE resource_id IN (SELECT 'prefect.flow-run.' || id FROM erased);
    DELETE FROM events WHERE id IN their_events;
    -- A server that stops while it stores an event may leave it without its resources.
    DELETE FROM events WHERE resource_id IN (SELECT 'prefect.flow-run.' || id FROM erased);
    DELETE FROM event_resources WHERE event_id IN their_events;
    UPDATE flow_run_state SET message = substr(message, 1, instr(message, ': ')) || ' (erased)'
        WHERE flow_run_id IN erased;
"""
_RUNS_OF_A_MODEL = """
    SELECT run.id, coalesce(message, '') FROM flow_run run JOIN flow_run_state state ON state.id = state_id
    WHERE run.name GLOB :name || '-train-[0-9]*' OR run.name GLOB :name || '-score-[0-9]*'
        OR run.name GLOB :name || '-drift-[0-9]*'
"""


def database_path() -> Path:
    return home() / "prefect" / "prefect.db"


def was_ever_made() -> bool:
    return database_path().exists() or database_path().with_name(_NOTE).exists()


def make_ready() -> None:
    """Create or upgrade the database. Call this in the server's own environment."""
    path = database_path()
    with building(path) as unfinished:
        if not was_ever_made():
            _upgrade(unfinished)
            compact(unfinished)  # This also moves SQLite's log into the file.
            move_into_place(unfinished, path)
    if not path.exists():
        raise InputError(f"{path} is missing, and with it your schedules. {ways_out(path)}")
    note = path.with_name(_NOTE)
    LibraryDatabase(path, note, "Prefect", "prefect", _known_revisions, _upgrade).migrate_if_needed()


def _known_revisions() -> list[str]:
    # Only the server gets here. The commands that share this file should not import all of that.
    from alembic.script import ScriptDirectory
    from prefect.server.database.alembic_commands import alembic_config
    from prefect.server.database.orm_models import AioSqliteORMConfiguration

    scripts = ScriptDirectory.from_config(alembic_config())
    scripts.version_locations = [str(AioSqliteORMConfiguration().versions_dir)]
    return [script.revision for script in scripts.walk_revisions()]


def _upgrade(path: Path) -> None:
    """Prefect's command finds the file by its folder."""
    command = [sys.executable, "-P", "-m", "prefect", "server", "database", "upgrade", "--yes"]
    environment = os.environ | {"PREFECT_HOME": str(path.parent)}
    subprocess.run(command, env=environment, cwd=path.parent, check=True)


def settle() -> None:
    """Call this once a server has stopped. The last connection to close moves SQLite's log into the file.

    A log that stayed would be missing from a copy of the file, and would damage a backup that is put back.
    """
    with suppress(sqlite3.Error), opened(database_path()) as database:
        database.execute("PRAGMA wal_checkpoint(PASSIVE)")


def erase_runs(name: str, is_wanted: Callable[[str], bool]) -> None:
    """Remove all that some of this model's runs have said. `is_wanted` gets each one's last message."""
    if not database_path().exists():
        return
    with opened(database_path()) as database:
        runs = database.execute(_RUNS_OF_A_MODEL, {"name": name}).fetchall()
        if not (wanted := [(run_id,) for run_id, message in runs if is_wanted(message)]):
            return
        database.executescript("PRAGMA foreign_keys = ON; CREATE TEMP TABLE erased (id)")
        database.executemany("INSERT INTO erased VALUES (?)", wanted)
        database.executescript(f"BEGIN IMMEDIATE; {_ERASE} COMMIT")
    compact(database_path())
