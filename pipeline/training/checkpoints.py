"""Checkpoints in the work folder: a worker writes the arrays, and then the client commits a JSON file.

Each attempt has a folder of its own and deletes only from that, so runs with the same key cannot harm
each other. Any attempt may resume from any other's.
"""

import logging
import uuid
import zlib
from dataclasses import dataclass, replace
from typing import Any

from chunkwise.pipeline.arrays import Array
from chunkwise.pipeline.cluster.executor import Executor, Handle, run_each
from chunkwise.pipeline.models.protocol import Learner
from chunkwise.pipeline.records import Versioned, from_json, require_known, to_json
from chunkwise.pipeline.store import files
from chunkwise.pipeline.store.array_files import map_arrays, serialized
from chunkwise.pipeline.training.averaging import check_state
from chunkwise.pipeline.training.rounds import Position, Start
from chunkwise.pipeline.training.stopping import Progress

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
KEPT = 2  # the newest, and one to fall back on


@dataclass(frozen=True)
class StoredPosition:
    url: str
    crc32: int

    def open(self) -> Position:
        groups: dict[str, dict[str, Array]] = {"state": {}, "velocity": {}}
        for name, array in map_arrays(self.url).items():
            group, _, inner_name = name.partition("/")
            groups[group][inner_name] = array
        return Position(groups["state"], groups["velocity"])


@dataclass
class _Checkpoint(Progress):
    """The content of a checkpoint's JSON file. The two URLs are names of files in the same folder."""

    start: StoredPosition
    best: StoredPosition | None = None


class StoredCheckpoints:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._own = f"{folder}/{uuid.uuid4().hex}"
        self._committed: list[set[str]] = []  # the files that each checkpoint needs

    def write(self, executor: Executor, position: Handle) -> Handle:
        return executor.submit("checkpoint", _write, position, self._new_url())

    def commit(self, progress: Progress) -> None:
        positions = {"start": progress.start, "best": progress.best}
        stored = {name: each for name, each in positions.items() if isinstance(each, StoredPosition)}
        by_name = {name: replace(each, url=each.url.rpartition("/")[2]) for name, each in stored.items()}
        url = f"{self._own}/{len(progress.records):09}.json"
        files.write_bytes(url, to_json({"format_version": FORMAT_VERSION, **vars(progress), **by_name}))
        self._committed.append({url, *(each.url for each in stored.values())})
        if len(self._committed) > KEPT:
            for unneeded in self._committed.pop(0).difference(*self._committed):
                files.remove(unneeded)

    def resume(self, executor: Executor, learner: Learner) -> Progress | None:
        """Find the furthest undamaged checkpoint, and copy it into this attempt's folder."""
        filesystem = files.filesystem(self._folder)
        names = ["/".join(path.split("/")[-2:]) for path in filesystem.glob(f"{self._folder}/*/*.json")]
        for name in sorted(names, key=lambda name: name.partition("/")[2], reverse=True):
            if progress := self._adopt(f"{self._folder}/{name}", executor, learner):
                self.commit(progress)
                return progress
            log.warning("Passing over the checkpoint %s, which is torn.", name)
        return None

    def remove(self) -> None:
        files.remove(self._own)

    def _new_url(self) -> str:
        return f"{self._own}/{uuid.uuid4().hex}.safetensors"

    def _adopt(self, url: str, executor: Executor, learner: Learner) -> Progress | None:
        def copied(position: StoredPosition) -> Any:
            theirs = replace(position, url=f"{url.rpartition('/')[0]}/{position.url}")
            return run_each(
                executor, "verify-checkpoint", _verified_copy, [(theirs, self._new_url(), learner)]
            )[0]

        try:
            content = files.read_bytes(url)
            version = from_json(content, Versioned).format_version
        except (FileNotFoundError, ValueError):
            return None
        require_known(version, FORMAT_VERSION, url)
        found = from_json(content, _Checkpoint)
        start = copied(found.start)
        best = start and found.best and copied(found.best)
        return replace(found, start=start, best=best) if start and (best or not found.best) else None


def _write(start: Start, url: str) -> StoredPosition:
    position = start.open()
    groups = {"state": position.state, "velocity": position.velocity}
    arrays = {f"{group}/{name}": array for group in groups for name, array in groups[group].items()}
    crc32 = 0
    with files.writing(url) as file:
        for piece in serialized(arrays):
            file.write(piece)
            crc32 = zlib.crc32(piece, crc32)
    return StoredPosition(url, crc32)


def _verified_copy(stored: StoredPosition, url: str, learner: Learner) -> StoredPosition | None:
    try:
        content = files.read_bytes(stored.url)
    except FileNotFoundError:
        return None
    if zlib.crc32(content) != stored.crc32:
        return None
    files.write_bytes(url, content)
    copy = StoredPosition(url, stored.crc32)
    check_state(copy.open().state, learner.initial_state())
    return copy
