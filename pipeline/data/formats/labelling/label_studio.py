"""Label Studio's exports, in which the annotations of a task become one row with its label."""

import itertools
import json
import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.formats.context import Reading, Vote
from chunkwise.pipeline.data.formats.labelling.export import LABEL, Export, LabelCell, label_cell, with_label
from chunkwise.pipeline.data.formats.labelling.label_studio_tasks import CONTROL, OWN_TEXT
from chunkwise.pipeline.kinds.batches import (
    TEXT,
    Batch,
    Place,
    Record,
    RowCells,
    cell_text,
    first_match,
    in_batches,
)
from chunkwise.pipeline.kinds.column_contents import is_prose
from chunkwise.pipeline.kinds.column_roles import LABEL_NAMES, TEXT_NAMES, named_column

_ANNOTATIONS = ("annotations", "completions")  # The second is the name before version 1.0.
_BOOKKEEPING = {"annotation_id", "annotator", "created_at", "updated_at", "lead_time"}
_WRITTEN = re.compile(r'\s*\[?\s*\{\s*"(choices|taxonomy)"')


class Annotation(NamedTuple):
    chosen: dict[str, list[str]]  # by the control's name
    annotator: str
    is_cancelled: bool = False
    is_ground_truth: bool = False


class Task(NamedTuple):
    place: Place
    cells: RowCells
    annotations: list[Annotation]


