"""Which kind of input a source holds, and in which columns. The first file decides for the whole run."""

import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.rows.column_sample import ColumnSample, SampledColumn
from chunkwise.pipeline.data.rows.guessed_roles import guessed_role
from chunkwise.pipeline.data.rows.settings import DataSettings
from chunkwise.pipeline.data.rows.table_roles import (
    BESIDE_A_TEXT,
    ColumnNotes,
    TableRoles,
    champions_roles,
    excluded_columns,
    matched_roles,
    named_roles,
)
from chunkwise.pipeline.data.rows.tally import MOST_SKIPPED
from chunkwise.pipeline.kinds.batches import IMAGE, TABLE, TEXT, Batch, all_matches, first_match
from chunkwise.pipeline.kinds.column_contents import (
    LETTER,
    are_names,
    are_phrases,
    file_endings,
    filled_strings,
    is_varied,
)
from chunkwise.pipeline.kinds.column_roles import (
    LOG_NAMES,
    TEXT_NAMES,
    has_guesses,
    label_by_content,
    named_label,
    prose_columns,
    text_and_label_columns,
    text_columns,
)
from chunkwise.pipeline.kinds.image import ImageInput
from chunkwise.pipeline.kinds.kind import ColumnHint, Columns, InputKind
from chunkwise.pipeline.kinds.table import CRITEO, FEATURES, TableInput, holds_clicks
from chunkwise.pipeline.kinds.text import TextInput

_CODE = re.compile(r"[\w.-]{0,40}[0-9][\w.-]{0,40}", re.ASCII)


class Choice(NamedTuple):
    kind: InputKind
    label: str  # the name of its column
    notes: ColumnNotes = ColumnNotes()


class FirstRows(NamedTuple):
    """What the choice goes by."""

    batch: Batch
    ahead: Callable[[], Iterable[Batch]] | None  # It reads from the start. None if only the batch is at hand.
    settings: DataSettings
    champion: Columns | None
    besides: Sequence[str]  # the columns of ids, groups, times and weights
    time: str | None  # That one may be an input too.


def choose_columns(first: FirstRows, reading: Reading) -> Choice:
    batch, settings = first.batch, first.settings
    if batch.kind == IMAGE:
        return Choice(ImageInput(), "label")
    is_corrected = any(settings.field_flags.values()) or settings.exclude_columns
    if not is_corrected and (batch.kind == TABLE or (holds_clicks(batch) and not settings.text_column)):
        label = named_label(batch, ColumnHint(settings.label_column), first.besides)
        fields = CRITEO if holds_clicks(batch) else TableInput(features=FEATURES)
        return Choice(fields, label or label_by_content(batch, batch.names))
    # An object gives way to those of its fields that have columns of their own.
    opened = [
        name for name in batch.object_columns() if any(each.startswith(f"{name}.") for each in batch.names)
    ]
    besides = [*first.besides, *excluded_columns(batch, settings), *opened]
    held = champions_roles(batch, first.champion)
    if settings.asks_for_table:
        return _table(first, besides)
    if settings.text_column or set(held.values()) == {TEXT} or (settings.labels and not held):
        return _text(first, besides, reading)
    if held or _is_table(batch, besides, named_label(batch, ColumnHint(settings.label_column), besides)):
        return _table(first, besides)
    return _text(first, besides, reading)


def _is_table(batch: Batch, besides: Sequence[str], label: str | None) -> bool:
    """Without a label's name, one of the fields must be the label."""
    free = [name for name in batch.names if name not in besides and name != label]
    if first_match(free, [TEXT]):
        return False
    roles = _roles_in(batch, free)
    fields = len([role for role in roles.values() if role not in (None, TEXT)]) - (label is None)
    return fields > 0 and not _real_texts(batch, free, takes_phrases=fields == 1)


