"""spaCy's `cats`, which give each label 1 or 0."""

from collections.abc import Iterable, Iterator
from typing import Any

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.formats.containers import Member
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.formats.labelling.export import (
    LABEL,
    Export,
    LabelCell,
    verdict,
    wants_other_column,
    with_label,
)
from chunkwise.pipeline.kinds.batches import Batch, cell_text, first_match
from chunkwise.pipeline.kinds.column_roles import LABEL_NAMES

CATS = "cats"


class SpacyCats(Export):
    tool = "spaCy"

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        self._labels: set[str] = set()

    @classmethod
    def matches(cls, first: Batch, is_json: bool, reading: Reading) -> bool:
        cells = [cell for cell in first.columns.get(CATS, []) if cell is not None]
        if not cells or not all(isinstance(cell, dict) for cell in cells):
            return False
        values = [value for cell in cells for value in _judged(cell).values()]
        has_own_label = first_match(first.names, LABEL_NAMES) and _label_name(reading) != CATS
        return all(isinstance(value, int | float) and 0 <= value <= 1 for value in values) and not (
            has_own_label or wants_other_column(first, reading, [CATS])
        )

    def survey(self, batches: Iterable[Batch]) -> None:
        for batch in batches:
            self._labels.update(*map(_judged, batch.columns[CATS]))

    def labelled(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            cells = [self._cell(batch, row) for row in range(len(batch))]
            used = [CATS] if self.reading.needs_labels else []
            yield with_label(batch, _label_name(self.reading), cells, used)

    def _cell(self, batch: Batch, row: int) -> LabelCell:
        cats = _judged(batch.columns[CATS][row])
        if (odd := next((label for label, value in cats.items() if value not in (0, 1)), None)) is None:
            return verdict([label for label, value in cats.items() if value], len(cats), self._labels)
        if self.reading.needs_labels:
            raise InputError(
                f"{batch.place(row)}: 'cats' gives {odd[:40]!r} the value {cell_text(cats[odd])[:40]!r}. Are "
                "these a model's scores? Write 1 for a label that applies, and 0 for one that does not."
            )
        return None


def refuse_doc_bin(member: Member, reading: Reading) -> Iterator[Batch]:
    raise InputError(
        f"{member.shown} is a DocBin, which only spaCy can read. Export it as JSON Lines: for each doc in "
        "DocBin().from_disk(FILE).get_docs(spacy.blank('xx').vocab), write one line of "
        "json.dumps({'text': doc.text, 'cats': doc.cats})."
    )


def _label_name(reading: Reading) -> str:
    return first_match([CATS], [reading.label_name()]) or LABEL


def _judged(cats: Any) -> dict[str, Any]:
    """Parquet gives every row every label, with None for those that the row did not have."""
    return {key: value for key, value in cats.items() if value is not None} if isinstance(cats, dict) else {}
