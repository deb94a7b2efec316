"""From a source to labelled rows, accounting for each row that is skipped."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from msgspec import structs

from chunkwise.pipeline.errors import InputError, listed
from chunkwise.pipeline.fetch.local_files import LocalSource
from chunkwise.pipeline.formats.context import Reading
from chunkwise.pipeline.formats.reading import read_batches
from chunkwise.pipeline.inputs.batches import SPREADSHEET_ERRORS, Batch, cell_text, first_match
from chunkwise.pipeline.inputs.column_roles import LABEL_NAMES, named_column
from chunkwise.pipeline.inputs.kind import ColumnHint, Columns, InputKind
from chunkwise.pipeline.inputs.numbers import plain_numbers
from chunkwise.pipeline.inputs.packed import Inputs
from chunkwise.pipeline.rows.cell_values import Times, weight_in
from chunkwise.pipeline.rows.column_choice import choose_columns
from chunkwise.pipeline.rows.label_cells import (
    DROPPED,
    SEVERAL_LABELS_ADVICE,
    UNLABELLED,
    CellReader,
    Label,
    distinct_labels,
)
from chunkwise.pipeline.rows.label_columns import LabelColumns, MarkCounts, label_columns
from chunkwise.pipeline.rows.label_map import LabelMap
from chunkwise.pipeline.rows.labels import MOST_LABELS, first_combination, first_extension
from chunkwise.pipeline.rows.settings import DataSettings

MOST_SKIPPED = 0.05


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


class FoundColumns(NamedTuple):
    """The columns of one file."""

    kind: InputKind
    label: str
    several: LabelColumns | None  # If there are such, `label` is the name that they have once merged.

    def with_label(self, batch: Batch) -> Batch:
        return self.several.merged(batch) if self.several else batch


@dataclass
class _Tally:
    """What became of one source's rows."""

    total: int = 0
    skipped: int = 0
    first_fault: str = ""
    unlabelled: int = 0  # that --skip-unlabelled leaves out
    dropped: int = 0  # by the label map


