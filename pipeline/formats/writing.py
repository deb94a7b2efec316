"""Writing rows as CSV, JSON Lines or Parquet, in bounded memory. A file appears only when it is complete.

Each batch is encoded alone, on any machine. One process then joins the pieces in order.
"""

import importlib
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, NamedTuple, cast

from chunkwise.pipeline.errors import InputError, redact
from chunkwise.pipeline.inputs.batches import Batch
from chunkwise.pipeline.store import files

# For each ending of an output, the module of this package that has its WRITER.
WRITERS = {".csv": "delimited", ".jsonl": "json_rows", ".parquet": "parquet"}


class EncodedBatch(NamedTuple):
    columns: Mapping[str, object]  # Only Parquet gives them types.
    content: Any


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
    columns: dict[str, set[Any]] = {}
    count = 0
    with tempfile.TemporaryFile(prefix="chunkwise-") as spool:
        for piece in pieces:
            pickle.dump(piece, spool)
            count += 1
            for name, kind in piece.columns.items():
                columns.setdefault(name, set()).add(kind)
        spool.seek(0)
        yield columns, (pickle.load(spool) for _ in range(count))
