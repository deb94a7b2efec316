"""The body of `POST /invocations` and its answer, as MLflow's scoring server has them."""

import csv
import io
import json
from http import HTTPStatus
from typing import Any

import msgspec
from msgspec import Struct

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.kinds.batches import RowCells
from chunkwise.pipeline.kinds.kind import InputKind
from chunkwise.pipeline.kinds.table import FEATURES
from chunkwise.pipeline.serving.questions import Answers, Question, records_of
from chunkwise.pipeline.serving.refusals import RefusedError, too_much
from chunkwise.pipeline.serving.settings import MOST_BODY_BYTES, MOST_ROWS

JSON, CSV, PARQUET = "application/json", "text/csv", "application/vnd.apache.parquet"
PROTOCOL_RELEASE = "3.18.0"  # `/version` gives this. It is the MLflow release whose protocol is spoken.
_FIELDS = ("dataframe_split", "dataframe_records", "instances", "inputs")


class Split(Struct, frozen=True):
    data: list[Any]
    columns: list[str | int] | None = None


class Invocation(Struct, frozen=True):
    """Give one of the four forms of input. `params` is accepted and not used."""

    dataframe_split: Split | None = None
    dataframe_records: list[Any] | None = None
    instances: list[Any] | None = None
    inputs: list[Any] | dict[str, Any] | str | None = None
    params: dict[str, Any] | None = None


def read_invocation(body: bytes, content_type: str, kind: InputKind) -> Question:
    readers = {JSON: _json_rows, CSV: _csv_rows, PARQUET: _parquet_rows}
    if not (reader := readers.get(content_type.partition(";")[0].strip().lower())):
        wanted = f"Content-Type must be one of {', '.join(readers)}, not {content_type[:80]!r}."
        raise RefusedError(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, wanted)
    try:
        field, rows = reader(body)
    except (ValueError, OSError, csv.Error) as error:
        raise InputError(f"The body cannot be read. {error}") from None
    return Question.of([_named(row, kind) for row in rows], field, kind)


def invocation_json(question: Question, answers: Answers) -> bytes:
    columns = {name: cells for name, cells in answers.items() if name != "version"}
    return msgspec.json.encode({"predictions": records_of(columns)})


def _named(row: Any, kind: InputKind) -> RowCells:
    """A row of one cell is the model's one input, whatever its name."""
    only = kind.request_column
    if isinstance(row, dict):
        return {only: next(iter(row.values()))} if len(row) == 1 and only != FEATURES else row
    return {only: row[0] if isinstance(row, list) and len(row) == 1 else row}


def _json_rows(body: bytes) -> tuple[str, list[Any]]:
    request = msgspec.convert(json.loads(body), Invocation)  # Python's module also takes the NaN of pandas.
    if len(given := [field for field in _FIELDS if getattr(request, field) is not None]) != 1:
        raise InputError(f"It must have exactly one of the fields {', '.join(_FIELDS)}.")
    data = getattr(request, field := given[0])
    if isinstance(data, Split):
        field += ".data"
        return field, _with_names(data.data, data.columns, field) if data.columns else data.data
    if isinstance(data, dict):
        columns = {name: cells if isinstance(cells, list) else [cells] for name, cells in data.items()}
        if len(set(map(len, columns.values()))) != 1:
            raise InputError(f"`{field}` must have columns of one length.")
        return field, records_of(columns)
    return field, [data] if isinstance(data, str) else data


def _csv_rows(body: bytes) -> tuple[str, list[Any]]:
    csv.field_size_limit(MOST_BODY_BYTES)
    rows = list(filter(None, csv.reader(io.StringIO(body.decode("utf-8-sig"), newline=""), strict=True)))
    return "rows", _with_names(rows[1:], rows[0], "rows") if rows else []


def _parquet_rows(body: bytes) -> tuple[str, list[Any]]:
    try:
        from pyarrow.parquet import ParquetFile
    except ModuleNotFoundError:
        raise RefusedError(
            HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "Parquet needs pyarrow on the server."
        ) from None
    file, rows, size = ParquetFile(io.BytesIO(body)), [], 0
    for batch in file.iter_batches(16):  # A small file can unpack into a huge table.
        if (size := size + batch.nbytes) > MOST_BODY_BYTES or file.metadata.num_rows > MOST_ROWS:
            raise too_much(f"The table has over {MOST_ROWS:,} rows or {MOST_BODY_BYTES >> 20} MB.")
        rows += batch.to_pylist()
    return "rows", rows


def _with_names(rows: list[Any], names: list[Any], field: str) -> list[RowCells]:
    listed = [row if isinstance(row, list) else [row] for row in rows[: MOST_ROWS + 1]]
    for number, row in enumerate(listed):
        if len(row) != len(names):
            raise InputError(f"{field}[{number}] has {len(row)} cells, and there are {len(names)} columns.")
    return [dict(zip(map(str, names), row, strict=True)) for row in listed] + rows[MOST_ROWS + 1 :]
