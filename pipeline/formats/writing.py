"""Writing rows as CSV, JSON Lines or Parquet, in bounded memory. A file appears only when it is complete.

Each batch is encoded alone, on any machine. One process then joins the pieces in order.
"""

import csv
import io
import json
import math
import pickle
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, NamedTuple

from chunkwise.pipeline.errors import InputError, redact
from chunkwise.pipeline.inputs.batches import Batch, cell_text
from chunkwise.pipeline.store import files

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_ANY_FORMULA = re.compile(f"\0(?:{_FORMULA.pattern})")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?([eE][+-]?\d+)?")
_ROW_GROUP_BYTES = 1 << 25
_JSON = json.JSONEncoder(allow_nan=False, default=cell_text)


class Piece(NamedTuple):
    columns: dict[str, Any]  # with Arrow's types, for Parquet
    content: Any


class Format(NamedTuple):
    encode: Callable[[Batch], Piece]
    join: Callable[[Iterable[Piece], BinaryIO], None]
    is_flat: bool  # a cell holds no list


def format_of(url: str) -> Format:
    if (suffix := PurePosixPath(url).suffix.lower()) not in FORMATS:
        raise InputError(f"{redact(url)}: an output must end in {', '.join(FORMATS)}.")
    if files.is_local(url) and Path(url).is_dir():
        raise InputError(f"{url} is a folder. Name a file for the output.")
    return FORMATS[suffix]


def write_pieces(pieces: Iterable[Piece], url: str, format: Format) -> None:
    with files.writing(url) as file:
        format.join(pieces, file)


def write_batches(batches: Iterable[Batch], url: str) -> None:
    format = format_of(url)
    write_pieces(map(format.encode, batches), url, format)


@contextmanager
def _spooled(pieces: Iterable[Piece]) -> Iterator[tuple[dict[str, set[Any]], Iterator[Piece]]]:
    """Every column with its types, and then the pieces. A column may first appear in the last row."""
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


def _encode_json_lines(batch: Batch) -> Piece:
    line = ", ".join(f"{_JSON.encode(name).replace('%', '%%')}: %s" for name in batch.names)
    rows = zip(*map(_json_cells, batch.columns.values()), strict=True)
    return Piece({}, "".join(map(f"{{{line}}}\n".__mod__, rows)).encode())


def _json_cells(cells: list[Any]) -> Iterable[str]:
    """The encoder takes ten times as long to start as a plain cell takes to write."""
    kinds = set(map(type, cells))
    if kinds == {str}:
        return map(json.encoder.encode_basestring_ascii, cells)
    if kinds <= {int, float, bool, type(None)}:
        with suppress(ValueError):
            return _JSON.encode(cells)[1:-1].split(", ") if cells else []
    return (_JSON.encode(_finite(cell)) for cell in cells)


def _finite(value: Any) -> Any:
    """JSON has no NaN and no infinity."""
    if isinstance(value, dict):
        return {name: _finite(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _join_json_lines(pieces: Iterable[Piece], file: BinaryIO) -> None:
    for piece in pieces:
        file.write(piece.content)


def _encode_csv(batch: Batch) -> Piece:
    return Piece(dict.fromkeys(batch.names), _csv_bytes([_csv_cells(batch, name) for name in batch.names]))


def _csv_cells(batch: Batch, name: str) -> list[str]:
    cells = batch.columns[name]
    with suppress(OverflowError):
        if set(map(type, cells)) <= {int, float} and all(map(math.isfinite, cells)):
            return list(map(repr, cells))
    texts = batch.strings(name)
    return list(map(_as_plain_text, texts)) if _ANY_FORMULA.search("\0".join(["", *texts])) else texts


def _as_plain_text(cell: str) -> str:
    """What a spreadsheet would run as a formula gets an apostrophe, which keeps it text."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def _csv_bytes(columns: list[list[str]]) -> bytes:
    """As the csv module writes, which takes three times as long."""
    rows = list(map(",".join, zip(*map(_quoted, columns), strict=True)))
    if len(columns) == 1:
        rows = [row or '""' for row in rows]  # or it would be a blank line
    return "\r\n".join([*rows, ""]).encode(errors="replace")


def _quoted(cells: list[str]) -> list[str]:
    if not any(map("".join(cells).__contains__, ',"\r\n')):
        return cells
    return [
        '"' + cell.replace('"', '""') + '"'
        if "," in cell or '"' in cell or "\n" in cell or "\r" in cell
        else cell
        for cell in cells
    ]


def _join_csv(pieces: Iterable[Piece], file: BinaryIO) -> None:
    with _spooled(pieces) as (names, spooled):
        file.write(_csv_bytes([[_as_plain_text(name)] for name in names]))
        for own, content in spooled:
            if list(own) != list(names):
                csv.field_size_limit(max(csv.field_size_limit(), len(content)))
                rows = list(csv.DictReader(io.StringIO(content.decode(), newline=""), list(own)))
                content = _csv_bytes([[row.get(name, "") for row in rows] for name in names])
            file.write(content)


def _encode_parquet(batch: Batch) -> Piece:
    import pyarrow as pa

    def column(name: str) -> Any:
        cells, declared = batch.columns[name], batch.types.get(name)
        if declared is None and len({type(cell) for cell in cells} - {type(None), int}) > 1:
            return _string_array(cells)
        try:
            array = pa.array(cells, declared)
        except (pa.ArrowException, OverflowError, UnicodeError):
            return _string_array(cells)
        # Free-form JSON has another shape in each row, and so stays JSON.
        return _string_array(cells) if declared is None and pa.types.is_nested(array.type) else array

    table = pa.table({name: column(name) for name in batch.names})
    return Piece(dict(zip(table.schema.names, table.schema.types, strict=True)), table)


def _string_array(cells: list[Any]) -> Any:
    import pyarrow as pa

    texts = [None if cell is None else cell_text(cell).encode(errors="replace") for cell in cells]
    return pa.array(texts, pa.string())


def _join_parquet(pieces: Iterable[Piece], file: BinaryIO) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def common(kinds: set[Any]) -> Any:
        kinds = kinds - {pa.null()}
        return (
            kinds.pop()
            if len(kinds) == 1
            else pa.float64()
            if kinds == {pa.int64(), pa.float64()}
            else pa.string()
        )

    def column(table: Any, name: str, kind: Any) -> Any:
        if name not in table.schema.names:
            return pa.nulls(len(table), kind)
        is_other = kind == pa.string() and table[name].type != kind
        return _string_array(table[name].to_pylist()) if is_other else table[name].cast(kind, safe=False)

    with _spooled(pieces) as (columns, spooled):
        kinds = {name: common(each) for name, each in columns.items()}
        with pq.ParquetWriter(file, pa.schema(kinds)) as writer:
            waiting: list[Any] = []
            for _, table in spooled:
                waiting.append(pa.table({name: column(table, name, kind) for name, kind in kinds.items()}))
                if sum(each.nbytes for each in waiting) >= _ROW_GROUP_BYTES:
                    writer.write_table(pa.concat_tables(waiting))
                    waiting = []
            if waiting:
                writer.write_table(pa.concat_tables(waiting))


JSON_LINES = Format(_encode_json_lines, _join_json_lines, False)
FORMATS = {
    ".csv": Format(_encode_csv, _join_csv, True),
    ".jsonl": JSON_LINES,
    ".parquet": Format(_encode_parquet, _join_parquet, True),
}