class Tasks(Export):
    tool = "Label Studio"
    has_annotators = True
    is_flat = False  # If True, the control is a column among the task's own.

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        self._control = ""  # the one whose choices are the labels, once it is known
        self._with_several: set[str] = set()  # the controls in which someone chose several labels
        self._name: str | None = (reading.needs_labels and reading.label_name()) or LABEL

    @abstractmethod
    def _tasks(self, batches: Iterable[Batch]) -> Iterator[Task]: ...

    def labelled(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        batches = iter(batches)
        first = next(batches)
        records = self._records(self._tasks(itertools.chain([first], batches)), first)
        for batch in in_batches(records, first.file, first.unit):
            yield replace(batch, is_test=first.is_test)

    def _records(self, tasks: Iterable[Task], first: Batch) -> Iterator[Record]:
        for place, cells, annotations in tasks:
            if (own := cells.pop(OWN_TEXT, None)) is not None:
                cells[TEXT] = own
            if self._name:
                if self.reading.votes is not None:
                    self.reading.votes += self._votes(
                        replace(first, places=[place]).place(0), cells, annotations
                    )
                label, reason = self._outcome(annotations)
                if reason and self.reading.needs_labels:
                    self.left_out[reason] += 1
                    continue
                cells = self._with_label(cells, self._name, label)
            yield place, cells, sum(len(str(cell)) for cell in cells.values())

    def _votes(self, place: str, cells: RowCells, annotations: list[Annotation]) -> Iterator[Vote]:
        task, text = object(), cell_text(cells.get(_text_name(cells)))
        for number, each in enumerate(annotations, 1):
            if not each.is_cancelled and (answer := self._answer(each)) is not None:
                yield Vote(task, place, text, each.annotator or f"unnamed {number}", answer)

    def _answer(self, annotation: Annotation) -> tuple[str, ...] | None:
        """To choose nothing is an answer only where several labels can be chosen."""
        chosen = tuple(sorted(annotation.chosen.get(self._control, [])))
        return chosen if chosen or self._control in self._with_several else None

    def _with_label(self, cells: RowCells, name: str, label: LabelCell) -> RowCells:
        """A column that came with the task must not be taken for what was chosen, so it gives way. The label
        takes the place of its control, so that a flag can still give a column's number."""
        control = self._control if self.is_flat else None
        rival = first_match([each for each in cells if each != control], [name])
        names = {rival: f"input_{rival}", control: name}
        return {names.get(each, each): cell for each, cell in cells.items()} | {name: label}

    def _outcome(self, annotations: list[Annotation]) -> tuple[LabelCell, str]:
        """Return the task's label, or else the reason to leave the task out."""
        done = [each for each in annotations if not each.is_cancelled]
        if annotations and not done:
            return None, "cancelled"
        counting = [each for each in done if each.is_ground_truth] or done
        votes = Counter(each for each in map(self._answer, counting) if each is not None).most_common(2)
        if len(votes) == 2 and votes[0][1] == votes[1][1]:
            return None, "on which the annotators are evenly split"
        return label_cell(list(votes[0][0])) if votes else None, ""

    def _refuse_several(self, file: str, controls: Iterable[str]) -> None:
        if self.reading.needs_labels:
            shown = ", ".join(map(repr, controls))
            raise InputError(
                f"{file} has several sets of choices. Choose with --label-column one of: {shown}."
            )


class FullTasks(Tasks):
    """The full JSON, in which each task has its `data` and its annotations."""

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
        if self.reading.label_name() and (named := first_match(controls, [self._name])):
            self._control = named
        elif (self._name or "").startswith(("data.", "meta.")):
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
            self._control = first_match(controls, [CONTROL, *controls]) or ""

    def _tasks(self, batches: Iterable[Batch]) -> Iterator[Task]:
        expected = self.reading.expected_names()
        for batch in batches:
            # The task's other fields, such as its predictions, are kept only if a flag names them.
            kept = [name for name in batch.names if name == "id" or first_match([name], expected)]
            for place, row in _placed_rows(batch):
                data = row["data"] if isinstance(row["data"], dict) else {}
                found = (each for name in _ANNOTATIONS for each in _objects(row.get(name)))
                cells = {name: row[name] for name in kept if name != "data"} | data
                yield Task(place, cells, list(map(_annotation, found)))


def _objects(cell: Any) -> list[dict[str, Any]]:
    return [each for each in cell if isinstance(each, dict)] if isinstance(cell, list) else []


def _annotation(found: dict[str, Any]) -> Annotation:
    values = {
        cell_text(each.get("from_name")): _chosen_in(each.get("value"))
        for each in _objects(found.get("result"))
    }
    who = found.get("completed_by")
    return Annotation(
        {name: labels for name, labels in values.items() if labels is not None},
        cell_text((who.get("email") or who.get("id")) if isinstance(who, dict) else who),
        bool(found.get("was_cancelled") or found.get("skipped")),
        bool(found.get("ground_truth")),
    )


class FlatTasks(Tasks):
    """JSON-MIN, CSV and TSV. They have a line for each annotation, and do not say which of its columns were
    chosen and which came with the task."""

    is_flat = True

    @classmethod
    def matches(cls, first: Batch, is_json: bool, reading: Reading) -> bool:
        found = _BOOKKEEPING & first.columns.keys()
        return len(found) >= 3 and "annotator" in found and bool(found & {"annotation_id", "lead_time"})

    def survey(self, batches: Iterable[Batch]) -> None:
        for batch in batches:
            if not self._control and any(_is_annotated(row) for _, row in _placed_rows(batch)):
                self._choose(batch)
            if any((_chosen_in(cell) or [])[1:] for cell in batch.columns.get(self._control, [])):
                self._with_several.add(self._control)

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

    def _guess(self, batch: Batch) -> str:
        besides = {"id", "agreement", *_BOOKKEEPING, first_match(batch.names, TEXT_NAMES)}
        filled = {name: cells for name in batch.names if (cells := list(filter(None, batch.strings(name))))}
        marked = [name for name in filled if _has_choices(filled[name]) or first_match([name], LABEL_NAMES)]
        free = [
            name for name in filled if name not in besides and (name in marked or not is_prose(filled[name]))
        ]
        # What a task holds before anyone has seen it came with the task, unless a control shares its name.
        pending = [row for _, row in _placed_rows(batch) if not _is_annotated(row)]
        possible = [name for name in free if not any(cell_text(row[name]) for row in pending)] or free
        if usual := first_match(possible, [self.reading.label_name()]):
            return usual
        likely = [name for name in possible if name in marked] or possible
        if likely[1:]:
            self._refuse_several(batch.file, likely)
            return ""
        rivals = [
            name for name in possible if name not in likely and 1 < len(set(filled[name])) <= len(batch) / 2
        ]
        if rivals and self.reading.needs_labels:
            self.reading.warn(
                f"{batch.file}: the label is read from {likely[0]!r}. If the annotators chose "
                f"{rivals[0]!r} instead, pass --label-column {rivals[0]!r}."
            )
        return next(iter(likely), "")

    def _tasks(self, batches: Iterable[Batch]) -> Iterator[Task]:
        rows = itertools.chain.from_iterable(map(_placed_rows, batches))
        for _, group in itertools.groupby(rows, lambda row: self._identity(row[1])):
            lines = list(group)
            annotations = [
                Annotation(
                    {self._control: _flat_choices(row.get(self._control))}, cell_text(row.get("annotator"))
                )
                for _, row in lines
                if _is_annotated(row)
            ]
            yield Task(*lines[0], annotations)

    def _identity(self, row: RowCells) -> object:
        """The id alone is not enough: in CSV, it may be a column that came with the task, and may repeat."""
        if not (self.reading.needs_labels and cell_text(row.get("id"))):
            return object()
        return row["id"], row[_text_name({name: row[name] for name in row if name != self._control})]


def _text_name(cells: RowCells) -> str:
    own = [name for name in cells if name not in _BOOKKEEPING]
    return first_match(own, TEXT_NAMES) or max(own, key=lambda name: len(cell_text(cells[name])), default="")


def _is_annotated(row: RowCells) -> bool:
    return any(cell_text(row.get(name)) for name in ("annotation_id", "annotator"))


def _flat_choices(cell: Any) -> list[str]:
    if (chosen := _chosen_in(cell)) is not None:
        return chosen
    return list(filter(None, map(cell_text, cell if isinstance(cell, list) else [cell])))


def _placed_rows(batch: Batch) -> Iterator[tuple[Place, RowCells]]:
    for place, *cells in zip(batch.places, *batch.columns.values(), strict=True):
        yield place, dict(zip(batch.columns, cells, strict=True))


def _chosen_in(value: Any) -> list[str] | None:
    """Return the labels in a value such as `{"choices": ["billing"]}`, or None if it is something else."""
    if isinstance(value, str) and _WRITTEN.match(value):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    # With further keys, such as `start`, the choice is about a part of the text.
    if not isinstance(value, dict) or not value.keys() <= {"choices", "taxonomy"}:
        return None
    if not isinstance(chosen := value.get("choices", value.get("taxonomy")), list):
        return None
    # A nested choice is named by its whole path, because two branches may end in the same word.
    paths = (each if isinstance(each, list) else [each] for each in chosen)
    return list(dict.fromkeys(" / ".join(map(cell_text, path)) for path in paths))


def _has_choices(cells: list[Any]) -> bool:
    try:
        # Labels repeat, and most have no brace, so this spares a large file nearly all of the work.
        cells = [cell for cell in set(cells) if isinstance(cell, str) and "{" in cell]
    except TypeError:
        cells = [cell for cell in cells if cell]
    return any(_chosen_in(cell) is not None for cell in cells)


def with_plain_choices(batches: Iterable[Batch], reading: Reading) -> Iterator[Batch]:
    """Read choices in any table, because people delete the columns that show where it came from."""
    for batch in batches:
        if batch.kind == TEXT and reading.needs_labels and not batch.packed:
            label = first_match(batch.names, [reading.label_name(), *LABEL_NAMES])
            for name in [label] if label else batch.names:
                if _has_choices(cells := batch.columns[name]):
                    reading.note(batch.file, format=Tasks.tool)
                    batch = with_label(batch, name, list(map(_plain_choice, cells)), [])
        yield batch


def _plain_choice(cell: Any) -> Any:
    chosen = _chosen_in(cell)
    return cell if chosen is None else label_cell(chosen)
