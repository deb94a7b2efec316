"""Which of a table's columns are numbers, categories and the label."""

import fnmatch
import re
from collections.abc import Sequence

from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.inputs.batches import Batch
from chunkwise.pipeline.inputs.column_roles import (
    TEXT_NAMES,
    ColumnHint,
    first_match,
    label_by_content,
    named_column,
    named_label,
    prose_columns,
    text_columns,
)
from chunkwise.pipeline.inputs.kind import TABLE
from chunkwise.pipeline.inputs.table import CRITEO, FEATURES, Fields, has_click_columns, split_names
from chunkwise.pipeline.settings import DataSettings


def choose_fields(
    batch: Batch, settings: DataSettings, besides: Sequence[str | None]
) -> tuple[Fields, str] | None:
    """With the label's column. None for a table of texts alone."""
    is_named = settings.numeric_columns or settings.categorical_columns
    if not (is_named or batch.kind == TABLE or (holds_clicks(batch) and not settings.text_column)):
        return None
    label = named_label(batch, ColumnHint(settings.label_column), besides)
    if is_named:
        fields, taken = _named_fields(batch, settings, [*besides, label])
    elif holds_clicks(batch):
        fields, taken = CRITEO, batch.names
    else:
        fields, taken = Fields(features=FEATURES), batch.names
    return fields, label or label_by_content(batch, [*besides, *taken])


def holds_clicks(batch: Batch) -> bool:
    return bool(batch.packed) or has_click_columns(batch.names)


def _named_fields(
    batch: Batch, settings: DataSettings, besides: list[str | None]
) -> tuple[Fields, list[str]]:
    flags = {
        "--numeric-columns": settings.numeric_columns,
        "--categorical-columns": settings.categorical_columns,
    }
    chosen: dict[str, list[str]] = {flag: [] for flag in flags}
    taken = []
    wanted = [(flag, name) for flag, names in flags.items() for name in split_names(names)]
    patterns = [(flag, name) for flag, name in wanted if "*" in name and name not in batch.names]
    for flag, name in dict.fromkeys(each for each in wanted if each not in patterns):
        if (found := named_column(batch, name, flag)) in taken or found == besides[-1]:
            raise InputError(f"{batch.file}: the column {found!r} is named twice, or is the label too.")
        chosen[flag].append(found)
        taken.append(found)
    texts = _text_names(batch, settings.text_column, [*besides, *taken])
    taken += texts
    for flag, pattern in sorted(patterns, key=lambda each: each[1] == "*"):
        free = [name for name in batch.names if name not in besides and name not in taken]
        if not (matches := [name for name in free if fnmatch.fnmatch(name.casefold(), pattern.casefold())]):
            raise InputError(f"{batch.file}: {flag} {pattern!r} matches no column that is still free.")
        chosen[flag] += matches
        taken += matches
    numbers, categories = (tuple(sorted(names, key=_natural_order)) for names in chosen.values())
    return Fields(numbers, categories, ",".join(texts) or None), taken


def _text_names(batch: Batch, named: str | None, besides: Sequence[str | None]) -> list[str]:
    if named:
        return [] if named == "none" else text_columns(batch, ColumnHint(named))
    free = [name for name in batch.names if name not in besides]
    has_text = first_match(free, TEXT_NAMES) or prose_columns(batch, besides)
    return text_columns(batch, ColumnHint(), besides) if has_text else []


def _natural_order(name: str) -> str:
    """So that neither the file's order of columns nor the flag's changes a row's key."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)
