"""How many rows each version has answered on each day, and how sure it was.

A log grows large, so each file's sums are kept beside it, and only new lines are read. They outlast the file.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, field

from chunkwise.pipeline.core.environment import make_private_folder, open_privately
from chunkwise.pipeline.core.records import from_json, require_known, to_json
from chunkwise.pipeline.data.traffic.log_folder import COUNTS, FORMAT_VERSION, LogFolder, day_of, read_lines
from chunkwise.pipeline.kinds.column_roles import UNCALIBRATED


class Answer(Struct, frozen=True, gc=False):
    """The part of a logged row that is counted."""

    answered_by: str
    guess_probability: float
    guess_marks: str = ""


class Counts(Struct):
    rows: int = 0
    uncalibrated: int = 0
    probability: float = 0.0  # These two are sums over the rows.
    squared_probability: float = 0.0

    def add(self, other: "Counts") -> None:
        self.rows += other.rows
        self.uncalibrated += other.uncalibrated
        self.probability += other.probability
        self.squared_probability += other.squared_probability


class _FileCounts(Struct):
    inode: int
    format_version: int = FORMAT_VERSION
    read_bytes: int = 0
    by_model: dict[str, Counts] = field(default_factory=dict)


def answer_counts(log: LogFolder, since: str = "") -> Iterator[tuple[str, str, Counts]]:
    """Yield a model's title, a day and the counts of one file."""
    present = {path.name: path for path in log.answer_files(since)}
    for name in sorted({*present, *(path.name for path in log.files(COUNTS, since))}):
        stored, counts = log.path / COUNTS / name, None
        with suppress(OSError, ValueError):
            counts = from_json(stored.read_bytes(), _FileCounts)
        if counts:
            require_known(counts.format_version, FORMAT_VERSION, str(stored))
        if name in present:
            with suppress(FileNotFoundError):
                counts = _up_to_date(counts, present[name], stored)
        yield from ((title, day_of(name), own) for title, own in (counts.by_model if counts else {}).items())


def _up_to_date(counts: _FileCounts | None, path: Path, stored: Path) -> _FileCounts:
    status = path.stat()
    if not counts or counts.inode != status.st_ino or counts.read_bytes > status.st_size:  # It was edited.
        counts = _FileCounts(status.st_ino)
    if counts.read_bytes == status.st_size:
        return counts
    for answer, end in read_lines(path, Answer, counts.read_bytes):
        own, probability = counts.by_model.setdefault(answer.answered_by, Counts()), answer.guess_probability
        own.add(Counts(1, UNCALIBRATED in answer.guess_marks, probability, probability**2))
        counts.read_bytes = end
    with suppress(OSError):  # Someone who may only read the log counts it anew each time.
        make_private_folder(stored.parent)
        unfinished = stored.with_name(f".{os.getpid()}-{threading.get_ident()}")
        with open(unfinished, "wb", opener=open_privately) as file:
            file.write(to_json(counts))
        unfinished.replace(stored)
    return counts
