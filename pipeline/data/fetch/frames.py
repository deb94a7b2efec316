"""A pandas or Dask DataFrame as a source. It is written to Parquet, so that it is read like any file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from chunkwise.pipeline.core.environment import temporary_folder
from chunkwise.pipeline.kinds.batches import cell_text


def is_frame(source: object) -> bool:
    return hasattr(source, "columns") and hasattr(source, "to_parquet")


@contextmanager
def frame_as_files(frame: Any, name: str) -> Iterator[str]:
    """Yield a folder with a file for each partition. Only one partition is in memory at a time."""
    with temporary_folder() as scratch:
        folder = scratch / name
        folder.mkdir()
        parts = (each.compute() for each in frame.partitions) if hasattr(frame, "npartitions") else [frame]
        for number, part in enumerate(parts):
            _write(part, folder / f"part-{number}.parquet")
        yield str(folder)


def _write(frame: Any, path: Path) -> None:
    import pyarrow as pa  # A light install lacks it.
    import pyarrow.parquet as pq

    if all(frame.index.names) and not set(frame.index.names) & set(frame.columns):  # such as an id
        frame = frame.reset_index()
    columns = []
    for _, column in frame.items():
        try:
            columns.append(pa.array(column, from_pandas=True))
        except (pa.ArrowException, OverflowError, UnicodeError):  # cells of mixed types
            cells = column.astype(object).where(column.notna(), None)
            columns.append(pa.array([cell_text(cell).encode(errors="replace").decode() for cell in cells]))
    pq.write_table(
        pa.table(columns, names=[str(name) for name in frame.columns]), path, row_group_size=1 << 16
    )