class LabelledReader:
    """Reads the sources of one run. In each file it prefers the model's columns, or else the first file's."""

    def __init__(
        self, settings: DataSettings, columns: Columns | None = None, label_map: LabelMap | None = None
    ) -> None:
        self.columns = columns
        self.reading = Reading(settings, list(columns.by_role().values()) if columns else [])
        self.cells = CellReader(settings, label_map or LabelMap())
        self._settings, self._times = settings, Times()
        self._marks: dict[str, MarkCounts] = {}  # by file
        roles = {role: getattr(settings, f"{role}_column") for role in ("id", "group", "time", "weight")}
        self._split = {role: name for role, name in roles.items() if name}

    def read(
        self, source: LocalSource, prefer_test: bool = False, skips_test: bool = False
    ) -> Iterator[LabelledBatch]:
        """With `prefer_test`, every batch is marked as one for testing. With `skips_test`, the source's test
        part is left out, and so it need not have labels."""

        def all_batches() -> Generator[Batch, None, None]:
            with closing(read_batches(source, self.reading, prefer_test)) as batches:
                kept = (batch for batch in batches if not (skips_test and batch.is_test))
                yield from (replace(batch, is_test=True) for batch in kept) if prefer_test else kept

        self._marks = {}
        if self._settings.multi_label:  # Whole files decide, so that the order of their rows plays no part.
            for batch in all_batches():
                self._marks.setdefault(batch.file, MarkCounts()).add(batch)
        if self.cells.needs_separator:
            batches = self._with_columns(all_batches, _Tally())
            self.cells.choose_separator(
                cell for batch, found in batches for cell in found.with_label(batch).columns[found.label]
            )
        tally = _Tally()
        first_places: dict[str, str] = {}  # where each label first occurs
        for batch, found in self._with_columns(all_batches, tally):
            rows = self._labelled_rows(batch, found, tally)
            if not first_places.keys() >= distinct_labels(rows.labels):
                for row, own in enumerate(rows.labels):
                    for each in distinct_labels([own]) - first_places.keys():
                        first_places[each] = rows.cells.place(row)
            if len(first_places) > MOST_LABELS:
                self._refuse_combinations(first_places)
                raise too_many_labels(source.name, f"over {MOST_LABELS:,} labels")
            if self.columns and self.columns.numbers and batch.decimal_mark and batch.decimal_mark.is_comma:
                self.columns = structs.replace(self.columns, decimal_comma=True)
            self._add_split_columns(rows, all_batches)
            yield rows
        self._refuse_combinations(first_places)
        self._account(source.name, tally)

    def find_columns(self, batch: Batch) -> FoundColumns:
        settings, besides = self._settings, self._besides(batch)
        if several := self._label_columns(batch):
            batch, settings = several.merged(batch), replace(settings, label_column=several.name)
        try:
            if self.columns:
                self.columns.kind.require(batch)
                hint = ColumnHint(settings.label_column, self.columns.label)
                return FoundColumns(
                    *self.columns.kind.find_columns(batch, settings.text_column, hint, besides), several
                )
            kind, label = choose_columns(batch, self.reading, settings, besides)
        except InputError as error:
            if (
                "is the label" not in str(error)
                or len(marks := MarkCounts.of(batch).mark_columns(besides)) < 2
            ):
                raise
            raise InputError(f"{error} If each of {listed(marks)} is a label, pass --multi-label.") from None
        self.columns = kind.columns(label)
        self.reading.known_names = list(self.columns.by_role().values())
        return FoundColumns(kind, label, several)

    def _besides(self, batch: Batch) -> list[str]:
        return [named_column(batch, name, f"--{role}-column") for role, name in self._split.items()]

    def _label_columns(self, batch: Batch) -> LabelColumns | None:
        settings = self._settings
        hint = ColumnHint(settings.label_column, self.columns.label if self.columns else None)
        inputs = ",".join(filter(None, [settings.numeric_columns, settings.categorical_columns]))
        besides = self._besides(batch) + [
            first_match(batch.names, [name]) or "" for name in inputs.split(",")
        ]
        counts = self._marks.get(batch.file) or MarkCounts.of(batch)
        return label_columns(counts, hint, bool(settings.multi_label), besides)

    def _names_its_label(self, batch: Batch) -> bool:
        named, usual = self._settings.label_column, self.columns.label if self.columns else None
        wanted = [named] if named else [usual, *LABEL_NAMES]
        return bool(first_match(batch.names, wanted) or self._label_columns(batch))

    def _with_columns(
        self, all_batches: Callable[[], Generator[Batch, None, None]], tally: _Tally
    ) -> Iterator[tuple[Batch, FoundColumns]]:
        # JSON rows and whole files that wait for their labels may lack the column altogether.
        with closing(all_batches()) as ahead:
            may_lack_column = self._settings.skip_unlabelled and any(map(self._names_its_label, ahead))
        file = None
        for batch in all_batches():
            if may_lack_column and not self._names_its_label(batch):
                tally.total, tally.unlabelled = tally.total + len(batch), tally.unlabelled + len(batch)
                continue
            if (batch.file, batch.is_test) != file:
                file, found = (batch.file, batch.is_test), self.find_columns(batch)
            yield batch, found

    def _labelled_rows(self, batch: Batch, found: FoundColumns, tally: _Tally) -> LabelledBatch:
        """Blank rows and repeated headers do not count as skipped."""
        kind, name = found.kind, found.label
        if batch.packed and name == "Label" and not (self._settings.multi_label or self._settings.label_map):
            labels: list[Label] = batch.columns[name]
        else:
            labels = self.cells.labels(found.with_label(batch), name)
        unusable, as_header = kind.rows_without_input(batch), self.cells.of_header(name)
        if not unusable and not {UNLABELLED, DROPPED, as_header} & set(labels):
            tally.total += len(batch)
            return LabelledBatch(kind, kind.read(batch), labels, batch, range(len(batch)), len(batch))
        kept = []
        for row, label in enumerate(labels):
            if label == as_header and kind.is_header(batch, row):
                continue
            if row not in unusable and label not in (UNLABELLED, DROPPED):
                kept.append(row)
            elif not any(cell_text(cells[row]).strip() for cells in batch.columns.values()):
                continue
            elif label == DROPPED:
                tally.dropped += 1
            elif label == UNLABELLED and self._settings.skip_unlabelled:
                tally.unlabelled += 1
            else:
                tally.first_fault = tally.first_fault or _fault(batch, row, name, label == UNLABELLED)
                tally.skipped += 1
            tally.total += 1
        cells = batch.take(kept)
        return LabelledBatch(kind, kind.read(cells), [labels[row] for row in kept], cells, kept, len(batch))

    def _add_split_columns(self, rows: LabelledBatch, all_batches: Callable[[], Iterator[Batch]]) -> None:
        batch = rows.cells

        def column(role: str) -> str:
            name = named_column(batch, self._split[role], f"--{role}-column")
            batch.require_single_values(name, role)
            return name

        def cells(role: str) -> list[str]:
            if role not in self._split:
                return []
            # A column of whole numbers turns into floats wherever it has a gap.
            whole = [
                int(cell) if isinstance(cell, float) and cell.is_integer() else cell
                for cell in batch.columns[column(role)]
            ]
            return [cell_text(cell).strip() for cell in whole]

        rows.ids, rows.groups = cells("id"), cells("group")
        if "" in rows.ids:
            raise InputError(
                f"{batch.place(rows.ids.index(''))}: the id is empty. Fill it in, or leave out --id-column."
            )
        whole_column = (
            each.strings(named_column(each, self._split["time"], "--time-column")) for each in all_batches()
        )
        rows.times = self._times.seconds(cells("time"), batch, whole_column)
        if "weight" in self._split:
            [weights] = plain_numbers(batch, [column("weight")])
            rows.weights = [weight_in(weight, batch, row) for row, weight in enumerate(weights)]

    def _refuse_combinations(self, first_places: dict[str, str]) -> None:
        if self._settings.combined_labels or self._settings.multi_label:
            return
        if label := first_combination(first_places):
            raise InputError(
                f"{first_places[label]}: {label[:80]!r} is several labels{SEVERAL_LABELS_ADVICE}"
            )
        if label := first_extension(first_places):
            self.reading.warn(f"{label[:80]!r} counts as one label. If it is several, pass --multi-label.")

    def _account(self, source: str, tally: _Tally) -> None:
        total, skipped, warnings = tally.total, tally.skipped, self.reading.warnings
        if total == 0:
            raise InputError(f"{source} has no rows.")
        if total == tally.unlabelled + tally.dropped:
            cause = "that --label-map keeps" if tally.dropped else "yet. Label some, or check --label-column"
            raise InputError(f"None of the {total:,} rows of {source} has a label {cause}.")
        if skipped > MOST_SKIPPED * (total - tally.unlabelled):
            remedy = "Fill them in or remove them"
            if tally.first_fault.endswith("label is empty"):
                remedy = "Fill them in, or pass --skip-unlabelled"
                remedy += ". If no label applies to them, pass --keep-unlabelled" * bool(
                    self._settings.multi_label
                )
            raise InputError(
                f"{tally.first_fault}. {skipped:,} of {total:,} rows have no label or no text, and at most "
                f"{MOST_SKIPPED:.0%} may be skipped. {remedy}."
            )
        if skipped:
            warnings.append(
                f"Skipped {skipped:,} of {total:,} rows with no label or no text ({tally.first_fault})."
            )
        for rows, why in ((tally.unlabelled, "have no label yet"), (tally.dropped, "--label-map drops")):
            if rows:
                warnings.append(f"Left out the {rows:,} of {total:,} rows of {source} that {why}.")


def _fault(batch: Batch, row: int, label_column: str, lacks_label: bool) -> str:
    if not lacks_label:
        return f"{batch.place(row)}: the text is empty"
    cell = cell_text(batch.columns[label_column][row]).strip() if label_column in batch.columns else ""
    cause = f"{cell} counts as nothing, so " if cell in SPREADSHEET_ERRORS else ""
    return f"{batch.place(row)}: {cause}the label is empty"


def too_many_labels(source: str, found: str) -> InputError:
    return InputError(
        f"{source} has {found}. Was an id or a text taken for the label? Name the right column with "
        "--label-column."
    )
