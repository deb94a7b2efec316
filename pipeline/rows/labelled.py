"""From a source to labelled rows, accounting for each row that is skipped."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.fetch.local_files import LocalSource
from chunkwise.pipeline.formats.context import Reading
from chunkwise.pipeline.formats.reading import read_batches
from chunkwise.pipeline.inputs.batches import Batch, cell_text
from chunkwise.pipeline.inputs.column_roles import named_column
from chunkwise.pipeline.inputs.kind import ColumnHint, Columns, InputKind
from chunkwise.pipeline.inputs.packed import Inputs
from chunkwise.pipeline.rows.cell_values import seconds_in, weight_in
from chunkwise.pipeline.rows.column_choice import choose_columns
from chunkwise.pipeline.rows.labels import MOST_LABELS, clean_label, first_combination
from chunkwise.pipeline.rows.settings import DataSettings

MOST_SKIPPED = 0.05


@dataclass
class LabelledBatch:
    kind: InputKind
    inputs: Inputs
    labels: list[str]
    cells: Batch  # these rows with all their columns
    kept: Sequence[int]  # their positions among the rows that were read
    rows_read: int
    ids: list[str] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)
    times: list[float] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)


class LabelledReader:
    """Reads the sources of one run. In each file it prefers the model's columns, or else the first file's."""

    def __init__(self, settings: DataSettings, columns: Columns | None = None) -> None:
        self.columns = columns
        self.reading = Reading(settings, list(columns.by_role().values()) if columns else [])
        self._settings = settings
        roles = {role: getattr(settings, f"{role}_column") for role in ("id", "group", "time", "weight")}
        self._split = {role: name for role, name in roles.items() if name}

    def read(self, source: LocalSource, prefer_test: bool = False) -> Iterator[LabelledBatch]:
        total, file = 0, ""
        skipped: list[tuple[int, str]] = []  # for each batch, the count and the first one's fault
        first_places: dict[str, str] = {}  # where each label first occurs
        for batch in read_batches(source, self.reading, prefer_test):
            if batch.file != file:
                file, (kind, label) = batch.file, self.find_columns(batch)
            rows, dropped = _labelled_rows(batch, kind, label)
            if dropped:
                missing = "text" if _labels(batch, label)[dropped[0]] else "label"
                skipped.append((len(dropped), f"{batch.place(dropped[0])}: the {missing} is empty"))
            if not first_places.keys() >= set(rows.labels):
                for row, each in enumerate(rows.labels):
                    if each not in first_places:
                        first_places[each] = rows.cells.place(row)
            if len(first_places) > MOST_LABELS:
                self._refuse_combinations(first_places)
                raise too_many_labels(source.name, f"over {MOST_LABELS:,} labels")
            total += len(rows.kept) + len(dropped)
            self._add_split_columns(rows)
            yield rows
        self._refuse_combinations(first_places)
        self._account(
            source.name, total, sum(count for count, _ in skipped), skipped[0][1] if skipped else ""
        )

    def find_columns(self, batch: Batch) -> tuple[InputKind, str]:
        """Return the input with the names that its columns have in this file, and the label's column."""
        settings = self._settings
        besides = [named_column(batch, name, f"--{role}-column") for role, name in self._split.items()]
        if self.columns:
            self.columns.kind.require(batch)
            hint = ColumnHint(settings.label_column, self.columns.label)
            return self.columns.kind.find_columns(batch, settings.text_column, hint, besides)
        kind, label = choose_columns(batch, self.reading, settings, besides)
        self.columns = kind.columns(label)
        self.reading.known_names = list(self.columns.by_role().values())
        return kind, label

    def _add_split_columns(self, rows: LabelledBatch) -> None:
        batch = rows.cells

        def cells(role: str) -> list[str]:
            if role not in self._split:
                return []
            name = named_column(batch, self._split[role], f"--{role}-column")
            batch.require_single_values(name, role)
            # A column of whole numbers turns into floats wherever it has a gap.
            whole = [
                int(cell) if isinstance(cell, float) and cell.is_integer() else cell
                for cell in batch.columns[name]
            ]
            return [cell_text(cell).strip() for cell in whole]

        rows.ids, rows.groups = cells("id"), cells("group")
        if "" in rows.ids:
            raise InputError(
                f"{batch.place(rows.ids.index(''))}: the id is empty. Fill it in, or leave out --id-column."
            )
        rows.times = [seconds_in(time, batch, row) for row, time in enumerate(cells("time"))]
        rows.weights = [weight_in(weight, batch, row) for row, weight in enumerate(cells("weight"))]

    def _refuse_combinations(self, first_places: dict[str, str]) -> None:
        if not self._settings.combined_labels and (label := first_combination(first_places)):
            raise InputError(
                f"{first_places[label]}: {label[:80]!r} is several labels, and a row has one. Keep one for "
                "each row, or pass --combined-labels to make each combination a label of its own."
            )

    def _account(self, source: str, total: int, skipped: int, first: str) -> None:
        if total == 0:
            raise InputError(f"{source} has no rows.")
        if skipped > MOST_SKIPPED * total:
            raise InputError(
                f"{first}. {skipped:,} of {total:,} rows have no label or no text, and at most "
                f"{MOST_SKIPPED:.0%} may be skipped. Fill them in or remove them."
            )
        if skipped:
            self.reading.warnings.append(
                f"Skipped {skipped:,} of {total:,} rows with no label or no text ({first})."
            )


def too_many_labels(source: str, found: str) -> InputError:
    return InputError(
        f"{source} has {found}. Was an id or a text taken for the label? Name the right column with "
        "--label-column."
    )


def _labelled_rows(batch: Batch, kind: InputKind, label_name: str) -> tuple[LabelledBatch, list[int]]:
    """Also return the rows that are skipped. Blank rows and repeated headers do not count as skipped."""
    unusable, labels = kind.rows_without_input(batch), _labels(batch, label_name)
    if not unusable and not {"", label_name} & set(labels):
        return LabelledBatch(kind, kind.read(batch), labels, batch, range(len(batch)), len(batch)), []
    unusable |= {row for row, label in enumerate(labels) if not label}
    headers = {row for row, label in enumerate(labels) if label == label_name and kind.is_header(batch, row)}
    kept = sorted(set(range(len(batch))) - unusable - headers)
    skipped = [
        row
        for row in sorted(unusable)
        if any(cell_text(cells[row]).strip() for cells in batch.columns.values())
    ]
    cells = batch.take(kept)
    return LabelledBatch(
        kind, kind.read(cells), [labels[row] for row in kept], cells, kept, len(batch)
    ), skipped


def _labels(batch: Batch, name: str) -> list[str]:
    if batch.packed and name == "Label":
        return batch.columns[name]
    batch.require_single_values(name, "label", longest_list=1)
    labels = [
        cell if type(cell) is str else cell_text(next(iter(cell), None) if isinstance(cell, list) else cell)
        for cell in batch.columns[name]
    ]
    cleaned = {label: clean_label(label) for label in set(labels)}
    return [cleaned[label] for label in labels]
