"""From a source to labelled rows, accounting for each row that is skipped."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from msgspec import structs

from chunkwise.pipeline.core.errors import InputError, listed
from chunkwise.pipeline.data.fetch.local_files import LocalSource
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.formats.reading import read_batches
from chunkwise.pipeline.data.rows.choices import Choices
from chunkwise.pipeline.data.rows.column_choice import FirstRows, choose_columns
from chunkwise.pipeline.data.rows.given import Given
from chunkwise.pipeline.data.rows.label_cells import DROPPED, UNLABELLED, CellReader, target_for
from chunkwise.pipeline.data.rows.label_columns import (
    LabelColumns,
    MarkCounts,
    label_columns,
    marks_by_file,
)
from chunkwise.pipeline.data.rows.labels import plain_label
from chunkwise.pipeline.data.rows.pile import Pile
from chunkwise.pipeline.data.rows.settings import ONLY_FOR_TEXTS, DataSettings
from chunkwise.pipeline.data.rows.split_columns import SplitColumns
from chunkwise.pipeline.data.rows.table_roles import ColumnNotes
from chunkwise.pipeline.data.rows.tally import Tally
from chunkwise.pipeline.kinds.batches import Batch, cell_text, first_match
from chunkwise.pipeline.kinds.column_roles import LABEL_NAMES
from chunkwise.pipeline.kinds.kind import ColumnHint, Columns, InputKind
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.targets.label_arrays import Label

AllBatches = Callable[[], Generator[Batch, None, None]]  # Each call reads them from the start.


@dataclass
class LabelledBatch:
    kind: InputKind
    inputs: Inputs
    labels: list[Label]
    cells: Batch  # these rows with all their columns
    kept: Sequence[int]  # their positions among the rows that were read
    rows_read: int
    ids: list[str] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)
    times: list[float] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)
    slices: list[str] = field(default_factory=list)


class FoundColumns(NamedTuple):
    """The columns of one file."""

    kind: InputKind
    label: str
    several: LabelColumns | None  # If there are such, `label` is the name that they have once merged.

    def with_label(self, batch: Batch) -> Batch:
        return self.several.merged(batch) if self.several else batch


class LabelledReader:
    """Reads the sources of one run. In each file it prefers the model's columns, or else the first file's."""

    def __init__(
        self, settings: DataSettings, columns: Columns | None = None, given: Given | None = None
    ) -> None:
        self.columns, self.notes, self.given, self.pile = columns, ColumnNotes(), given or Given(), Pile()
        self.reading = Reading(settings, list(columns.by_role().values()) if columns else [])
        self.cells = CellReader(settings, self.given.label_map)
        self.settings, self._split = settings, SplitColumns(settings)
        self._marks: dict[str, MarkCounts] = {}  # by file
        self._may_lack_column: bool | None = None
        self.choices = Choices()

    def read(
        self, source: LocalSource, prefer_test: bool = False, skips_test: bool = False
    ) -> Iterator[LabelledBatch]:
        """With `prefer_test`, every batch is marked as one for testing. With `skips_test`, the source's test
        part is left out, and so it need not have labels."""

        def all_batches() -> Generator[Batch, None, None]:
            return with_sides(read_batches(source, self.reading, prefer_test), prefer_test, skips_test)

        # Whole files decide, so that the order of their rows plays no part.
        self.begin_source(marks_by_file(all_batches()) if self.cells.judges_whole_files else {})
        if self.cells.needs_separator:
            self.cells.choose_separator(self.label_cells(all_batches))
        tally = Tally(source.name, self.settings)
        yield from self.labelled(all_batches, tally)
        tally.conclude(self.reading)

    def begin_source(self, marks: dict[str, MarkCounts]) -> None:
        self._marks, self._may_lack_column = marks, None

    def label_cells(self, all_batches: AllBatches) -> Iterator[Any]:
        for batch, found in self._with_columns(all_batches, Tally("", self.settings)):
            yield from found.with_label(batch).columns[found.label]

    def labelled(self, all_batches: AllBatches, tally: Tally) -> Generator[LabelledBatch, None, None]:
        for batch, found in self._with_columns(all_batches, tally):
            rows = self._labelled_rows(batch, found, tally)
            tally.note_labels(rows.labels, rows.cells)
            if self.columns and self.columns.numbers and batch.decimal_mark and batch.decimal_mark.is_comma:
                self.columns = structs.replace(self.columns, decimal_comma=True)
            self._add_split_columns(rows, all_batches)
            self.choices.note(batch, found, self._split.times.orders)
            yield rows

    def absorb(self, other: "LabelledReader") -> None:
        """Add what a copy of this reader has learned from a further piece of the source."""
        self.choices.absorb(other.choices)
        self.reading.absorb(other.reading)
        self.pile.absorb(other.pile)
        self.cells.met |= other.cells.met
        self.cells.columns |= other.cells.columns
        self._split.times.orders |= other._split.times.orders
        if other.columns and other.columns.decimal_comma:
            self.columns = other.columns

    def find_columns(self, batch: Batch, all_batches: AllBatches | None = None) -> FoundColumns:
        settings, besides = self.settings, list(self._split.found_in(batch).values())
        if several := self._label_columns(batch):
            batch, settings = several.merged(batch), replace(settings, label_column=several.name)

        def ahead() -> Iterator[Batch]:
            with closing(all_batches()) as batches:  # type: ignore[misc]
                yield from (several.merged(each) if several else each for each in batches)

        try:
            if self.columns:
                self.columns.kind.require(batch)
                hint = ColumnHint(settings.label_column, self.columns.label)
                return FoundColumns(
                    *self.columns.kind.find_columns(batch, settings.text_column, hint, besides), several
                )
            time = self._split.found_in(batch).get("time")
            first = FirstRows(
                batch, ahead if all_batches else None, settings, self.given.champion, besides, time
            )
            kind, label, self.notes = choose_columns(first, self.reading)
        except InputError as error:
            marks = MarkCounts.of(batch).mark_columns(besides) if "is the label" in str(error) else []
            if len(marks) < 2:
                raise
            raise InputError(f"{error} If each of {listed(marks)} is a label, pass --multi-label.") from None
        if (settings.labels or settings.use_unlabelled) and not kind.is_plain_text:
            raise InputError(f"{batch.file} is read as {kind.name}s. {ONLY_FOR_TEXTS}")
        self.columns = kind.columns(label)
        self.reading.known_names = list(self.columns.by_role().values())
        return FoundColumns(kind, label, several)

    def _label_columns(self, batch: Batch) -> LabelColumns | None:
        settings = self.settings
        hint = ColumnHint(settings.label_column, self.columns.label if self.columns else None)
        inputs = ",".join(filter(None, [*settings.field_flags.values(), settings.exclude_columns]))
        besides = list(self._split.found_in(batch).values()) + [
            first_match(batch.names, [name]) or "" for name in inputs.split(",")
        ]
        return label_columns(batch, self._marks.get(batch.file), hint, target_for(settings), besides)

    def _names_its_label(self, batch: Batch) -> bool:
        named, usual = self.settings.label_column, self.columns.label if self.columns else None
        wanted = [named] if named else [usual, *LABEL_NAMES]
        return bool(first_match(batch.names, wanted) or self._label_columns(batch))

    @property
    def may_add_label_column(self) -> bool:
        """A column that the user has named must be in some file, or a typing error would lose all labels."""
        return self.settings.has_pile and bool(self.given.label_list) and not self.settings.label_column

    def with_label_column(self, batch: Batch) -> Batch:
        """Where the labels are listed, their column is known by its cells, and the rows need have none."""
        if self._names_its_label(batch):
            return batch
        name = self.settings.label_column or (self.columns.label if self.columns else LABEL_NAMES[0])
        listed_labels, columns = set(map(plain_label, self.given.label_list)), dict(batch.columns)
        for own in batch.names:
            filled = [plain_label(cell) for cell in batch.strings(own) if cell.strip()]
            if 2 * sum(cell in listed_labels for cell in filled) > len(filled):
                cells = columns.pop(own)
                return replace(batch, columns=columns | {name: cells})
        return replace(batch, columns=columns | {name: [""] * len(batch)})

    def _with_columns(self, all_batches: AllBatches, tally: Tally) -> Iterator[tuple[Batch, FoundColumns]]:
        # JSON rows and whole files that wait for their labels may lack the column altogether.
        if self._may_lack_column is None:
            with closing(all_batches()) as ahead:
                self._may_lack_column = self.settings.allows_unlabelled and any(
                    map(self._names_its_label, ahead)
                )
        file = None
        for batch in all_batches():
            if self.may_add_label_column or (self._may_lack_column and self.settings.has_pile):
                batch = self.with_label_column(batch)
            elif self._may_lack_column and not self._names_its_label(batch):
                tally.total, tally.unlabelled = tally.total + len(batch), tally.unlabelled + len(batch)
                continue
            if (batch.file, batch.is_test) != file:
                file, found = (batch.file, batch.is_test), self.find_columns(batch, all_batches)
            yield batch, found

    def _labelled_rows(self, batch: Batch, found: FoundColumns, tally: Tally) -> LabelledBatch:
        """Blank rows and repeated headers do not count as skipped."""
        kind, name = found.kind, found.label
        batch.refuse_slipped_labels(name)
        changes_labels = self.cells.judges_whole_files or self.settings.label_map
        if batch.packed and name == "Label" and not changes_labels:
            labels: list[Label] = batch.columns[name]
        else:
            labels = self.cells.labels(found.with_label(batch), name)
        if found.several and len(found.several.names) > 1 and not found.several.are_marks:
            self.cells.note_columns(batch, found.several.names)
        unusable, as_header = kind.rows_without_input(batch), self.cells.of_header(name)
        if not unusable and not {UNLABELLED, DROPPED, as_header} & set(labels):
            tally.total += len(batch)
            return LabelledBatch(kind, kind.read(batch), labels, batch, range(len(batch)), len(batch))
        kept, unlabelled = [], []
        for row, label in enumerate(labels):
            if label == as_header and kind.is_header(batch, row):
                continue
            if row not in unusable and label not in (UNLABELLED, DROPPED):
                kept.append(row)
            elif not any(cell_text(cells[row]).strip() for cells in batch.columns.values()):
                continue
            elif label == DROPPED:
                tally.dropped += 1
            elif label == UNLABELLED and self.settings.allows_unlabelled:
                unlabelled.append(row)
            else:
                tally.skip(batch, row, name, label == UNLABELLED)
            tally.total += 1
        tally.unlabelled += len(unlabelled)
        if self.settings.has_pile and not batch.is_test:
            self.pile.add(kind.read(batch.take([row for row in unlabelled if row not in unusable])).strings())
        cells = batch.take(kept)
        return LabelledBatch(kind, kind.read(cells), [labels[row] for row in kept], cells, kept, len(batch))

    def _add_split_columns(self, rows: LabelledBatch, all_batches: AllBatches) -> None:
        split, batch = self._split, rows.cells
        rows.ids, rows.groups = split.ids_and_groups(batch)
        rows.times = split.seconds(batch, all_batches)
        rows.slices, rows.weights = split.slices(batch), split.weights(batch)


def reader_for_index(settings: DataSettings, given: Given) -> LabelledReader:
    reader = LabelledReader(settings, given=given)
    reader.reading.needs_cells = bool(settings.named_columns())
    return reader


def labelled_batches(
    reader: LabelledReader, source: LocalSource, test: LocalSource | None
) -> Iterator[LabelledBatch]:
    """`test` replaces the source's own test part."""
    yield from reader.read(source, skips_test=bool(test))
    if test:
        yield from reader.read(test, prefer_test=True)


def with_sides(
    batches: Generator[Batch, None, None], prefer_test: bool, skips_test: bool
) -> Generator[Batch, None, None]:
    with closing(batches):
        kept = (batch for batch in batches if not (skips_test and batch.is_test))
        yield from (replace(batch, is_test=True) for batch in kept) if prefer_test else kept
