"""The files inside a folder, an archive or a compressed file. Nothing is ever extracted by name."""

import bz2
import gzip
import lzma
import os
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any, cast

from chunkwise.pipeline.errors import InputError

# Text shrinks 3 to 30 times. Only a crafted archive gets near this ratio.
MOST_EXPANSION = 500
_ALWAYS_ALLOWED_BYTES = 1 << 28

_COMPRESSIONS: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh91AY": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_DAMAGE = (EOFError, gzip.BadGzipFile, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, zlib.error)
_CLUTTER = {"__MACOSX", "Thumbs.db", "desktop.ini"}


@dataclass(frozen=True)
class Member:
    path: tuple[str, ...]  # inside the container; for a lone file, just its name
    shown: str  # for messages
    open: Callable[[], IO[bytes]]

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.path[-1]).suffix.lower()


def files_under(folder: Path) -> list[str]:
    """Relative names of the files that may be data, in a fixed order."""

    def refuse(error: OSError) -> None:
        raise error

    names = []
    for parent, folders, file_names in os.walk(folder, onerror=refuse, followlinks=True):
        here = Path(parent)
        # A link back to a folder above would never end.
        folders[:] = [
            name
            for name in folders
            if not _is_clutter(name) and not here.resolve().is_relative_to((here / name).resolve())
        ]
        inside = here.relative_to(folder)
        names += [
            (inside / name).as_posix()
            for name in file_names
            if not _is_clutter(name) and (here / name).is_file()
        ]
    return sorted(names)


@contextmanager
def open_members(path: Path, name: str) -> Iterator[list[Member]]:
    """The files that `path` holds, sorted. The kind of container is told by content, not by name."""
    try:
        with ExitStack() as stack:
            yield sorted(_members(path, name, stack), key=lambda member: member.path)
    except _DAMAGE as error:
        raise InputError(f"{name} is damaged or cut short ({error}). Download or export it again.") from error
    except PermissionError as error:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}.") from error


def _members(path: Path, name: str, stack: ExitStack) -> list[Member]:
    inside: dict[str, Callable[[], Any]]
    if path.is_dir():
        inside = {each: partial((path / each).open, "rb") for each in files_under(path)}
        return _named(inside, name)

    room = max(_ALWAYS_ALLOWED_BYTES, MOST_EXPANSION * path.stat().st_size)
    head = _head(path)
    plain_name = name
    for magic, decompress in _COMPRESSIONS.items():
        if head.startswith(magic):
            plain = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="chunkwise-"))) / "plain"
            with decompress(path) as packed, plain.open("wb") as file:
                while piece := packed.read(1 << 22):
                    file.write(piece)
                    _check_expansion(name, file.tell(), room)
            path, head, plain_name = plain, _head(plain), PurePosixPath(name).stem
            break

    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        archive = stack.enter_context(zipfile.ZipFile(path))
        entries = [entry for entry in archive.infolist() if not entry.is_dir()]
        _check_expansion(name, sum(entry.file_size for entry in entries), room)
        if any(entry.flag_bits & 1 for entry in entries):
            raise InputError(f"{name} is protected by a password. Unpack it, and give the folder.")
        return _named({entry.filename: partial(archive.open, entry) for entry in entries}, name)
    if head[257:263] in (b"ustar\0", b"ustar "):
        tar = stack.enter_context(tarfile.open(path, "r:"))  # noqa: SIM115
        regular = [entry for entry in tar if entry.isfile()]  # links are never followed
        _check_expansion(name, sum(entry.size for entry in regular), room)
        return _named({entry.name: partial(tar.extractfile, entry) for entry in regular}, name)
    return [Member((plain_name,), name, cast(Callable[[], IO[bytes]], partial(path.open, "rb")))]


def _named(openers: dict[str, Callable[[], Any]], container: str) -> list[Member]:
    members = []
    for name, opener in openers.items():
        path = tuple(part for part in name.replace("\\", "/").split("/") if part not in ("", "."))
        if path and not any(_is_clutter(part) for part in path):
            members.append(Member(path, "/".join((container, *path)), opener))
    return members


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name in _CLUTTER


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(512)


def _check_expansion(name: str, size: int, room: int) -> None:
    if size > room:
        raise InputError(
            f"{name} expands to over {MOST_EXPANSION} times its size. If you trust it, unpack it yourself."
        )
