"""A source's snapshot as pieces that different workers can read: some whole files, or a stretch of one.

The pieces depend on the source alone, and never on the number of workers.
"""

import itertools
import struct
import tarfile
import zipfile
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.fetch.snapshots import Snapshot
from chunkwise.pipeline.data.formats.containers import (
    Expansion,
    Member,
    blaming_damage,
    decompressed,
    decompressor_of,
    members_inside,
)
from chunkwise.pipeline.data.formats.context import FileForm, Reading
from chunkwise.pipeline.data.formats.cuts import Cut, cuts_of
from chunkwise.pipeline.data.formats.file_rows import image_batches, text_batches
from chunkwise.pipeline.data.formats.labelling.label_studio import with_plain_choices
from chunkwise.pipeline.data.formats.labelling.tools import Table, recognised
from chunkwise.pipeline.data.formats.layout import Placed
from chunkwise.pipeline.data.formats.reading import Holding, data_files, table_of, tables_of
from chunkwise.pipeline.kinds.batches import Batch
from chunkwise.pipeline.store import ranges
from chunkwise.pipeline.store.checksums import pieces_of
from chunkwise.pipeline.store.files import is_local
from chunkwise.pipeline.store.ranges import Ranges

_USUAL_PIECES, _MOST_PIECES, _LONG_PIECE_BYTES = 32, 1024, 1 << 26
_FILE_BYTES = 1 << 12  # what opening a file costs, in bytes read
_FEW_FILES = 8  # With more, the workers have enough to do without a compressed file being cut.
_MOST_SCATTERED_BYTES = 1 << 28
_ZIP_HEADER = struct.Struct("<26xHH")  # It ends with the lengths of the name and the extra field after it.


class StoredFile(NamedTuple):
    """One of the source's files, within a file of the work folder."""

    path: tuple[str, ...]
    shown: str
    url: str
    start: int
    size: int
    entry: zipfile.ZipInfo | None = None  # If there is one, `start` is that of its header.
    is_test: bool = False
    label: str | None = None
    cells: Mapping[str, Any] = {}


@dataclass(frozen=True)
class Piece:
    source: str  # its name
    holding: Holding
    files: list[StoredFile]
    cut: Cut | None = None  # of the only file
    form: FileForm | None = None  # of that file
    lines_before: int = 0  # Counting them takes a pass over the file, so only `with_true_lines` does it.

    @property
    def size(self) -> int:
        return self.cut.size if self.cut else sum(file.size + _FILE_BYTES for file in self.files)

    def with_true_lines(self) -> "Piece":
        """Return the piece with the line numbers of its file. Otherwise they count from its own start."""
        if not self.cut:
            return self
        [file], lines, last = self.files, 0, b""
        with Ranges(file.url).open(file.start, file.start + self.cut.start) as before:
            for text in pieces_of(before):
                lines += text.count(b"\n") + text.count(b"\r") - (last + text).count(b"\r\n")
                last = text[-1:]
        return replace(self, lines_before=lines)

    def batches(self, reading: Reading) -> Generator[Batch, None, None]:
        """An InputError from here may be due to the cutting. Only `read_batches` can tell for sure."""
        stored = {url: Ranges(url) for url in {file.url for file in self.files}}
        expansion = Expansion(self.source, self.size, is_whole=False)
        files = [
            Placed(
                _member_of(file, stored[file.url], expansion, self.cut), file.is_test, file.label, file.cells
            )
            for file in self.files
        ]
        with blaming_damage(self.source):
            if self.holding is Holding.IMAGES:
                yield from image_batches(files, self.source)
            elif self.holding is Holding.TEXTS:
                yield from text_batches(files, self.source, reading)
            else:
                tables = self._stretch(files[0], reading) if self.cut else tables_of(files, reading)
                for tool, file, batches in recognised(tables, reading):
                    if tool:
                        raise InputError(f"{file} is from {tool.tool}, and its rows depend on one another.")
                    yield from with_plain_choices(batches, reading)

    def _stretch(self, placed: Placed, reading: Reading) -> Iterator[Table]:
        assert self.cut
        assert self.form
        reading.files[placed.member.shown] = self.form
        batches = map(self._placed_in_file, self.cut.read(placed.member, reading))
        with table_of(batches, self.cut.format, placed, reading) as table:
            yield table

    def _placed_in_file(self, batch: Batch) -> Batch:
        assert self.cut
        if self.lines_before:
            places = (np.array(batch.places) + self.lines_before).tolist()
            short = (int(place) + self.lines_before for place in batch.short_rows)
            batch = replace(batch, places=places, short_rows=frozenset(short))
        if lines := batch.lines:
            [file] = self.files
            batch = replace(
                batch, lines=lines._replace(url=file.url, start=file.start + self.cut.start + lines.start)
            )
        return batch


