"""A fair sample of a source of any size, drawn in one pass."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.rows.split import mix
from chunkwise.pipeline.data.rows.unlabelled import UnlabelledBatch
from chunkwise.pipeline.kinds.batches import Batch, cell_text, first_match
from chunkwise.pipeline.kinds.column_roles import LOGGED_AT, named_column
from chunkwise.pipeline.kinds.kind import InputKind
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.kinds.times import Times

_MOST_BYTES, _MOST_IMAGE_BYTES = 4 << 20, 256 << 20  # They bound the time and the memory.
_FEWEST_ROWS = 500  # A sample has this many even if they are large.


class _Row(NamedTuple):
    rank: int
    content: bytes
    place: str


@dataclass(frozen=True)
class Traffic:
    """The sample's rows, shuffled. Equal texts or images are one row."""

    inputs: Inputs
    places: list[str]
    counts: Array  # how often each was drawn
    total: int  # the rows that they were drawn from

    def take(self, rows: Array) -> "Traffic":
        places = [self.places[row] for row in rows.tolist()]
        return Traffic(self.inputs.take(rows), places, self.counts[rows], self.total)


class Period(NamedTuple):
    start: float  # in seconds since 1970
    column: str | None


def sample_traffic(
    batches: Iterable[UnlabelledBatch],
    kind: InputKind,
    reading: Reading,
    most_rows: int,
    period: Period | None,
) -> Traffic:
    """Each row gets a rank from its position, and the lowest ranks are kept."""
    kept: list[_Row] = []
    total, limit, times = 0, 2**64 - 1, Times()
    for cells, own_kind in batches:
        given = _without_gaps(cells, reading)
        rows = np.array(_in_period(given, cells, period, times, reading) if period and given else given, int)
        ranks = mix(np.arange(total, total := total + len(rows), dtype=np.uint64), 0)
        if not (is_low := ranks <= np.uint64(limit)).any():
            continue
        taken = cells.take(rows[is_low].tolist())
        kept += map(_Row, ranks[is_low].tolist(), own_kind.read(taken), map(taken.place, range(len(taken))))
        kept.sort()
        sizes = np.cumsum([len(row.content) for row in kept])
        fitting = int(np.searchsorted(sizes, _MOST_BYTES if kind.is_printable else _MOST_IMAGE_BYTES))
        if len(kept) > (room := min(most_rows, max(fitting, _FEWEST_ROWS))):
            kept, limit = kept[:room], kept[room - 1].rank
    inputs = Inputs.join([row.content for row in kept])
    traffic = Traffic(inputs, [row.place for row in kept], np.ones(len(kept), int), total)
    if kind.may_be_log:  # Equal rows of a table are separate events.
        return traffic
    keys = kind.keys(inputs)
    _, firsts, numbers, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    return replace(traffic, counts=counts[numbers]).take(np.sort(firsts))


def _without_gaps(batch: Batch, reading: Reading) -> list[int]:
    """An empty line is a gap in the file. But someone wrote an empty text into JSON or Parquet on purpose."""
    if (reading.form_of(batch.file).format or "").startswith(("JSON", "Parquet")):
        return list(range(len(batch)))
    rows = zip(*batch.columns.values(), strict=True)
    return [row for row, cells in enumerate(rows) if any(map(_is_given, cells))]


def _in_period(rows: list[int], batch: Batch, period: Period, times: Times, reading: Reading) -> list[int]:
    cells = list(map(str.strip, _times(batch, period.column)))
    if len(timed := [row for row in rows if cells[row]]) < len(rows):
        reading.warn(f"Some rows of {batch.file} have no time, so --since leaves them out.")
    seconds = times.seconds([cells[row] for row in timed], batch.take(timed))
    return [row for row, own in zip(timed, seconds, strict=True) if own >= period.start]


def _is_given(cell: object) -> bool:
    return isinstance(cell, bytes) or bool(cell_text(cell).strip())


def _times(batch: Batch, column: str | None) -> list[str]:
    name = named_column(batch, column, "--time-column") if column else first_match(batch.names, [LOGGED_AT])
    if name:
        return batch.strings(name)
    if "file" in batch.columns:  # The server starts an image's name with its time.
        return [file.rpartition("/")[2].rpartition("-")[0] for file in batch.strings("file")]
    raise InputError(
        f"--since needs each row's time, so pass --time-column. {batch.file} has: {batch.listed_names}."
    )
