"""From the annotations of a task in Label Studio to one row with its label, whatever the export's form."""

import itertools
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.formats.labelling.export import LABEL, Export, LabelCell, label_cell
from chunkwise.pipeline.data.formats.labelling.label_studio_cells import LABEL_STUDIO
from chunkwise.pipeline.data.formats.labelling.label_studio_tasks import OWN_TEXT
from chunkwise.pipeline.kinds.batches import (
    TEXT,
    Batch,
    Place,
    Record,
    RowCells,
    first_match,
    in_batches,
)


class Annotation(NamedTuple):
    chosen: dict[str, list[str]]  # by the control's name
    is_cancelled: bool = False
    is_ground_truth: bool = False


class Task(NamedTuple):
    place: Place
    cells: RowCells
    annotations: list[Annotation]


class Tasks(Export):
    tool = LABEL_STUDIO

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        self._control: str | None = None  # the one whose choices are the labels
        self._with_several: set[str] = set()  # the controls in which someone chose several labels
        self._name: str | None = (reading.needs_labels and reading.label_name()) or LABEL

    @abstractmethod
    def _tasks(self, batches: Iterable[Batch]) -> Iterator[Task]: ...

    def labelled(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        batches = iter(batches)
        first = next(batches)
        records = self._records(self._tasks(itertools.chain([first], batches)))
        for batch in in_batches(records, first.file, first.unit):
            yield replace(batch, is_test=first.is_test)

    def _records(self, tasks: Iterable[Task]) -> Iterator[Record]:
        for place, cells, annotations in tasks:
            if OWN_TEXT in cells and (own := cells.pop(OWN_TEXT)) is not None:
                cells[TEXT] = own
            if self._name:
                label, reason = self._outcome(annotations)
                if reason and self.reading.needs_labels:
                    self.left_out[reason] += 1
                    continue
                cells = self._with_label(cells, self._name, label)
            yield place, cells, sum(len(str(cell)) for cell in cells.values())

    def _with_label(self, cells: RowCells, name: str, label: LabelCell) -> RowCells:
        """A column that came with the task must not be taken for what was chosen, so it gives way."""
        if rival := first_match(list(cells), [name]):
            cells = {f"input_{each}" if each == rival else each: cell for each, cell in cells.items()}
        return cells | {name: label}

    def _outcome(self, annotations: list[Annotation]) -> tuple[LabelCell, str]:
        """Return the task's label, or else the reason to leave the task out."""
        done = [each for each in annotations if not each.is_cancelled]
        if annotations and not done:
            return None, "cancelled"
        counting = [each for each in done if each.is_ground_truth] or done
        answers = [tuple(sorted(each.chosen.get(self._control or "", []))) for each in counting]
        # To choose nothing is an answer only where several labels can be chosen.
        votes = Counter(each for each in answers if each or self._control in self._with_several).most_common(
            2
        )
        if len(votes) == 2 and votes[0][1] == votes[1][1]:
            return None, "on which the annotators are evenly split"
        return label_cell(list(votes[0][0])) if votes else None, ""

    def _refuse_several(self, file: str, controls: Iterable[str]) -> None:
        if self.reading.needs_labels:
            raise InputError(
                f"{file} has several sets of choices. Choose with --label-column one of: "
                f"{', '.join(map(repr, controls))}."
            )


def placed_rows(batch: Batch) -> Iterator[tuple[Place, RowCells]]:
    for place, *cells in zip(batch.places, *batch.columns.values(), strict=True):
        yield place, dict(zip(batch.columns, cells, strict=True))
