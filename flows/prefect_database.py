"""The SQLite file of our own Prefect server."""

import sqlite3
import warnings
from contextlib import closing, suppress
from pathlib import Path

from filelock import FileLock

from chunkwise.pipeline.store.durable import move_into_place


async def migrate(folder: Path) -> None:
    import prefect
    from prefect.server.database import provide_database_interface

    migrated = folder / "migrated"
    with FileLock(folder / "migrate.lock"):
        if not migrated.exists():  # A first migration that was cut short cannot be continued.
            for unfinished in folder.glob("prefect.db*"):
                unfinished.unlink()
            with suppress(Exception):  # This is only a short cut. Prefect does whatever is left.
                create_quickly(folder / "prefect.db")
        elif migrated.read_text() == prefect.__version__ and (folder / "prefect.db").exists():
            return
        await provide_database_interface().create_db()
        migrated.write_text(prefect.__version__)


def create_quickly(path: Path) -> None:
    """Run Prefect's own migrations in memory. Its driver would pass each statement between two threads."""
    import sqlalchemy
    from alembic.migration import MigrationContext, MigrationStep
    from alembic.operations import Operations
    from alembic.script import ScriptDirectory
    from prefect.server.database.alembic_commands import alembic_config
    from prefect.server.database.orm_models import AioSqliteORMConfiguration, Base

    scripts = ScriptDirectory.from_config(alembic_config())
    scripts.version_locations = [str(AioSqliteORMConfiguration().versions_dir)]
    steps = [
        MigrationStep.upgrade_from_script(scripts.revision_map, each) for each in scripts.walk_revisions()
    ]
    options = {
        "fn": lambda *_: steps[::-1],
        "target_metadata": Base.metadata,
        "transaction_per_migration": True,
    }
    with closing(sqlite3.connect(":memory:")) as memory, warnings.catch_warnings(action="ignore"):
        with sqlalchemy.create_engine("sqlite://", creator=lambda: memory).connect() as connection:
            context = MigrationContext.configure(connection, opts=options)
            with Operations.context(context):
                context.run_migrations()
            connection.commit()
        memory.execute("VACUUM INTO ?", [f"{path}.new"])
    move_into_place(Path(f"{path}.new"), path)


def has_automations(folder: Path) -> bool:
    uri = f"{(folder / 'prefect.db').as_uri()}?mode=rw"
    with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as database:
        return bool(database.execute("SELECT 1 FROM automation").fetchone())
    return (folder / "prefect.db").exists()
