"""JSON Lines, and JSON: an array of objects, alone or inside one object, or an object of columns."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO, TextIO

from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.formats.containers import Member
from chunkwise.pipeline.formats.context import Reading
from chunkwise.pipeline.formats.text_files import TextFile
from chunkwise.pipeline.formats.writing import EncodedBatch, Writer
from chunkwise.pipeline.inputs.batches import (
    MOST_ROW_CHARACTERS,
    Batch,
    Record,
    RowCells,
    cell_text,
    first_match,
    in_batches,
    too_long,
)
from chunkwise.pipeline.inputs.column_roles import TEXT_NAMES

MOST_NESTING = 100
_ENCODER = json.JSONEncoder(allow_nan=False, default=cell_text)
_PIECE_CHARACTERS = 1 << 18
_SPACE = re.compile(r"\s*")
# pandas writes a missing value as NaN.
_DECODER = json.JSONDecoder(parse_constant=lambda name: None, strict=False)


def read_json(member: Member, reading: Reading) -> Iterator[Batch]:
    file = TextFile(member, reading)
    with file.open() as text:
        try:
            start = text.read(_PIECE_CHARACTERS).lstrip()
            text.seek(0)
            is_lines = member.suffix in (".jsonl", ".ndjson") and not re.match(r'\[(?!")|\{\s*\n', start)
            reading.note(member.shown, format="JSON Lines" if is_lines else "JSON")
            records = (
                _line_records(file.lines(), member.shown)
                if is_lines
                else _records(_Stream(text, member.shown))
            )
            yield from in_batches(records, member.shown)
        except UnicodeError as error:
            raise file.undecodable(error) from error


def _line_records(lines: Iterable[str], file: str) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        if not line.isspace():
            try:
                value = _DECODER.decode(line.lstrip("\ufeff"))  # Joined files keep their BOMs.
            except (ValueError, RecursionError) as error:
                raise _invalid(error, file, number) from None
            yield _record(value, file, number, line)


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


def _records(stream: _Stream) -> Iterator[Record]:
    is_first = True
    while stream.peek():
        if stream.skip("["):
            while not stream.skip("]"):
                value, line, spelling = stream.value()
                yield _record(value, stream.file, line, spelling)
                if not stream.skip(",") and stream.peek() != "]":
                    raise _refusal(
                        stream.file,
                        stream.line,
                        "not valid JSON, as the array is not closed. Is it cut short",
                    )
        else:
            value, line, spelling = stream.value()
            record = _record(value, stream.file, line, spelling)
            rows = _rows_inside(value) if is_first and not stream.peek() else None
            for number, row in enumerate(rows or [], 1):
                yield f"{stream.file}, row {number}", _record(row, stream.file, line, "")[1], len(str(row))
            if rows is None:
                yield record
        is_first = False


def _rows_inside(whole: RowCells) -> list[Any] | None:
    """Return the rows inside a file that is one object, or None if that object is itself a row."""
    values = list(whole.values())
    if isinstance(whole.get(first_match(list(whole), TEXT_NAMES) or ""), str):
        return None
    if isinstance(whole.get("data"), dict) and '"result"' in cell_text(
        whole.get("annotations") or whole.get("completions")
    ):
        return None  # It is one task of Label Studio.
    tables = [each for each in values if isinstance(each, list) and each and isinstance(each[0], dict)]
    if len(tables) == 1:
        return tables[0]
    if values and all(isinstance(each, dict) and each.keys() == values[0].keys() for each in values):
        if first_match(list(values[0]), TEXT_NAMES):  # rows by their ids
            return values
        # pandas writes each column as an object, with the rows' ids as its keys.
        return [{name: column[key] for name, column in whole.items()} for key in values[0]]
    if values and all(isinstance(each, list) and len(each) == len(values[0]) for each in values):
        return [dict(zip(whole, row, strict=True)) for row in zip(*values, strict=True)]
    return None


def _record(value: Any, file: str, line: int, spelling: str) -> Record:
    if spelling.count("[") + spelling.count("{") > MOST_NESTING and _depth(value) > MOST_NESTING:
        raise _invalid(RecursionError(), file, line)
    if isinstance(value, dict):
        return line, value, len(spelling)
    match value:
        case [str(text), {"cats": _} as notes]:  # spaCy's guides write a row as such a pair.
            return line, {"text": text, **notes}, len(spelling)
    raise _refusal(file, line, "not a JSON object")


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
        return _refusal(file, line, f"the JSON is nested too deeply, beyond {MOST_NESTING} levels")
    return _refusal(file, line, f"not valid JSON ({getattr(error, 'msg', 'a number is too long')})")


def _refusal(file: str, line: int, cause: str) -> InputError:
    return InputError(
        f'{file}, line {line}: {cause}. Each row must be one object, such as {{"text": "…", "label": "…"}}.'
    )


def _encode_json_lines(batch: Batch) -> EncodedBatch:
    line = ", ".join(f"{_ENCODER.encode(name).replace('%', '%%')}: %s" for name in batch.names)
    rows = zip(*map(_json_cells, batch.columns.values()), strict=True)
    return EncodedBatch({}, "".join(map(f"{{{line}}}\n".__mod__, rows)).encode())


def _json_cells(cells: list[Any]) -> Iterable[str]:
    """Avoid calling the encoder for each cell: its start takes ten times as long as a plain cell does."""
    kinds = set(map(type, cells))
    if kinds == {str}:
        return map(json.encoder.encode_basestring_ascii, cells)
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
