"""Parquet, a few rows at a time."""

import io
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.formats.containers import Member
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.formats.writing import EncodedBatch, Writer, spooled
from chunkwise.pipeline.kinds.batches import (
    BATCH_ROWS,
    MOST_COLUMNS,
    MOST_ROW_CHARACTERS,
    Batch,
    Record,
    cell_text,
    in_batches,
    too_long,
    too_many_columns,
)

_MOST_BYTES_A_READ = 1 << 26
_ROW_GROUP_BYTES = 1 << 25


def read_parquet(member: Member, reading: Reading, groups: range | None = None) -> Iterator[Batch]:
    reading.note(member.shown, format="Parquet")
    with _blaming_the_file(member), member.open() as file:
        schema = pq.read_schema(file)
        if len(schema) > MOST_COLUMNS:
            raise too_many_columns(member.shown)
        # Strings are read as dictionaries, so that a long text is not copied for each row that has it.
        strings = [each.name for each in schema if each.type in (pa.string(), pa.large_string(), pa.binary())]
        # Spark's and Hive's times would wrap around in nanoseconds, outside the years 1677 to 2262.
        table = pq.ParquetFile(
            file,
            read_dictionary=strings,
            buffer_size=1 << 20,
            pre_buffer=False,
            coerce_int96_timestamp_unit="us",
        )
        types = {
            each.name: each.type.value_type if pa.types.is_dictionary(each.type) else each.type
            for each in table.schema_arrow
        }
        classes = _class_names(schema)
        for name in classes:
            types[name] = pa.list_(pa.string()) if pa.types.is_nested(types[name]) else pa.string()
        for batch in in_batches(
            _records(table, member, groups or range(table.num_row_groups)), member.shown, "row"
        ):
            named = {name: batch.converted(name, partial(_named, each)) for name, each in classes.items()}
            yield replace(batch, columns=batch.columns | named, types=types)


def _class_names(schema: Any) -> dict[str, list[str]]:
    """Hugging Face stores a label as its number, and the names in the file's metadata."""
    try:
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"].items()
    except (KeyError, ValueError, TypeError, AttributeError):
        return {}
    found = {}
    for name, feature in features:
        match feature:
            case {"names": list(names)} | {"feature": {"names": list(names)}} | [{"names": list(names)}]:
                # The metadata outlives a column that was dropped or converted.
                kind = schema.field(name).type if schema.names.count(name) == 1 else pa.null()
                if pa.types.is_integer(getattr(kind, "value_type", kind)):
                    found[name] = list(map(cell_text, names))
    return found


def _named(names: list[str], cell: Any) -> Any:
    if isinstance(cell, list):
        return [_named(names, each) for each in cell]
    if cell is None or cell == -1:  # That marks a row without a label.
        return None
    if not 0 <= cell < len(names):
        raise InputError(f"the file names no label {cell}, only {len(names):,} from 0. Export it again.")
    return names[cell]


def row_groups_by_size(member: Member, size: int) -> list[tuple[range, int]]:
    """Return runs of row groups that unpack to about this many bytes, and the bytes of each in the file."""
    with _blaming_the_file(member), member.open() as file:
        facts = pq.read_metadata(file)
    runs, first, filled, stored = [], 0, 0, 0
    for number in range(facts.num_row_groups):
        group = facts.row_group(number)
        filled += group.total_byte_size
        stored += sum(group.column(column).total_compressed_size for column in range(group.num_columns))
        if filled >= size or number + 1 == facts.num_row_groups:
            runs.append((range(first, number + 1), stored))
            member.expansion.add(filled)
            first, filled, stored = number + 1, 0, 0
    return runs


@contextmanager
def _blaming_the_file(member: Member) -> Iterator[None]:
    try:
        yield
    except MemoryError:  # Arrow has a kind of its own, which says nothing of the file.
        raise
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InputError(f"{member.shown} is damaged or cut short ({error}). Export it again.") from error


def _records(table: Any, member: Member, groups: range) -> Iterator[Record]:
    number = sum(table.metadata.row_group(group).num_rows for group in range(groups.start))
    for group in groups:
        facts = table.metadata.row_group(group)
        # A list of equal items takes no room in the file, so each value counts as four bytes at least.
        values = sum(facts.column(column).num_values for column in range(facts.num_columns))
        row_bytes = max(facts.total_byte_size, 4 * values) // max(facts.num_rows, 1)
        if row_bytes > 4 * MOST_ROW_CHARACTERS:
            raise too_long(f"{member.shown}, row {number + 1}")
        member.expansion.add(facts.total_byte_size)
        rows_a_read = min(BATCH_ROWS, _MOST_BYTES_A_READ // max(row_bytes, 1))
        for part in table.iter_batches(rows_a_read, [group], use_threads=False):
            names = part.schema.names
            for cells in zip(*map(_cells, part.columns), strict=True):
                number += 1
                size = sum([len(cell) for cell in cells if isinstance(cell, str | bytes | list)])
                if size > MOST_ROW_CHARACTERS:
                    raise too_long(f"{member.shown}, row {number}")
                member.expansion.add(max(size - row_bytes, 0))
                yield number, dict(zip(names, cells, strict=True)), size


def _cells(column: Any) -> list[Any]:
    if not hasattr(column, "dictionary"):
        try:
            return list(column.to_pylist())
        except (OverflowError, ValueError):  # Python has no date outside the years 1 to 9999.
            return list(column.cast(pa.string()).to_pylist())
    used = column.indices.drop_null().unique()
    values = dict(zip(used.to_pylist(), column.dictionary.take(used).to_pylist(), strict=True))
    return [values.get(index) for index in column.indices.to_pylist()]


def _encode_parquet(batch: Batch) -> EncodedBatch:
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
    with pa.ipc.new_stream(content := io.BytesIO(), table.schema) as stream:
        stream.write_table(table)
    return EncodedBatch(dict(zip(table.schema.names, table.schema.types, strict=True)), content.getvalue())


def _string_array(cells: list[Any]) -> Any:
    texts = [None if cell is None else cell_text(cell).encode(errors="replace") for cell in cells]
    return pa.array(texts, pa.string())


def _join_parquet(pieces: Iterable[EncodedBatch], file: BinaryIO) -> None:
    def common(kinds: set[Any]) -> Any:
        kinds = kinds - {pa.null()}
        if len(kinds) == 1:
            return kinds.pop()
        return pa.float64() if kinds == {pa.int64(), pa.float64()} else pa.string()

    def column(table: Any, name: str, kind: Any) -> Any:
        if name not in table.schema.names:
            return pa.nulls(len(table), kind)
        is_other = kind == pa.string() and table[name].type != kind
        return _string_array(table[name].to_pylist()) if is_other else table[name].cast(kind, safe=False)

    with spooled(pieces) as (columns, stored):
        kinds = {name: common(each) for name, each in columns.items()}
        with pq.ParquetWriter(file, pa.schema(kinds)) as writer:
            waiting: list[Any] = []
            for _, content in stored:
                table = pa.ipc.open_stream(content).read_all()
                waiting.append(pa.table({name: column(table, name, kind) for name, kind in kinds.items()}))
                if sum(each.nbytes for each in waiting) >= _ROW_GROUP_BYTES:
                    writer.write_table(pa.concat_tables(waiting))
                    waiting = []
            if waiting:
                writer.write_table(pa.concat_tables(waiting))


WRITER = Writer(_encode_parquet, _join_parquet, is_flat=True)
