"""From a source to labelled rows, accounting for each row that is skipped."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime

from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.settings import DataSettings
from chunkwise.pipeline.sources.batches import Batch, cell_text
from chunkwise.pipeline.sources.columns import (
    Wanted,
    inputs_of,
    named_column,
    prose_columns,
    text_and_label_columns,
    wrong_kind,
)
from chunkwise.pipeline.sources.context import Reading
from chunkwise.pipeline.sources.inputs import IMAGE, Input
from chunkwise.pipeline.sources.labels import MOST_LABELS, clean_label, first_combination
from chunkwise.pipeline.sources.reading import LocalSource, read_batches

MOST_SKIPPED = 0.05
_MILLISECONDS_FROM = 1e11  # as seconds, this is past the year 5000


@dataclass
class LabelledBatch:
    inputs: list[Input]
    labels: list[str]
    source: Batch
    kept: list[int]  # their rows in `source`
    ids: list[str] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)
    times: list[float] = field(default_factory=list)

    @property
    def is_test(self) -> bool:
        return self.source.is_test


class LabelledReader:
    """Reads the sources of one run. The columns of a model, or of the first file, are preferred later."""

    def __init__(self, settings: DataSettings, columns: dict[str, str] | None = None) -> None:
        self.columns = dict(columns or {})  # `label`, and `text` or `image`
        self.reading = Reading(settings, list(self.columns.values()))
        self._settings = settings
        roles = {"id": settings.id_column, "group": settings.group_column, "time": settings.time_column}
        self._split = {role: name for role, name in roles.items() if name}

    def read(self, source: LocalSource, prefer_test: bool = False) -> Iterator[LabelledBatch]:
        total, skipped, first_skipped = 0, 0, ""
        first_places: dict[str, str] = {}  # of each label
        file, label_name = "", ""
        text_names: list[str] = []
        for batch in read_batches(source, self.reading, prefer_test):
            if batch.file != file:
                file, (text_names, label_name) = batch.file, self.choose_columns(batch)
            for name in text_names:
                _require_single(batch, name, "text")
            texts, labels = inputs_of(batch, text_names), _labels(batch, label_name)
            header = "\n\n".join(text_names)
            kept = []
            for row, (text, label) in enumerate(zip(texts, labels, strict=True)):
                has_text = bool(text) and not text.isspace()
                if has_text and label:
                    if label == label_name and text in (header, f"\ufeff{header}"):
                        continue  # the header again, where exports were joined end to end
                    kept.append(row)
                    if label not in first_places:
                        first_places[label] = batch.place(row)
                elif any(cell_text(cells[row]).strip() for cells in batch.columns.values()):
                    skipped += 1
                    missing = "label" if has_text else "text"
                    first_skipped = first_skipped or f"{batch.place(row)}: the {missing} is empty"
            if len(first_places) > MOST_LABELS:
                self._refuse_combinations(first_places)
                raise too_many_labels(source.name, f"over {MOST_LABELS:,} labels")
            total += len(kept)
            rows = LabelledBatch([texts[row] for row in kept], [labels[row] for row in kept], batch, kept)
            self._add_split_columns(rows)
            yield rows
        self._refuse_combinations(first_places)
        self._account(source.name, total + skipped, skipped, first_skipped)

    def choose_columns(self, batch: Batch) -> tuple[list[str], str]:
        besides = [named_column(batch, name, f"--{role}-column") for role, name in self._split.items()]
        if self.columns and batch.kind not in self.columns:
            raise wrong_kind(batch, self.columns)
        if batch.kind == IMAGE:
            self.columns = {IMAGE: IMAGE, "label": "label"}
            return [IMAGE], "label"
        text = Wanted(self._settings.text_column, self.columns.get("text"))
        label = Wanted(self._settings.label_column, self.columns.get("label"))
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
            rows.times = [_seconds(time, batch, row) for time, row in zip(cells("time"), kept, strict=True)]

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


def _labels(batch: Batch, name: str) -> list[str]:
    _require_single(batch, name, "label", longest_list=1)
    cells = [(cell[0] if cell else None) if isinstance(cell, list) else cell for cell in batch.columns[name]]
    labels = list(map(cell_text, cells))
    cleaned = {label: clean_label(label) for label in set(labels)}
    return [cleaned[label] for label in labels]


def _require_single(batch: Batch, name: str, role: str, longest_list: int = -1) -> None:
    for row, cell in enumerate(batch.columns[name]):
        if isinstance(cell, list | dict) and (isinstance(cell, dict) or len(cell) > longest_list):
            raise InputError(
                f"{batch.place(row)}: {name!r} holds several values, and a row has one {role}. Keep one for "
                f"each row, or check --{role}-column."
            )


def _seconds(time: str, batch: Batch, row: int) -> float:
    """Seconds since 1970. A time without a zone is taken as UTC, so that no machine's zone matters."""
    try:
        moment = datetime.fromisoformat(time) if "-" in time[1:] or len(time) == 8 else None
    except ValueError:
        moment = None
    if moment:
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    try:
        number = float(time)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(
            f"{batch.place(row)}: the time {time[:40]!r} is not understood. Write it as 2025-03-31, "
            "2025-03-31T14:05:00Z or seconds since 1970."
        )
    return number / 1000 if number >= _MILLISECONDS_FROM else number
