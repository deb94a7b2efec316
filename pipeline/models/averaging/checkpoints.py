"""Checkpoints in the work folder: each shard's owner writes its arrays, and the client commits a JSON file.

Each attempt has a folder of its own and deletes only from that, so runs with the same key cannot harm
each other. Any attempt may resume from any other's.

Beside `N.json` lies `N.rounds`, with the records since the checkpoint before, up to the Nth. These files all
stay, so a checkpoint costs the same however many rounds came before it.
"""

import logging
import uuid
import zlib
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import TypeVar

from msgspec import Struct

from chunkwise.pipeline.cluster.executor import Executor
from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.models.averaging.graph import Shards, for_each_shard
from chunkwise.pipeline.models.averaging.loop import Progress
from chunkwise.pipeline.models.averaging.outer_step import check_state
from chunkwise.pipeline.models.averaging.positions import Position, Start, beginning, joined, shards_of
from chunkwise.pipeline.models.averaging.protocol import Learner
from chunkwise.pipeline.models.history import RoundRecord
from chunkwise.pipeline.store import cached, files
from chunkwise.pipeline.store.array_files import map_arrays, serialized
from chunkwise.pipeline.store.checksums import from_sealed_json, to_sealed_json

log = logging.getLogger(__name__)

T = TypeVar("T")

# In version 1, each JSON file held all the records and had no checksum. Version 3 added shards.
FORMAT_VERSION = 3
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


_Files = StoredPosition | list[StoredPosition]  # of a whole state, or of each shard


@dataclass
class _Checkpoint(Progress):
    """The content of a checkpoint's JSON file. The URLs are names of files in the same folder."""

    start: _Files  # type: ignore[assignment]
    best: _Files | None = None  # type: ignore[assignment]
    recorded: int = 0  # how many records lie in the `.rounds` files


class _Rounds(Struct, frozen=True):
    records: list[RoundRecord]


class StoredCheckpoints:
    def __init__(self, folder: str, attempt: str | None = None) -> None:
        """Each attempt writes into a folder of its own within this one, and may resume from any other."""
        self._folder = folder
        self._own = f"{folder}/{attempt or uuid.uuid4().hex}"
        self._committed: list[set[str]] = []  # the files that each checkpoint needs
        self._recorded = 0

    def write(self, executor: Executor, shards: Shards) -> Shards:
        return for_each_shard(executor, "checkpoint", partial(_write, self._own), shards)

    def commit(self, progress: Progress) -> None:
        by_name: dict[str, _Files] = {}
        urls: set[str] = set()
        for name, start in (("start", progress.start), ("best", progress.best)):
            shards = shards_of(start) if start else []
            if stored := [each for each in shards if isinstance(each, StoredPosition)]:
                named = [replace(each, url=each.url.rpartition("/")[2]) for each in stored]
                by_name[name] = named if len(named) > 1 else named[0]
                urls.update(each.url for each in stored)
        count = len(progress.records)
        if new := progress.records[self._recorded :]:
            _write_record(_rounds_url(self._own, count), _Rounds(new))
        self._recorded, url = count, f"{self._own}/{count:09}.json"
        _write_record(url, vars(progress) | by_name | {"records": [], "recorded": count})
        self._committed.append({url, *urls})
        if len(self._committed) > KEPT:
            for unneeded in self._committed.pop(0).difference(*self._committed):
                cached.remove(unneeded)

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

    def _adopt(self, url: str, executor: Executor, learner: Learner) -> Progress | None:
        def copied(stored: _Files) -> Start | None:
            named = stored if isinstance(stored, list) else [stored]
            theirs = [replace(each, url=f"{url.rpartition('/')[0]}/{each.url}") for each in named]
            pairs = list(zip(theirs, shards_of(beginning(learner, len(theirs))), strict=True))
            copy = partial(_verified_copy, self._own)
            copies = executor.gather(for_each_shard(executor, "verify-checkpoint", copy, pairs))
            return joined(learner, copies) if all(copies) else None

        try:
            found = _read_record(url, _Checkpoint)
            found.records += _read_rounds(url.rpartition("/")[0], found.recorded)
        except InputError:
            raise
        except (FileNotFoundError, ValueError):
            return None
        start = copied(found.start)
        best = copied(found.best) if start and found.best else None
        if not start or (found.best and not best):
            return None
        kept = {each.name: getattr(found, each.name) for each in fields(Progress)}
        return replace(Progress(**kept), start=start, best=best)


def _write_record(url: str, record: object) -> None:
    files.write_bytes(url, to_sealed_json(record, FORMAT_VERSION), durable=False)


def _read_record(url: str, kind: type[T]) -> T:
    return from_sealed_json(files.read_bytes(url), kind, FORMAT_VERSION, url)


def _rounds_url(folder: str, count: int) -> str:
    return f"{folder}/{count:09}.rounds"


def _read_rounds(folder: str, count: int) -> list[RoundRecord]:
    """Return the first `count` records. The length of each file tells the name of the one before."""
    stretches = []
    while count > 0:
        stretches.append(_read_record(_rounds_url(folder, count), _Rounds).records)
        count -= len(stretches[-1])
    return [record for stretch in reversed(stretches) for record in stretch]


def _new_url(folder: str) -> str:
    return f"{folder}/{uuid.uuid4().hex}.safetensors"


def _write(folder: str, start: Start) -> StoredPosition:
    position, url = start.open(), _new_url(folder)
    groups = {"state": position.state, "velocity": position.velocity}
    arrays = {f"{group}/{name}": array for group in groups for name, array in groups[group].items()}
    return StoredPosition(url, cached.write(url, serialized(arrays)).crc32)


def _verified_copy(folder: str, pair: tuple[StoredPosition, Start]) -> StoredPosition | None:
    """`pair` has a shard's file, and the shard's beginning, whose shapes it must have."""
    (stored, expected), url = pair, _new_url(folder)
    try:
        content = files.read_bytes(stored.url)
    except FileNotFoundError:
        return None
    if zlib.crc32(content) != stored.crc32:
        return None
    cached.write_bytes(url, content)
    copy = StoredPosition(url, stored.crc32)
    check_state(copy.open().state, expected.open().state)
    return copy
