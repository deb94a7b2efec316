"""A source's rows in the work folder: texts in parts of bounded size, and an index of every row."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from chunkwise.pipeline.arrays import Array, offsets_of
from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.fetch.local_files import LocalSource
from chunkwise.pipeline.fetch.snapshots import Snapshot
from chunkwise.pipeline.inputs.kind import TABLE, TEXT, Inputs, input_kind
from chunkwise.pipeline.records import to_plain
from chunkwise.pipeline.rows import split
from chunkwise.pipeline.rows.labelled import LabelledBatch, LabelledReader
from chunkwise.pipeline.rows.parts import part_url
from chunkwise.pipeline.rows.split import TRAIN
from chunkwise.pipeline.rows.writer import INDEX, RowWriter
from chunkwise.pipeline.settings import DataSettings
from chunkwise.pipeline.store.array_files import map_arrays
from chunkwise.pipeline.store.background import BackgroundCalls
from chunkwise.pipeline.store.outputs import Facts, Store, output_key


@dataclass(frozen=True)
class Rows:
    """Where the rows are, and what is known of them.

    The index has one entry a row, in the source's order: `keys`, `labels` (positions in `labels`),
    `sides`, `lengths` (folded, in bytes), `characters`,
    and `ids`, `groups`, `times` and `weights` where those columns were named. A table has the keys of its
    `texts`, if any, and a log those of its `events`.
    """

    folder: str
    part_rows: list[int]
    labels: list[str]  # those that can be learned, sorted, then those found only among the test rows
    learned_labels: int
    label_counts: dict[str, int]
    counts: dict[str, int]  # of each side
    fingerprint: str  # of the texts and labels, in any order and format
    content_key: str  # of those and the split
    columns: dict[str, str]
    split_rule: dict[str, Any]
    newest_time: float | None
    strip_mail: bool
    files: dict[str, dict[str, Any]]  # how they were read
    findings: dict[str, Any]
    warnings: list[str]

    @property
    def kind(self) -> str:
        return input_kind(self.columns)

    def index(self) -> dict[str, Array]:
        return map_arrays(f"{self.folder}/{INDEX}")

    def part(self, number: int, as_read: bool = False) -> tuple[Inputs, dict[str, Array]]:
        """One part's texts, as the model is to see them unless `as_read`, and its slice of the index."""
        start = sum(self.part_rows[:number])
        index = {name: array[start : start + self.part_rows[number]] for name, array in self.index().items()}
        is_cleaned = not as_read and (self.strip_mail or (self.kind == TABLE and TEXT in self.columns))
        return Inputs(**map_arrays(part_url(self.folder, number, is_cleaned))), index

    def inputs_of(self, rows: Array, as_read: bool = True) -> Iterator[Inputs]:
        """The texts of these rows, whose numbers must ascend, a part at a time."""
        starts = offsets_of(self.part_rows)
        for number, chosen in enumerate(np.split(rows, np.searchsorted(rows, starts[1:-1]))):
            if len(chosen):
                yield self.part(number, as_read)[0].take(chosen - starts[number])

    def gather(self, rows: Array, as_read: bool = True) -> Inputs:
        """The inputs of these rows, in the order given."""
        if (np.diff(rows) >= 0).all():
            return Inputs.concatenate(list(self.inputs_of(rows, as_read)))
        order = np.argsort(rows, kind="stable")
        return Inputs.concatenate(list(self.inputs_of(rows[order], as_read))).take(
            np.argsort(order, kind="stable")
        )

    def sample(self, most_bytes: int, as_read: bool = False) -> Inputs:
        """Training texts of about this size in all, the same ones whatever the source's order."""
        index = self.index()
        training = np.flatnonzero(index["sides"] == TRAIN)
        ranks = split.mix(index["keys"][training], 0)
        share = 2 * most_bytes / max(int(index["lengths"][training].sum(dtype=np.int64)), 1)
        if share < 0.5 and np.count_nonzero(is_low := ranks < np.uint64(share * 2**64)) > 100:
            training, ranks = training[is_low], ranks[is_low]  # spares sorting them all
        shuffled = training[np.argsort(ranks, kind="stable")]
        chosen = shuffled[: np.searchsorted(np.cumsum(index["lengths"][shuffled]), most_bytes) + 1]
        return self.gather(chosen, as_read)


def read_rows(source: Snapshot, test: Snapshot | None, settings: DataSettings, store: Store) -> Rows:
    def write(folder: str) -> Facts:
        writer = RowWriter(folder, source.name, settings)
        facts, problem = write_rows(writer, source.local(), test.local() if test else None, settings)
        if problem:
            raise InputError(problem)
        return facts

    inputs = [(each.name, each.sha256) for each in (source, test) if each]
    output = store.make("rows", output_key(inputs, vars(DataSettings.part_of(settings))), write)
    return Rows(output.folder, **output.facts)


def write_rows(
    writer: RowWriter, source: LocalSource, test: LocalSource | None, settings: DataSettings
) -> tuple[Facts, str | None]:
    """The facts of `Rows`, and why they cannot be trained on, if so."""
    reader = LabelledReader(settings)
    reader.reading.needs_cells = any(value for name, value in vars(settings).items() if "_column" in name)
    with BackgroundCalls(2) as background:
        for batch, is_test in labelled_batches(reader, source, test):
            writer.add(batch, is_test, background)
        facts, problem = writer.finish()
    warnings = reader.reading.warnings + facts["warnings"]
    return facts | {
        "warnings": warnings,
        "columns": reader.columns,
        "files": to_plain(reader.reading.files),
    }, problem


def labelled_batches(
    reader: LabelledReader, source: LocalSource, test: LocalSource | None
) -> Iterator[tuple[LabelledBatch, bool]]:
    """Each with whether it is for testing. `test` takes the place of the source's own test part."""
    yield from ((batch, batch.is_test) for batch in reader.read(source) if not (test and batch.is_test))
    if test:
        yield from ((batch, True) for batch in reader.read(test, prefer_test=True))
