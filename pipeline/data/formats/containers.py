"""The files inside a folder, an archive or a compressed file. Nothing is ever extracted by name."""

import bz2
import gzip
import lzma
import re
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.fetch.local_files import files_of, is_clutter

# Text shrinks 3 to 30 times. Only a crafted archive gets near this ratio.
MOST_EXPANSION = 500
_ALWAYS_ALLOWED_BYTES = 1 << 28


def _open_zstd(file: IO[bytes]) -> Any:
    import pyarrow as pa  # A light install lacks it.

    return pa.CompressedInputStream(file, "zstd")


_COMPRESSIONS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": _open_zstd,
}
_COMPRESSED_ENDING = re.compile(r"\.(gz|gzip|bz2|xz|zst|zstd)$", re.IGNORECASE)
_DAMAGE = (EOFError, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, zlib.error)
_OFFICE_PARTS = {"[Content_Types].xml", "mimetype"}


class Expansion:
    """Counts the bytes that a source unpacks to, at every level, and refuses too many for its size."""

    def __init__(self, name: str, size: int, is_whole: bool = True) -> None:
        """A piece of a source gets only its share."""
        self._name = name
        self._room = max(_ALWAYS_ALLOWED_BYTES if is_whole else 0, MOST_EXPANSION * size)

    def add(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise _too_expansive(self._name)


@dataclass(frozen=True)
class Member:
    path: tuple[str, ...]  # inside the container; for a lone file, just its name
    shown: str  # for messages
    open: Callable[[], Any]  # gives a binary file that can seek
    expansion: Expansion
    found: dict[str, str] = field(default_factory=dict)  # caches what takes a pass over the file
    entry: zipfile.ZipInfo | tarfile.TarInfo | None = None  # where it lies in an archive

    @property
    def name(self) -> str:
        """The file's name without the ending of its compression: `rows.csv` for `rows.csv.gz`."""
        return _COMPRESSED_ENDING.sub("", self.path[-1])

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix.lower()

    def open_at(self, offset: int) -> Any:
        """Seek only through this. In Python 3.12.3, a seek in a zip file's member goes astray if anything
        else of that archive was read since the member was."""
        file = self.open()
        file.seek(offset)
        return file

    def head(self, size: int = 512) -> bytes:
        with self.open() as file:
            return bytes(file.read(size))


@contextmanager
def open_members(path: Path, name: str) -> Iterator[list[Member]]:
    """Give the files that `path` holds, sorted. Its content, not its name, tells the kind of container."""
    with blaming_damage(name), ExitStack() as stack:
        if path.is_file():
            packed = Member((name,), name, partial(path.open, "rb"), Expansion(name, path.stat().st_size))
            yield members_inside(stack.enter_context(decompressed(packed)), stack)
        else:
            yield _members_of_folder(path, name)


@contextmanager
def blaming_damage(name: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise _damaged(name, error) from error
    except PermissionError as error:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}.") from error


@contextmanager
def decompressed(member: Member) -> Iterator[Member]:
    """Give the member itself, or an unpacked copy, because readers pass over a file several times."""
    if (decompress := decompressor_of(member)) is None:
        yield member
        return
    with tempfile.NamedTemporaryFile(prefix="chunkwise-") as copy:
        with member.open() as packed, decompress(packed) as unpacked:
            while piece := _read_packed(unpacked, member):
                copy.write(piece)
                member.expansion.add(len(piece))
                if copy.tell() > max(_ALWAYS_ALLOWED_BYTES, MOST_EXPANSION * packed.tell()):
                    raise _too_expansive(member.shown)
        copy.flush()
        yield replace(member, open=partial(Path(copy.name).open, "rb"))


def decompressor_of(member: Member) -> Callable[[IO[bytes]], Any] | None:
    head = member.head()
    return next((each for magic, each in _COMPRESSIONS.items() if re.match(magic, head)), None)


def _read_packed(unpacked: Any, member: Member) -> bytes:
    try:
        return bytes(unpacked.read(1 << 22))
    except (OSError, *_DAMAGE) as error:
        raise _damaged(member.shown, error) from error


def _members_of_folder(path: Path, name: str) -> list[Member]:
    root, names = files_of(path)
    expansion = Expansion(name, sum((root / each).stat().st_size for each in names))
    shown = name if root == path else root.absolute().name
    return _named({each: (partial((root / each).open, "rb"), None) for each in names}, shown, expansion)


def members_inside(whole: Member, stack: ExitStack) -> list[Member]:
    """Return the files of an archive that is not compressed as a whole, or else the file itself."""
    name, expansion, head = whole.shown, whole.expansion, whole.head()
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        archive = stack.enter_context(zipfile.ZipFile(stack.enter_context(whole.open())))
        entries = [entry for entry in archive.infolist() if not entry.is_dir() and not _is_link(entry)]
        if _OFFICE_PARTS & {entry.filename for entry in entries}:
            return [whole]
        expansion.add(sum(entry.file_size for entry in entries))
        if any(entry.flag_bits & 1 for entry in entries):
            raise InputError(f"{name} is protected by a password. Unpack it, and give the folder.")
        if any(entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for entry in entries):
            # Python cannot bound the memory that it takes to read the other kinds.
            raise InputError(f"{name} is not packed with Deflate. Unpack it, and give the folder.")
        return _named(
            {_zip_name(entry): (partial(archive.open, entry), entry) for entry in entries}, name, expansion
        )
    if head[257:263] in (b"ustar\0", b"ustar "):
        tar = stack.enter_context(tarfile.open(fileobj=stack.enter_context(whole.open()), mode="r:"))  # noqa: SIM115
        regular = [entry for entry in tar if entry.isfile()]  # links are never followed
        expansion.add(sum(entry.size for entry in regular if entry.issparse()))
        return _named(
            {entry.name: (partial(tar.extractfile, entry), entry) for entry in regular}, name, expansion
        )
    return [whole]


def _is_link(entry: zipfile.ZipInfo) -> bool:
    return entry.external_attr >> 28 == 0xA


def _zip_name(entry: zipfile.ZipInfo) -> str:
    """macOS and Linux write names in UTF-8 without saying so. This matters, as a folder may name a label."""
    try:
        return entry.filename if entry.flag_bits & 0x800 else entry.filename.encode("cp437").decode()
    except UnicodeError:
        return entry.filename


def _named(
    openers: Mapping[str, tuple[Callable[[], Any], Any]], container: str, expansion: Expansion
) -> list[Member]:
    members = []
    for name, (opener, entry) in openers.items():
        path = tuple(part for part in name.replace("\\", "/").split("/") if part not in ("", "."))
        if path and not any(is_clutter(part) for part in path):
            members.append(Member(path, "/".join((container, *path)), opener, expansion, entry=entry))
    return sorted(members, key=lambda member: member.path)


def _damaged(name: str, error: Exception) -> InputError:
    return InputError(f"{name} is damaged or cut short ({error}). Download or export it again.")


def _too_expansive(name: str) -> InputError:
    return InputError(
        f"{name} expands to over {MOST_EXPANSION} times its size. If you trust it, unpack it yourself."
    )
