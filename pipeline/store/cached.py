"""The files of the work folder. Each is written with a checksum, and checked before and after it is read.

They are not forced to the disk. What a power cut tears fails its check, and is made again.
"""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path

from chunkwise.pipeline.core.errors import TransientError, redact
from chunkwise.pipeline.store import files, mirror
from chunkwise.pipeline.store.checksums import Checksum, checksum_of, checksum_url, pieces_of

log = logging.getLogger(__name__)

_DOWNLOAD_PIECE_BYTES = 1 << 24
_DOWNLOAD_TRIES = 2  # A second one tells a damaged file from a damaged transfer.
# For each file in use, a function that raises if it has been damaged since.
_in_use: ContextVar[dict[str, Callable[[], None]] | None] = ContextVar("in_use", default=None)


class DamagedError(TransientError):
    """A file of the work folder is missing or is not what was written, so its step has to run again."""


def write(
    url: str, pieces: Iterable[bytes | memoryview], after_piece: Callable[[Checksum], None] | None = None
) -> Checksum:
    checksum = Checksum()
    with files.writing(url, durable=False) as file:
        for piece in pieces:
            file.write(piece)
            checksum = checksum.extended(piece)
            if after_piece:
                after_piece(checksum)
        write_checksum(url, checksum)  # It comes first, so that no reader finds the file without it.
    return checksum


def write_checksum(url: str, checksum: Checksum) -> None:
    files.write_bytes(checksum_url(url), checksum.text(), durable=False)


def write_bytes(url: str, content: bytes) -> None:
    write(url, [content])


def read_bytes(url: str) -> bytes:
    return local_path(url).read_bytes()


def remove(url: str) -> None:
    files.remove(url)
    files.remove(checksum_url(url))


def local_path(url: str) -> Path:
    """Return the path of a sound local file, or of a remote file's copy. The file must never change.

    A copy stays in the mirror for as long as the caller keeps the very object that is returned.
    """
    with suppress(FileNotFoundError):
        if path := _if_sound(Path(url)) if files.is_local(url) else mirrored(url, partial(_download, url)):
            note_use(url, partial(_require_still_sound, url, str(path)))
            return path
        log.warning("%s is damaged, so it is removed and will be made again.", redact(url))
        with suppress(PermissionError):
            files.remove(url)  # Now every machine sees that its output is incomplete.
    raise _damaged(url)


def is_sound(url: str) -> bool:
    try:
        local_path(url)
    except DamagedError:
        return False
    return True


def require_complete(folder: str) -> None:
    """Raise if the folder has lost a file. Its checksum is still there to tell of it."""
    names = files.names(folder)
    for name in names:
        lost = name.removeprefix(".").rpartition(".")[0]
        if checksum_url(lost) == name and lost not in names:
            raise _damaged(f"{folder}/{lost}")


@contextmanager
def rechecking() -> Iterator[None]:
    """Check again at the end each file that was opened inside, as it may have been damaged while in use.

    Such damage also takes the place of any other error, which it may well have caused.
    """
    token = _in_use.set({})
    try:
        yield
    except Exception:
        recheck()
        raise
    else:
        recheck()
    finally:
        _in_use.reset(token)


def note_use(key: str, require_sound: Callable[[], None]) -> None:
    if (in_use := _in_use.get()) is not None:
        in_use[key] = require_sound


def recheck() -> None:
    """Call this before storing what was made from the files in use. It reads only those that changed."""
    for require_sound in list((_in_use.get() or {}).values()):
        require_sound()


def _require_still_sound(url: str, path: str) -> None:
    try:
        is_damaged = not _if_sound(Path(path))
    except FileNotFoundError:  # We remove a file together with its checksum, and evict copies.
        is_damaged = files.is_local(url) and Path(checksum_url(path)).exists()
    if is_damaged:
        raise _damaged(url)


def _damaged(url: str) -> DamagedError:
    return DamagedError(
        f"{redact(url)} in the work folder is missing or damaged. Run the command again to make it anew."
    )


def _if_sound(path: Path) -> Path | None:
    return path if Path(checksum_url(str(path))).read_bytes() == checksum_of(path).text() else None


def mirrored(key: str, fetch: Callable[[], Iterable[bytes]], evicts: bool = True) -> Path | None:
    """Return this machine's copy of what `fetch` yields, or None if that raises DamagedError."""
    copy = mirror.place_of(key)
    if held := _sound_copy(copy):
        return held
    with mirror.download_lock(copy):
        if held := _sound_copy(copy):  # The process that we waited for has fetched it.
            return held
        if evicts:
            mirror.evict_least_used()
        for _ in range(_DOWNLOAD_TRIES):
            with suppress(DamagedError):
                return _keep_copy(fetch(), copy)
    return None


def _sound_copy(copy: Path) -> Path | None:
    with suppress(FileNotFoundError):
        if (held := mirror.hold(copy)) and _if_sound(held):
            mirror.note_use(held)
            return held
    return None


def _keep_copy(pieces: Iterable[bytes], copy: Path) -> Path | None:
    checksum = Checksum()
    with files.writing(str(copy), durable=False) as file:
        held = mirror.hold(copy, partial=Path(file.name))
        for piece in pieces:
            file.write(piece)
            checksum = checksum.extended(piece)
    write_checksum(str(copy), checksum)
    return held


def _download(url: str) -> Iterator[bytes]:
    expected, checksum = files.read_bytes(checksum_url(url)), Checksum()
    with files.filesystem(url).open(url, "rb") as remote:
        for piece in pieces_of(remote, _DOWNLOAD_PIECE_BYTES):
            checksum = checksum.extended(piece)
            yield piece
    if checksum.text() != expected:
        raise DamagedError(url)
