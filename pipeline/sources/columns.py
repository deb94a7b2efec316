"""Finding the text and the label among a table's columns."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.sources.batches import Batch

# In order of preference.
TEXT_NAMES = ("text", "body", "content", "message", "review", "sentence", "comment", "description", "tweet")
LABEL_NAMES = ("label", "category", "class", "target", "intent", "sentiment", "topic", "queue")
_LETTER = re.compile(r"[^\W\d_]")


class Wanted(NamedTuple):
    """A column that the user named, or failing that the one that an earlier file or the model used."""

    named: str | None = None
    usual: str | None = None


def named_column(batch: Batch, name: str, flag: str) -> str:
    if found := first_match(batch.names, [name]):
        return found
    raise InputError(f"{batch.file} has no column {name!r}. Give {flag} one of: {_listed(batch)}.")


def text_column(batch: Batch, wanted: Wanted, besides: Sequence[str | None] = ()) -> str:
    if wanted.named:
        return named_column(batch, wanted.named, "--text-column")
    candidates = [name for name in _filled(batch, besides) if any(map(_LETTER.search, batch.strings(name)))]
    if found := first_match(
        [name for name in batch.names if name not in besides], [wanted.usual, *TEXT_NAMES]
    ):
        return found
    prose = [name for name in candidates if _is_prose(batch.strings(name))]
    for only in (prose, candidates):
        if len(only) == 1:
            return only[0]
    raise _undecided(batch, "text")


def text_and_label_columns(
    batch: Batch, text: Wanted, label: Wanted, besides: Sequence[str | None] = ()
) -> tuple[str, str]:
    if label.named:
        label_name: str | None = named_column(batch, label.named, "--label-column")
    else:
        taken = [*besides, text.named and first_match(batch.names, [text.named])]
        label_name = first_match(
            [name for name in batch.names if name not in taken], [label.usual, *LABEL_NAMES]
        )
    text_name = text_column(batch, text, [*besides, label_name])
    if label_name is None:
        label_name = _label_by_content(batch, _filled(batch, [*besides, text_name]))
    if text_name == label_name:
        raise InputError(f"{batch.file}: the column {text_name!r} cannot be both the text and the label.")
    return text_name, label_name


def first_match(names: Sequence[str], wanted: Sequence[str | None]) -> str | None:
    """The first wanted name that is present, in its exact spelling if possible, else in any case."""
    folded = {name.casefold(): name for name in reversed(names)}
    for name in filter(None, wanted):
        if found := name if name in names else folded.get(name.strip().casefold()):
            return found
    return None


def _label_by_content(batch: Batch, candidates: list[str]) -> str:
    repeating = [name for name in candidates if len(set(batch.strings(name))) <= len(batch.records) / 2]
    for only in (repeating, candidates):
        if len(only) == 1:
            if only[0] in batch.strings(only[0]):
                raise InputError(
                    f"{batch.file} seems to have no header: its first line has the label {only[0]!r}, as "
                    "other rows do. Add a first line that names the columns, such as text,label."
                )
            return only[0]
    raise _undecided(batch, "label")


def _filled(batch: Batch, besides: Sequence[str | None]) -> list[str]:
    return [name for name in batch.names if name not in besides and any(batch.column(name))]


def _is_prose(cells: list[str]) -> bool:
    return sum(map(len, cells)) >= 12 * len(cells) and len(set(cells)) > len(cells) / 2


def _undecided(batch: Batch, role: str) -> InputError:
    return InputError(
        f"{batch.file}: cannot tell which column is the {role}. Name it with --{role}-column; "
        f"the columns are: {_listed(batch)}."
    )


def _listed(batch: Batch) -> str:
    return ", ".join(repr(name[:40]) for name in batch.names[:30])
