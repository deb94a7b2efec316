"""Criteo's click logs: a 0/1 label, 13 counts and 26 categories, with no header, or as CSV with one.

Compiled code packs the rows. A piece of the file with any cell that it does not expect is read the slow
way, which also gives the errors.
"""

import codecs
import csv
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.core.fast_paths import may_compile
from chunkwise.pipeline.data.formats.containers import Member
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.formats.text_files import LineStart
from chunkwise.pipeline.kinds.batches import BATCH_ROWS, Batch, PackedLines, too_long
from chunkwise.pipeline.kinds.table import CRITEO

HEAD_BYTES = 1 << 14
_NAMES = [*CRITEO.numbers, *CRITEO.categories]
_HEADER = re.compile(rf"(id,)?(label,)?{','.join(_NAMES)}".encode(), re.IGNORECASE)
_ROW = re.compile(rb"([01]\t)?(?:(?:-?\d+(?:\.0)?)?\t){13}(?:[0-9a-f]*\t){25}[0-9a-f]*", re.IGNORECASE)
_PIECE_BYTES = 1 << 23
_NEWLINE = ord("\n")
_LABELS = np.array(["0", "1"], object)


class _Form(NamedTuple):
    separator: str
    leading: list[str]  # the names of the columns before the fields
    has_header: bool
    is_binary: bool  # the first rows' labels are 0 and 1, so any other is damage


def is_click_log(head: bytes) -> bool:
    return _form_of(head) is not None


def read_click_log(member: Member, reading: Reading) -> Iterator[Batch]:
    start, form = _first_row(member, reading)
    return _read_rows(form, member, reading, LineStart(start, 1 + form.has_header))


def reader_of_rows(
    member: Member, reading: Reading
) -> tuple[int, Callable[[Member, Reading], Iterator[Batch]]]:
    """Return where the first row starts, and a reader for any lines from there on."""
    start, form = _first_row(member, reading)
    return start, partial(_read_rows, form, start=LineStart(0, 1))


def _first_row(member: Member, reading: Reading) -> tuple[int, _Form]:
    form = _form_of(head := member.head(HEAD_BYTES))
    assert form
    reading.note(member.shown, format="Criteo", separator=form.separator, header=form.has_header)
    if form.has_header:
        return head.find(b"\n") + 1 or len(head), form
    return len(head) - len(head.removeprefix(codecs.BOM_UTF8)), form


def _read_rows(form: _Form, member: Member, reading: Reading, start: LineStart) -> Iterator[Batch]:
    has_label, following = "Label" in form.leading, start.number
    size = 256 * BATCH_ROWS if reading.needs_cells else _PIECE_BYTES
    for offset, piece in _pieces(member, start.offset, size):
        first, is_whole = following, piece[-1] == _NEWLINE
        packed = None
        if is_whole and may_compile():
            from chunkwise.pipeline.data.formats.click_lines import pack_lines  # It imports Numba.

            packed = pack_lines(piece, form.separator, len(form.leading), has_label)
        following += len(packed.labels) if packed else int(np.count_nonzero(piece == _NEWLINE))
        if not is_whole:
            raise too_long(f"{member.shown}, line {following}")
        if packed is None or reading.needs_cells or not has_label:
            places, columns = _cells(piece.tobytes(), first, form, member.shown)
            if form.is_binary and reading.needs_labels:
                _require_clicks(columns.get("Label", []), places, member.shown)
        else:
            places, columns = range(first, following), {"Label": _LABELS[packed.labels].tolist()}
        if packed:
            lines = PackedLines(None, offset, packed.starts, form.separator)
            yield Batch(member.shown, columns, places, packed=packed.rows, lines=lines)
        elif places:
            yield Batch(member.shown, columns, places)


def _form_of(head: bytes) -> _Form | None:
    lines = [line for line in head.removeprefix(codecs.BOM_UTF8).splitlines() if line][:20]
    if lines and (header := _HEADER.fullmatch(lines[0])):
        leading = [name for name, found in zip(("Id", "Label"), header.groups(), strict=True) if found]
        labels = {cell for line in lines[1:] for cell in line.split(b",")[len(leading) - 1 : len(leading)]}
        return _Form(",", leading, True, bool(header[2]) and labels <= {b"0", b"1"})
    for separator in "\t,;":
        rows = [row for line in lines if (row := _ROW.fullmatch(line.replace(separator.encode(), b"\t")))]
        if len(rows) > len(lines) / 2 and any(re.search(rb"[0-9a-fA-F]{8}", row[0]) for row in rows):
            has_label = any(row[1] for row in rows)
            return _Form(separator, ["Label"] if has_label else [], False, has_label)
    return None


def _pieces(member: Member, start: int, size: int) -> Iterator[tuple[int, Array]]:
    """Yield whole lines and their offset, always in one buffer. Only an overlong line lacks its end."""
    buffer = np.empty(2 * size + 1, np.uint8)
    with member.open_at(start) as file:
        while count := file.readinto(buffer[:size].data):
            rest = file.readline(size)
            buffer.data[count : count + len(rest)], count = rest, count + len(rest)
            if len(rest) < size and buffer[count - 1] != _NEWLINE:
                buffer[count], count = _NEWLINE, count + 1
            yield start, buffer[:count]
            start += count


def _cells(piece: bytes, first: int, form: _Form, file: str) -> tuple[Any, dict[str, list[Any]]]:
    names, places, rows = form.leading + _NAMES, [], []
    for number, line in enumerate(piece.decode(errors="replace").split("\n"), first):
        if line.strip(" \r\x1a") and line.rstrip("\r").lower() != ",".join(names).lower():
            line = line.rstrip("\r")
            row = (
                next(csv.reader([line], delimiter=form.separator))
                if '"' in line
                else line.split(form.separator)
            )
            if len(row) != len(names):
                cause = "Is the file cut short?" if len(row) < len(names) else "Did two lines run together?"
                raise InputError(
                    f"{file}, line {number}: {len(row)} cells, and a row of this click log has {len(names)}. "
                    f"{cause} Mend or remove the line."
                )
            places.append(number)
            rows.append(row)
    return places, dict(zip(names, map(list, zip(*rows, strict=True)), strict=False))


def _require_clicks(labels: list[str], places: list[int], file: str) -> None:
    for label, place in zip(labels, places, strict=True):
        if label.strip().removesuffix(".0") not in ("", "0", "1"):
            raise InputError(
                f"{file}, line {place}: the label is {label[:40]!r}, and this click log's are 0 and 1. "
                "Mend or remove the line."
            )
