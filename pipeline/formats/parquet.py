"""Parquet, a few rows at a time."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.formats.containers import Member
from chunkwise.pipeline.formats.context import Reading
from chunkwise.pipeline.inputs.batches import (
    BATCH_ROWS,
    MOST_ROW_CHARACTERS,
    Batch,
    Record,
    in_batches,
    too_long,
)

_MOST_BYTES_A_READ = 1 << 26


def read_parquet(member: Member, reading: Reading) -> Iterator[Batch]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    reading.note(member.shown, format="Parquet")
    try:
        with member.open() as file:
            schema = pq.read_schema(file)
            # As dictionaries, so that a long text that is stored once is not held once a row.
            strings = [
                each.name for each in schema if each.type in (pa.string(), pa.large_string(), pa.binary())
            ]
            table = pq.ParquetFile(file, read_dictionary=strings, buffer_size=1 << 20, pre_buffer=False)
            types = {
                each.name: getattr(each.type, "value_type", None)
                if pa.types.is_dictionary(each.type)
                else each.type
                for each in schema
            }
            for batch in in_batches(_records(table, member), member.shown, "row"):
                yield replace(batch, types=types)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InputError(f"{member.shown} is damaged or cut short ({error}). Export it again.") from error


def _records(table: Any, member: Member) -> Iterator[Record]:
    number = 0
    for group in range(table.num_row_groups):
        facts = table.metadata.row_group(group)
        row_bytes = facts.total_byte_size // max(facts.num_rows, 1)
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
        return list(column.to_pylist())
    used = column.indices.drop_null().unique()
    values = dict(zip(used.to_pylist(), column.dictionary.take(used).to_pylist(), strict=True))
    return [values.get(index) for index in column.indices.to_pylist()]
