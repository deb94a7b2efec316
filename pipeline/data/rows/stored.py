"""A source's rows in the work folder: their inputs in parts of bounded size, and an index of every row."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct, structs

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.data.formats.context import FileForm
from chunkwise.pipeline.data.rows import split
from chunkwise.pipeline.data.rows.findings import Findings
from chunkwise.pipeline.data.rows.label_list import LabelList
from chunkwise.pipeline.data.rows.label_map import LabelMap
from chunkwise.pipeline.data.rows.labels import by_caseless, caseless, clean_label, respellings
from chunkwise.pipeline.data.rows.parts import needs_cleaning, read_ids, read_part, rows_by_part
from chunkwise.pipeline.data.rows.split import TRAIN, SideCounts, SplitRule
from chunkwise.pipeline.data.rows.table_roles import ColumnNotes
from chunkwise.pipeline.kinds.kind import Columns, InputKind
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.store.array_files import map_arrays
from chunkwise.pipeline.store.outputs import digest_of
from chunkwise.pipeline.targets.known import AnyTarget
from chunkwise.pipeline.targets.label_arrays import totals_of

INDEX = "index.safetensors"


class RowSummary(Struct, frozen=True):
    """What reading a source found out."""

    part_rows: list[int]
    part_names: list[str]
    labels: list[str]  # those that can be learned, sorted, and then those that only test rows have
    labels_as_read: list[str]  # Only these may reach the weights, whatever `spelled_as` makes of `labels`.
    learned_labels: int
    label_counts: dict[str, int]
    counts: SideCounts
    fingerprint: str  # of the inputs and labels, in any order and format
    content_key: str  # of all that training depends on
    columns: Columns
    column_notes: ColumnNotes
    split_rule: SplitRule
    newest_time: float | None
    strip_mail: bool
    files: dict[str, FileForm]
    findings: Findings
    warnings: list[str]
    target: AnyTarget
    label_map: dict[str, str]  # the new names that the labels have been given
    slices: list[str]  # the values of --slice-column
    label_list: LabelList  # by the names in `labels_as_read`
    pile_rows: int
    feedback: SideCounts  # those of `counts` that come from feedback
    feedback_only_trains: bool  # If so, no fold holds it out either.

    @property
    def kind(self) -> InputKind:
        return self.columns.kind

    @property
    def starts_from_names(self) -> bool:
        """Tell whether the labelled rows are too few to hold any out. The labels are listed then."""
        return not self.counts.validation


class Rows(RowSummary, frozen=True):
    """The index has one entry a row, in the source's order.

    Its arrays are `keys`, `labels` (see `targets/label_arrays.py`), `sides`, `lengths` (folded, in
    bytes) and `characters`. It has `ids`, `groups`, `times`, `weights` and `slices` where those columns
    were named. A table also has the keys of its rows' canonical `forms`, and of any `texts`. A log
    has those of its `events`. With --strip-mail, the index has those of the stripped `bodies`.
    If rows were added to the source's, it has their `origins`. If rows were skipped, it has the others'
    `positions` in the source.
    """

    folder: str
    snapshots: list[str]  # the URLs of the source and any test file, in which a click log's rows stay
    withheld: tuple[int, ...] = ()  # the numbers of the rows that count as REPLACED, whatever is stored

    def spelled_as(self, known: list[str]) -> "Rows":
        """Give a label the spelling that it has among these, unless the label map has named it."""
        settled = {*known, *self.label_map.values()}
        new = [label for label in self.labels if label not in settled]
        names = {label: label for label in self.labels} | respellings(new, set(known) - set(self.labels))
        counts = {names[label]: rows for label, rows in self.label_counts.items()}
        return structs.replace(self, labels=list(names.values()), label_counts=counts)

    def label_named(self, name: str) -> str:
        """Return the label that a user means by this name. It need not be one of these rows'."""
        label = LabelMap(self.label_map)(clean_label(name))
        return label if label in self.labels else by_caseless(self.labels).get(caseless(label), label)

    def index(self) -> dict[str, Array]:
        index = map_arrays(f"{self.folder}/{INDEX}")
        index["sides"][list(self.withheld)] = split.REPLACED  # The mapping is private, so the file stays.
        if "origins" in index:
            index["origins"][list(self.withheld)] = split.SPARE
        return index

    def without(self, numbers: Array) -> "Rows":
        """Take these rows off every side."""
        rows = structs.replace(self, withheld=(*self.withheld, *numbers.tolist()))
        index = rows.index()
        totals = totals_of(index["labels"][index["sides"] != split.REPLACED], len(self.labels)).tolist()
        return structs.replace(
            rows,
            counts=SideCounts.of(index["sides"]),
            feedback=SideCounts.of(index["sides"][split.is_feedback(index)]),
            pile_rows=int(split.has_origin(index, split.PILE).sum()),
            label_counts=dict(sorted(zip(self.labels, totals, strict=True))),
            content_key=digest_of(self.content_key, np.unique(index["keys"][numbers]).tolist()),
        )

    def numbers_in_source(self, rows: Array) -> list[int]:
        """Return the numbers by which a person finds these rows. They count skipped rows too, from 1."""
        index = self.index()
        return list(map(int, (index["positions"][rows] if "positions" in index else rows) + 1))

    def ids_of(self, rows: Array) -> list[str] | None:
        """Return the cells of --id-column, or else the places of images, in the order given."""
        if not len(rows) or (self.kind.is_printable and not self.split_rule.id):
            return None
        order = np.argsort(rows, kind="stable")
        parts = rows_by_part(self.part_rows, rows[order])
        ascending = [read_ids(self.folder, self.part_names[number], places) for number, places in parts]
        return Inputs.concatenate(ascending).take(np.argsort(order, kind="stable")).strings()

    def part(self, number: int, as_read: bool = False) -> tuple[Inputs, dict[str, Array]]:
        """Return one part's inputs and its slice of the index. Unless `as_read`, prefer cleaned texts."""
        start = sum(self.part_rows[:number])
        index = {name: array[start : start + self.part_rows[number]] for name, array in self.index().items()}
        return self.inputs_in_part(number, None, as_read), index

    def inputs_in_part(self, number: int, rows: Array | None, as_read: bool) -> Inputs:
        is_cleaned = not as_read and needs_cleaning(self.kind, self.strip_mail)
        return read_part(self.folder, self.part_names[number], is_cleaned, self.snapshots, rows)

    def inputs_of(self, rows: Array, as_read: bool = True) -> Iterator[Inputs]:
        """Yield the inputs of these rows, one part at a time. The row numbers must ascend."""
        for number, places in rows_by_part(self.part_rows, rows):
            yield self.inputs_in_part(number, places, as_read)

    def gather(self, rows: Array, as_read: bool = True) -> Inputs:
        """Return the inputs of these rows, in the order given."""
        order = np.argsort(rows, kind="stable")
        ascending = Inputs.concatenate(list(self.inputs_of(rows[order], as_read)))
        return ascending.take(np.argsort(order, kind="stable"))

    def sample(self, most_bytes: int, as_read: bool = False) -> Inputs:
        """Return inputs to learn from, of about this total size. The source's order plays no part."""
        return self.gather(self.sampled(most_bytes), as_read)

    def sampled(self, most_bytes: int) -> Array:
        """Return the numbers of the sample's rows."""
        index = self.index()
        training = np.flatnonzero((index["sides"] == TRAIN) | split.has_origin(index, split.PILE))
        ranks = split.mix(index["keys"][training], 0)
        share = 2 * most_bytes / max(int(index["lengths"][training].sum(dtype=np.int64)), 1)
        if share < 0.5 and np.count_nonzero(is_low := ranks < np.uint64(share * 2**64)) > 100:
            training, ranks = training[is_low], ranks[is_low]  # This spares sorting them all.
        shuffled = training[np.argsort(ranks, kind="stable")]
        return shuffled[: np.searchsorted(np.cumsum(index["lengths"][shuffled]), most_bytes) + 1]
