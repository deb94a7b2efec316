"""Writing rows as CSV, JSON Lines or Parquet, in bounded memory. A file appears only when it is complete.

Each batch is encoded alone, on any machine. One process then joins the batches of a file in order.
"""

import importlib
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, NamedTuple, cast

from chunkwise.pipeline.core.errors import InputError, redact
from chunkwise.pipeline.kinds.batches import Batch
from chunkwise.pipeline.store import cached, files

# For each ending of an output, the module of this package that has its WRITER.
WRITERS = {".csv": "delimited", ".jsonl": "json_rows", ".parquet": "parquet"}


class EncodedBatch(NamedTuple):
    columns: Mapping[str, object]  # Only Parquet gives them types.
    content: bytes


class StoredBatch(NamedTuple):
    columns: Mapping[str, object]
    url: str  # of its content, in the work folder


@dataclass(frozen=True)
class Stored:
    """Some of an output's batches, and the columns of them all."""

    columns: dict[str, set[Any]]
    batches: Sequence[StoredBatch]

    @classmethod
    def of(cls, batches: Sequence[StoredBatch]) -> "Stored":
        columns: dict[str, set[Any]] = {}
        for batch in batches:
            _note_columns(batch.columns, columns)
        return cls(columns, batches)

    def __iter__(self) -> Iterator[EncodedBatch]:
        return (EncodedBatch(batch.columns, cached.read_bytes(batch.url)) for batch in self.batches)


class Writer(NamedTuple):
    encode: Callable[[Batch], EncodedBatch]
    join: Callable[[Iterable[EncodedBatch], BinaryIO], None]
    is_flat: bool  # whether a cell cannot hold a list


def writer_for(url: str) -> Writer:
    if (suffix := PurePosixPath(url).suffix.lower()) not in WRITERS:
        raise InputError(f"{redact(url)}: an output must end in {', '.join(WRITERS)}.")
    if files.is_local(url) and Path(url).is_dir():
        raise InputError(f"{url} is a folder. Name a file for the output.")
    return cast(Writer, importlib.import_module(f"{__package__}.{WRITERS[suffix]}").WRITER)


def write_pieces(pieces: Iterable[EncodedBatch], url: str, writer: Writer) -> None:
    with files.writing(url) as file:
        writer.join(pieces, file)


def write_batches(batches: Iterable[Batch], url: str) -> None:
    writer = writer_for(url)
    write_pieces(map(writer.encode, batches), url, writer)


@contextmanager
def spooled(pieces: Iterable[EncodedBatch]) -> Iterator[tuple[dict[str, set[Any]], Iterator[EncodedBatch]]]:
    """Give every column with its types, and the pieces. They wait on disk, as a column may appear late."""
    if isinstance(pieces, Stored):
        yield pieces.columns, iter(pieces)
        return
    columns: dict[str, set[Any]] = {}
    count = 0
    with tempfile.TemporaryFile(prefix="chunkwise-") as spool:
        for piece in pieces:
            pickle.dump(piece, spool)
            count += 1
            _note_columns(piece.columns, columns)
        spool.seek(0)
        yield columns, (pickle.load(spool) for _ in range(count))


def _note_columns(own: Mapping[str, object], columns: dict[str, set[Any]]) -> None:
    for name, kind in own.items():
        columns.setdefault(name, set()).add(kind)
