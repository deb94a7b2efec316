"""The files of a log. Each process appends JSON lines to files of its own, one for each day.

A `prediction_id` is the name of its row's file and a number that ascends within that file. So a row is found
without an index, however large the log is.
"""

import bisect
import errno
import itertools
import json
import mmap
import os
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from chunkwise.pipeline.core.environment import home, home_folder, make_private_folder, open_privately
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.core.records import require_known
from chunkwise.pipeline.kinds.batches import RowCells, cell_text
from chunkwise.pipeline.kinds.column_roles import PREDICTION_ID
from chunkwise.pipeline.store.durable import sync

T = TypeVar("T")

FORMAT_VERSION = 1  # of the records in the hidden folders
# Readers skip hidden folders, so the log stays a source of its rows alone.
FEEDBACK, SHADOW, COUNTS = ".feedback", ".shadow", ".counts"
IMAGE_ANSWERS = ".answers"  # The images themselves are the source then.
_DAYS_FILES = "????-??-??-*.jsonl"
_ID = re.compile(r"(\d{4}-\d\d-\d\d-[0-9a-f]+)-([0-9]{1,18})", re.ASCII)
_ENCODER = msgspec.json.Encoder(enc_hook=cell_text)


class Versioned(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION


class LogFolder:
    def __init__(self, folder: str | Path) -> None:
        self.path = Path(folder).expanduser().absolute()

    @classmethod
    def existing(cls, folder: str) -> "LogFolder":
        if not (log := cls(folder)).takes_feedback:
            raise InputError(
                f"{folder} is no log. Give the folder of `chunkwise serve --log`. To add a file of ids and "
                "labels to it, run `chunkwise feedback`."
            )
        return log

    @property
    def takes_feedback(self) -> bool:
        return os.path.isdir(self.path / FEEDBACK)  # noqa: PTH112 (Path.is_dir raises for a name that is too long)

    def warnings(self) -> list[str]:
        strays = sorted(
            each.name for ending in ("csv", "xlsx", "parquet") for each in self.path.glob(f"*.{ending}")
        )
        remedy = "Add its labels with `chunkwise feedback`, and keep the file elsewhere."
        return [f"{self.path / name} is no part of the log, and is not read. {remedy}" for name in strays]

    def files(self, part: str, since: str = "") -> list[Path]:
        """Return the files of one part from that day on, the oldest first."""
        return sorted(each for each in (self.path / part).glob(_DAYS_FILES) if each.name >= since)

    def records(self, part: str, kind: type[T], since: str = "") -> Iterator[T]:
        for path in self.files(part, since):
            # One process has written the whole file, so its first line tells.
            for first, _ in itertools.islice(read_lines(path, Versioned), 1):
                require_known(first.format_version, FORMAT_VERSION, str(path))
            yield from (record for record, _ in read_lines(path, kind))

    def answer_files(self, since: str = "") -> list[Path]:
        return self.files("", since) + self.files(IMAGE_ANSWERS, since)

    def row_of(self, prediction_id: str) -> RowCells | None:
        if not (place := place_of(prediction_id)):
            return None
        for part in ("", IMAGE_ANSWERS):
            # A file may be empty, or someone may have edited it.
            with suppress(FileNotFoundError, ValueError, KeyError):
                row = _row_from(self.path / part / f"{place[0]}.jsonl", place[1])
                return row if row[PREDICTION_ID] == prediction_id else None
        return None


def note_log(name: str, log: LogFolder) -> None:
    """Record where the model's log is, so that `status` and the front page can read it."""
    with suppress(OSError, InputError):  # A server may well have a home that it can only read.
        home_folder("logs")
        _note_of(name).write_bytes(os.fsencode(log.path))


def noted_log(name: str) -> LogFolder | None:
    """Return the one that `serve --log` or `train --feedback` has used last, if it is still there."""
    with suppress(OSError):
        if (place := _note_of(name).read_bytes()) and (log := LogFolder(os.fsdecode(place))).takes_feedback:
            return log
    return None


def _note_of(name: str) -> Path:
    return home() / "logs" / f"traffic-{name}.path"


def place_of(prediction_id: str) -> tuple[str, int] | None:
    """Return the stem of the row's file, and its number."""
    found = _ID.fullmatch(prediction_id)
    return (found[1], int(found[2])) if found else None


def day_of(name: str) -> str:
    """Return the day of a file or a prediction_id, in UTC."""
    return name[: len("2026-12-31")]


def _row_from(path: Path, number: int) -> RowCells:
    """Return the first row that has this number or a higher one, or else the last row."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:

        def row_at(byte: int) -> RowCells:
            line = content[content.rfind(b"\n", 0, byte) + 1 : content.find(b"\n", byte)]
            return msgspec.json.decode(line, type=RowCells)

        def number_at(byte: int) -> int:
            return int(row_at(byte)[PREDICTION_ID].rpartition("-")[2])

        last_byte = content.rfind(b"\n")  # A line after it is still being written.
        return row_at(bisect.bisect_left(range(last_byte), number, key=number_at))


def read_lines(path: Path, kind: type[T], start: int = 0) -> Iterator[tuple[T, int]]:
    """Yield each record from this byte on, with the byte at which it ends. A kill may cut the last short."""
    decoder, end = msgspec.json.Decoder(kind), start
    with suppress(FileNotFoundError), path.open("rb") as file:  # Files may be deleted at any time.
        file.seek(start)
        for line in file:
            if not line.endswith(b"\n"):
                return
            try:
                record = decoder.decode(line) if line.strip() else None
            except ValueError as error:
                raise InputError(f"{path} is damaged at byte {end:,}: {error}. Remove that line.") from None
            end += len(line)
            if record is not None:
                yield record, end


class Appender:
    """Writes one process's files. Only one thread may call it at a time."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._mark = folder, secrets.token_hex(6)
        self._path, self._descriptor = "", -1

    def stem(self, day: str) -> str:
        return f"{day}-{self._mark}"

    def append(self, day: str, records: Sequence[Any], part: str = "") -> None:
        """Once this returns, the records outlast the process."""
        lines, size = _lines_of(records), self._open(f"{self._folder}/{part}/{self.stem(day)}.jsonl")
        if os.write(self._descriptor, lines) < len(lines):  # Half a line would spoil the next one too.
            os.ftruncate(self._descriptor, size)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def sync(self) -> None:
        """Make the last records outlast a power cut too."""
        os.fsync(self._descriptor)
        for folder in Path(self._path).parents[:2]:
            sync(folder)

    def close(self) -> None:
        if self._path:
            os.close(self._descriptor)
            self._path = ""

    def _open(self, path: str) -> int:
        """Return the file's size. One that was deleted meanwhile is made anew."""
        if path == self._path and (status := os.fstat(self._descriptor)).st_nlink:
            return status.st_size
        self.close()
        make_private_folder(self._folder)
        make_private_folder(Path(path).parent)
        self._descriptor = open_privately(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self._path = path
        return os.fstat(self._descriptor).st_size


def _lines_of(records: Sequence[Any]) -> bytes:
    try:
        return _ENCODER.encode_lines(records)
    except UnicodeEncodeError:  # JSON allows half of a surrogate pair, and UTF-8 does not.
        lines = (json.dumps(each, ensure_ascii=False, default=cell_text) + "\n" for each in records)
        return "".join(lines).encode(errors="replace")
