"""Word vectors from a text file in GloVe's format: a word and its numbers on each line."""

import codecs
import io
import itertools
import statistics
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from chunkwise.pipeline.arrays import Array, offsets_of
from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.formats.containers import Member, decompressed, open_members
from chunkwise.pipeline.inputs.tokens import word_keys
from chunkwise.pipeline.jit import compiled

_LARGEST = float(np.finfo(np.float16).max)
_PIECE_BYTES = 1 << 22
_SPACE, _PLUS, _MINUS, _POINT, _ZERO, _NINE, _E = b" +-.09e"


def parse_vectors(path: Path, name: str, member_name: str | None = None) -> dict[str, Array]:
    """`keys` and `vectors`, in the file's order, which is commonest first."""
    keys, vectors = [], []
    with (
        open_members(path, name) as members,
        decompressed(_choose_member(members, name, member_name)) as member,
        io.BufferedReader(member.open(), 1 << 20) as file,  # zip's own lines are slow
    ):
        pieces = _pieces(file, member)
        lines = next(pieces, [b""])
        cells = lines[0].split()
        has_header = len(cells) == 2 and all(cell.isdigit() and len(cell) < 12 for cell in cells)  # word2vec
        dimensions = int(cells[1]) if has_header else _dimensions(lines)
        if b"<html" in lines[0].lower() or lines[0].lower().startswith((b"<!doctype", b"<?xml")):
            raise InputError(
                f"{member.shown}, line 1: this is a web page. Was an error page saved as the vectors?"
            )
        if not 2 <= dimensions <= 10_000:
            raise _bad_line(member, 1, "a word and its numbers")
        line_number = 1 + has_header
        for piece in itertools.chain([lines[has_header:]], pieces):
            words, numbers = _parse_lines(piece, dimensions, member, line_number)
            keys.append(word_keys(words))
            vectors.append(numbers.astype(np.float16))
            line_number += len(piece)
    count = sum(map(len, keys))
    if count == 0 or (has_header and count != int(cells[0])):
        raise InputError(
            f"{member.shown} is cut short: it ends at line {line_number - 1}, after {count:,} vectors. "
            "Download it again."
        )
    return {"keys": np.concatenate(keys), "vectors": np.concatenate(vectors)}


def _choose_member(members: list[Member], name: str, wanted: str | None) -> Member:
    files = [member for member in members if member.suffix in (".txt", ".vec")] or members
    files = [file for file in files if not file.path[-1].lower().startswith(("readme", "licen"))]
    if wanted and [member.path for member in members] != [(name,)]:
        files = [member for member in members if wanted in (member.path[-1], "/".join(member.path))]
    # Stanford's archive holds four sizes; its smallest is the default everywhere else too.
    files = [file for file in files if file.path[-1] == "glove.6B.50d.txt"] or files
    if len(files) != 1:
        held = ", ".join("/".join(member.path) for member in members[:10]) or "nothing"
        raise InputError(f"{name} holds {held}. Name the file of vectors with --vectors-member.")
    return files[0]


def _pieces(file: io.BufferedReader, member: Member) -> Iterator[list[bytes]]:
    """Whole lines, a few megabytes of them at a time."""
    done = 0
    while content := file.read(_PIECE_BYTES):
        rest = file.readline(_PIECE_BYTES)
        lines = io.BytesIO((content + rest).removeprefix(codecs.BOM_UTF8)).readlines()
        done += len(lines)
        if len(rest) == _PIECE_BYTES:
            raise _bad_line(member, done, "the end of the line")
        yield lines or [b""]


def _dimensions(lines: list[bytes]) -> int:
    """The commonest count among the first lines, as a word may hold spaces."""
    return statistics.mode([len(line.split()) - 1 for line in lines[:100] if line.strip()] or [0])


def _parse_lines(lines: list[bytes], dimensions: int, member: Member, first: int) -> tuple[list[str], Array]:
    # A line too short to hold the numbers gets no room for them.
    if short := [row for row, line in enumerate(lines) if len(line) <= 2 * dimensions]:
        bad = next((row for row in short if lines[row].strip()), None)
        if bad is not None or len(short) > 1000:
            _parse_lines(lines[: short[0]], dimensions, member, first)
            raise _bad_line(
                member, first + (short[0] if bad is None else bad), f"a word and {dimensions} numbers"
            )
    content = np.frombuffer(bytearray().join(lines), np.uint8)
    numbers = np.empty((len(lines), dimensions), np.float32)
    word_lengths = _parse_numbers(content, offsets_of([len(line) for line in lines]), numbers).tolist()
    words, kept = [], []
    for row, (line, length) in enumerate(zip(lines, word_lengths, strict=True)):
        word = line[:length].decode(errors="replace")
        if length > 0 and not (" " in word and _is_number(word.rpartition(" ")[2])):
            words.append(word)
            kept.append(row)
        elif line.strip():
            raise _bad_line(member, first + row, f"a word and {dimensions} numbers")
    return words, numbers[kept]


def _is_number(text: str) -> bool:
    return "." in text and text.lstrip("-").replace(".", "", 1).isdigit()


def _bad_line(member: Member, number: int, expected: str) -> InputError:
    return InputError(
        f"{member.shown}, line {number}: expected {expected}. --vectors takes GloVe's text format; "
        "is the file cut short, or something else?"
    )


@compiled
def _number(content: Array, at: int, stop: int) -> float:
    """The decimal number between two positions, or NaN."""
    sign = -1.0 if content[at] == _MINUS else 1.0
    if content[at] in (_MINUS, _PLUS):
        at += 1
    value, divisor, digits, past_point = 0.0, 1.0, 0, False
    while at < stop and content[at] | 0x20 != _E:
        if _ZERO <= content[at] <= _NINE:
            value = value * 10 + (content[at] - _ZERO)
            divisor *= 10 if past_point else 1
            digits += 1
        elif content[at] == _POINT and not past_point:
            past_point = True
        else:
            return np.nan
        at += 1
    if at < stop:
        exponent, is_negative = 0.0, at + 1 < stop and content[at + 1] == _MINUS
        at += 2 if at + 1 < stop and content[at + 1] in (_MINUS, _PLUS) else 1
        if at == stop:
            return np.nan
        for digit in content[at:stop]:
            if not _ZERO <= digit <= _NINE:
                return np.nan
            exponent = exponent * 10 + (digit - _ZERO)
        divisor *= 10.0 ** (exponent if is_negative else -exponent)
    return sign * value / divisor if digits else np.nan


@compiled
def _parse_numbers(content: Array, offsets: Array, numbers: Array) -> Array:
    """Fill `numbers` from the right of each line, as a word may hold spaces. Returns the words' lengths."""
    word_lengths = np.zeros(len(numbers), np.int64)
    for line in range(len(numbers)):
        start, at = offsets[line], offsets[line + 1]
        is_sound = True
        for column in range(numbers.shape[1] - 1, -1, -1):
            while at > start and content[at - 1] <= _SPACE:
                at -= 1
            stop = at
            while at > start and content[at - 1] > _SPACE:
                at -= 1
            value = _number(content, at, stop) if at > start else np.nan
            is_sound = is_sound and abs(value) <= _LARGEST
            numbers[line, column] = value
        if is_sound:
            word_lengths[line] = at - 1 - start
    return word_lengths
