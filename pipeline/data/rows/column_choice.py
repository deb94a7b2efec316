"""Which kind of input a source holds, and in which columns. The first file decides for the whole run."""

import fnmatch
import shlex
from collections.abc import Sequence

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.rows.settings import DataSettings
from chunkwise.pipeline.kinds.batches import IMAGE, TABLE, Batch, first_match
from chunkwise.pipeline.kinds.column_contents import are_names, file_endings, has_word, is_varied
from chunkwise.pipeline.kinds.column_roles import (
    TEXT_NAMES,
    field_columns,
    label_by_content,
    named_column,
    named_label,
    prose_columns,
    text_and_label_columns,
    text_columns,
)
from chunkwise.pipeline.kinds.image import ImageInput
from chunkwise.pipeline.kinds.kind import ColumnHint, InputKind
from chunkwise.pipeline.kinds.table import (
    CRITEO,
    FEATURES,
    TableInput,
    holds_clicks,
    holds_numbers,
    joined_names,
    natural_order,
    split_names,
)
from chunkwise.pipeline.kinds.text import TextInput

_MANY_FIELDS, _MOST_SUGGESTED = 3, 30


def choose_columns(
    batch: Batch, reading: Reading, settings: DataSettings, besides: Sequence[str]
) -> tuple[InputKind, str]:
    """Return the input, and the name of the label's column. `besides` are columns with other roles."""
    if batch.kind == IMAGE:
        return ImageInput(), "label"
    is_named = settings.numeric_columns or settings.categorical_columns
    if not (is_named or batch.kind == TABLE or (holds_clicks(batch) and not settings.text_column)):
        return _text_and_label(batch, reading, settings, besides)
    label = named_label(batch, ColumnHint(settings.label_column), besides)
    if is_named:
        fields, taken = _named_fields(batch, settings, [*besides, label])
    else:
        fields, taken = CRITEO if holds_clicks(batch) else TableInput(features=FEATURES), batch.names
    return fields, label or label_by_content(batch, [*besides, *taken])


def _text_and_label(
    batch: Batch, reading: Reading, settings: DataSettings, besides: Sequence[str]
) -> tuple[TextInput, str]:
    hints = ColumnHint(settings.text_column), ColumnHint(settings.label_column)
    names, label = text_and_label_columns(batch, *hints, besides)
    if not settings.text_column and file_endings(batch.strings(names[0])):
        raise InputError(
            f"{batch.file} has names of files in the column {names[0]!r}. To learn from PNG or JPEG images, "
            "give a folder that holds this table and them. To learn from the names, pass --text-column "
            f"{shlex.quote(names[0])}."
        )
    unused = [] if settings.text_column else prose_columns(batch, [*besides, *names, label, "file"])
    if unused:
        both = ",".join(name for name in batch.names if name in (unused[0], *names))
        reading.warn(f"The column {unused[0]!r} holds text too. To use it, pass --text-column {both!r}.")
    if not settings.text_column and not first_match(names, ["text"]):
        _point_out_fields(batch, names, field_columns(batch, [*besides, *names, label, *unused]), reading)
    return TextInput(tuple(names)), label


def _point_out_fields(batch: Batch, texts: list[str], fields: list[str], reading: Reading) -> None:
    """A table of numbers and categories often has a column of names, and little can be learned from those."""
    is_guessed = not has_word(texts[0], TEXT_NAMES) and len(texts) == 1
    fields = [name for name in fields if len(set(batch.strings(name))) > 1]
    is_named = is_guessed and fields and are_names(batch, texts[0])
    if not (is_named or len(fields) >= _MANY_FIELDS):
        return
    numbers = [name for name in fields if holds_numbers(batch.strings(name))]
    flags = {"--numeric-columns": numbers, "--categorical-columns": [n for n in fields if n not in numbers]}
    remedy = " ".join(
        f"{flag} {shlex.quote(joined_names(names) if len(names) <= _MOST_SUGGESTED else '*')}"
        for flag, names in flags.items()
        if names
    )
    if is_named and (fields[1:] or not is_varied(batch.strings(texts[0]))):
        raise InputError(
            f"{batch.file} looks like a table, and its only text is in the column {texts[0]!r}. To learn "
            f"from its other columns too, pass {remedy}. To learn from that text alone, pass "
            f"--text-column {shlex.quote(texts[0])}."
        )
    reading.warn(
        f"Only the text in {','.join(texts)!r} is learned from. To use the other columns too, pass {remedy}. "
        "--text-column silences this."
    )


def _named_fields(
    batch: Batch, settings: DataSettings, besides: list[str | None]
) -> tuple[TableInput, list[str]]:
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
    numbers, categories = (tuple(sorted(names, key=natural_order)) for names in chosen.values())
    return TableInput(numbers, categories, ",".join(texts) or None), taken


def _text_names(batch: Batch, named: str | None, besides: Sequence[str | None]) -> list[str]:
    if named:
        return [] if named == "none" else text_columns(batch, ColumnHint(named))
    free = [name for name in batch.names if name not in besides]
    has_text = first_match(free, TEXT_NAMES) or prose_columns(batch, besides)
    return text_columns(batch, ColumnHint(), besides) if has_text else []
