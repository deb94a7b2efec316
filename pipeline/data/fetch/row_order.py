"""The order of a database's rows in their snapshot.

Without ORDER BY, a database may give the same rows in another order each time. So labelled rows are then
sorted by their content, and whatever would depend on their order is refused.
"""

import errno
import hashlib
import os
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Protocol, runtime_checkable

from chunkwise.pipeline.core.errors import InputError, is_disk_full
from chunkwise.pipeline.data.fetch.settings import Selection
from chunkwise.pipeline.data.fetch.sql_text import has_order
from chunkwise.pipeline.kinds.batches import Batch, cell_text
from chunkwise.pipeline.kinds.column_roles import named_column
from chunkwise.pipeline.kinds.table import holds_clicks
from chunkwise.pipeline.kinds.text import fold

Line = tuple[Sequence[object], bytes]  # a row's cells, and its line in the snapshot


@runtime_checkable
class _Labelled(Protocol):
    """The settings of a command that reads labelled rows have these too."""

    id_column: str | None
    split_by: str | None
    time_column: str | None


def write_in_order(lines: Iterable[Line], names: list[str], selection: Selection, target: Path) -> None:
    if has_order(selection.query or "") or not isinstance(selection, _Labelled):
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
