"""The one reading path: any source, as batches of records."""

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path

from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.sources.batches import Batch, Record, in_batches
from chunkwise.pipeline.sources.containers import Member, open_members
from chunkwise.pipeline.sources.delimited import read_delimited
from chunkwise.pipeline.sources.encodings import lines_of, whole_text
from chunkwise.pipeline.sources.json_lines import read_json_lines
from chunkwise.pipeline.sources.layout import Placed, find_layout

Reader = Callable[[Iterable[str], str], Iterator[Record]]
GuessReader = Callable[[str], Reader]  # from the first line of a file whose name tells nothing

READERS: dict[str, Reader] = {
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".jsonl": read_json_lines,
    ".ndjson": read_json_lines,
}


def guess_table_reader(first_line: str) -> Reader:
    return read_json_lines if first_line.lstrip().startswith(("{", "[")) else read_delimited


def read_batches(
    path: Path, name: str, *, prefer_test: bool = False, guess: GuessReader = guess_table_reader
) -> Generator[Batch, None, None]:
    """Every record of a source. With `prefer_test`, only those of its test part, if it has one."""
    with open_members(path, name) as members:
        if any(member.path == ("[Content_Types].xml",) for member in members):
            raise InputError(f"{name} is an office document, which chunkwise cannot read. Save it as CSV.")
        layout = find_layout(members, READERS)
        if not layout:
            raise InputError(
                f"{name} holds no data. Expected {', '.join(READERS)} files, or one folder of text files "
                "for each label."
            )
        if prefer_test:
            layout = [placed for placed in layout if placed.is_test] or layout
        if layout[0].label is None:
            for member, is_test, _ in layout:
                yield from in_batches(_table_records(member, guess), member.shown, is_test)
        else:
            for is_test, group in itertools.groupby(layout, lambda placed: placed.is_test):
                yield from in_batches(map(_file_record, group), name, is_test)


def _table_records(member: Member, guess: GuessReader) -> Iterator[Record]:
    lines = lines_of(member)
    leading = []
    for line in lines:
        leading.append(line)
        if line.strip():
            break
    first_line = "".join(leading).lstrip()
    if first_line.lower().startswith(("<!doctype html", "<html")):
        raise InputError(f"{member.shown} is a web page, not data. Is it a login or error page?")
    reader = READERS.get(member.suffix) or guess(first_line)
    return reader(itertools.chain(leading, lines), member.shown)


def _file_record(placed: Placed) -> Record:
    text = whole_text(placed.member)
    cells = {"file": "/".join(placed.member.path), "text": text, "label": placed.label}
    return Record(placed.member.shown, cells, len(text))
