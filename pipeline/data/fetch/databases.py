"""The rows of a table or a query, streamed into a JSON Lines file.

Parquet would need each column's type before the first row, and SQLite's columns have no fixed type.

Without ORDER BY, a database may give the same rows in another order each time. So labelled rows are then
sorted by their content, and whatever would depend on their order is refused.
"""

import errno
import hashlib
import json
import logging
import os
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from threading import Event, Thread
from typing import Any, Protocol, runtime_checkable

import sqlalchemy as sa

from chunkwise.pipeline.core.database_urls import DatabaseUrl
from chunkwise.pipeline.core.errors import InputError, TransientError, is_disk_full, listed
from chunkwise.pipeline.core.progress import progress_bar
from chunkwise.pipeline.data.fetch.connections import reading_from
from chunkwise.pipeline.data.fetch.queries import has_order
from chunkwise.pipeline.data.fetch.settings import Selection
from chunkwise.pipeline.kinds.batches import Batch, cell_text
from chunkwise.pipeline.kinds.column_roles import named_column
from chunkwise.pipeline.kinds.table import holds_clicks
from chunkwise.pipeline.kinds.text import fold

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 3600
_ROWS_A_FETCH = 1000
_MOST_TABLES_SHOWN = 30
_MYSQL_BIT = 16  # the code of that type

Line = tuple[Sequence[object], bytes]  # a row's cells, and its line in the snapshot


@runtime_checkable
class _Labelled(Protocol):
    """The settings of a command that reads labelled rows have these too."""

    id_column: str | None
    split_by: str | None
    time_column: str | None


def copy_rows(address: DatabaseUrl, selection: Selection, target: Path) -> str:
    """Write the file, and return the name that messages give it."""
    name, given_up, count = f"{selection.table or 'query'}.jsonl", Event(), 0
    seconds = selection.query_timeout or _TIMEOUT_SECONDS

    def lines(result: sa.CursorResult[Any], names: list[str]) -> Iterator[Line]:
        nonlocal count
        bits = _bit_columns(result)
        for rows in result.partitions(_ROWS_A_FETCH):
            if given_up.is_set():
                raise TimeoutError
            for row in rows:
                cells = dict(zip(names, row, strict=True))
                for name in bits:
                    if isinstance(cells[name], bytes):
                        cells[name] = int.from_bytes(cells[name])
                yield row, f"{_ENCODER.encode(cells)}\n".encode(errors="backslashreplace")
            count += len(rows)
            update(0, f"{count:,} rows")
        result.connection.rollback()  # The sorting that may follow must not keep a transaction open.

    def copy() -> None:
        with (
            reading_from(address, seconds, given_up) as connection,
            _select(connection, address, selection) as result,
        ):
            names = list(result.keys()) if result.returns_rows else []
            if repeated := [name for name, times in Counter(names).items() if times > 1]:
                raise InputError(
                    f"--query returns several columns named {listed(repeated)}. Rename one with AS."
                )
            if names:
                is_ordered = has_order(selection.query or "", address.dialect)
                _write_in_order(lines(result, names), names, selection, is_ordered, target)

    with progress_bar("Reading the database", None) as update:
        if not _ends_within(seconds, copy, given_up):
            raise TransientError(
                f"{address} gave {count:,} rows in {seconds:,} s, and had not finished. "
                "If the query needs longer, raise --query-timeout."
            )
    if not count:
        what = f"the table {selection.table} has" if selection.table else "--query returns"
        raise InputError(f"{address}: {what} no rows. Check it, and that this is the right database.")
    log.info("Copied %s rows from %s into the snapshot %s.", f"{count:,}", address, name)
    return name


def _bit_columns(result: sa.CursorResult[Any]) -> list[str]:
    """MySQL's drivers give a BIT as bytes."""
    if result.connection.engine.name not in ("mysql", "mariadb"):
        return []
    return [name for name, kind, *_ in result.cursor.description if kind == _MYSQL_BIT]


def _ends_within(seconds: int, work: Callable[[], None], given_up: Event) -> bool:
    """No driver's own time-out covers a server that has frozen, so the work gets a thread that we can leave.

    An executor's thread would not do, because Python waits for those at exit.
    """
    outcome: futures.Future[None] = futures.Future()

    def run() -> None:
        try:
            work()
            outcome.set_result(None)
        except BaseException as error:
            outcome.set_exception(error)

    Thread(target=run, daemon=True).start()
    try:
        if has_ended := bool(futures.wait([outcome], seconds).done):
            outcome.result()
        return has_ended
    finally:
        given_up.set()


