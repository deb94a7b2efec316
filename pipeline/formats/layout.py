"""Which files of a folder or archive are data, which are its test part, and which label each has."""

import re
from collections.abc import Callable, Collection
from typing import NamedTuple
from urllib.parse import unquote

from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.formats.containers import Member
from chunkwise.pipeline.formats.context import Reading

_TRAIN = {"train", "training"}
_TEST = {"test", "testing"}
_VALIDATION = {"dev", "val", "valid", "validation"}  # These join the training part, which we split.
_NOT_LABELS = {"unsup", "unlabeled", "unlabelled"}
_SPLIT_KEYS = {"split", "set", "subset", "part", "dataset"}  # `label=test` says nothing of the split
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_ABOUT = re.compile(r"(readme|licen[cs]e|copying|citation)\b.*|.*\.md", re.IGNORECASE)
_BOOKKEEPING = re.compile(r"_(SUCCESS|temporary|(common_|spark_)?metadata|(started|committed)_.*)")


class Placed(NamedTuple):
    member: Member
    is_test: bool
    label: str | None = None  # of a file that is one text


class Layout(NamedTuple):
    files: list[Placed]
    are_tables: bool  # If False, each file is one text.


def find_layout(
    members: list[Member],
    table_suffixes: Collection[str],
    is_table: Callable[[Member], bool],
    reading: Reading,
) -> Layout:
    """`is_table` looks inside a file, so it is asked only where the names leave a doubt."""
    if len(members) == 1 and len(members[0].path) == 1:
        return Layout([Placed(members[0], False)], True)
    if delta := next((member for member in members if "_delta_log" in member.path), None):
        raise InputError(
            f"{delta.shown} is part of a Delta table, whose files hold deleted rows too. Export it."
        )
    members = [member for member in members if not any(map(_BOOKKEEPING.fullmatch, member.path))]
    tables = [member for member in members if member.suffix in table_suffixes]
    others = [member for member in members if member.suffix not in table_suffixes]
    data = [member for member in others if not _ABOUT.fullmatch(member.path[-1])]
    if not tables and all(map(is_table, data)):
        return _with_training_part(_tables(data), True)
    texts, unread = _label_folders(others)
    if len({text.label for text in texts}) > 1 and len(texts) > len(tables):
        if unread:
            reading.warn(f"Not read, being neither a train nor a test part: {', '.join(unread)}.")
        return _with_training_part(texts, False)
    if not tables:
        return _with_training_part(
            texts if reading.needs_labels else [Placed(each, False) for each in data], False
        )
    if data:
        more = f" and {len(data) - 3:,} more" if data[3:] else ""
        reading.warn(
            f"Not read, unlike the tables beside them: {', '.join(each.shown for each in data[:3])}{more}."
        )
    return _with_training_part(_tables(tables), True)


def image_layout(images: list[Member], reading: Reading) -> list[Placed]:
    labelled, _ = _label_folders(images)
    if reading.needs_labels or (len(labelled) == len(images) and len({each.label for each in labelled}) > 1):
        return _with_training_part(labelled, False).files
    return [Placed(image, False) for image in images]


def partition_values(member: Member) -> dict[str, str | None]:
    """Return the columns that Hive's folders, such as `label=spam`, stand for."""
    pairs = [folder.split("=", 1) for folder in member.path[:-1] if "=" in folder]
    return {unquote(key): None if value == _HIVE_NULL else unquote(value) for key, value in pairs}


def _with_training_part(files: list[Placed], are_tables: bool) -> Layout:
    if all(each.is_test for each in files):  # A test part alone is taken as the whole source.
        files = [each._replace(is_test=False) for each in files]
    return Layout(files, are_tables)


def _tables(members: list[Member]) -> list[Placed]:
    def naming_the_side(parts: tuple[str, ...]) -> str:
        return " ".join(
            part for part in parts if "=" not in part or part.partition("=")[0].lower() in _SPLIT_KEYS
        )

    shared = _shared_folders(members)
    words = [_words(naming_the_side(member.path[shared:])) for member in members]
    # A word in every name says nothing, as in ab-test-monday.csv and ab-test-tuesday.csv.
    in_every_name = set.intersection(*words) if words else set()
    placed = [
        Placed(member, bool(own & _TEST - in_every_name) and not own & _TRAIN - in_every_name)
        for member, own in zip(members, words, strict=True)
    ]
    return sorted(placed, key=lambda each: _natural_order(each.member))


def _natural_order(member: Member) -> list[str]:
    """Sort `part-2` before `part-10`. The order matters, because the last row with an id wins."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), part) for part in member.path]


def _label_folders(members: list[Member]) -> tuple[list[Placed], list[str]]:
    """Label each file by its folder. Also return the unread folders beside the train and test parts."""
    members = [member for member in members if len(member.path) > 1]
    deepest = max((len(member.path) for member in members), default=0)
    shared = min(_shared_folders(members), deepest - 2)
    # `train` is a part only if it holds folders: beside `bus` and `plane`, it is a label.
    parents = {member.path[shared] for member in members if len(member.path) > shared + 2}
    has_parts = any(_words(parent) & _TRAIN for parent in parents)
    parts = {parent for parent in parents if _words(parent) & (_TRAIN | _TEST | _VALIDATION)}
    test_parts = {part for part in parts if _words(part) & _TEST and not _words(part) & _TRAIN}
    label_at = shared + has_parts
    texts = [
        Placed(member, has_parts and member.path[shared] in test_parts, member.path[label_at])
        for member in members
        if len(member.path) > label_at + 1
        and (not has_parts or member.path[shared] in parts)
        and member.path[label_at].lower() not in _NOT_LABELS
    ]
    return texts, sorted(parents - parts) if has_parts else []


def _shared_folders(members: list[Member]) -> int:
    """Count the leading folders that all the members have in common."""
    shared = 0
    for names in zip(*(member.path[:-1] for member in members), strict=False):
        if len(set(names)) > 1:
            break
        shared += 1
    return shared


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+", name.lower()))
