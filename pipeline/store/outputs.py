"""The work folder: outputs named by what went into them.

Each attempt writes into a folder of its own, `KIND/ATTEMPT/`, and publishes `KIND/KEY.json` last. Without
that manifest an output does not exist. No folder is ever renamed, so this works on S3 too.
"""

import hashlib
import json
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from chunkwise.pipeline.environment import code_version, home
from chunkwise.pipeline.store import files
from chunkwise.pipeline.store.claims import Claimant

Facts = dict[str, Any]


def digest_of(*inputs: object) -> str:
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:32]


def output_key(*inputs: object) -> str:
    """The key of an output, from its inputs' keys, its settings and the code that makes it."""
    return digest_of(code_version(), *inputs)


@dataclass(frozen=True)
class Output:
    """A published output: the small record that steps hand each other."""

    key: str
    folder: str
    facts: Facts

    def url(self, name: str) -> str:
        return f"{self.folder}/{name}"


class Store:
    def __init__(self, root: str | None = None, claimant: str | None = None) -> None:
        """With a `claimant`, a model's name, pruning spares all that is found or made until `release`."""
        self.root = (root or str(home() / "work")).rstrip("/")
        self._claim = Claimant(self.root, claimant) if claimant else None

    def folder(self, kind: str, name: str) -> str:
        if self._claim:
            self._claim.add(f"{kind}/{name}")
        return f"{self.root}/{kind}/{name}"

    def release(self) -> None:
        if self._claim:
            self._claim.release()

    def find(self, kind: str, key: str) -> Output | None:
        """The output, unless it was never published or has since lost a file."""
        try:
            manifest = json.loads(files.read_bytes(self._manifest_url(kind, key)))
            folder = self.folder(kind, manifest["attempt"])
            files.read_bytes(self._manifest_url(kind, key))  # not pruned before the claim was written
        except (FileNotFoundError, ValueError):
            return None
        if not manifest["sizes"].items() <= _sizes(folder).items():
            return None
        return Output(key, folder, manifest["facts"])

    def published_sizes(self, kind: str) -> Iterator[dict[str, int]]:
        """Of the files of each output."""
        for name in files.listing(f"{self.root}/{kind}"):
            with suppress(FileNotFoundError, ValueError, KeyError):  # pruned since, or not ours
                if name.endswith(".json"):
                    yield json.loads(files.read_bytes(f"{self.root}/{kind}/{name}"))["sizes"]

    @contextmanager
    def attempt(self, kind: str) -> Iterator[str]:
        """A new folder to write into, removed again if the attempt fails."""
        folder = self.folder(kind, uuid.uuid4().hex)
        try:
            yield folder
        except BaseException:
            with suppress(Exception):  # the first error is the one to report
                files.remove(folder)
            raise

    def publish(self, kind: str, key: str, folder: str, facts: Facts) -> Output:
        manifest = {"attempt": folder.rpartition("/")[2], "sizes": _sizes(folder), "facts": facts}
        content = json.dumps(manifest)
        files.write_bytes(self._manifest_url(kind, key), content.encode())
        return Output(key, folder, json.loads(content)["facts"])

    def make(self, kind: str, key: str, write: Callable[[str], Facts]) -> Output:
        """The output under this key, made by `write(folder)` unless it exists."""
        if found := self.find(kind, key):
            return found
        with self.attempt(kind) as folder:
            return self.publish(kind, key, folder, write(folder))

    def _manifest_url(self, kind: str, key: str) -> str:
        return f"{self.root}/{kind}/{key}.json"


def _sizes(folder: str) -> dict[str, int]:
    return {name: size for name, size in files.listing(folder).items() if size is not None}