def _select(connection: sa.Connection, address: DatabaseUrl, selection: Selection) -> sa.CursorResult[Any]:
    streaming = {"stream_results": True, "max_row_buffer": _ROWS_A_FETCH}
    if selection.query:  # Without parameters, neither SQLAlchemy nor the driver looks for : or % in it.
        return connection.exec_driver_sql(selection.query, None, streaming | {"no_parameters": True})
    table = _table(sa.inspect(connection), address, selection.table)
    return connection.execute(sa.select(sa.text("*")).select_from(table), execution_options=streaming)


def _table(inspector: sa.Inspector, address: DatabaseUrl, wanted: str | None) -> sa.TableClause:
    if wanted:
        schema, _, name = wanted.rpartition(".")
        if inspector.has_table(wanted):  # A dot may be part of the name.
            return sa.table(wanted)
        schemas = inspector.get_schema_names()  # DuckDB puts the database's name before each.
        if any(f".{each}".endswith(f".{schema}") for each in schemas) and inspector.has_table(name, schema):
            return sa.table(name, schema=schema)
    names = sorted(inspector.get_table_names() + inspector.get_view_names())
    shown = ", ".join(names[:_MOST_TABLES_SHOWN]) + (", …" if len(names) > _MOST_TABLES_SHOWN else "")
    problem = f"has no table {wanted!r}" if wanted else "is a database, so give --table or --query"
    known = f"Its tables are: {shown}." if names else "Its default schema has no tables."
    hint = "" if address.file else " Name a table of another schema as SCHEMA.TABLE."
    raise InputError(f"{address} {problem}. {known}{hint}")


def _write_in_order(
    lines: Iterable[Line], names: list[str], selection: Selection, is_ordered: bool, target: Path
) -> None:
    if is_ordered or not isinstance(selection, _Labelled):
        with target.open("wb") as file:
            file.writelines(line for _, line in lines)
        return
    header = Batch(selection.table or "--query", {name: [] for name in names}, [])
    is_split_given = selection.split_by or selection.time_column
    if selection.split_by == "order" or (holds_clicks(header) and not is_split_given):
        raise InputError(
            "These rows are to be split by their order, but a database's rows have none. Give a --query that "
            "ends in ORDER BY, or else --time-column or --split-by key."
        )
    id_name = selection.id_column and named_column(header, selection.id_column, "--id-column")
    try:
        _write_sorted(lines, names.index(id_name) if id_name else None, target)
    except sqlite3.OperationalError as error:
        if is_disk_full(error):  # SQLite's own words would be taken for the registry's.
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(target.parent)) from None
        raise


def _write_sorted(lines: Iterable[Line], id_place: int | None, target: Path) -> None:
    """SQLite sorts on the disk. A hash is the key, so that the first rows are a fair sample of all."""

    def keyed(cells: Sequence[object], line: bytes) -> tuple[bytes, str, bytes]:
        row_id = "" if id_place is None else fold(cell_text(cells[id_place])).decode()
        return hashlib.blake2b(line, digest_size=16).digest(), row_id, line

    with closing(sqlite3.connect(target.with_suffix(".sorting"))) as spool, target.open("wb") as file:
        spool.executescript("PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; CREATE TABLE t(hash, id, line)")
        spool.executemany("INSERT INTO t VALUES (?, ?, ?)", (keyed(*each) for each in lines))
        disputed = "SELECT id FROM t WHERE id != '' GROUP BY id HAVING min(hash) != max(hash) LIMIT 1"
        for (row_id,) in spool.execute(disputed):
            raise InputError(
                f"Several different rows have the id {row_id[:40]!r}. The last one counts, but a database's "
                "rows have no order. Give a --query that ends in ORDER BY, as in ORDER BY updated_at."
            )
        spool.execute("CREATE INDEX by_hash ON t(hash)")  # The lines then need no second copy for sorting.
        file.writelines(line for (line,) in spool.execute("SELECT line FROM t ORDER BY hash"))


def _plain(cell: object) -> object:
    """Convert a cell for which JSON has no type."""
    if isinstance(cell, Decimal):
        return int(cell) if cell.is_finite() and cell == cell.to_integral_value() else float(cell)
    if isinstance(cell, datetime) and cell.tzinfo:  # The connection's time zone must not change the row.
        return cell.astimezone(UTC).isoformat()
    return cell_text(bytes(cell) if isinstance(cell, memoryview) else cell)


_ENCODER = json.JSONEncoder(ensure_ascii=False, default=_plain)
