"""LIBSVM's lines: a label, and then index:value pairs."""

import re
from collections.abc import Iterator
from dataclasses import replace

from chunkwise.pipeline.data.formats.containers import Member
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.formats.text_files import TextFile
from chunkwise.pipeline.kinds.batches import TABLE, Batch, Record, in_batches
from chunkwise.pipeline.kinds.table import FEATURE, FEATURES

_LINE = re.compile(r"\s*(?:([^\s:]+)(?!\S))?\s*(?:qid:(\S*))?(.*)", re.DOTALL)
_LABEL = re.compile(r"[-+]?[\d.,]*")


def is_libsvm(sample: list[str]) -> bool:
    rows = [(cells["label"], cells[FEATURES].split()[:50]) for _, cells, _ in _records(iter(sample[:100]))]
    fits = [_LABEL.fullmatch(label) and all(map(FEATURE.fullmatch, pairs)) for label, pairs in rows if pairs]
    return sum(map(bool, fits)) > len(fits) / 2


def read_libsvm(member: Member, reading: Reading) -> Iterator[Batch]:
    reading.note(member.shown, format="LIBSVM")
    for batch in in_batches(_records(TextFile(member, reading).lines()), member.shown):
        yield replace(batch, kind=TABLE)


def _records(lines: Iterator[str]) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        if (content := line.partition("#")[0].strip()) and (match := _LINE.match(content)):
            label, query, features = match.groups("")
            cells = {"label": label.removeprefix("+"), FEATURES: features.strip()}
            yield number, cells | ({"qid": query} if query else {}), len(line)
