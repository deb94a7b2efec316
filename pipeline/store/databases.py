"""The SQLite files that MLflow and Prefect keep in the home folder, and their upgrades.

Left to itself, either library migrates its database in place, with no backup. The migrations are not
transactions, so a kill would leave a database that never opens. So we migrate a copy, and write that back in
one transaction.
"""

import logging
import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from filelock import FileLock, Timeout
from msgspec import Struct

from chunkwise.pipeline.core.errors import ChunkwiseError, InputError, TransientError, describe
from chunkwise.pipeline.core.records import from_json, to_json
from chunkwise.pipeline.store.durable import move_into_place

log = logging.getLogger(__name__)

BACKUPS = "backups"
LOCK_SECONDS = 900
_BUSY_SECONDS = 20  # MLflow waits as long.
UNFINISHED = "unfinished-"
_LOCKED = "database is locked"  # in SQLite's words


def opened(path: Path) -> closing[sqlite3.Connection]:
    """SQLite opens it for reading alone if it cannot be written. The caller begins its own transactions."""
    return closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", _BUSY_SECONDS, isolation_level=None, uri=True))


def compact(path: Path) -> None:
    """SQLite keeps deleted text in its free pages and in its log. This writes both anew."""
    with opened(path) as live:
        live.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")


@contextmanager
def building(path: Path) -> Iterator[Path]:
    """Lock out the others that would create or upgrade the database, and yield a path to build one at."""
    try:
        with FileLock(path.with_name("create.lock"), timeout=LOCK_SECONDS):
            for left_by_a_kill in path.parent.glob(f"{UNFINISHED}*"):
                shutil.rmtree(left_by_a_kill, ignore_errors=True)
            with tempfile.TemporaryDirectory(prefix=UNFINISHED, dir=path.parent) as scratch:
                yield Path(scratch) / path.name
    except Timeout as error:
        raise TransientError(f"Another process has held {error.lock_file} for {LOCK_SECONDS} s.") from error


def ways_out(path: Path) -> str:
    """Say what to do about a database that is missing or damaged."""
    return (
        f"Restore it from a backup, and delete any {path.name}-wal beside it first. Or move all of "
        f"{path.parent} away to start afresh, without what it held."
    )


class Schema(Struct, frozen=True):
    """The last release that opened the database, and its revision. It spares us reading the migrations."""

    release: str
    revision: str


@dataclass(frozen=True)
class LibraryDatabase:
    path: Path
    note: Path  # It holds the `Schema`.
    library: str
    package: str  # as pip names it
    known_revisions: Callable[[], list[str]]  # those of the installed release, newest first
    upgrade: Callable[[Path], None]

    @property
    def installed(self) -> str:
        return metadata.version(self.package)

    def is_known_to_be_current(self) -> bool:
        """Tell without importing the library whether the installed one has opened the database as it is."""
        with suppress(sqlite3.Error, InputError, metadata.PackageNotFoundError), opened(self.path) as live:
            return self._noted_schema() == Schema(self.installed, self._revision_of(live))
        return False

    def migrate_if_needed(self) -> None:
        with opened(self.path) as live:
            schema = Schema(self.installed, self._revision_of(live))
        if self._noted_schema() == schema:
            return
        newest, *older = self.known_revisions()
        if schema.revision in older:
            self._migrate(schema.revision)
            self.migrate_if_needed()  # Another release may have had the lock before us.
        elif schema.revision == newest:
            with suppress(OSError):  # The home may be read-only. A missing or torn note only costs time.
                self.note.write_bytes(to_json(schema))
        else:
            raise InputError(self._from_a_newer_release(schema.revision))

    def _from_a_newer_release(self, revision: str) -> str:
        noted = self._noted_schema()
        needed = f"{self.package}>={noted.release}" if noted and noted.revision == revision else self.package
        backups = [path for path in map(self._backup_path, self.known_revisions()) if path.exists()]
        way_back = ""
        if backups:
            way_back = (
                f" Or delete any {self.path.name}-wal, copy {backups[0]} over it, and lose what came since."
            )
        return (
            f"{self.path} is from a newer {self.library} than the installed {self.installed}, and was "
            f'left as it is. Upgrade it, as with `pip install --upgrade "{needed}"`.{way_back}'
        )

    def _migrate(self, revision: str) -> None:
        try:
            with building(self.path) as copy, opened(self.path) as live:
                # The lock outlasts the transaction. Others can then read, but not write what we would lose.
                # That holds only without a write-ahead log, which Prefect turns on again by itself.
                live.execute("PRAGMA journal_mode = DELETE")
                live.executescript("BEGIN IMMEDIATE; PRAGMA locking_mode = EXCLUSIVE; ROLLBACK")
                if self._revision_of(live) != revision:
                    return
                backup = self._backup_path(revision)
                with closing(sqlite3.connect(copy)) as snapshot:
                    live.backup(snapshot)
                shutil.copymode(self.path, copy)
                move_into_place(copy, backup)
                log.warning(
                    "Upgrading the database of %s %s. Its backup is %s.", self.library, self.installed, backup
                )
                self.upgrade(shutil.copyfile(backup, copy))
                # A rename would leave the processes that have the database open with the old file.
                with closing(sqlite3.connect(copy)) as upgraded:
                    upgraded.backup(live, progress=_fail_if_busy)
        except ChunkwiseError:
            raise
        except Exception as error:
            raise (TransientError if _LOCKED in str(error) else ChunkwiseError)(
                f"{self.path} is from an older {self.library}, and could not be upgraded for "
                f"{self.installed}. {describe(error).rstrip('.')}. It was left as it is. Make sure that you "
                "can write to its folder and that no other program uses it, or go back to the "
                f"{self.library} that you had."
            ) from error

    def _revision_of(self, live: sqlite3.Connection) -> str:
        try:
            [(revision,)] = live.execute("SELECT version_num FROM alembic_version")
        except (sqlite3.DatabaseError, ValueError) as error:
            if isinstance(error, sqlite3.OperationalError) and error.sqlite_errorcode != sqlite3.SQLITE_ERROR:
                raise  # It is locked or out of reach, but may be sound.
            raise InputError(f"{self.path} is damaged ({error}). {ways_out(self.path)}") from error
        return str(revision)

    def _noted_schema(self) -> Schema | None:
        with suppress(OSError, ValueError):
            return from_json(self.note.read_bytes(), Schema)
        return None

    def _backup_path(self, revision: str) -> Path:
        return self.path.parent / BACKUPS / f"{self.path.stem}-{revision}.db"


def _fail_if_busy(status: int, remaining: int, total: int) -> None:
    """Python would otherwise try for ever, if a reader never ends its transaction."""
    if status == sqlite3.SQLITE_BUSY:
        raise sqlite3.OperationalError(_LOCKED)