class Cutter:
    """Cuts a snapshot into pieces. What has to be unpacked first goes into `scratch`."""

    def __init__(self, snapshot: Snapshot, scratch: str, least_bytes: int) -> None:
        self._snapshot, self._scratch, self._least_bytes = snapshot, scratch, least_bytes

    def pieces(self, reading: Reading) -> Generator[Piece, None, None]:
        """A file is looked at only when it is reached, so it benefits from what `reading` has learned."""
        name, stored = self._snapshot.name, Ranges(self._snapshot.url)
        expansion = Expansion(name, stored.size)
        whole = StoredFile((name,), name, stored.url, 0, stored.size)
        with blaming_damage(name), ExitStack() as stack:
            if decompressor_of(member := _member_of(whole, stored, expansion)):
                whole = self._unpacked(whole, member, "whole")
                member = _member_of(whole, Ranges(whole.url), expansion)
            holding, placed = data_files(members_inside(member, stack), name, reading)
        if holding is Holding.IMAGE_SETS:
            raise InputError(f"{name} holds a set of images, whose files depend on one another.")
        files = [_stored_file(each, whole) for each in placed]
        size = sum(file.size for file in files)
        jumps = sum(after.start < before.start for before, after in itertools.pairwise(files))
        if jumps > _MOST_PIECES and size > _MOST_SCATTERED_BYTES and not is_local(whole.url):
            raise InputError(f"{name} holds its files out of order, so each worker would fetch all of it.")
        step = max(self._least_bytes, min(size // _USUAL_PIECES, _LONG_PIECE_BYTES), size // _MOST_PIECES)
        waiting: list[StoredFile] = []
        filled = 0
        for number, file in enumerate(files):
            is_large = holding is Holding.TABLES and file.size >= 1.5 * step
            if waiting and (is_large or filled >= step):
                yield Piece(name, holding, waiting)
                waiting, filled = [], 0
            if is_large and (
                own := self._cut(file, number, len(files) <= _FEW_FILES, step, expansion, reading)
            ):
                yield from own
            else:
                waiting.append(file)
                filled += file.size + _FILE_BYTES
        if waiting:
            yield Piece(name, holding, waiting)

    def _cut(
        self,
        file: StoredFile,
        number: int,
        may_unpack: bool,
        step: int,
        expansion: Expansion,
        reading: Reading,
    ) -> list[Piece]:
        stored = Ranges(file.url)
        if file.entry and self._snapshot.is_folder:  # The snapshot's checksum covers what the entry's would.
            file = file._replace(start=_data_start(file, stored), entry=None)
        with blaming_damage(file.shown):
            if file.entry or decompressor_of(_member_of(file, stored, expansion)):
                if not may_unpack:
                    return []
                file = self._unpacked(file, _member_of(file, stored, expansion), str(number))
                stored = Ranges(file.url)
        placed = Placed(_member_of(file, stored, expansion), file.is_test, file.label)
        own = replace(reading, files={})  # It shares the warnings, and has room to note this file's form.
        cuts = cuts_of(placed, file.size, step, own)
        form = own.files.get(file.shown, FileForm())
        return [Piece(self._snapshot.name, Holding.TABLES, [file], cut, form) for cut in cuts]

    def _unpacked(self, file: StoredFile, member: Member, name: str) -> StoredFile:
        url = f"{self._scratch}/{self._snapshot.sha256}-{name}"
        with decompressed(member) as unpacked, unpacked.open() as content:
            ranges.write(url, pieces_of(content, ranges.STRIDE_BYTES))
            return file._replace(url=url, start=0, size=content.tell(), entry=None)


def batches_of(pieces: Iterable[Piece], reading: Reading) -> Generator[Batch, None, None]:
    for piece in pieces:
        with closing(piece.batches(reading)) as batches:
            yield from batches


def _stored_file(placed: Placed, whole: StoredFile) -> StoredFile:
    member, entry = placed.member, placed.member.entry
    file = whole._replace(
        path=member.path, shown=member.shown, is_test=placed.is_test, label=placed.label, cells=placed.cells
    )
    if isinstance(entry, zipfile.ZipInfo):
        return file._replace(start=entry.header_offset, size=entry.file_size, entry=entry)
    if isinstance(entry, tarfile.TarInfo):
        if entry.issparse():
            raise InputError(f"{member.shown} does not lie in its archive in one piece.")
        return file._replace(start=entry.offset_data, size=entry.size)
    return file


def _member_of(file: StoredFile, stored: Ranges, expansion: Expansion, cut: Cut | None = None) -> Member:
    if file.entry:
        return Member(file.path, file.shown, partial(_open_entry, file, stored), expansion)
    start, stop = (cut.start, cut.stop) if cut else (0, file.size)
    found = {"encoding": "utf-8"} if cut else {}
    return Member(
        file.path, file.shown, partial(stored.open, file.start + start, file.start + stop), expansion, found
    )


def _open_entry(file: StoredFile, stored: Ranges) -> Any:
    """This spares each task the reading of the archive's directory."""
    assert file.entry
    start = _data_start(file, stored)
    return zipfile.ZipExtFile(stored.open(start, start + file.entry.compress_size), "r", file.entry)


def _data_start(file: StoredFile, stored: Ranges) -> int:
    header = stored.open(file.start, file.start + _ZIP_HEADER.size).read()
    if len(header) < _ZIP_HEADER.size or not header.startswith(b"PK\x03\x04"):
        raise zipfile.BadZipFile(f"the header of {file.shown} is missing")
    return file.start + len(header) + sum(_ZIP_HEADER.unpack(header))
