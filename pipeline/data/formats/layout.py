"""Which files of a folder or archive are data, which are its test part, and which label each has."""

import itertools
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple
from urllib.parse import unquote

from chunkwise.pipeline.core.errors import InputError, listed
from chunkwise.pipeline.data.formats.containers import Member
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.kinds.column_contents import PART_WORDS, TEST_WORDS, TRAIN_WORDS, are_parts

_MOST_NUMBERED_LABELS = 10  # More files with numbers for names are likelier to be single texts.
_NOT_LABELS = {"unsup", "unlabeled", "unlabelled"}
_SPLIT_KEYS = {"split", "set", "subset", "part", "dataset"}  # `label=test` says nothing of the split
_PART_OF_NAME = re.compile(r"([._\- ]*)([^._\- ]+)")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_ABOUT = re.compile(r"(readme|licen[cs]e|copying|citation)\b.*|.*\.md", re.IGNORECASE)
_BOOKKEEPING = re.compile(r"_(SUCCESS|temporary|(common_|spark_)?metadata|(started|committed)_.*)")


class Shape(Enum):
    """What a file's first lines look like."""

    TABLE = auto()  # It has a header, or a format that leaves no doubt.
    CELLS = auto()  # Each line has the same number of cells. A single text can look like that too.
    TEXTS = auto()  # The lines are varied, and have letters.
    OTHER = auto()


class Placed(NamedTuple):
    member: Member
    is_test: bool
    label: str | None = None  # of a file that is one text, or that has one on each line
    cells: Mapping[str, Any] = {}  # the other columns of the table that names an image


class Layout(NamedTuple):
    files: list[Placed]
    are_tables: bool  # If False, each file is one text.


def find_layout(
    members: list[Member],
    table_suffixes: Collection[str],
    shape_of: Callable[[Member], Shape],
    reading: Reading,
) -> Layout:
    """`shape_of` looks inside a file, so it is asked only where the names leave a doubt."""
    if len(members) == 1 and len(members[0].path) == 1:
        return Layout([Placed(members[0], False)], True)
    if delta := next((member for member in members if "_delta_log" in member.path), None):
        raise InputError(
            f"{delta.shown} is part of a Delta table, whose files hold deleted rows too. Export it."
        )
    if {"domain.yml", "nlu.yml"} <= {member.path[-1] for member in members}:
        raise InputError(f"{members[0].shown} is part of a Rasa project. Give only its nlu.yml or its data.")
    members = [member for member in members if not any(map(_BOOKKEEPING.fullmatch, member.path))]
    tables = [member for member in members if member.suffix in table_suffixes]
    others = [member for member in members if member.suffix not in table_suffixes]
    data = [member for member in others if not _ABOUT.fullmatch(member.path[-1])]
    if not tables and all(shape_of(member) is Shape.TABLE for member in data):
        return with_training_part(placed_tables(data), True)
    if not tables and reading.needs_labels and (files := _loose_files(data, shape_of, reading)):
        return with_training_part(files, True)
    texts, unread = _label_folders(others)
    if len({text.label for text in texts}) > 1 and len(texts) > len(tables):
        if unread:
            reading.warn(f"Not read, being neither a train nor a test part: {', '.join(unread)}.")
        return with_training_part(texts, False)
    if not tables:
        return with_training_part(
            texts if reading.needs_labels else [Placed(each, False) for each in data], False
        )
    if data:
        more = f" and {len(data) - 3:,} more" if data[3:] else ""
        reading.warn(
            f"Not read, unlike the tables beside them: {', '.join(each.shown for each in data[:3])}{more}."
        )
    return with_training_part(placed_tables(tables), True)


def image_layout(images: list[Member], reading: Reading) -> list[Placed]:
    labelled, _ = _label_folders(images)
    if reading.needs_labels or (len(labelled) == len(images) and len({each.label for each in labelled}) > 1):
        return with_training_part(labelled, False).files
    return [Placed(image, False) for image in images]


def partition_values(member: Member) -> dict[str, str | None]:
    """Return the columns that Hive's folders, such as `label=spam`, stand for."""
    pairs = [folder.split("=", 1) for folder in member.path[:-1] if "=" in folder]
    return {unquote(key): None if value == _HIVE_NULL else unquote(value) for key, value in pairs}


def with_training_part(files: list[Placed], are_tables: bool) -> Layout:
    if all(each.is_test for each in files):  # A test part alone is taken as the whole source.
        files = [each._replace(is_test=False) for each in files]
    return Layout(files, are_tables)