def _roles_in(batch: Batch, names: Sequence[str]) -> dict[str, str | None]:
    """Guess from this batch alone."""
    names = [name for name in names if not (name in LOG_NAMES and has_guesses(batch))]
    columns = (SampledColumn(name, [cell.strip() for cell in batch.strings(name)]) for name in names)
    return {column.name: guessed_role(column, True).role for column in columns}


def _real_texts(batch: Batch, names: Sequence[str], takes_phrases: bool = False) -> list[str]:
    """Return the columns in which nearly all rows have sentences. With `takes_phrases`, two words will do."""
    rows = max(len(batch) - batch.strings(name).count("") for name in batch.names)

    def is_real(name: str) -> bool:
        cells = filled_strings(batch, name)
        if first_match([name], [TEXT]):
            return True
        if len(cells) < (1 - MOST_SKIPPED) * rows:
            return False
        if (
            first_match([name], TEXT_NAMES)
            and is_varied(cells)
            and 2 * sum(map(_is_code, cells)) < len(cells)
        ):
            return True
        return are_phrases(name, cells, Counter(cells)) and (takes_phrases or not are_names(batch, name))

    return list(filter(is_real, names))


def _is_code(cell: str) -> bool:
    return not LETTER.search(cell) or bool(_CODE.fullmatch(cell))


def _text(first: FirstRows, besides: Sequence[str], reading: Reading) -> Choice:
    batch, settings, champion = first.batch, first.settings, first.champion
    text = ColumnHint(settings.text_column, champion.text if champion else None)
    names, label = text_and_label_columns(batch, text, ColumnHint(settings.label_column), besides)
    if not settings.text_column and file_endings(batch.strings(names[0])):
        raise InputError(
            f"{batch.file} has names of files in the column {names[0]!r}. To learn from images, "
            "give a folder that holds this table and them. To learn from the names, pass --text-column "
            f"{shlex.quote(names[0])}."
        )
    left_out = excluded_columns(batch, settings)
    if not settings.text_column:
        taken = [*besides, *names, label, "file"]
        if unused := prose_columns(batch, taken):
            both = ",".join(name for name in batch.names if name in (unused[0], *names))
            reading.warn(f"The column {unused[0]!r} holds text too. To use it, pass --text-column {both!r}.")
        roles = _roles_in(batch, [name for name in batch.names if name not in taken])
        left_out |= {name: BESIDE_A_TEXT for name, role in roles.items() if role}
    return Choice(TextInput(tuple(names)), label, ColumnNotes(left_out))


def _table(first: FirstRows, besides: Sequence[str]) -> Choice:
    batch, settings = first.batch, first.settings
    label = named_label(batch, ColumnHint(settings.label_column), besides)
    held = champions_roles(batch, first.champion)
    named = named_roles(batch, settings, label)
    free = [name for name in batch.names if name not in (*besides, *named, *held, label)]
    texts = [] if settings.text_column or held else _real_texts(batch, free)
    if texts and not settings.all_columns:
        texts = text_columns(batch, ColumnHint(), [*besides, *named, label])
    kept_texts = [name for name, role in held.items() if role == TEXT and not settings.text_column]
    chosen = named | dict.fromkeys(texts, TEXT)
    chosen |= matched_roles(batch, settings, [*besides, *chosen, *kept_texts, label])
    label = label or label_by_content(batch, [*besides, *chosen, *held])
    excluded = excluded_columns(batch, settings)
    inputs = {*chosen, *held, first.time}.difference(excluded)
    names = [name for name in batch.names if name != label and (name in inputs or name not in besides)]
    sample = ColumnSample.of(first.ahead() if first.ahead else [batch], names, label)
    sample.is_whole &= first.ahead is not None
    roles = TableRoles(batch, sample, settings, first.champion, chosen, first.time)
    fields, notes = roles.settled()
    if len(fields.slots) == 1 and fields.text:
        return Choice(TextInput(tuple(all_matches(batch.names, fields.text))), label, notes)
    return Choice(fields, label, notes)
