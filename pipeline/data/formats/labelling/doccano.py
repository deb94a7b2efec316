"""doccano's exports. Today's are ordinary tables, but earlier versions named their columns otherwise."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.formats.labelling.export import LABEL, Export, LabelCell, with_label
from chunkwise.pipeline.kinds.batches import TEXT, Batch, cell_text, first_match


class Doccano(Export):
    tool = "doccano"

    @classmethod
    def matches(cls, first: Batch, is_json: bool, reading: Reading) -> bool:
        columns = first.columns
        if "id" not in columns or not (TEXT in columns or set(map(type, columns.get("data", []))) == {str}):
            return False
        has_lists = TEXT not in columns and set(map(type, columns.get(LABEL, []))) == {list}
        return has_lists or "annotation_approver" in columns or {LABEL, "Comments"} <= columns.keys()

    def labelled(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            if TEXT not in batch.columns and not first_match(["data"], self.reading.expected_names()):
                columns = {TEXT if name == "data" else name: cells for name, cells in batch.columns.items()}
                batch = replace(batch, columns=columns)
            if self.reading.needs_labels and not self.reading.label_flag():
                name = first_match(batch.names, [LABEL, "labels", "annotations"])
                _refuse_spans(batch, name)
                if name == "annotations":
                    batch = with_label(batch, LABEL, list(map(_numbers, batch.columns[name])), [name])
            yield batch


def _numbers(annotations: object) -> LabelCell:
    """The earliest versions wrote only each label's number, once for each person who chose it."""
    listed = annotations if isinstance(annotations, list) else []
    return list(dict.fromkeys(cell_text(each.get(LABEL)) for each in listed if isinstance(each, dict)))


def _refuse_spans(batch: Batch, name: str | None) -> None:
    for row, cell in enumerate(batch.columns.get(name or "", [])):
        first = cell[0] if isinstance(cell, list) and cell else None
        if isinstance(first, list) or (isinstance(first, dict) and "start_offset" in first):
            raise InputError(
                f"{batch.place(row)}: {name!r} marks parts of the text, and a label is for a whole text. "
                "Export a text classification project, or name another column with --label-column."
            )
