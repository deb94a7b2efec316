"""Label Studio's full JSON, in which each task has its `data` and its annotations."""

from collections.abc import Iterable, Iterator
from typing import Any

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.formats.labelling.label_studio import Annotation, Task, Tasks, placed_rows
from chunkwise.pipeline.data.formats.labelling.label_studio_cells import chosen_in
from chunkwise.pipeline.data.formats.labelling.label_studio_tasks import CONTROL
from chunkwise.pipeline.kinds.batches import (
    Batch,
    cell_text,
    first_match,
)
from chunkwise.pipeline.kinds.column_roles import LABEL_NAMES, TEXT_NAMES

_ANNOTATIONS = ("annotations", "completions")  # The second is the name before version 1.0.


class FullTasks(Tasks):
    @classmethod
    def matches(cls, first: Batch, is_json: bool, reading: Reading) -> bool:
        lists = [first.columns[name] for name in (*_ANNOTATIONS, "predictions") if name in first.columns]
        return (
            bool(lists)
            and set(map(type, first.columns.get("data", []))) == {dict}
            and not first_match(first.names, [*TEXT_NAMES, *LABEL_NAMES])
            and all("result" in each for cells in lists for cell in cells for each in _objects(cell))
        )

    def survey(self, batches: Iterable[Batch]) -> None:
        controls: dict[str, None] = {}
        filled: set[str] = set()
        file = ""
        for batch in batches:
            file = file or batch.file
            for _, cells, annotations in self._tasks([batch]):
                filled.update(name for name, cell in cells.items() if cell not in (None, "", []))
                for annotation in (each for each in annotations if not each.is_cancelled):
                    controls |= dict.fromkeys(annotation.chosen)
                    self._with_several |= {name for name, each in annotation.chosen.items() if each[1:]}
        self._choose(file, list(controls), list(filled))

    def _choose(self, file: str, controls: list[str], filled: list[str]) -> None:
        flag = self.reading.label_flag()
        self._control = first_match(controls, [self._name] if self.reading.label_name() else [])
        if self._control:
            return
        if (self._name or "").startswith(("data.", "meta.")):
            self._name = None
        elif flag and (first_match(filled, [flag]) or (controls and CONTROL not in controls)):
            choices = [*controls, *(f"data.{each}" for each in filled if first_match([each], [flag]))]
            raise InputError(
                f"{file} has no choices named {flag!r}. Give --label-column one of: "
                f"{', '.join(map(repr, choices))}."
            )
        elif controls[1:] and CONTROL not in controls:
            self._refuse_several(file, controls)
        else:
            self._control = first_match(controls, [CONTROL, *controls])

    def _tasks(self, batches: Iterable[Batch]) -> Iterator[Task]:
        expected = self.reading.expected_names()
        for batch in batches:
            # The task's other fields, such as its predictions, are kept only if a flag names them.
            kept = [name for name in batch.names if name == "id" or first_match([name], expected)]
            for place, row in placed_rows(batch):
                data = row["data"] if isinstance(row["data"], dict) else {}
                found = (each for name in _ANNOTATIONS for each in _objects(row.get(name)))
                cells = {name: row[name] for name in kept if name != "data"} | data
                yield Task(place, cells, list(map(_annotation, found)))


def _objects(cell: Any) -> list[dict[str, Any]]:
    return [each for each in cell if isinstance(each, dict)] if isinstance(cell, list) else []


def _annotation(found: dict[str, Any]) -> Annotation:
    values = {
        cell_text(each.get("from_name")): chosen_in(each.get("value"))
        for each in _objects(found.get("result"))
    }
    return Annotation(
        {name: labels for name, labels in values.items() if labels is not None},
        bool(found.get("was_cancelled") or found.get("skipped")),
        bool(found.get("ground_truth")),
    )
