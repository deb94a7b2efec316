"""Sources in which each file is one row: a text or an image."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from chunkwise.pipeline.errors import InputError, listed
from chunkwise.pipeline.formats.containers import Member
from chunkwise.pipeline.formats.context import Reading
from chunkwise.pipeline.formats.encodings import require_western
from chunkwise.pipeline.formats.layout import Placed, image_layout
from chunkwise.pipeline.formats.text_files import whole_text
from chunkwise.pipeline.inputs.batches import IMAGE, MOST_ROW_CHARACTERS, Batch, Record, in_batches
from chunkwise.pipeline.inputs.image import IMAGE_SUFFIXES, checked_image


def image_files(images: list[Member], members: list[Member], name: str, reading: Reading) -> list[Placed]:
    reading.note(name, format="an image a file")
    files = image_layout(images, reading)
    if not files:
        raise InputError(
            f"{name} is an image, or holds some, without labels. Give one folder of images for each label."
        )
    if len(images) < len(members):
        unread = [each.shown for each in members if each.suffix not in IMAGE_SUFFIXES]
        reading.warn(f"Not read, being neither PNG nor JPEG: {listed(unread)}.")
    return files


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
