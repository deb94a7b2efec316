"""The download step: a copy of the source that cannot change under the later steps, named by its hash."""

import hashlib
import shutil
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from chunkwise.pipeline.core.database_urls import database_of
from chunkwise.pipeline.core.environment import temporary_folder
from chunkwise.pipeline.core.errors import InputError, redact
from chunkwise.pipeline.data.fetch import demo
from chunkwise.pipeline.data.fetch.copies import (
    CONTENT,
    NAMED_DOWNLOADS,
    SNAPSHOTS,
    keep,
    require_unchanged,
    verify,
)
from chunkwise.pipeline.data.fetch.local_files import LocalSource, existing_path, files_of
from chunkwise.pipeline.data.fetch.names import (
    DEMO,
    NAMED_DATA,
    NAMED_FOLDERS,
    NAMED_VECTORS,
    STANDARD_INPUT,
    STANDARD_INPUT_SHOWN,
    Mirror,
)
from chunkwise.pipeline.data.fetch.remote_files import copy_remote
from chunkwise.pipeline.data.fetch.settings import Selection, require_fit
from chunkwise.pipeline.data.fetch.urls import file_name, is_http, is_url
from chunkwise.pipeline.store import cached
from chunkwise.pipeline.store.outputs import Output, Store

_EXAMPLE = "as in: cat tickets.csv | chunkwise train -"
_copy: ContextVar[Path | None] = ContextVar("standard_input", default=None)


@dataclass(frozen=True)
class Snapshot:
    name: str  # for messages, and a hint of the format
    sha256: str
    url: str
    modified: float | None = None  # when a local source was last written
    is_folder: bool = False  # If so, we have packed its files into a zip file, uncompressed.

    @property
    def content_key(self) -> str:
        return f"{self.sha256} {self.name}"

    def local(self) -> LocalSource:
        return LocalSource(cached.local_path(self.url), self.name)


def take_snapshot(
    source: str,
    store: Store,
    sha256: str | None = None,
    authorization: str | None = None,
    selection: Selection | None = None,
) -> Snapshot:
    """Copy a source of any kind into the work folder, unless that content is there already."""
    # httpx is slow to load, and `predict` seldom needs it.
    from chunkwise.pipeline.data.fetch.downloads import from_mirrors

    require_fit(source, selection)
    if source == STANDARD_INPUT:
        with kept_standard_input() as path:
            output = _keep_file(path, store, STANDARD_INPUT_SHOWN, sha256)
        return Snapshot(STANDARD_INPUT_SHOWN, output.key, output.url(CONTENT))

    if selection and (database := database_of(source)):
        from chunkwise.pipeline.data.fetch.databases import copy_rows  # A light install has no SQLAlchemy.

        with temporary_folder() as scratch:
            name = copy_rows(database, selection, scratch / CONTENT)
            output = _keep_file(scratch / CONTENT, store, source, sha256)
        return Snapshot(name, output.key, output.url(CONTENT))

    mirrors, modified = (NAMED_DATA | NAMED_VECTORS).get(source), None
    if mirrors or is_http(source):
        member = f"{source}.txt" if source in NAMED_VECTORS else None
        kind = NAMED_DOWNLOADS if mirrors else SNAPSHOTS
        output = from_mirrors(mirrors or [Mirror(source, sha256, authorization)], store, kind, member)
        verify(source, output.key, sha256)
        return Snapshot(file_name(source), output.key, output.url(CONTENT))

    with temporary_folder() as scratch:
        path = scratch / "copy"
        if source == DEMO:
            demo.write_docstrings(path)
        elif source in NAMED_FOLDERS:
            path.mkdir()
            for name, its_mirrors in NAMED_FOLDERS[source].items():
                fetched = from_mirrors(its_mirrors, store, NAMED_DOWNLOADS)
                shutil.copyfile(cached.local_path(fetched.url(CONTENT)), path / name)
        elif is_url(source):
            copy_remote(source, path)
        else:
            path = existing_path(source)
        is_folder = not path.is_file()
        if not is_folder:
            output, modified = _keep_file(path, store, source, sha256), path.stat().st_mtime
        elif sha256:
            raise InputError(
                f"{redact(source)} is several files, and --sha256 checks a single one. Leave it out."
            )
        else:
            modified = _pack(path, scratch / CONTENT)
            output = _keep_file(scratch / CONTENT, store, source, None)
    is_original = not path.is_relative_to(scratch)
    return Snapshot(
        file_name(source), output.key, output.url(CONTENT), modified if is_original else None, is_folder
    )


def _keep_file(path: Path, store: Store, source: str, expected: str | None) -> Output[object]:
    """The file is hashed first, as it may need no copy, and again while it is copied."""
    before = _stamp(path)
    with path.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    require_unchanged(source, before == _stamp(path))
    verify(source, sha256, expected)
    return keep(path, sha256, store, SNAPSHOTS, source)


def _stamp(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _pack(path: Path, target: Path) -> float | None:
    """Write a zip file that depends only on the files' names and contents. Return their latest mtime."""
    root, names = files_of(path)
    before = {name: _stamp(root / name) for name in names}
    with zipfile.ZipFile(target, "w") as archive:
        for name, (_, size, _) in before.items():
            member = zipfile.ZipInfo(name.encode(errors="replace").decode())
            member.file_size = size
            with (root / name).open("rb") as original, archive.open(member, "w") as packed:
                shutil.copyfileobj(original, packed)
    require_unchanged(str(path), before == {name: _stamp(root / name) for name in files_of(path)[1]})
    return max((nanoseconds / 1e9 for _, _, nanoseconds in before.values()), default=None)


@contextmanager
def kept_standard_input() -> Iterator[Path]:
    """Yield a file with all of standard input. That can be read only once, so a nested call shares it."""
    if kept := _copy.get():
        yield kept
        return
    if sys.stdin is None or sys.stdin.isatty():
        raise InputError(f"- stands for standard input, but nothing is piped in. Send the rows, {_EXAMPLE}")
    with temporary_folder() as scratch:
        with (path := scratch / "input").open("wb") as file:
            shutil.copyfileobj(sys.stdin.buffer, file)
        if not path.stat().st_size:
            raise InputError("Standard input is empty. Did the command that should write the rows fail?")
        token = _copy.set(path)
        try:
            yield path
        finally:
            _copy.reset(token)
