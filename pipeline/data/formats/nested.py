"""Columns for nested fields, such as `meta.queue`: those that a flag or a model names, and obvious ones."""

from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace
from typing import Any

from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.kinds.batches import Batch, first_match, in_batches
from chunkwise.pipeline.kinds.column_contents import filled_strings, is_varied
from chunkwise.pipeline.kinds.column_roles import LABEL_NAMES, TEXT_NAMES, field_columns, prose_columns

_JUDGED_ROWS, _MOST_FIELDS = 200, 40


def with_nested_fields(
    batches: Iterable[Batch], names: Iterable[str], guesses_for: Reading | None = None
) -> Generator[Batch, None, None]:
    """Add a column for each name that leads somewhere. A real column of that name is left as it is."""
    dotted = dict.fromkeys(name.strip() for name in names if "." in name)
    found = set()  # A field stays known even through batches that lack it.
    for number, batch in enumerate(batches):
        if number == 0 and guesses_for:
            dotted |= dict.fromkeys(_obvious_fields(batch, guesses_for))
        added = {}
        for name in (name for name in dotted if not first_match(batch.names, [name])):
            rows = zip(*batch.columns.values(), strict=True)
            cells = [_field(dict(zip(batch.columns, row, strict=True)), name) for row in rows]
            if name in found or any(cell is not None for cell in cells):
                found.add(name)
                added[name] = cells
        yield replace(batch, columns=batch.columns | added) if added else batch


def _obvious_fields(batch: Batch, reading: Reading) -> list[str]:
    """Return the fields that may be the text or the label, where no plain column can be."""
    top = batch.take(range(min(len(batch), _JUDGED_ROWS)))
    objects = top.object_columns()
    if not objects:
        return []
    rows = zip(*(top.columns[name] for name in objects), strict=True)
    records = ((0, dict(_leaves(dict(zip(objects, row, strict=True)))), 0) for row in rows)
    inner = next(in_batches(records, batch.file))
    plain = [name for name in top.names if name not in objects]
    plain_texts = [first_match(plain, TEXT_NAMES), *prose_columns(top, objects)]
    texts = [] if reading.form.text_column or any(plain_texts) else _only_text(inner)
    if reading.label_flag() or first_match(plain, LABEL_NAMES):
        return texts
    labels = [name for name in inner.names if first_match(name.split(".")[:1], LABEL_NAMES)]
    # Beside a plain text, a plain column is likelier to be the label than a field of some metadata.
    if not labels and (texts or not field_columns(top, plain_texts)):
        labels = [name for name in inner.names if first_match(name.split("."), LABEL_NAMES)]
    # A label's name says more than its id or its colour.
    return texts + ([name for name in labels if _ends_in(name, ("name", *LABEL_NAMES))] or labels)


def _only_text(fields: Batch) -> list[str]:
    """A text differs from row to row, unlike the description of a status."""
    varied = [name for name in fields.names if is_varied(filled_strings(fields, name))]
    named = [name for name in varied if _ends_in(name, TEXT_NAMES)]
    found = named or [name for name in prose_columns(fields, []) if name in varied]
    return found if len(found) == 1 else []


def _ends_in(path: str, names: tuple[str, ...]) -> bool:
    return bool(first_match(path.split(".")[-1:], names))


def _leaves(fields: dict[str, Any], start: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in fields.items():
        if isinstance(value, dict) and len(value) <= _MOST_FIELDS:
            yield from _leaves(value, f"{start}{key}.")
        elif isinstance(value, str | int) and start:
            yield f"{start}{key}", value


def _field(value: Any, path: str) -> Any:
    if isinstance(value, list):
        value = {str(number): each for number, each in enumerate(value)}
    if not isinstance(value, dict):
        return None
    if path in value:
        return value[path]
    # A key may have dots of its own, so any dot can be the one that ends it.
    for dot in (at for at, character in enumerate(path) if character == "."):
        if (found := _field(value.get(path[:dot]), path[dot + 1 :])) is not None:
            return found
    return None
