"""One text a line: bare, or with fastText's `__label__` words."""

import re
from collections.abc import Iterable, Iterator, Sequence

from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.formats.containers import Member
from chunkwise.pipeline.formats.context import Reading
from chunkwise.pipeline.formats.text_files import TextFile
from chunkwise.pipeline.inputs.batches import MOST_ROW_CHARACTERS, Batch, Record, in_batches

FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S*)")
_GLUE = re.compile(r",?__label__")
# doccano puts its comments after the text, and quotes a line as a CSV cell if it has a comma or a line break.
_COMMENTS = re.compile(r"(?<!\S)__comment__.*", re.DOTALL)
_QUOTED_START = re.compile(r'"__label__(?:[^"]|"")*+"?\s*')


def read_plain_lines(member: Member, reading: Reading) -> Iterator[Batch]:
    reading.note(member.shown, format="one text a line")
    lines = enumerate(TextFile(member, reading).lines(), 1)
    return in_batches(
        ((number, {"text": line.rstrip("\r\n")}, len(line)) for number, line in lines), member.shown
    )


def is_fasttext(sample: Sequence[str]) -> bool:
    return any(FASTTEXT_LABEL.search(line) or _QUOTED_START.fullmatch(line) for line in sample[:5])


def read_fasttext(member: Member, reading: Reading) -> Iterator[Batch]:
    reading.note(member.shown, format="fastText")
    lines = _unquoted(TextFile(member, reading).lines(), member.shown)
    return in_batches((_record(number, line) for number, line in lines), member.shown)


def _unquoted(lines: Iterable[str], file: str) -> Iterator[tuple[int, str]]:
    numbered = enumerate(lines, 1)
    for number, line in numbered:
        if line.startswith('"') and _QUOTED_START.fullmatch(line):
            marks = line.count('"')
            while marks % 2:
                _, more = next(numbered, (0, ""))
                if not more or len(line) > MOST_ROW_CHARACTERS:
                    raise InputError(
                        f"{file}, line {number}: the quote is not closed. Is the file cut short?"
                    )
                line, marks = line + more, marks + more.count('"')
            line = line.rstrip()[1:].removesuffix('"').replace('""', '"')
        yield number, line


def _record(number: int, line: str) -> Record:
    if "__comment__" in line:
        line = _COMMENTS.sub("", line)
    labels = list(dict.fromkeys(each for word in FASTTEXT_LABEL.findall(line) for each in _GLUE.split(word)))
    label = labels if len(labels) > 1 else "".join(labels)
    return number, {"text": FASTTEXT_LABEL.sub("", line).strip(), "label": label}, len(line)
