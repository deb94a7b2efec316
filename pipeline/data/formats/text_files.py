"""A file as lines of text, or as one text."""

import codecs
import io
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple, TextIO

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.formats.containers import Member
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.formats.encodings import WESTERN, encoding_of, encoding_of_content
from chunkwise.pipeline.kinds.batches import MOST_ROW_CHARACTERS, too_long


class LineStart(NamedTuple):
    offset: int  # in bytes
    number: int


class TextFile:
    """A file that is read line by line, in one encoding throughout."""

    def __init__(self, member: Member, reading: Reading) -> None:
        self._member, self._is_named = member, bool(reading.form.encoding)
        if "encoding" not in member.found:
            member.found["encoding"] = reading.form.encoding or encoding_of(member)
        self._encoding = codecs.lookup(member.found["encoding"]).name
        reading.note(member.shown, encoding=self._encoding)
        if self._encoding == WESTERN and not self._is_named:
            reading.warn(
                f"{member.shown} is not UTF-8, and is read as Windows-1252. If it is not, pass --encoding."
            )

    def open(self) -> TextIO:
        encoding = "utf-8-sig" if self._encoding == "utf-8" else self._encoding
        errors = "replace" if encoding == WESTERN else "strict"  # Windows-1252 has five undefined bytes.
        return io.TextIOWrapper(self._member.open(), encoding, errors, newline="")

    @property
    def is_utf8(self) -> bool:
        return self._encoding == "utf-8"

    def lines(self, skipped: int = 0) -> Iterator[str]:
        """Yield the lines with their line endings."""
        return itertools.islice(self._lines(self.open, 1), skipped, None)

    def pieces(self) -> Iterator[str]:
        """Yield the text in large pieces, for a quick search. Any fault is left for `lines` to report."""
        with self._member.open() as file:
            yield from codecs.iterdecode(iter(lambda: file.read(1 << 20), b""), self._encoding, "replace")

    def start_of(self, number: int) -> LineStart:
        """Find where a line starts. The file must be in UTF-8."""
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
                    if line != "\x1a":  # DOS marks the end of a file with this.
                        yield line
            except UnicodeError as error:
                raise self.undecodable(error) from error


def whole_text(member: Member, encoding: str | None) -> tuple[str, bytes | None]:
    """Read a file that is one text. Also return its bytes, if they were taken for Windows-1252."""
    content = member.head(MOST_ROW_CHARACTERS)
    if len(content) == MOST_ROW_CHARACTERS:
        raise too_long(member.shown)
    found = encoding or encoding_of_content(content, member)
    if encoding or found != WESTERN:
        try:
            return content.decode(found), None
        except UnicodeError as error:
            if encoding:
                raise InputError(f"{member.shown} is not {found}; check --encoding ({error}).") from error
    # A damaged Unicode file ends here too, because it must not stop a folder of thousands.
    return content.decode(WESTERN, "replace"), content
