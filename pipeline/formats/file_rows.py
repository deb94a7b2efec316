"""Sources in which each file is one row: a text or an image."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from chunkwise.pipeline.errors import InputError, listed
from chunkwise.pipeline.formats.containers import Member
from chunkwise.pipeline.formats.context import Reading
from chunkwise.pipeline.formats.encodings import require_western
from chunkwise.pipeline.formats.layout import Placed, with_training_part
from chunkwise.pipeline.formats.text_files import whole_text
from chunkwise.pipeline.inputs.batches import IMAGE, MOST_ROW_CHARACTERS, Batch, Record, in_batches
from chunkwise.pipeline.inputs.image import IMAGE_SUFFIXES, checked_image


def image_files(
    in_folders: list[Placed], in_tables: list[Placed], members: list[Member], name: str, reading: Reading
) -> list[Placed]:
    """Choose between the labels that the images' folders give, and those that tables give."""
    reading.note(name, format="an image a file")
    images = {each.path for each in members if each.suffix in IMAGE_SUFFIXES}
    if in_tables and not _folders_are_labels(in_folders, in_tables):
        if unlisted := images - {each.member.path for each in in_tables}:
            reading.warn(f"Not read, as no table of labels names them: {len(unlisted):,} images of {name}.")
        return with_training_part(in_tables, False).files
    if not in_folders:
        raise InputError(
            f"{name} is an image, or holds some, without labels. Give one folder of images for each label, "
            "or add a table with each image's file and its label."
        )
    if images and (unread := [each.shown for each in members if each.path not in images]):
        reading.warn(f"Not read, being neither PNG nor JPEG: {listed(unread)}.")
    return in_folders


def _folders_are_labels(in_folders: list[Placed], in_tables: list[Placed]) -> bool:
    """They are if the tables only repeat them. They are not if they sort the images in some other way."""
    folders = {each.member.path: each.label for each in in_folders}
    known = [each for each in in_tables if each.label and each.member.path in folders]
    pairs = {(folders[each.member.path], each.label): each.member for each in known}
    own, theirs = {folder for folder, _ in pairs}, {label for _, label in pairs}
    if len(pairs) == len(own) == len(theirs):
        return len(pairs) > 1
    for (folder, label), image in pairs.items():
        if label in own and label != folder:
            raise InputError(
                f"{image.shown} lies in the folder {folder!r}, but a table gives it the label {label!r}. "
                "Give the table as the source, or move it away."
            )
    return False


def image_batches(files: list[Placed], name: str) -> Iterator[Batch]:
    def record(placed: Placed) -> Record:
        member, label = placed.member, {} if placed.label is None else {"label": placed.label}
        content = checked_image(member.head(MOST_ROW_CHARACTERS), member.shown)
        return member.shown, {"file": "/".join(member.path), IMAGE: content, **label}, len(content)

    for is_test, group in itertools.groupby(files, lambda placed: placed.is_test):
        yield from (
            replace(batch, is_test=is_test, kind=IMAGE) for batch in in_batches(map(record, group), name)
        )


def text_batches(files: list[Placed], name: str, reading: Reading) -> Iterator[Batch]:
    reading.note(name, format="a text a file")
    not_unicode, sample = 0, bytearray()

    def record(placed: Placed) -> Record:
        nonlocal not_unicode
        text, content = whole_text(placed.member, reading.form.encoding)
        if content is not None:
            not_unicode += 1
            sample.extend(content if len(sample) < 1 << 20 else b"")
        label = {} if placed.label is None else {"label": placed.label}
        return placed.member.shown, {"file": "/".join(placed.member.path), "text": text, **label}, len(text)

    for is_test, group in itertools.groupby(files, lambda placed: placed.is_test):
        yield from (replace(batch, is_test=is_test) for batch in in_batches(map(record, group), name))
    if not_unicode > len(files) / 10:  # Fewer are taken for files with stray bytes.
        require_western(bytes(sample), f"The text in {name}")
    reading.western_texts += not_unicode
