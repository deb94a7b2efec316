"""How Label Studio writes what was chosen, as in `{"choices": ["billing", "urgent"]}`."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.formats.labelling.export import label_cell, with_label
from chunkwise.pipeline.kinds.batches import TEXT, Batch, cell_text, first_match
from chunkwise.pipeline.kinds.column_roles import LABEL_NAMES

LABEL_STUDIO = "Label Studio"
_WRITTEN = re.compile(r'\s*\[?\s*\{\s*"(choices|taxonomy)"')


def chosen_in(value: Any) -> list[str] | None:
    """Return the labels of a Choices or Taxonomy control's value, or None if it is something else."""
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


def has_choices(cells: list[Any]) -> bool:
    try:
        # Labels repeat, and most have no brace, so this spares a large file nearly all of the work.
        cells = [cell for cell in set(cells) if isinstance(cell, str) and "{" in cell]
    except TypeError:
        cells = [cell for cell in cells if cell]
    return any(chosen_in(cell) is not None for cell in cells)


def with_plain_choices(batches: Iterable[Batch], reading: Reading) -> Iterator[Batch]:
    """Read such cells in any table, because people delete the columns that show where it came from."""
    for batch in batches:
        if batch.kind == TEXT and reading.needs_labels and not batch.packed:
            label = first_match(batch.names, [reading.label_name(), *LABEL_NAMES])
            for name in [label] if label else batch.names:
                if has_choices(cells := batch.columns[name]):
                    reading.note(batch.file, format=LABEL_STUDIO)
                    plain = [
                        cell if (found := chosen_in(cell)) is None else label_cell(found) for cell in cells
                    ]
                    batch = with_label(batch, name, plain, [])
        yield batch
