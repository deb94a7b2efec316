"""A file as lines of text, or as one text. Bytes that do not fit its encoding are refused."""

import codecs
import io
import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple

from charset_normalizer import from_bytes

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.formats.containers import Member
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.formats.unread import refuse_binary_format
from chunkwise.pipeline.kinds.batches import MOST_ROW_CHARACTERS, too_long

WESTERN = "cp1252"
_JUDGED_BYTES, _PIECE_BYTES = 1 << 24, 1 << 20
_UTF8_ACCENT = re.compile(rb"[\xc2\xc3][\x80-\xbf]|\xe2\x80[\x80-\xbf]")  # or sign, or curly quote
_FOREIGN_WORD = re.compile(rb"[\xc0-\xff]{4,}")  # Western text may quote one or two.


class LineStart(NamedTuple):
    offset: int  # in bytes
    number: int


class TextFile:
    """A file that is read line by line, in one encoding throughout."""

    def __init__(self, member: Member, reading: Reading) -> None:
        self._member = member
        named = reading.form.encoding
        if "encoding" not in member.found:
            member.found["encoding"] = named or _encoding_of(member.head(_JUDGED_BYTES), member)
        self._encoding = codecs.lookup(member.found["encoding"]).name
        reading.note(member.shown, encoding=self._encoding)
        if self._encoding == WESTERN and not named:
            reading.warn(
                f"{member.shown} is not UTF-8, and is read as Windows-1252. If it is not, pass --encoding."
            )

    @property
    def is_utf8(self) -> bool:
        return self._encoding == "utf-8"

    @contextmanager
    def open(self, offset: int | None = None) -> Iterator[io.TextIOWrapper]:
        """Without an offset, start after the byte order mark. With one, the file must be in UTF-8."""
        encoding = "utf-8-sig" if self.is_utf8 and offset is None else self._encoding
        with io.TextIOWrapper(self._member.open_at(offset or 0), encoding, newline="") as text:
            try:
                yield text
            except UnicodeError as error:
                raise _undecodable(self._member, self._encoding) from error

    def lines(self, skipped: int = 0) -> Iterator[str]:
        """Yield the lines with their line endings."""
        return itertools.islice(self.lines_from(None, 1), skipped, None)

    def lines_from(self, offset: int | None, first_number: int) -> Iterator[str]:
        with self.open(offset) as text:
            lines = iter(partial(text.readline, MOST_ROW_CHARACTERS), "")
            for number, line in enumerate(lines, first_number):
                if len(line) == MOST_ROW_CHARACTERS:
                    raise too_long(f"{self._member.shown}, line {number}")
                if line != "\x1a":  # DOS marks the end of a file with this.
                    yield line

    def pieces(self) -> Iterator[str]:
        """Yield the text in large pieces, for a quick search. Any fault is left for `lines` to report."""
        with self.open() as text:
            text.reconfigure(errors="replace")
            yield from iter(partial(text.read, _PIECE_BYTES), "")

    def start_of(self, number: int) -> LineStart:
        """Find where a line starts. The file must be in UTF-8."""
        mark = len(codecs.BOM_UTF8) if self._member.head().startswith(codecs.BOM_UTF8) else 0
        before = itertools.islice(self.lines(), number - 1)
        return LineStart(mark + sum(len(line.encode()) for line in before), number)


def whole_text(member: Member, named_encoding: str | None) -> tuple[str, str]:
    """Read a file that is one text. Also return its encoding."""
    content = member.head(MOST_ROW_CHARACTERS)
    if len(content) == MOST_ROW_CHARACTERS:
        raise too_long(member.shown)
    refuse_binary_format(member, content)
    encoding = named_encoding or _encoding_of(content, member)
    try:
        return content.decode("utf-8-sig" if encoding == "utf-8" else encoding), encoding
    except UnicodeError as error:
        raise _undecodable(member, encoding) from error


def _encoding_of(start: bytes, member: Member) -> str:
    """Return UTF-8, unless the library finds one of the other encodings that Excel writes.

    Left to itself, the library takes some sound UTF-8 for Windows-1252, and many Western files for Central
    European ones. So it is not asked about UTF-8, and any further encoding has to be named.
    """
    encoding = "utf-8"
    try:
        codecs.getincrementaldecoder(encoding)().decode(start, final=len(start) < _JUDGED_BYTES)
    except UnicodeError:
        allowed = ["utf_16", "utf_32"]
        if not _UTF8_ACCENT.search(start) and len(_FOREIGN_WORD.findall(start)) <= 2:
            allowed.append(WESTERN)
        if match := from_bytes(start, cp_isolation=allowed, threshold=0.5).best():
            encoding = match.encoding
    if encoding in ("utf-8", WESTERN) and start.count(0, 0, 1 << 10) > 4:
        raise InputError(
            f"{member.shown} is damaged, or is not a text file, nor Parquet or a workbook. Export it as "
            "one of those. If it is UTF-16 without a byte order mark, pass --encoding utf-16-le."
        )
    return encoding


def _undecodable(member: Member, encoding: str) -> InputError:
    """Decoding runs ahead of reading, so it takes another pass to find the line."""
    number = 1
    with member.open() as file, suppress(UnicodeError):
        for text in codecs.iterdecode(iter(partial(file.readline, _PIECE_BYTES), b""), encoding):
            number += text.count("\n")
    return InputError(
        f"{member.shown}, line {number}: this is not {encoding.upper().replace('_', '-')}. "
        "Save the whole file as UTF-8, or name its encoding with --encoding, such as cp1252 or cp1251."
    )
