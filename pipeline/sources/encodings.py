"""Bytes to text. UTF-8 and UTF-16 are recognised; what cannot be either is read as Windows-1252."""

import codecs
import io
import logging
from collections.abc import Iterator

from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.sources.batches import MOST_ROW_CHARACTERS
from chunkwise.pipeline.sources.containers import Member

log = logging.getLogger(__name__)

_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_BINARY_STARTS = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"%PDF-", b"PAR1", b"PK\x03\x04", b"\x1f\x8b")


def lines_of(member: Member) -> Iterator[str]:
    """A text file's lines, with their endings."""
    encoding = _encoding_of(member)
    errors = "replace" if encoding == "cp1252" else "strict"
    with io.TextIOWrapper(member.open(), encoding, errors, newline="") as file:
        number = 0
        try:
            while line := file.readline(MOST_ROW_CHARACTERS):
                number += 1
                if len(line) == MOST_ROW_CHARACTERS:
                    raise _too_long(f"{member.shown}, line {number}")
                yield line
        except UnicodeError as error:
            raise InputError(f"{member.shown} is damaged or cut short ({error}).") from error


def whole_text(member: Member) -> str:
    with member.open() as file:
        content = file.read(MOST_ROW_CHARACTERS)
    if len(content) == MOST_ROW_CHARACTERS:
        raise _too_long(member.shown)
    if content.startswith(_UTF16_MARKS):
        return content.decode("utf-16", "replace")
    _require_text(content, member)
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return content.decode("cp1252", "replace")


def _encoding_of(member: Member) -> str:
    decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
    first_bad_line, good_characters, bad_bytes, lines = 0, 0, 0, 1
    with member.open() as file:
        piece = file.read(1 << 20)
        if piece.startswith(_UTF16_MARKS):
            return "utf-16"
        _require_text(piece, member)
        while True:
            text = decoder.decode(piece, final=not piece)
            if not text.isascii():
                try:
                    text.encode()
                    good_characters += len(text) - len(text.encode("ascii", "ignore"))
                except UnicodeEncodeError as error:
                    first_bad_line = first_bad_line or lines + text.count("\n", 0, error.start)
                    valid = text.encode(errors="ignore").decode()
                    bad_bytes += len(text) - len(valid)
                    good_characters += len(valid) - len(valid.encode("ascii", "ignore"))
            if not piece:
                break
            lines += piece.count(b"\n")
            piece = file.read(1 << 20)
    if not bad_bytes:
        return "utf-8-sig"
    if good_characters * 10 > bad_bytes:  # Windows-1252 text is valid UTF-8 only by rare chance
        raise InputError(
            f"{member.shown}, line {first_bad_line}: this is not UTF-8, though other parts of the file are. "
            "Save the whole file as UTF-8."
        )
    log.warning("%s is not UTF-8, and is read as Windows-1252. If it is not, save it as UTF-8.", member.shown)
    return "cp1252"


def _require_text(head: bytes, member: Member) -> None:
    if head.startswith(_BINARY_STARTS) or head.count(b"\0", 0, 1024) > 4:
        raise InputError(
            f"{member.shown} is not a text file. chunkwise reads CSV, JSON Lines and folders of text files, "
            "in UTF-8."
        )


def _too_long(place: str) -> InputError:
    return InputError(f"{place}: a row may have at most {MOST_ROW_CHARACTERS:,} characters. Shorten it.")
