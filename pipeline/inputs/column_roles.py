"""Finding the text and the label among a table's columns."""

import re
from collections.abc import Sequence

from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.inputs.batches import Batch, all_matches, first_match, plain_name
from chunkwise.pipeline.inputs.kind import ColumnHint

# In order of preference.
TEXT_NAMES = ("text", "body", "content", "message", "review", "sentence", "comment", "description", "tweet")
LABEL_NAMES = ("label", "labels", "category", "class", "target", "intent", "sentiment", "topic", "queue")
GUESS_NAMES = ("guess", "guess_probability")  # `chunkwise suggest` writes these two.
LOGGED_AT = "logged_at"  # `chunkwise serve --log` writes those, and this.
_LETTER = re.compile(r"[^\W\d_]|[\U0001f300-\U0001faff]")  # or an emoji


def named_column(batch: Batch, name: str, flag: str) -> str:
    """Find a column by its name, or else by its number, counted from 1."""
    if found := first_match(batch.names, [name]):
        return found
    if name.strip().isdecimal() and len(name) < 9 and 1 <= int(name) <= len(batch.names):
        return batch.names[int(name) - 1]
    raise InputError(f"{batch.file} has no column {name!r}. Give {flag} one of: {batch.listed_names}.")


def text_columns(batch: Batch, wanted: ColumnHint, besides: Sequence[str | None] = ()) -> list[str]:
    if wanted.named:
        return all_matches(batch.names, wanted.named) or [
            named_column(batch, part, "--text-column") for part in wanted.named.split(",")
        ]
    free = [name for name in batch.names if name not in besides]
    if usual := all_matches(free, wanted.usual):
        return [_unrepeated(batch, name, "text") for name in usual]
    if "," in (wanted.usual or "") and first_match(free, (wanted.usual or "").split(",")):
        raise InputError(
            f"{batch.file} has only some of the text columns {wanted.usual!r}. Name those to use with "
            f"--text-column; the columns are: {batch.listed_names}."
        )
    worded = [name for name in free if any(map(_LETTER.search, batch.strings(name)))]
    if found := first_match(free, ["text"]) or first_match(worded, TEXT_NAMES):
        return [_unrepeated(batch, found, "text")]
    prose = prose_columns(batch, besides)
    hinted = [name for name in prose if set(plain_name(name).split()) & set(TEXT_NAMES)]
    for only in (hinted, prose, worded, free if len(batch.names) == 1 else []):
        if len(only) == 1:
            return only
    raise _undecided(batch, "text")


def named_label(batch: Batch, label: ColumnHint, besides: Sequence[str | None]) -> str | None:
    if label.named:
        return named_column(batch, label.named, "--label-column")
    found = first_match([name for name in batch.names if name not in besides], [label.usual, *LABEL_NAMES])
    return found and _unrepeated(batch, found, "label")


def has_guesses(batch: Batch) -> bool:
    return batch.columns.keys() >= set(GUESS_NAMES)


def text_and_label_columns(
    batch: Batch, text: ColumnHint, label: ColumnHint, besides: Sequence[str | None] = ()
) -> tuple[list[str], str]:
    label_name = named_label(batch, label, [*besides, *(text_columns(batch, text) if text.named else [])])
    text_names = text_columns(batch, text, [*besides, label_name])
    label_name = label_name or label_by_content(batch, [*besides, *text_names])
    if label_name in text_names:
        raise InputError(f"{batch.file}: the column {label_name!r} cannot be both the text and the label.")
    return text_names, label_name


def prose_columns(batch: Batch, besides: Sequence[str | None]) -> list[str]:
    return [name for name in batch.names if name not in besides and is_prose(_only_strings(batch, name))]


def is_prose(cells: Sequence[str]) -> bool:
    """Tell prose from ids, addresses and times: it is made of words, and it is varied or long."""
    wordy = sum(
        len(_LETTER.findall(cell[:40])) >= 5 and (" " in cell.strip() or not cell.isascii())
        for cell in cells[:200]
    )
    is_varied = len(set(cells)) > len(cells) / 2 or sum(map(len, cells)) >= 40 * len(cells)
    return wordy > len(cells[:200]) / 2 and is_varied


def _only_strings(batch: Batch, name: str) -> list[str]:
    return [cell for cell in batch.columns[name] if isinstance(cell, str) and cell]


def label_by_content(batch: Batch, besides: Sequence[str | None]) -> str:
    distinct = {
        name: len(set(batch.strings(name)) - {""})
        for name in batch.names
        if name not in besides and not (name in GUESS_NAMES and has_guesses(batch))
    }
    filled = [name for name, count in distinct.items() if count]
    repeating = [name for name in filled if distinct[name] <= len(batch) / 2]
    hinted = [name for name in repeating if set(plain_name(name).split()) & set(LABEL_NAMES)]
    for only in (hinted, repeating, filled):
        if len(only) == 1:
            return only[0]
    raise _undecided(batch, "label")


def _unrepeated(batch: Batch, name: str, role: str) -> str:
    twins = [
        each for each in batch.names if plain_name(each) in (plain_name(name), plain_name(f"{name} (2)"))
    ]
    if any(batch.columns[twin] != batch.columns[name] for twin in twins):
        raise InputError(
            f"{batch.file}: two columns are named {name!r}. Choose with --{role}-column one of: "
            f"{', '.join(map(repr, twins))}." + " To use them all, pass --multi-label." * (role == "label")
        )
    return name


def _undecided(batch: Batch, role: str) -> InputError:
    if len(batch.names) == 1 and role == "label":
        return InputError(
            f"{batch.file} has one column, {batch.listed_names}, and needs texts and labels. If it has "
            "both, name what is between them with --separator."
        )
    others = ", or train on --numeric-columns and --categorical-columns" * (role == "text")
    return InputError(
        f"{batch.file}: cannot tell which column is the {role}. Name it with --{role}-column{others}; "
        f"the columns are: {batch.listed_names}."
    )
