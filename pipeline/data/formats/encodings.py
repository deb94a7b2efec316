"""Which encoding a file has. Unicode and Western text are recognised, and any other has to be named."""

import math
import re
from collections.abc import Iterator

from charset_normalizer import from_bytes

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.formats.containers import Member
from chunkwise.pipeline.kinds.batches import MOST_ROW_CHARACTERS

WESTERN = "cp1252"
# A sample with one of these would be ruled out: Windows-1252 leaves the first five undefined, and in UTF-16
# the others begin half of an emoji, which the sample's end may cut off.
_RISKY_BYTES = b"\x81\x8d\x8f\x90\x9d" + bytes(range(0xD8, 0xE0))
_RISKY_AS_SPACE = bytes.maketrans(_RISKY_BYTES, b" " * len(_RISKY_BYTES))
_BINARY_STARTS = (
    b"\xff\xd8\xff",
    b"\x89PNG",
    b"GIF8",
    b"%PDF-",
    b"PAR1",
    b"PK\x03\x04",
    b"\xd0\xcf",
    b"\x1f\x8b",
)
_HIGH_BYTES = re.compile(rb"[\x80-\xff]+")
_LAST_CHARACTER = re.compile(rb"[\xc0-\xff][\x80-\xbf]*\Z")
_HEAD_BYTES, _PIECE_BYTES = 1 << 10, 1 << 20


def require_western(content: bytes, place: str) -> None:
    """Any bytes can be read as Windows-1252. But Western text has an accent here and there, and other
    scripts have whole words of bytes beyond ASCII."""
    runs = [len(run) for run in _HIGH_BYTES.findall(content)]
    if sum(length for length in runs if length > 2) > max(sum(runs) / 3, 8):
        guess = from_bytes(content).best()
        example = (
            f"It looks like {guess.encoding}; if so, pass --encoding {guess.encoding}"
            if guess
            else "Pass --encoding"
        )
        raise InputError(f"{place} is neither UTF-8 nor Windows-1252. {example}.")


def encoding_of_content(content: bytes, member: Member) -> str:
    return "utf-8-sig" if _is_utf8(content) and not _is_binary(content) else _detected(content, member)


def encoding_of(member: Member) -> str:
    """Judge a file's encoding by the first piece of it that is not UTF-8."""
    is_binary = _is_binary(member.head(_HEAD_BYTES))
    sample = next((piece for piece in _pieces(member) if is_binary or not _is_utf8(piece)), None)
    encoding = "utf-8" if sample is None else _detected(sample, member)
    if sample and encoding == WESTERN:
        _require_western_throughout(member, sample)
    return encoding


def _detected(sample: bytes, member: Member) -> str:
    """Choose among the encodings that we read, however messy the text is.

    The library can mistake the byte order of UTF-16 without a mark, so it is offered only the order that
    puts the NUL bytes of Latin letters where they are.
    """
    allowed = ["utf_16", "utf_32"]  # It takes these only with a byte order mark.
    even, odd = (sample[first:_HEAD_BYTES:2].count(0) for first in (0, 1))
    if not _is_binary(sample):
        allowed.append(WESTERN)
    elif min(even, odd) <= max(even, odd) / 10 and not sample.startswith(_BINARY_STARTS):
        allowed.append("utf_16_le" if odd > even else "utf_16_be")
    whole_units = sample.translate(_RISKY_AS_SPACE) + bytes(-len(sample) % 4)
    if match := from_bytes(whole_units, cp_isolation=allowed, threshold=math.inf).best():
        return match.encoding
    raise InputError(f"{member.shown} is not a text file, nor Parquet or xlsx. Export it as one of those.")


def _require_western_throughout(member: Member, sample: bytes) -> None:
    """Refuse another script, and UTF-8 with a few stray bytes. Read as Windows-1252, both are garbled."""
    good_characters, bad_bytes, first_bad_line = 0, 0, 1
    for piece in _pieces(member):
        valid = piece.decode(errors="ignore")
        if not bad_bytes:
            first_bad_line += piece.decode(errors="replace").partition("\ufffd")[0].count("\n")
        good_characters += len(valid) - len(valid.encode("ascii", "ignore"))
        bad_bytes += len(piece) - len(valid.encode())
    if good_characters < bad_bytes:
        require_western(sample, member.shown)
    if good_characters * 10 > bad_bytes:  # Windows-1252 text is valid UTF-8 only by rare chance.
        raise InputError(
            f"{member.shown}, line {first_bad_line}: this is not UTF-8, though other parts of the file are. "
            "Save the whole file as UTF-8, or name its encoding with --encoding."
        )


def _pieces(member: Member) -> Iterator[bytes]:
    """Yield the file in pieces that cut no UTF-8 character in two."""
    rest, unbroken = b"", 0
    with member.open() as file:
        while more := file.read(_PIECE_BYTES):
            unbroken = 0 if b"\n" in more or b"\r" in more else unbroken + len(more)
            if unbroken > 4 * MOST_ROW_CHARACTERS:
                return  # No reader takes such a line, but for JSON, and that is UTF-8 if it is so this far.
            piece = rest + more
            last = _LAST_CHARACTER.search(piece[-3:]) if len(more) == _PIECE_BYTES else None
            rest = last[0] if last else b""
            yield piece.removesuffix(rest)
    yield rest


def _is_binary(content: bytes) -> bool:
    """UTF-16 counts as binary too, since each of its Latin letters has a NUL byte."""
    return content.startswith(_BINARY_STARTS) or content.count(0, 0, _HEAD_BYTES) > 4


def _is_utf8(content: bytes) -> bool:
    try:
        content.decode()
    except UnicodeError:
        return False
    return True