def placed_tables(members: list[Member]) -> list[Placed]:
    def naming_the_side(parts: tuple[str, ...]) -> str:
        return " ".join(
            part for part in parts if "=" not in part or part.partition("=")[0].lower() in _SPLIT_KEYS
        )

    shared = _shared_folders(members)
    words = [words_of(naming_the_side(member.path[shared:])) for member in members]
    # A word in every name says nothing, as in ab-test-monday.csv and ab-test-tuesday.csv.
    in_every_name = set.intersection(*words) if words else set()
    placed = [
        Placed(member, names_test_part(own - in_every_name))
        for member, own in zip(members, words, strict=True)
    ]
    return sorted(placed, key=lambda each: _natural_order(each.member))


def _natural_order(member: Member) -> list[str]:
    """Sort `part-2` before `part-10`. The order matters, because the last row with an id wins."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), part) for part in member.path]


def _loose_files(
    members: list[Member], shape_of: Callable[[Member], Shape], reading: Reading
) -> list[Placed]:
    """Place files that lie in no label's folder, and whose names do not say that they are tables."""
    shared = _shared_folders(members)
    folders = {folder.lower() for member in members for folder in member.path[shared:-1]}
    if folders and not (folders <= PART_WORDS and folders & TRAIN_WORDS):
        return []
    files, shape = placed_tables(members), shape_of(members[0])
    if shape is Shape.OTHER or any(shape_of(member) is not shape for member in members[1:]):
        return []
    if shape is not Shape.TEXTS:
        return files
    names = [each.member.name for each in files]
    labels = _labels_in(names, PART_WORDS)
    if not labels and not all(words_of(name) & PART_WORDS for name in names):  # `train` is beside `bus`.
        labels, files = _labels_in(names, ()), [each._replace(is_test=False) for each in files]
    if labels:
        reading.warn(
            f"Each line is read as a text, and its file's name as its label: {listed(sorted(set(labels)))}. "
            "If the lines hold labels of their own, pass --separator."
        )
    placed = (each._replace(label=label) for each, label in zip(files, labels, strict=False))
    return [each for each in placed if str(each.label).lower() not in _NOT_LABELS]


def _labels_in(names: list[str], ignored: Collection[str]) -> list[str]:
    """Return what sets each name apart, as in `spam.txt` or `reviews.pos`. A running number is no label."""
    parts = [
        [part for part in _PART_OF_NAME.findall(name) if part[1].lower() not in ignored] for name in names
    ]
    start = _shared_start([word for _, word in own] for own in parts)
    end = _shared_start([word for _, word in own[start:][::-1]] for own in parts)
    labels = ["".join(map("".join, own[start : len(own) - end])).strip("._- ") for own in parts]
    stems = {re.sub(r"\d+", "", label) for label in labels}
    is_counted = len(stems) < len(set(labels)) and (
        start or stems != {""} or len(set(labels)) > _MOST_NUMBERED_LABELS
    )
    return [] if "" in labels or is_counted else labels


def _label_folders(members: list[Member]) -> tuple[list[Placed], list[str]]:
    """Label each file by its folder. Also return the unread folders beside the train and test parts."""
    members = [member for member in members if len(member.path) > 1]
    deepest = max((len(member.path) for member in members), default=0)
    shared = min(_shared_folders(members), deepest - 2)
    # `train` is a part only if it holds folders: beside `bus` and `plane`, it is a label.
    parents = {member.path[shared] for member in members if len(member.path) > shared + 2}
    has_parts = any(words_of(parent) & TRAIN_WORDS for parent in parents)
    parts = {parent for parent in parents if words_of(parent) & PART_WORDS}
    test_parts = {part for part in parts if names_test_part(words_of(part))}
    label_at = shared + has_parts
    texts = [
        Placed(member, has_parts and member.path[shared] in test_parts, member.path[label_at])
        for member in members
        if len(member.path) > label_at + 1
        and (not has_parts or member.path[shared] in parts)
        and member.path[label_at].lower() not in _NOT_LABELS
    ]
    if are_parts({text.label for text in texts if text.label}):
        texts = []
    return texts, sorted(parents - parts) if has_parts else []


def _shared_folders(members: list[Member]) -> int:
    return _shared_start(member.path[:-1] for member in members)


def _shared_start(names: Iterable[Sequence[str]]) -> int:
    """Count the leading parts that all the names have in common."""
    return len(list(itertools.takewhile(lambda parts: len(set(parts)) == 1, zip(*names, strict=False))))


def names_test_part(words: set[str]) -> bool:
    return bool(words & TEST_WORDS and not words & TRAIN_WORDS)


def words_of(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+", name.lower()))
