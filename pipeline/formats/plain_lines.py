"""One text a line: bare, or with fastText's `__label__` words."""

import re
from collections.abc import Iterator

from chunkwise.pipeline.formats.containers import Member
from chunkwise.pipeline.formats.context import Reading
from chunkwise.pipeline.formats.text_files import TextFile
from chunkwise.pipeline.inputs.batches import Batch, Record, in_batches

FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S*)")


def read_plain_lines(member: Member, reading: Reading) -> Iterator[Batch]:
    reading.note(member.shown, format="one text a line")
    lines = enumerate(TextFile(member, reading).lines(), 1)
    return in_batches(
        ((number, {"text": line.rstrip("\r\n")}, len(line)) for number, line in lines), member.shown
    )


def read_fasttext(member: Member, reading: Reading) -> Iterator[Batch]:
    reading.note(member.shown, format="fastText")
    lines = enumerate(TextFile(member, reading).lines(), 1)
    return in_batches((_record(number, line) for number, line in lines), member.shown)


def _record(number: int, line: str) -> Record:
    labels = list(dict.fromkeys(FASTTEXT_LABEL.findall(line)))
    label = labels if len(labels) > 1 else "".join(labels)
    return number, {"text": FASTTEXT_LABEL.sub("", line).strip(), "label": label}, len(line)
