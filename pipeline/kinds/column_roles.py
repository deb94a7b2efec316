"""Finding the text and the label among a table's columns."""

from collections.abc import Sequence

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.kinds.batches import Batch, all_matches, first_match, is_unnamed, plain_name
from chunkwise.pipeline.kinds.column_contents import (
    LETTER,
    are_dates,
    are_parts,
    are_periods,
    filled_strings,
    has_word,
    is_index,
    is_prose,
    is_wordy,
)
from chunkwise.pipeline.kinds.kind import ColumnHint

# In order of preference.
TEXT_NAMES = ("text", "body", "content", "message", "review", "sentence", "comment", "description", "tweet")
LABEL_NAMES = ("label", "labels", "category", "class", "target", "intent", "sentiment", "topic", "queue")
GUESS_NAMES = ("guess", "guess_probability")  # `chunkwise suggest` writes these two.
# `chunkwise serve --log` writes those, and these.
GUESS_MARKS, LOGGED_AT, ANSWERED_BY = "guess_marks", "logged_at", "answered_by"
PREDICTION_ID = "prediction_id"
LOG_NAMES = (*GUESS_NAMES, GUESS_MARKS, LOGGED_AT, ANSWERED_BY, PREDICTION_ID)
UNCALIBRATED = "uncalibrated"  # a mark: the probability does not tell how often the whole guess is right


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
    if (usual := all_matches(free, wanted.usual)) and not _has_moved(batch, usual, besides):
        return [_unrepeated(batch, name, "text") for name in usual]
    if (some := first_match(free, (wanted.usual or "").split(","))) and not is_unnamed(some):
        raise InputError(
            f"{batch.file} has only some of the text columns {wanted.usual!r}. Name those to use with "
            f"--text-column; the columns are: {batch.listed_names}."
        )
    worded = [name for name in free if any(map(LETTER.search, batch.strings(name)))]
    if found := first_match(free, ["text"]) or first_match(worded, TEXT_NAMES):
        return [_unrepeated(batch, found, "text")]
    prose = prose_columns(batch, besides)
    if joined := _texts_without_header(batch, free, prose):
        return joined
    hinted = [name for name in prose if has_word(name, TEXT_NAMES)]
    for only in (hinted, prose, worded, free if len(batch.names) == 1 else []):
        if len(only) == 1:
            return only
    raise _undecided(batch, "text")


def _has_moved(batch: Batch, usual: list[str], besides: Sequence[str | None]) -> bool:
    """Without a header, the text's place says little: the file may have an id more, or a label less."""
    prose = prose_columns(batch, besides) if all(map(is_unnamed, usual)) else []
    return bool(prose) and set(usual).isdisjoint(prose)


def named_label(batch: Batch, label: ColumnHint, besides: Sequence[str | None]) -> str | None:
    if label.named:
        return named_column(batch, label.named, "--label-column")
    found = first_match([name for name in batch.names if name not in besides], [label.usual, *LABEL_NAMES])
    if found and is_unnamed(found) and (is_index(batch, found) or is_prose(filled_strings(batch, found))):
        return None
    return found and _unrepeated(batch, found, "label")


def has_guesses(batch: Batch) -> bool:
    return batch.columns.keys() >= set(GUESS_NAMES)


def text_and_label_columns(
    batch: Batch, text: ColumnHint, label: ColumnHint, besides: Sequence[str | None] = ()
) -> tuple[list[str], str]:
    label_name = named_label(batch, label, [*besides, *(text_columns(batch, text) if text.named else [])])
    text_names = text_columns(batch, text, [*besides, label_name])
    label_name = label_name or label_by_content(batch, [*besides, *text_names], label.usual)
    if label_name in text_names:
        raise InputError(f"{batch.file}: the column {label_name!r} cannot be both the text and the label.")
    return text_names, label_name


def prose_columns(batch: Batch, besides: Sequence[str | None]) -> list[str]:
    return [name for name in batch.names if name not in besides and is_prose(filled_strings(batch, name))]


def label_by_content(batch: Batch, besides: Sequence[str | None], usual: str | None = None) -> str:
    """`usual` is the label's column in an earlier file."""
    fields = [name for name in field_columns(batch, besides) if not are_periods(batch, name)]
    fields = [name for name in fields if not are_parts(set(batch.strings(name)))]
    distinct = {name: len(set(batch.strings(name)) - {""}) for name in fields}
    repeating = [name for name, count in distinct.items() if count <= len(batch) / 2]
    hinted = [name for name in repeating if has_word(name, LABEL_NAMES)]
    only = next((each for each in (hinted, repeating, list(distinct)) if len(each) == 1), None)
    # Numbers and marks under another name could be any field of a test file that lacks its labels.
    if only and (
        not usual or only == hinted or is_unnamed(only[0]) or is_unnamed(usual) or _has_words(batch, only[0])
    ):
        return only[0]
    if usual:
        raise InputError(
            f"{'The test file ' * batch.is_test}{batch.file} has no labels: it lacks the column {usual!r}, "
            f"and has {batch.listed_names}. If one of those has the labels, rename it or pass "
            "--label-column. Otherwise give only files that have labels."
        )
    if distinct or len(batch.names) == 1:
        raise _undecided(batch, "label")
    cause = "all have other roles"
    if set(batch.names) - set(besides):
        others = "a model's guesses" if has_guesses(batch) else "dates, ids and the names of a split"
        cause = f"{others} are not taken for them"
    raise InputError(
        f"{batch.file} has no column of labels, as {cause}. Add one, or name it with --label-column; the "
        f"columns are: {batch.listed_names}."
    )


def _has_words(batch: Batch, name: str) -> bool:
    cells = {cell.strip().casefold() for cell in batch.strings(name)}
    return any(map(LETTER.search, cells - {"true", "false", "yes", "no", "y", "n"}))


def field_columns(batch: Batch, besides: Sequence[str | None]) -> list[str]:
    """Return the filled columns that say something of a row, unlike its id, its time or a model's guess."""
    unfit = {*besides, *batch.object_columns()}
    return [
        name
        for name in batch.names
        if name not in unfit
        and not (name in LOG_NAMES and has_guesses(batch))
        and any(cells := batch.strings(name))
        and not (are_dates(cells) or is_index(batch, name))
    ]


def _texts_without_header(batch: Batch, free: list[str], prose: list[str]) -> list[str]:
    """A title and a body are read as one text. In a small file, a title after the label may well repeat."""
    if not all(map(is_unnamed, batch.names)):
        return []
    if len(free) == 3 and prose == free[2:]:
        labels, titles = (filled_strings(batch, name) for name in free[:2])
        if is_wordy(titles) and not is_wordy(labels) and 1 < len(set(labels)) <= len(set(titles)) / 3:
            return free[1:] if free[0] in field_columns(batch, []) else []
    return prose if len(prose) < len(batch.names) else []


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
            "both, name what is between them, as in --separator @ or --separator space."
        )
    others = ", or pass --all-columns" if role == "text" else ""
    return InputError(
        f"{batch.file}: cannot tell which column is the {role}. Name it with --{role}-column{others}; "
        f"the columns are: {batch.listed_names}."
    )
