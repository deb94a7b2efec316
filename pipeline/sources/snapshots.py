"""The download step: a copy of the source that cannot change under the later steps, named by its hash."""

import hashlib
import json
import logging
import shutil
import tempfile
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from chunkwise.pipeline import files
from chunkwise.pipeline.environment import home_folder
from chunkwise.pipeline.errors import InputError, PassingError
from chunkwise.pipeline.sources import demo
from chunkwise.pipeline.sources.containers import files_under
from chunkwise.pipeline.sources.names import DEMO, NAMED_DATA, NAMED_VECTORS, Mirror
from chunkwise.pipeline.sources.urls import file_name, is_http, redact
from chunkwise.pipeline.store import Output, Store, digest_of

log = logging.getLogger(__name__)

_SNAPSHOTS, _NAMED_DOWNLOADS = "snapshots", "downloads"  # routine pruning spares the second kind
_CONTENT = "content"


@dataclass(frozen=True)
class Snapshot:
    name: str  # for messages, and a hint of the format
    sha256: str
    url: str
    modified: float | None = None  # when a local source was last written

    def local_path(self) -> Path:
        return files.local_path(self.url)


def take_snapshot(
    source: str, store: Store, sha256: str | None = None, authorization: str | None = None
) -> Snapshot:
    """Copy a path, URL or named source into the work folder, unless that content is there already."""
    mirrors = (NAMED_DATA | NAMED_VECTORS).get(source)
    modified = None
    with tempfile.TemporaryDirectory(dir=home_folder("tmp")) as scratch_folder:
        scratch = Path(scratch_folder) / _CONTENT
        if mirrors or is_http(source):
            kind = _NAMED_DOWNLOADS if mirrors else _SNAPSHOTS
            output = _from_mirrors(mirrors or [Mirror(source, sha256, authorization)], store, kind, scratch)
            _verify(source, output.key, sha256)
        elif source == DEMO:
            demo.write_docstrings(scratch)
            output = _keep_file(scratch, store, source, sha256)
        elif (path := existing_path(source)).is_dir():
            if sha256:
                raise InputError(f"{source} is a folder, and --sha256 checks a single file. Leave it out.")
            modified = _pack_folder(path, scratch)
            output = _keep_file(scratch, store, source, None)
        else:
            output, modified = _keep_file(path, store, source, sha256), path.stat().st_mtime
    return Snapshot(file_name(source), output.key, output.url(_CONTENT), modified)


def existing_path(source: str) -> Path:
    if "://" in source:
        raise InputError(f"{redact(source)}: a source's URL must start with http:// or https://.")
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(
            f"{source}: no such file or folder. A source is a path, an http(s) URL or one of the names "
            f"{', '.join([DEMO, *NAMED_DATA])}."
        )
    if not (path.is_file() or path.is_dir()):
        raise InputError(f"{source} is a pipe or a device. Save its content to a file, and give that.")
    return path


def _verify(source: str, actual: str, expected: str | None) -> None:
    if expected and actual != expected:
        raise InputError(
            f"{redact(source)} has the wrong checksum: its SHA-256 is {actual}, and {expected} was expected. "
            "The file has changed or is damaged; if the change is meant, give --sha256 the new value."
        )


def _keep_file(path: Path, store: Store, source: str, expected: str | None) -> Output:
    before = _stamp(path)
    with path.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    _require_unchanged(source, before == _stamp(path))
    _verify(source, sha256, expected)
    return _keep(path, sha256, store, _SNAPSHOTS, source)


def _keep(path: Path, sha256: str, store: Store, kind: str, source: str) -> Output:
    def copy(folder: str) -> dict[str, object]:
        digest = hashlib.sha256()
        with path.open("rb") as original, files.writing(f"{folder}/{_CONTENT}") as file:
            while piece := original.read(1 << 22):
                file.write(piece)
                digest.update(piece)
        _require_unchanged(source, digest.hexdigest() == sha256)
        return {}

    return store.make(kind, sha256, copy)


def _stamp(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _require_unchanged(source: str, unchanged: bool) -> None:
    if not unchanged:
        raise PassingError(f"{source} changed while it was being copied. Is it still being written?")


def _pack_folder(folder: Path, target: Path) -> float | None:
    """Write a zip file that depends only on the files' names and contents. Returns their latest change."""
    before = {name: _stamp(folder / name) for name in files_under(folder)}
    with zipfile.ZipFile(target, "w") as archive:
        for name, (_, size, _) in before.items():
            member = zipfile.ZipInfo(name.encode(errors="replace").decode())
            member.file_size = size
            with (folder / name).open("rb") as original, archive.open(member, "w") as packed:
                shutil.copyfileobj(original, packed)
    _require_unchanged(str(folder), before == {name: _stamp(folder / name) for name in files_under(folder)})
    return max((nanoseconds / 1e9 for _, _, nanoseconds in before.values()), default=None)


def _from_mirrors(mirrors: Sequence[Mirror], store: Store, kind: str, scratch: Path) -> Output:
    for mirror in mirrors:
        if mirror.sha256 and (found := store.find(kind, mirror.sha256)):
            return found
    failures: list[InputError | PassingError] = []
    for mirror in mirrors:
        try:
            return _from_url(mirror, store, kind, scratch)
        except (InputError, PassingError) as failure:
            failures.append(failure)
    # While any mirror may yet answer, another attempt is worth making.
    raise next((failure for failure in failures if isinstance(failure, PassingError)), failures[0])


def _from_url(mirror: Mirror, store: Store, kind: str, scratch: Path) -> Output:
    from chunkwise.pipeline.sources.http import download

    # Only an ETag can spare the download. Last-Modified misses a change within the same second.
    etag_url = f"{store.root}/etags/{digest_of(mirror.url)}.json"
    known, etag = None, None
    with suppress(FileNotFoundError, ValueError):
        last = json.loads(files.read_bytes(etag_url))
        if not mirror.sha256 and (known := store.find(kind, last["sha256"])):
            etag = last["etag"]
    fetched = download(mirror.url, scratch, mirror.authorization, etag)
    if fetched is None:
        assert known is not None
        return known
    _verify(mirror.url, fetched.sha256, mirror.sha256)
    log.info("Downloaded %s (%.1f MB).", redact(mirror.url), scratch.stat().st_size / 1e6)
    output = _keep(scratch, fetched.sha256, store, kind, redact(mirror.url))
    if fetched.etag:
        files.write_bytes(etag_url, json.dumps(fetched._asdict()).encode())
    return output
