"""Inputs in the work folder, in parts of bounded size.

The rows of a large click log are not written again. Their part tells only where they lie in the snapshot.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.core.arrays import Array, Arrays, offsets_of
from chunkwise.pipeline.data.rows.labelled import LabelledBatch
from chunkwise.pipeline.kinds.kind import InputKind
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.kinds.text import strip_mail
from chunkwise.pipeline.store.array_files import map_arrays, save_arrays
from chunkwise.pipeline.store.ranges import Ranges

PART_BYTES = 6_000_000  # a part ends with the batch that reaches this
PART_ROWS = 1 << 16


class Part(NamedTuple):
    name: str
    rows: int


def needs_cleaning(kind: InputKind, strips_mail: bool) -> bool:
    """Whether the texts that a model is to see differ from the inputs as they were read."""
    return kind.has_text and (strips_mail or not kind.is_plain_text)


def rows_by_part(part_rows: list[int], rows: Array) -> Iterator[tuple[int, Array]]:
    """Yield the number of each part that has some of these rows, and their places in it. They must ascend."""
    starts = offsets_of(part_rows)
    for number, chosen in enumerate(np.split(rows, np.searchsorted(rows, starts[1:-1]))):
        if len(chosen):
            yield number, chosen - starts[number]


def read_part(
    folder: str, name: str, is_cleaned: bool, snapshots: Sequence[str], rows: Array | None
) -> Inputs:
    """Return these rows of the part, or all of them."""
    arrays = map_arrays(_url(folder, name, "cleaned" if is_cleaned else "part"))
    if "content" in arrays:
        return Inputs(**arrays) if rows is None else Inputs(**arrays).take(rows)
    from chunkwise.pipeline.data.formats.click_lines import rows_at  # It imports Numba.

    snapshot, start, separator = arrays["place"].tolist()
    starts, lengths = (arrays[name] if rows is None else arrays[name][rows] for name in ("starts", "lengths"))
    first, stop = int(starts.min()), int((starts + lengths).max())
    lines = Ranges(snapshots[snapshot]).view(start + first, start + stop)
    return rows_at(lines, starts - first, lengths, chr(separator))


def read_ids(folder: str, name: str, rows: Array) -> Inputs:
    return Inputs(**map_arrays(_url(folder, name, "ids"))).take(rows)


class PartWriter:
    """Writes the inputs as they were read, which the champion may need, and any cleaned texts beside them.

    Call `flush` after the last batch. The names of its parts begin with `stem`.
    """

    def __init__(self, folder: str, stem: str, strips_mail: bool, snapshots: Sequence[str] = ()) -> None:
        self.parts: list[Part] = []
        self._folder, self._stem, self._strips_mail, self._snapshots = folder, stem, strips_mail, snapshots
        self._waiting: list[Inputs] = []
        self._waiting_ids: list[str] = []

    def add(self, batch: LabelledBatch) -> None:
        lines = batch.cells.lines
        if lines and lines.url in self._snapshots and batch.inputs is batch.cells.packed:
            self.flush()
            place = np.array([self._snapshots.index(lines.url), lines.start, ord(lines.separator)], np.int64)
            lengths = np.diff(batch.inputs.offsets).astype(np.int32)
            arrays: Arrays = {"place": place, "starts": lines.starts, "lengths": lengths}
            save_arrays(_url(self._folder, self._new_part(len(lengths))), arrays)
            return
        self._kind = batch.kind
        self._waiting.append(batch.inputs)
        self._waiting_ids += batch.ids or (
            [] if batch.kind.is_printable else batch.kind.captions(batch.cells)
        )
        size, rows = sum(len(each.content) for each in self._waiting), sum(map(len, self._waiting))
        if size >= PART_BYTES or rows >= PART_ROWS:
            self.flush()

    def _new_part(self, rows: int) -> str:
        self.parts.append(Part(f"{self._stem}-{len(self.parts)}", rows))
        return self.parts[-1].name

    def flush(self) -> None:
        waiting, self._waiting = self._waiting, []
        if not (rows := sum(map(len, waiting))):
            return
        part, name = Inputs.concatenate(waiting), self._new_part(rows)
        save_arrays(_url(self._folder, name), vars(part))
        if self._waiting_ids:
            save_arrays(_url(self._folder, name, "ids"), vars(Inputs.of(self._waiting_ids)))
            self._waiting_ids = []
        if needs_cleaning(self._kind, self._strips_mail):
            texts = self._kind.texts(part)
            cleaned = Inputs.of(map(strip_mail, texts.strings())) if self._strips_mail else texts
            save_arrays(_url(self._folder, name, "cleaned"), vars(cleaned))


def _url(folder: str, name: str, content: str = "part") -> str:
    return f"{folder}/{content}-{name}.safetensors"
