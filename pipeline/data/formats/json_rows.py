"""JSON Lines, and JSON: an array of rows, or one object that holds them."""

import itertools
import json
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, BinaryIO, NamedTuple, TextIO

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.formats.containers import Member
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.formats.json_objects import parts_inside
from chunkwise.pipeline.data.formats.text_files import TextFile
from chunkwise.pipeline.data.formats.writing import EncodedBatch, Writer
from chunkwise.pipeline.kinds.batches import (
    MOST_COLUMNS,
    MOST_ROW_CHARACTERS,
    Batch,
    Place,
    Record,
    cell_text,
    first_match,
    in_batches,
    too_long,
    unnamed_column,
)
from chunkwise.pipeline.kinds.column_roles import LABEL_NAMES, TEXT_NAMES

MOST_NESTING = 100
_ENCODER = json.JSONEncoder(allow_nan=False, default=cell_text)
_PIECE_CHARACTERS = 1 << 18
_SPACE = re.compile(r"\s*")
# pandas writes a missing value as NaN.
_DECODER = json.JSONDecoder(parse_constant=lambda name: None, strict=False)


class _Value(NamedTuple):
    value: Any
    place: Place
    size: int  # in characters


def read_json(member: Member, reading: Reading) -> Iterator[Batch]:
    if is_json_lines(member, reading):
        yield from read_json_lines(member, reading)
        return
    file = TextFile(member, reading)
    reading.note(member.shown, format="JSON")
    with file.open() as text:
        yield from _batches(_Stream(text, member.shown), reading)


def is_json_lines(member: Member, reading: Reading) -> bool:
    with TextFile(member, reading).open() as text:
        start = text.read(_PIECE_CHARACTERS).lstrip()
    return member.suffix in (".jsonl", ".ndjson") and not re.match(r'\[(?!["\d])|\{\s*\n', start)


def read_json_lines(member: Member, reading: Reading, known: Iterable[str] = ()) -> Iterator[Batch]:
    """`known` are columns that every batch is to have."""
    lines = TextFile(member, reading).lines()
    reading.note(member.shown, format="JSON Lines")
    return in_batches(_records(_lines(lines, member.shown), member.shown), member.shown, known=known)


def _lines(lines: Iterable[str], file: str) -> Iterator[_Value]:
    for number, line in enumerate(lines, 1):
        if not line.isspace():
            try:
                value = _DECODER.decode(line.lstrip("\ufeff"))  # Joined files keep their BOMs.
            except (ValueError, RecursionError) as error:
                raise _invalid(error, file, number) from None
            yield _checked(value, number, line, file)


class _Stream:
    """Reads JSON values one by one, so that an array need not fit in memory."""

    def __init__(self, text: TextIO, file: str) -> None:
        self.file, self.line = file, 1
        self._text, self._waiting, self._at = text, "", 0

    def peek(self) -> str:
        """Return the next character that is not white space, or an empty string at the end."""
        while True:
            self._advance(_SPACE.match(self._waiting, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._waiting) or not self._read(_PIECE_CHARACTERS):
                return self._waiting[self._at : self._at + 1]

    def skip(self, character: str) -> bool:
        is_next = self.peek() == character
        self._at += is_next
        return is_next

    def value(self) -> tuple[Any, int, str]:
        """Return the next value, the line that it starts on, and its text in the file."""
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._waiting, self._at)
            except json.JSONDecodeError as error:
                size = len(self._waiting) - self._at
                may_be_cut = error.pos > len(self._waiting) - 16 or error.msg.startswith("Unterminated")
                if may_be_cut and size > MOST_ROW_CHARACTERS:
                    raise InputError(
                        f"{too_long(f'{self.file}, line {self.line}')} If this object holds all the rows, "
                        "export them as an array or as JSON Lines."
                    ) from None
                line = self.line + self._waiting.count("\n", self._at, error.pos)
                if not (may_be_cut and self._read(min(size, MOST_ROW_CHARACTERS - size) + _PIECE_CHARACTERS)):
                    raise _invalid(error, self.file, line) from None
            except (ValueError, RecursionError) as error:
                raise _invalid(error, self.file, self.line) from None
            else:
                found = value, self.line, self._waiting[self._at : end]
                self._advance(end)
                return found

    def _advance(self, to: int) -> None:
        self.line += self._waiting.count("\n", self._at, to)
        self._at = to

    def _read(self, characters: int) -> bool:
        piece = self._text.read(characters)
        self._waiting, self._at = self._waiting[self._at :] + piece, 0
        return bool(piece)


