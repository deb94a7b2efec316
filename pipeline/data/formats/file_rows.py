"""Sources in which each file is one row: a text or an image."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from chunkwise.pipeline.core.errors import InputError, listed
from chunkwise.pipeline.data.formats.containers import Member
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.formats.layout import Placed, with_training_part
from chunkwise.pipeline.data.formats.text_files import WESTERN, whole_text
from chunkwise.pipeline.kinds.batches import IMAGE, MOST_ROW_CHARACTERS, Batch, Record, in_batches
from chunkwise.pipeline.kinds.image import IMAGE_SUFFIXES, checked_image


def image_files(
    in_folders: list[Placed], in_tables: list[Placed], members: list[Member], name: str, reading: Reading
) -> list[Placed]:
    """Return the images that tables name, or else those that their folders label."""
    reading.note(name, format="an image a file")
    images = {each.path for each in members if each.suffix in IMAGE_SUFFIXES}
    if in_tables:
        if unlisted := images - {each.member.path for each in in_tables}:
            reading.warn(f"Not read, as no table of labels names them: {len(unlisted):,} images of {name}.")
        return with_training_part(in_tables, False).files
    if not in_folders:
        raise InputError(
            f"{name} is an image, or holds some, without labels. Give one folder of images for each label, "
            "or add a table with each image's file and its label."
        )
    if images and (unread := [each.shown for each in members if each.path not in images]):
        reading.warn(f"Not read, being no images: {listed(unread)}.")
    return in_folders


def require_agreement(in_folders: list[Placed], in_tables: list[Placed]) -> None:
    """A table beside label folders may repeat them, also under other names such as numbers."""
    folders = {each.member.path: each.label for each in in_folders}
    names, folder_of, label_of = set(folders.values()), dict[str, str](), dict[str, str]()
    for image, _, label, _ in in_tables:
        if not (label and (folder := folders.get(image.path))):
            continue
        folder_of.setdefault(label, label if label in names else folder)
        label_of.setdefault(folder, label)
        if (folder_of[label], label_of[folder]) != (folder, label):
            raise InputError(
                f"{image.shown} lies in the folder {folder!r}, but a table gives it the label {label!r}. If "
                "the table is right, name its column with --label-column. Otherwise move the table away."
            )


def image_batches(files: list[Placed], name: str) -> Iterator[Batch]:
    def record(placed: Placed) -> Record:
        member, label = placed.member, {} if placed.label is None else {"label": placed.label}
        content = checked_image(member.head(MOST_ROW_CHARACTERS), member.shown)
        cells = {**placed.cells, "file": "/".join(member.path), IMAGE: content, **label}
        return member.shown, cells, len(content)

    for is_test, group in itertools.groupby(files, lambda placed: placed.is_test):
        yield from (
            replace(batch, is_test=is_test, kind=IMAGE) for batch in in_batches(map(record, group), name)
        )


def text_batches(files: list[Placed], name: str, reading: Reading) -> Iterator[Batch]:
    reading.note(name, format="a text a file")

    def record(placed: Placed) -> Record:
        text, encoding = whole_text(placed.member, reading.form.encoding)
        if encoding == WESTERN and not reading.form.encoding:
            reading.western_texts += 1
        label = {} if placed.label is None else {"label": placed.label}
        return placed.member.shown, {"file": "/".join(placed.member.path), "text": text, **label}, len(text)

    for is_test, group in itertools.groupby(files, lambda placed: placed.is_test):
        yield from (replace(batch, is_test=is_test) for batch in in_batches(map(record, group), name))
