"""Bytes to text. Unicode and Western text are recognised; any other encoding has to be named."""

import codecs
import io
import itertools
import re
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple, TextIO

from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.formats.containers import Member
from chunkwise.pipeline.formats.context import Reading
from chunkwise.pipeline.inputs.batches import MOST_ROW_CHARACTERS, too_long

WESTERN = "cp1252"
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_BINARY_STARTS = (
    b"\xff\xd8\xff",
    b"\x89PNG",
    b"GIF8",
    b"%PDF-",
    b"PAR1",
    b"PK\x03\x04",
    b"\x1f\x8b",
    b"\xd0\xcf",
)
_HIGH_BYTES = re.compile(rb"[\x80-\xff]+")
_PIECE_BYTES = 1 << 20


class LineStart(NamedTuple):
    offset: int  # in bytes
    number: int


class TextFile:
    """A table's file. It has one encoding throughout."""

    def __init__(self, member: Member, reading: Reading) -> None:
        self._member, self._is_named = member, bool(reading.form.encoding)
        if "encoding" not in member.found:
            member.found["encoding"] = reading.form.encoding or _encoding_of(member)
        self._encoding = codecs.lookup(member.found["encoding"]).name
        reading.note(member.shown, encoding=self._encoding)
        if self._encoding == WESTERN and not self._is_named:
            reading.warn(
                f"{member.shown} is not UTF-8, and is read as Windows-1252. If it is not, pass --encoding."
            )

    def open(self) -> TextIO:
        encoding = "utf-8-sig" if self._encoding == "utf-8" else self._encoding
        errors = "replace" if encoding == WESTERN else "strict"  # it leaves five bytes undefined
        return io.TextIOWrapper(self._member.open(), encoding, errors, newline="")

    @property
    def is_utf8(self) -> bool:
        return self._encoding == "utf-8"

    def lines(self, skipped: int = 0) -> Iterator[str]:
        """With their endings."""
        return itertools.islice(self._lines(self.open, 1), skipped, None)

    def start_of(self, number: int) -> LineStart:
        """Of a line in UTF-8."""
        mark = len(codecs.BOM_UTF8) * self._member.head().startswith(codecs.BOM_UTF8)
        before = itertools.islice(self.lines(), number - 1)
        return LineStart(mark + sum(len(line.encode()) for line in before), number)

    def lines_from(self, start: LineStart) -> Iterator[str]:
        def open_there() -> TextIO:
            return io.TextIOWrapper(self._member.open_at(start.offset), "utf-8", newline="")

        return self._lines(open_there, start.number)

    def undecodable(self, error: UnicodeError) -> InputError:
        cause = f"is not {self._encoding}; check --encoding" if self._is_named else "is damaged or cut short"
        return InputError(f"{self._member.shown} {cause} ({error}).")

    def _lines(self, open_file: Callable[[], TextIO], first: int) -> Iterator[str]:
        with open_file() as file:
            try:
                for number in itertools.count(first):
                    if not (line := file.readline(MOST_ROW_CHARACTERS)):
                        return
                    if len(line) == MOST_ROW_CHARACTERS:
                        raise too_long(f"{self._member.shown}, line {number}")
                    if line != "\x1a":  # the end of a file, to DOS
                        yield line
            except UnicodeError as error:
                raise self.undecodable(error) from error


def whole_text(member: Member, encoding: str | None) -> tuple[str, bytes | None]:
    """A file that is one text. Also its bytes, if they were not Unicode and were taken for Western."""
    with member.open() as file:
        content = file.read(MOST_ROW_CHARACTERS)
    if len(content) == MOST_ROW_CHARACTERS:
        raise too_long(member.shown)
    try:
        return content.decode(encoding or _wide_encoding(content, member) or "utf-8-sig"), None
    except UnicodeError as error:
        if encoding:
            raise InputError(f"{member.shown} is not {encoding}; check --encoding ({error}).") from error
        return content.decode(WESTERN, "replace"), content


def require_western(content: bytes, place: str) -> None:
    """Western text has an accent here and there. Other scripts have whole words of bytes beyond ASCII."""
    runs = [len(run) for run in _HIGH_BYTES.findall(content)]
    if sum(length for length in runs if length > 2) > max(sum(runs) / 3, 8):
        from charset_normalizer import from_bytes

        guess = from_bytes(content).best()
        example = (
            f"It looks like {guess.encoding}; if so, pass --encoding {guess.encoding}"
            if guess
            else "Pass --encoding"
        )
        raise InputError(f"{place} is neither UTF-8 nor Windows-1252. {example}.")


def _wide_encoding(head: bytes, member: Member) -> str | None:
    """UTF-16 or UTF-32. Refuses a file that is no text at all."""
    if marked := next((encoding for mark, encoding in _MARKS.items() if head.startswith(mark)), None):
        return marked
    if not head.startswith(_BINARY_STARTS):
        head = head[:1024]
        if head.count(0) <= 4:
            return None
        even, odd = head[::2].count(0), head[1::2].count(0)
        if min(even, odd) <= max(even, odd) / 10:
            return "utf-16-le" if odd > even else "utf-16-be"
    raise InputError(f"{member.shown} is not a text file, nor Parquet or xlsx. Export it as one of those.")


def _is_utf8(pieces: Iterator[bytes]) -> bool:
    try:
        deque(codecs.iterdecode(pieces, "utf-8"), maxlen=0)
    except UnicodeError:
        return False
    return True


def _encoding_of(member: Member) -> str:
    decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
    first_bad_line, good_characters, bad_bytes, lines, sample = 0, 0, 0, 1, b""
    with member.open() as file:
        piece = file.read(_PIECE_BYTES)
        if wide := _wide_encoding(piece, member):
            return wide
        if _is_utf8(itertools.chain([piece], iter(lambda: file.read(_PIECE_BYTES), b""))):
            return "utf-8"
    with member.open() as file:
        piece = file.read(_PIECE_BYTES)
        while True:
            text = decoder.decode(piece, final=not piece)
            if not text.isascii():
                try:
                    text.encode()
                    good_characters += len(text) - len(text.encode("ascii", "ignore"))
                except UnicodeEncodeError as error:
                    first_bad_line = first_bad_line or lines + text.count("\n", 0, error.start)
                    sample = sample or piece[: piece.rfind(b"\n") + 1] or piece
                    valid = text.encode(errors="ignore").decode()
                    bad_bytes += len(text) - len(valid)
                    good_characters += len(valid) - len(valid.encode("ascii", "ignore"))
            if not piece:
                break
            lines += piece.count(b"\n")
            piece = file.read(_PIECE_BYTES)
    if good_characters < bad_bytes:
        require_western(sample, member.shown)
    if good_characters * 10 > bad_bytes:  # Windows-1252 text is valid UTF-8 only by rare chance
        raise InputError(
            f"{member.shown}, line {first_bad_line}: this is not UTF-8, though other parts of the file are. "
            "Save the whole file as UTF-8, or name its encoding with --encoding."
        )
    return WESTERN
