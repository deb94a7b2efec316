"""From a source to labelled rows, accounting for each row that is skipped."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.fetch.local_files import LocalSource
from chunkwise.pipeline.formats.context import Reading
from chunkwise.pipeline.formats.reading import read_batches
from chunkwise.pipeline.inputs.batches import Batch, cell_text
from chunkwise.pipeline.inputs.column_roles import (
    ColumnHint,
    inputs_of,
    named_column,
    named_label,
    prose_columns,
    require_kind,
    text_and_label_columns,
)
from chunkwise.pipeline.inputs.kind import IMAGE, TABLE, Input, Inputs, input_kind
from chunkwise.pipeline.inputs.table import Fields
from chunkwise.pipeline.rows.cell_values import seconds_in, weight_in
from chunkwise.pipeline.rows.field_choice import choose_fields
from chunkwise.pipeline.rows.labels import MOST_LABELS, clean_label, first_combination
from chunkwise.pipeline.settings import DataSettings

MOST_SKIPPED = 0.05


@dataclass
class LabelledBatch:
    inputs: list[Input] | Inputs  # the latter for a table's packed rows
    labels: list[str]
    source: Batch
    kept: Sequence[int]  # their rows in `source`
    fields: Fields | None = None
    ids: list[str] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)
    times: list[float] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)

    @property
    def is_test(self) -> bool:
        return self.source.is_test


class LabelledReader:
    """Reads the sources of one run. The columns of a model, or of the first file, are preferred later."""

    def __init__(self, settings: DataSettings, columns: dict[str, str] | None = None) -> None:
        self.columns = dict(columns or {})  # their names, by role
        self.reading = Reading(settings, list(self.columns.values()))
        self._settings = settings
        roles = {role: getattr(settings, f"{role}_column") for role in ("id", "group", "time", "weight")}
        self._split = {role: name for role, name in roles.items() if name}

    def read(self, source: LocalSource, prefer_test: bool = False) -> Iterator[LabelledBatch]:
        total, file = 0, ""
        skipped: list[tuple[int, str]] = []  # of each batch: how many, and what is wrong with the first
        first_places: dict[str, str] = {}  # of each label
        for batch in read_batches(source, self.reading, prefer_test):
            if batch.file != file:
                file, (names, label) = batch.file, self.choose_columns(batch)
            if isinstance(names, Fields):
                rows, dropped = _table_rows(batch, names, label)
            else:
                rows, dropped = _text_rows(batch, names, label)
            if dropped:
                missing = "text" if _labels(batch, label)[dropped[0]] else "label"
                skipped.append((len(dropped), f"{batch.place(dropped[0])}: the {missing} is empty"))
            if not first_places.keys() >= set(rows.labels):
                for row, each in zip(rows.kept, rows.labels, strict=True):
                    if each not in first_places:
                        first_places[each] = batch.place(row)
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

    def choose_columns(self, batch: Batch) -> tuple[list[str] | Fields, str]:
        """Those of the input, and the label's."""
        besides = [named_column(batch, name, f"--{role}-column") for role, name in self._split.items()]
        kind = self.columns and input_kind(self.columns)
        if kind:
            require_kind(batch, self.columns)
        if batch.kind == IMAGE:
            self.columns = {IMAGE: IMAGE, "label": "label"}
            return [IMAGE], "label"
        label = ColumnHint(self._settings.label_column, self.columns.get("label"))
        if kind == TABLE:
            return Fields.of(self.columns), named_label(batch, label, besides) or named_column(
                batch, self.columns["label"], "--label-column"
            )
        if not kind and (table := choose_fields(batch, self._settings, besides)):
            self.columns = table[0].columns() | {"label": table[1]}
            self.reading.known_names = list(self.columns.values())
            return table
        text = ColumnHint(self._settings.text_column, self.columns.get("text"))
        text_names, label_name = text_and_label_columns(batch, text, label, besides)
        if not any(text) and (unused := prose_columns(batch, [*besides, *text_names, label_name, "file"])):
            both = ",".join(name for name in batch.names if name in (unused[0], *text_names))
            self.reading.warn(
                f"The column {unused[0]!r} holds text too. To use it, pass --text-column {both!r}."
            )
        self.columns = {"text": ",".join(text_names), "label": label_name} | self.columns
        self.reading.known_names = list(self.columns.values())
        return text_names, label_name

    def _add_split_columns(self, rows: LabelledBatch) -> None:
        batch, kept = rows.source, rows.kept

        def cells(role: str) -> list[str]:
            name = named_column(batch, self._split[role], f"--{role}-column")
            _require_single(batch, name, role)
            column = batch.columns[name]
            # A column of whole numbers turns into floats wherever it has a gap.
            whole = [int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in column]
            return [cell_text(whole[row]).strip() for row in kept]

        if "id" in self._split:
            rows.ids = cells("id")
            if "" in rows.ids:
                place = batch.place(kept[rows.ids.index("")])
                raise InputError(f"{place}: the id is empty. Fill it in, or leave out --id-column.")
        if "group" in self._split:
            rows.groups = cells("group")
        if "time" in self._split:
            rows.times = [seconds_in(time, batch, row) for time, row in zip(cells("time"), kept, strict=True)]
        if "weight" in self._split:
            rows.weights = [
                weight_in(cell, batch, row) for cell, row in zip(cells("weight"), kept, strict=True)
            ]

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


