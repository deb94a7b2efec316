"""Columns for the nested fields that a flag or a model names with dots, as in `meta.queue`."""

from collections.abc import Generator, Iterable
from dataclasses import replace
from typing import Any

from chunkwise.pipeline.kinds.batches import Batch, first_match


def with_nested_fields(batches: Iterable[Batch], names: Iterable[str]) -> Generator[Batch, None, None]:
    """Add a column for each name that leads somewhere. A real column of that name is left as it is."""
    dotted = dict.fromkeys(name.strip() for name in names if "." in name)
    found = set()  # A field stays known even through batches that lack it.
    for batch in batches:
        added = {}
        for name in (name for name in dotted if not first_match(batch.names, [name])):
            rows = zip(*batch.columns.values(), strict=True)
            cells = [_field(dict(zip(batch.columns, row, strict=True)), name) for row in rows]
            if name in found or any(cell is not None for cell in cells):
                found.add(name)
                added[name] = cells
        yield replace(batch, columns=batch.columns | added) if added else batch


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
