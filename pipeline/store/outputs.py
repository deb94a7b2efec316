"""The work folder: outputs named by what went into them.

Each attempt writes into a folder of its own, `KIND/ATTEMPT/`, and publishes `KIND/KEY.json` last. Without
that manifest an output does not exist. No folder is ever renamed, so this works on S3 too.
"""

import hashlib
import json
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Struct

from chunkwise.pipeline.core.environment import (
    code_version,
    home,
    make_private_folder,
    restrict,
    rights_inside,
)
from chunkwise.pipeline.store import cached, files
from chunkwise.pipeline.store.checksums import from_sealed_json, to_sealed_json
from chunkwise.pipeline.store.claims import Claimant

F = TypeVar("F")


def digest_of(*inputs: object) -> str:
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:32]


def output_key(*requests: object) -> str:
    """Return the key of the output that this version of the code makes from these records.

    Every field of a dataclass counts, so a step that reads only its record never reuses stale work, whatever
    settings are added later. An earlier output counts by its `content_key`, and not by its address.
    """
    return digest_of(code_version(), _identity(requests))


def _identity(value: Any) -> object:
    if hasattr(value, "content_key"):
        return value.content_key
    if is_dataclass(value):
        return type(value).__name__, {
            each.name: _identity(getattr(value, each.name)) for each in fields(value)
        }
    return list(map(_identity, value)) if isinstance(value, tuple) else value


class Manifest(Struct, frozen=True):
    attempt: str  # the name of the output's folder
    sizes: dict[str, int]  # of its files
    facts: Any  # a record, whose type depends on the kind of output
    etags: dict[str, str] | None = None  # None if its files have no checksums, as in the first release


def read_manifest(url: str) -> Manifest:
    """Raise ValueError if it is damaged, or of a newer release."""
    return from_sealed_json(files.read_bytes(url), Manifest)


@dataclass(frozen=True)
class Output(Generic[F]):
    """A published output: the small record that steps hand each other."""

    key: str
    folder: str
    facts: F

    def url(self, name: str) -> str:
        return f"{self.folder}/{name}"


class Store:
    def __init__(self, root: str | None = None, claimant: str | None = None) -> None:
        """Given a run's name as `claimant`, pruning spares all that is found or made until `release`."""
        self.root = (root or str(home() / "work")).rstrip("/")
        self._claim = Claimant(self.root, claimant) if claimant else None

    def folder(self, kind: str, name: str) -> str:
        if files.is_local(self.root):
            _keep_private(Path(self.root, kind))
        if self._claim:
            self._claim.add(f"{kind}/{name}")
        return f"{self.root}/{kind}/{name}"

    def release(self) -> None:
        if self._claim:
            self._claim.release()

    def find(self, kind: str, key: str, facts_type: type[F]) -> Output[F] | None:
        """Return the output, unless it was never published, or one of its files is lost or damaged."""
        try:
            manifest = read_manifest(self._manifest_url(kind, key))
            folder = self.folder(kind, manifest.attempt)
            files.read_bytes(self._manifest_url(kind, key))  # It may have been pruned before we claimed it.
            facts = msgspec.convert(manifest.facts, facts_type)  # Another release may have written others.
        except (FileNotFoundError, ValueError):
            return None
        return Output(key, folder, facts) if _is_sound(manifest, folder) else None

    @contextmanager
    def attempt(self, kind: str) -> Iterator[str]:
        """Yield a new folder to write into, and remove it if the attempt fails."""
        folder = self.folder(kind, uuid.uuid4().hex)
        try:
            yield folder
        except BaseException:
            with suppress(Exception):  # The first error is the one to report.
                files.remove(folder)
            raise

    def publish(self, kind: str, key: str, folder: str, facts: F) -> Output[F]:
        manifest = Manifest(folder.rpartition("/")[2], _sizes(folder), facts, files.etags(folder))
        cached.require_complete(folder)
        cached.recheck()
        files.write_bytes(self._manifest_url(kind, key), to_sealed_json(manifest), durable=False)
        return Output(key, folder, facts)

    def make(self, kind: str, key: str, facts_type: type[F], write: Callable[[str], F]) -> Output[F]:
        """Return the output under this key. If there is none, `write(folder)` makes it."""
        if found := self.find(kind, key, facts_type):
            return found
        with self.attempt(kind) as folder:
            return self.publish(kind, key, folder, write(folder))

    def _manifest_url(self, kind: str, key: str) -> str:
        return f"{self.root}/{kind}/{key}.json"


def _keep_private(folder: Path) -> None:
    """The work folder may be one that the user made, so each of our folders in it is closed too."""
    make_private_folder(folder.parent)
    make_private_folder(folder)
    restrict(folder, rights_inside(folder.parent))


def _is_sound(manifest: Manifest, folder: str) -> bool:
    """An object store's tags show a change without a download. Whoever reads a file checks it anyway."""
    if manifest.etags is None or not manifest.sizes.items() <= _sizes(folder).items():
        return False
    if manifest.etags and manifest.etags.items() <= files.etags(folder).items():
        return True
    return all(cached.is_sound(f"{folder}/{name}") for name in manifest.sizes)


def _sizes(folder: str) -> dict[str, int]:
    return {name: size for name, size in files.listing(folder).items() if size is not None}
