"""A fair sample of a source of any size, drawn in one pass."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.arrays import Array, is_among
from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.inputs.batches import Batch, cell_text, first_match
from chunkwise.pipeline.inputs.column_roles import LOGGED_AT, named_column
from chunkwise.pipeline.inputs.kind import InputKind
from chunkwise.pipeline.inputs.packed import Inputs
from chunkwise.pipeline.rows.cell_values import seconds_in
from chunkwise.pipeline.rows.split import mix
from chunkwise.pipeline.rows.unlabelled import UnlabelledBatch

_MOST_BYTES, _MOST_IMAGE_BYTES = 4 << 20, 256 << 20  # They bound the time and the memory.
_FEWEST_ROWS = 500  # A sample has this many even if they are large.


class _Row(NamedTuple):
    rank: int
    content: bytes
    place: str


@dataclass(frozen=True)
class Traffic:
    """The sample's distinct rows, shuffled."""

    inputs: Inputs
    places: list[str]
    keys: Array
    counts: Array  # how often each was drawn
    total: int  # the rows that they were drawn from

    def take(self, rows: Array) -> "Traffic":
        places = [self.places[row] for row in rows.tolist()]
        return Traffic(self.inputs.take(rows), places, self.keys[rows], self.counts[rows], self.total)

    def weights(self, recurring: list[int]) -> Array:
        """An input that has always recurred, such as a greeting, counts once, as it did in the baseline."""
        return np.where(is_among(self.keys, np.array(recurring, np.uint64)), 1.0, self.counts)


class Period(NamedTuple):
    start: float  # in seconds since 1970
    column: str | None


def sample_traffic(
    batches: Iterable[UnlabelledBatch], kind: InputKind, most_rows: int, period: Period | None = None
) -> Traffic:
    """Each row gets a rank from its position, and the lowest ranks are kept."""
    kept: list[_Row] = []
    total, limit = 0, 2**64 - 1
    for cells, own_kind in batches:
        rows = np.array(_wanted_rows(cells, period), int)
        ranks = mix(np.arange(total, total := total + len(rows), dtype=np.uint64), 0)
        if not (is_low := ranks <= np.uint64(limit)).any():
            continue
        taken = cells.take(rows[is_low].tolist())
        kept += map(_Row, ranks[is_low].tolist(), own_kind.read(taken), map(taken.place, range(len(taken))))
        kept.sort()
        sizes = np.cumsum([len(row.content) for row in kept])
        fitting = int(np.searchsorted(sizes, _MOST_IMAGE_BYTES if kind.has_image else _MOST_BYTES))
        if len(kept) > (room := min(most_rows, max(fitting, _FEWEST_ROWS))):
            kept, limit = kept[:room], kept[room - 1].rank
    inputs = Inputs.join([row.content for row in kept])
    keys = kind.keys(inputs)
    counts, firsts = Counter(keys.tolist()), np.sort(np.unique(keys, return_index=True)[1])
    every = np.array([counts[key] for key in keys.tolist()], int)
    return Traffic(inputs, [row.place for row in kept], keys, every, total).take(firsts)


def _wanted_rows(batch: Batch, period: Period | None) -> list[int]:
    """A row without any cell is a gap in the file, whereas an empty text beside other cells is traffic."""
    rows = [
        row
        for row, cells in enumerate(zip(*batch.columns.values(), strict=True))
        if any(map(_is_given, cells))
    ]
    if not (period and rows):
        return rows
    times = _times(batch, period.column)
    return [row for row in rows if seconds_in(times[row].strip(), batch, row) >= period.start]


def _is_given(cell: object) -> bool:
    return isinstance(cell, bytes) or bool(cell_text(cell).strip())


def _times(batch: Batch, column: str | None) -> list[str]:
    if (
        name := named_column(batch, column, "--time-column")
        if column
        else first_match(batch.names, [LOGGED_AT])
    ):
        return batch.strings(name)
    if "file" in batch.columns:  # The server starts an image's name with its time.
        return [file.rpartition("/")[2].rpartition("-")[0] for file in batch.strings("file")]
    raise InputError(
        f"--since needs each row's time, so pass --time-column. {batch.file} has: {batch.listed_names}."
    )
