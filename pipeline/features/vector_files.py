"""Word vectors from a text file in GloVe's format: a word and its numbers on each line."""

import bisect
import codecs
import io
import itertools
import statistics
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.formats.containers import Member, decompressed, open_members
from chunkwise.pipeline.kinds.tokens import word_keys

_LARGEST = float(np.finfo(np.float16).max)
_PIECE_BYTES = 1 << 22


def parse_vectors(path: Path, name: str, member_name: str | None) -> dict[str, Array]:
    """Return `keys` and `vectors` in the file's order, which has the commonest word first."""
    keys, vectors = [], []
    with (
        open_members(path, name) as members,
        decompressed(_choose_member(members, name, member_name)) as member,
        io.BufferedReader(member.open(), 1 << 20) as file,  # zipfile is slow at reading lines.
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
            if not (parsed := _parse_lines(piece, dimensions)):
                bad = line_number + _first_bad_line(piece, dimensions)
                raise _bad_line(member, bad, f"a word and {dimensions} numbers")
            keys.append(word_keys(parsed[0]))
            vectors.append(parsed[1])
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
    """Yield whole lines, a few megabytes of them at a time."""
    done = 0
    while content := file.read(_PIECE_BYTES):
        rest = file.readline(_PIECE_BYTES)
        lines = io.BytesIO((content + rest).removeprefix(codecs.BOM_UTF8)).readlines()
        done += len(lines)
        if len(rest) == _PIECE_BYTES:
            raise _bad_line(member, done, "the end of the line")
        yield lines or [b""]


def _dimensions(lines: list[bytes]) -> int:
    """Take the commonest count of numbers among the first lines, because a word may hold spaces."""
    return statistics.mode([len(line.split()) - 1 for line in lines[:100] if line.strip()] or [0])


def _parse_lines(lines: list[bytes], dimensions: int) -> tuple[list[str], Array] | None:
    """Return the words and their vectors, or None if any line is bad."""
    filled = [stripped for line in lines if (stripped := line.rstrip())]
    try:
        first, numbers = _split(filled, dimensions)
    except ValueError:
        return None
    words = [word.decode(errors="replace") for word in first]
    has_more_numbers = any(" " in word and _is_number(word.rpartition(" ")[2]) for word in words)
    if has_more_numbers or not (np.abs(numbers) <= _LARGEST).all():
        return None
    return words, numbers.astype(np.float32).astype(np.float16)


def _split(lines: list[bytes], dimensions: int) -> tuple[list[bytes], Array]:
    """A word may hold spaces, so the numbers are split off from the right."""
    texts = pa.array(lines, pa.binary()).view(pa.string())
    cells = pc.ascii_split_whitespace(texts, max_splits=dimensions, reverse=True)
    numbers = pc.list_slice(cells, 1).flatten().cast(pa.float64()).to_numpy().reshape(len(lines), dimensions)
    return pc.list_element(cells, 0).view(pa.binary()).to_pylist(), numbers


def _first_bad_line(lines: list[bytes], dimensions: int) -> int:
    return bisect.bisect(
        range(len(lines)), False, key=lambda last: not _parse_lines(lines[: last + 1], dimensions)
    )


def _is_number(text: str) -> bool:
    return "." in text and text.lstrip("-").replace(".", "", 1).isdigit()


def _bad_line(member: Member, number: int, expected: str) -> InputError:
    return InputError(
        f"{member.shown}, line {number}: expected {expected}. --vectors takes GloVe's text format; "
        "is the file cut short, or something else?"
    )