def _batches(stream: _Stream, reading: Reading) -> Iterator[Batch]:
    file, values = stream.file, _values(stream)
    first = [] if stream.peek() == "[" else list(itertools.islice(values, 1))
    parts = parts_inside(first[0].value, file, reading) if first and not stream.peek() else None
    if parts is None:
        yield from in_batches(_records(itertools.chain(first, values), file), file)
    for part in parts or []:
        numbered = enumerate(part.rows, 1)
        inner = (_Value(row, f"{part.place}, row {number}", len(str(row))) for number, row in numbered)
        yield from (replace(each, is_test=part.is_test) for each in in_batches(_records(inner, file), file))


def _values(stream: _Stream) -> Iterator[_Value]:
    """Yield the values that follow one another in the file. An array gives its items."""
    while stream.peek():
        if not stream.skip("["):
            yield _checked(*stream.value(), stream.file)
            continue
        while not stream.skip("]"):
            yield _checked(*stream.value(), stream.file)
            if not stream.skip(",") and stream.peek() != "]":
                cause = "not valid JSON, as the array is not closed. Is it cut short"
                raise _refusal(f"{stream.file}, line {stream.line}", cause)


def _checked(value: Any, line: int, spelling: str, file: str) -> _Value:
    if spelling.count("[") + spelling.count("{") > MOST_NESTING and _depth(value) > MOST_NESTING:
        raise _invalid(RecursionError(), file, line)
    return _Value(value, line, len(spelling))


def _records(values: Iterable[_Value], file: str) -> Iterator[Record]:
    header: list[str] = []
    for row, (value, place, size) in enumerate(values):
        match value:
            case dict():
                yield place, value, size
            case [str(text), {"cats": _} as notes]:  # spaCy's guides write a row as such a pair.
                yield place, {"text": text, **notes}, size
            case [_, _, *_] if row == 0 and _is_header(value):
                header = list(map(cell_text, value))
            case [_, _, *_]:
                names = [*header, *map(unnamed_column, range(len(header), min(len(value), MOST_COLUMNS + 1)))]
                yield place, dict(zip(names, value, strict=False)), size
            case _:
                where = place if isinstance(place, str) else f"{file}, line {place}"
                raise _refusal(where, "not a JSON object")


def _is_header(row: list[Any]) -> bool:
    names = list(map(cell_text, row[:MOST_COLUMNS]))
    return all(first_match(names, usual) for usual in (TEXT_NAMES, LABEL_NAMES))


def _depth(value: Any) -> int:
    level, depth = [value], 0
    while level := [each for each in level if isinstance(each, dict | list)]:
        level, depth = (
            [inner for each in level for inner in (each.values() if isinstance(each, dict) else each)],
            depth + 1,
        )
    return depth


def _invalid(error: Exception, file: str, line: int) -> InputError:
    if isinstance(error, RecursionError):
        return _refusal(
            f"{file}, line {line}", f"the JSON is nested too deeply, beyond {MOST_NESTING} levels"
        )
    return _refusal(
        f"{file}, line {line}", f"not valid JSON ({getattr(error, 'msg', 'a number is too long')})"
    )


def _refusal(place: str, cause: str) -> InputError:
    return InputError(
        f'{place}: {cause}. Each row must be one object, such as {{"text": "…", "label": "…"}}.'
    )


def _encode_json_lines(batch: Batch) -> EncodedBatch:
    line = ", ".join(f"{_ENCODER.encode(name).replace('%', '%%')}: %s" for name in batch.names)
    rows = zip(*map(_json_cells, batch.columns.values()), strict=True)
    return EncodedBatch({}, "".join(map(f"{{{line}}}\n".__mod__, rows)).encode())


def _json_cells(cells: list[Any]) -> Iterable[str]:
    """For any cell but a string, the encoder takes ten times as long to start as to encode."""
    kinds = set(map(type, cells))
    if kinds == {str}:
        return map(_ENCODER.encode, cells)
    if kinds <= {int, float, bool, type(None)}:
        with suppress(ValueError):
            return _ENCODER.encode(cells)[1:-1].split(", ") if cells else []
    return map(json_text, cells)


def json_text(value: Any) -> str:
    return _ENCODER.encode(_finite(value))


def _finite(value: Any) -> Any:
    """Replace NaN and infinity with None, because JSON has neither."""
    if isinstance(value, dict):
        return {name: _finite(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _join_json_lines(pieces: Iterable[EncodedBatch], file: BinaryIO) -> None:
    for piece in pieces:
        file.write(piece.content)


WRITER = Writer(_encode_json_lines, _join_json_lines, is_flat=False)
