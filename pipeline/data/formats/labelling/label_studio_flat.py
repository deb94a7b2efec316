"""Label Studio's JSON-MIN, CSV and TSV. They have a line for each annotation, and do not say which of
its columns were chosen and which came with the task."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.formats.labelling.export import LabelCell
from chunkwise.pipeline.data.formats.labelling.label_studio import Annotation, Task, Tasks, placed_rows
from chunkwise.pipeline.data.formats.labelling.label_studio_cells import chosen_in, has_choices
from chunkwise.pipeline.data.formats.labelling.label_studio_tasks import CONTROL
from chunkwise.pipeline.kinds.batches import (
    Batch,
    RowCells,
    cell_text,
    first_match,
)
from chunkwise.pipeline.kinds.column_contents import is_prose
from chunkwise.pipeline.kinds.column_roles import LABEL_NAMES, TEXT_NAMES, named_column

_BOOKKEEPING = {"annotation_id", "annotator", "created_at", "updated_at", "lead_time"}


class FlatTasks(Tasks):
    @classmethod
    def matches(cls, first: Batch, is_json: bool, reading: Reading) -> bool:
        found = _BOOKKEEPING & first.columns.keys()
        return len(found) >= 3 and "annotator" in found and bool(found & {"annotation_id", "lead_time"})

    def survey(self, batches: Iterable[Batch]) -> None:
        for batch in batches:
            if not self._control and any(_is_annotated(row) for _, row in placed_rows(batch)):
                self._choose(batch)
            if any((chosen_in(cell) or [])[1:] for cell in batch.columns.get(self._control or "", [])):
                self._with_several.add(self._control or "")

    def _choose(self, batch: Batch) -> None:
        flag = self.reading.label_flag()
        named = first_match(batch.names, [flag])
        if CONTROL in batch.columns and not (named and any(batch.strings(named))):
            self._control = CONTROL
        elif flag:
            self._control = self._name = named_column(batch, flag, "--label-column")
            if CONTROL in batch.columns and self._control != CONTROL:
                self.reading.warn(f"{batch.file}: the label is read from {self._control!r}, not {CONTROL!r}.")
        else:
            self._control = self._guess(batch)

    def _guess(self, batch: Batch) -> str | None:
        besides = {"id", "agreement", *_BOOKKEEPING, first_match(batch.names, TEXT_NAMES)}
        filled = {name: cells for name in batch.names if (cells := list(filter(None, batch.strings(name))))}
        marked = [name for name in filled if has_choices(filled[name]) or first_match([name], LABEL_NAMES)]
        free = [
            name for name in filled if name not in besides and (name in marked or not is_prose(filled[name]))
        ]
        # What a task holds before anyone has seen it came with the task, unless a control shares its name.
        pending = [row for _, row in placed_rows(batch) if not _is_annotated(row)]
        possible = [name for name in free if not any(cell_text(row[name]) for row in pending)] or free
        if usual := first_match(possible, [self.reading.label_name()]):
            return usual
        likely = [name for name in possible if name in marked] or possible
        if likely[1:]:
            self._refuse_several(batch.file, likely)
            return None
        rivals = [
            name for name in possible if name not in likely and 1 < len(set(filled[name])) <= len(batch) / 2
        ]
        if rivals and self.reading.needs_labels:
            self.reading.warn(
                f"{batch.file}: the label is read from {likely[0]!r}. If the annotators chose "
                f"{rivals[0]!r} instead, pass --label-column {rivals[0]!r}."
            )
        return next(iter(likely), None)

    def _tasks(self, batches: Iterable[Batch]) -> Iterator[Task]:
        rows = itertools.chain.from_iterable(map(placed_rows, batches))
        for _, group in itertools.groupby(rows, lambda row: self._identity(row[1])):
            lines = list(group)
            chosen = [_flat_choices(row.get(self._control or "")) for _, row in lines if _is_annotated(row)]
            yield Task(*lines[0], [Annotation({self._control or "": each}) for each in chosen])

    def _identity(self, row: RowCells) -> object:
        """The id alone is not enough: in CSV, it may be a column that came with the task, and may repeat."""
        if not (self.reading.needs_labels and cell_text(row.get("id"))):
            return object()
        own = [name for name in row if name != self._control and name not in _BOOKKEEPING]
        text = first_match(own, TEXT_NAMES) or max(own, key=lambda name: len(cell_text(row[name])))
        return row["id"], row[text]

    def _with_label(self, cells: RowCells, name: str, label: LabelCell) -> RowCells:
        """The label takes the place of its control, so that a flag can still give a column's number."""
        if self._control not in cells:
            return super()._with_label(cells, name, label)
        rival = first_match([each for each in cells if each != self._control], [name])
        names = {rival: f"input_{rival}", self._control: name}
        return {names.get(each, each): cell for each, cell in cells.items()} | {name: label}


def _is_annotated(row: RowCells) -> bool:
    return any(cell_text(row.get(name)) for name in ("annotation_id", "annotator"))


def _flat_choices(cell: Any) -> list[str]:
    if (chosen := chosen_in(cell)) is not None:
        return chosen
    return list(filter(None, map(cell_text, cell if isinstance(cell, list) else [cell])))