def _text_rows(batch: Batch, names: list[str], label_name: str) -> tuple[LabelledBatch, list[int]]:
    """Also the rows that are skipped."""
    for name in names:
        _require_single(batch, name, "text")
    texts, labels, header = inputs_of(batch, names), _labels(batch, label_name), "\n\n".join(names)
    kept, dropped = [], []
    for row, (text, label) in enumerate(zip(texts, labels, strict=True)):
        if not (text and label) or text.isspace():
            dropped.append(row)
        elif label != label_name or text not in (header, f"\ufeff{header}"):  # exports joined end to end
            kept.append(row)
    rows = LabelledBatch([texts[row] for row in kept], [labels[row] for row in kept], batch, kept)
    return rows, _not_blank(batch, dropped)


def _table_rows(batch: Batch, fields: Fields, label_name: str) -> tuple[LabelledBatch, list[int]]:
    """A row whose fields are all empty is kept, as that too says something."""
    labels = _labels(batch, label_name)
    if not {"", label_name} & set(labels):
        return LabelledBatch(fields.pack(batch), labels, batch, range(len(batch)), fields), []
    headers = [all(cells[row] == name for name, cells in batch.columns.items()) for row in range(len(batch))]
    kept = [row for row, label in enumerate(labels) if label and not headers[row]]
    rows = LabelledBatch(fields.pack(batch.take(kept)), [labels[row] for row in kept], batch, kept, fields)
    return rows, _not_blank(batch, [row for row, label in enumerate(labels) if not label])


def _not_blank(batch: Batch, rows: list[int]) -> list[int]:
    return [row for row in rows if any(cell_text(cells[row]).strip() for cells in batch.columns.values())]


def _labels(batch: Batch, name: str) -> list[str]:
    if batch.packed and name == "Label":
        return batch.columns[name]
    _require_single(batch, name, "label", longest_list=1)
    labels = [
        cell if type(cell) is str else cell_text(next(iter(cell), None) if isinstance(cell, list) else cell)
        for cell in batch.columns[name]
    ]
    cleaned = {label: clean_label(label) for label in set(labels)}
    return [cleaned[label] for label in labels]


def _require_single(batch: Batch, name: str, role: str, longest_list: int = -1) -> None:
    if set(map(type, batch.columns[name])) == {str}:
        return
    for row, cell in enumerate(batch.columns[name]):
        if isinstance(cell, list | dict) and (isinstance(cell, dict) or len(cell) > longest_list):
            raise InputError(
                f"{batch.place(row)}: {name!r} holds several values, and a row has one {role}. Keep one for "
                f"each row, or check --{role}-column."
            )
