"""From batches of records to labelled rows, accounting for each row that is skipped."""

import logging
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime

from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.sources.batches import Batch
from chunkwise.pipeline.sources.columns import Wanted, named_column, text_and_label_columns
from chunkwise.pipeline.sources.labels import clean_label
from chunkwise.pipeline.sources.split import SplitColumns

log = logging.getLogger(__name__)

MOST_SKIPPED = 0.05
_MILLISECONDS_FROM = 1e11  # as seconds, this is past the year 5000


@dataclass
class LabelledBatch:
    texts: list[str]
    labels: list[str]
    is_test: bool
    ids: list[str] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)
    times: list[float] = field(default_factory=list)


class LabelledReader:
    """Reads the sources of one run. The columns chosen for the first file are preferred in later ones."""

    def __init__(self, text: Wanted, label: Wanted, split: SplitColumns | None = None) -> None:
        self.text, self.label = text, label
        self.warnings: list[str] = []
        self._split = split or SplitColumns()

    def read(self, batches: Iterable[Batch], source: str) -> Iterator[LabelledBatch]:
        total, skipped, first_skipped = 0, 0, ""
        file, text_name, label_name = "", "", ""
        for batch in batches:
            if batch.file != file:
                file, (text_name, label_name) = batch.file, self.choose_columns(batch)
            texts, labels = _scalars(batch, text_name, "text"), _scalars(batch, label_name, "label")
            kept = []
            for row, (text, label) in enumerate(zip(texts, labels, strict=True)):
                has_text, has_label = bool(text) and not text.isspace(), bool(label.strip())
                if text == text_name and label == label_name:
                    continue  # the header again, where exports were joined end to end
                if has_text and has_label:
                    kept.append(row)
                elif any(str(cell).strip() for cell in batch.records[row].cells.values()):
                    skipped += 1
                    missing = "label" if has_text else "text"
                    first_skipped = first_skipped or f"{batch.place(row)}: the {missing} is empty"
            total += len(kept)
            cleaned = {label: clean_label(label) for label in set(labels)}
            rows = LabelledBatch(
                [texts[row] for row in kept], [cleaned[labels[row]] for row in kept], batch.is_test
            )
            self._add_split_columns(rows, batch, kept)
            yield rows
        self._account(source, total + skipped, skipped, first_skipped)

    def choose_columns(self, batch: Batch) -> tuple[str, str]:
        besides = [
            named_column(batch, name, f"--{role}-column") for role, name in vars(self._split).items() if name
        ]
        text, label = text_and_label_columns(batch, self.text, self.label, besides)
        self.text = self.text._replace(usual=self.text.usual or text)
        self.label = self.label._replace(usual=self.label.usual or label)
        return text, label

    def _add_split_columns(self, rows: LabelledBatch, batch: Batch, kept: list[int]) -> None:
        def cells(name: str, role: str) -> list[str]:
            column = _scalars(batch, named_column(batch, name, f"--{role}-column"), role)
            return [column[row].strip() for row in kept]

        if self._split.id:
            rows.ids = cells(self._split.id, "id")
            if "" in rows.ids:
                place = batch.place(kept[rows.ids.index("")])
                raise InputError(f"{place}: the id is empty. Fill it in, or leave out --id-column.")
        if self._split.group:
            rows.groups = cells(self._split.group, "group")
        if self._split.time:
            times = zip(cells(self._split.time, "time"), kept, strict=True)
            rows.times = [_seconds(time, batch, row) for time, row in times]

    def _account(self, source: str, total: int, skipped: int, first: str) -> None:
        if total == 0:
            raise InputError(f"{source} has no rows.")
        if skipped > MOST_SKIPPED * total:
            raise InputError(
                f"{first}. {skipped:,} of {total:,} rows have no label or no text, and at most "
                f"{MOST_SKIPPED:.0%} may be skipped. Fill them in or remove them."
            )
        if skipped:
            self.warnings.append(f"Skipped {skipped:,} of {total:,} rows with no label or no text ({first}).")


def _scalars(batch: Batch, name: str, role: str) -> list[str]:
    cells = batch.column(name)
    for row, cell in enumerate(cells):
        if not isinstance(cell, str):
            raise InputError(f"{batch.place(row)}: {name!r} holds several values, and a row has one {role}.")
    return cells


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
