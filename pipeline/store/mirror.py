"""This machine's copies of remote files. A copy that any process holds is never evicted.

A reader holds a shared lock on the copy, and eviction needs the exclusive one. The system frees the locks of
a process that dies.
"""

import fcntl
import hashlib
import os
import weakref
from contextlib import suppress
from pathlib import Path, PosixPath

from filelock import FileLock

from chunkwise.pipeline.core.environment import home, home_folder
from chunkwise.pipeline.store.checksums import checksum_url

DEFAULT_MIRROR_GB = 10


class HeldPath(PosixPath):
    """Its file is held while this object lives. A string or another path made from it holds nothing."""


def place_of(url: str) -> Path:
    return home_folder("mirror") / hashlib.sha256(url.encode()).hexdigest()


def download_lock(copy: Path) -> FileLock:
    """Only its holder may write the copy. Copies share 256 locks, so that the lock files do not add up."""
    return FileLock(home_folder("locks") / f"mirror-{copy.name[:2]}.lock")


def hold(copy: Path, partial: Path | None = None) -> HeldPath | None:
    """Return None if there is no such copy. Give `partial` while the copy is written under that name."""
    try:
        descriptor = os.open(partial or copy, os.O_RDONLY)
    except FileNotFoundError:
        return None
    weakref.finalize(held := HeldPath(copy), os.close, descriptor)
    fcntl.flock(descriptor, fcntl.LOCK_SH)
    return held if os.fstat(descriptor).st_nlink else None  # It may have been evicted before we had the lock.


def note_use(copy: Path) -> None:
    """The checksum's file bears the time, because a change to the copy's own would have it checked again."""
    os.utime(checksum_url(str(copy)))


def evict_least_used(room: float | None = None, unused_since: float = 0) -> None:
    """Keep the latest copies that fit in `room` bytes, and all that are held."""
    if room is None:
        room = float(os.environ.get("CHUNKWISE_MIRROR_GB", DEFAULT_MIRROR_GB)) * 1e9
    copies = []
    for path in (home() / "mirror").glob("[!.]*"):
        with suppress(FileNotFoundError):  # Another worker has evicted it.
            copies.append((_last_use(path), path.stat().st_size, path))
    for last_use, size, path in sorted(copies, reverse=True):
        room -= size
        if room < 0 or last_use < unused_since:
            _evict(path)


def _last_use(copy: Path) -> float:
    try:
        return Path(checksum_url(str(copy))).stat().st_mtime
    except FileNotFoundError:
        return 0


def _evict(copy: Path) -> None:
    with suppress(FileNotFoundError, BlockingIOError), copy.open("r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.fstat(file.fileno()).st_nlink:  # Otherwise the name may belong to a newer copy.
            Path(checksum_url(str(copy))).unlink(missing_ok=True)
            copy.unlink()  # A process that has it mapped keeps its pages.
