"""Which files of a folder or archive are data, which are its test part, and which label each has."""

import logging
import re
from collections.abc import Collection
from typing import NamedTuple

from chunkwise.pipeline.sources.containers import Member

log = logging.getLogger(__name__)

_TRAIN = {"train", "training"}
_TEST = {"test", "testing"}
_VALIDATION = {"dev", "val", "valid", "validation"}  # pooled with training; the key picks our own
_NOT_LABELS = {"unsup", "unlabeled", "unlabelled"}


class Placed(NamedTuple):
    member: Member
    is_test: bool
    label: str | None  # None for a table, whose rows have labels of their own


def find_layout(members: list[Member], table_suffixes: Collection[str]) -> list[Placed]:
    if len(members) == 1 and (len(members[0].path) == 1 or members[0].suffix in table_suffixes):
        return [Placed(members[0], False, None)]
    tables = [member for member in members if member.suffix in table_suffixes]
    texts = _label_folders([member for member in members if member.suffix not in table_suffixes])
    has_label_folders = len({text.label for text in texts}) > 1 and len(texts) > len(tables)
    placed = texts if has_label_folders or not tables else _tables(tables)
    if all(each.is_test for each in placed):  # a test part needs something to be the test of
        return [each._replace(is_test=False) for each in placed]
    return placed


def _tables(members: list[Member]) -> list[Placed]:
    shared = _shared_folders(members)
    words = [_words(" ".join(member.path[shared:])) for member in members]
    in_every_name = set.intersection(*words)  # as in ab-test-monday.csv, ab-test-tuesday.csv
    return [
        Placed(member, bool(own & _TEST - in_every_name) and not own & _TRAIN - in_every_name, None)
        for member, own in zip(members, words, strict=True)
    ]


def _label_folders(members: list[Member]) -> list[Placed]:
    members = [member for member in members if len(member.path) > 1]
    deepest = max((len(member.path) for member in members), default=0)
    shared = min(_shared_folders(members), deepest - 2)
    # `train` is a part only if it holds folders: beside `bus` and `plane`, it is a label.
    parents = {member.path[shared] for member in members if len(member.path) > shared + 2}
    has_parts = any(_words(parent) & _TRAIN for parent in parents)
    parts = {parent for parent in parents if _words(parent) & (_TRAIN | _TEST | _VALIDATION)}
    test_parts = {part for part in parts if _words(part) & _TEST and not _words(part) & _TRAIN}
    if has_parts and parents - parts:
        log.warning(
            "Not read, being neither a train nor a test part: %s.", ", ".join(sorted(parents - parts))
        )

    label_at = shared + has_parts
    return [
        Placed(member, has_parts and member.path[shared] in test_parts, member.path[label_at])
        for member in members
        if len(member.path) > label_at + 1
        and (not has_parts or member.path[shared] in parts)
        and member.path[label_at].lower() not in _NOT_LABELS
    ]


def _shared_folders(members: list[Member]) -> int:
    """How many leading folders all the members have in common."""
    shared = 0
    for names in zip(*(member.path[:-1] for member in members), strict=False):
        if len(set(names)) > 1:
            break
        shared += 1
    return shared


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+", name.lower()))
