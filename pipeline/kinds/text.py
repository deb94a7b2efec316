"""Texts as a kind of input: their columns, their keys, and what is left of a mail with --strip-mail."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.kinds.batches import (
    TEXT,
    Batch,
    all_matches,
    batch_of_frame,
    cell_text,
    first_match,
    frame_of,
    is_unnamed,
)
from chunkwise.pipeline.kinds.column_roles import text_and_label_columns, text_columns
from chunkwise.pipeline.kinds.kind import ColumnHint, Columns, InputKind, Slot
from chunkwise.pipeline.kinds.packed import Input, Inputs

# Stored models depend on the rules for mail, so any change to them needs a new version.
MAIL_RULES_VERSION = 1

# The commonest scripts without spaces, for patterns. Stored models and drift baselines depend on this.
UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
BETWEEN_TEXTS = "\n\n"
_BEFORE_BLANK_LINE = re.compile(r"\n(?=\n)")
_SPACE = ord(" ")
_HEADERS = re.compile(r"\s*(?:From .*\n)?(?:[A-Za-z][\w-]{0,60}:.*\n(?:[ \t]+\S.*\n)*)+")
_MAIL_HEADER = re.compile(r"^(from|to|subject|newsgroups|message-id|received|path|xref):", re.I | re.M)
_QUOTE = re.compile(r"^(?:[ \t]*[>|].*|.*\b(?:wrote|writes):[ \t]*|In article <.*|Sent from my .*)$\n?", re.M)
_SIGNATURE_OR_EARLIER_MAIL = re.compile(r"^(?:--[ \t]*|-{2,} ?Original Message ?-{2,}[ \t]*)$", re.I | re.M)


@dataclass(frozen=True)
class TextInput(InputKind):
    names: tuple[str, ...] = (TEXT,)  # of the columns that are joined into one text

    name = TEXT
    batch_kinds: ClassVar = {TEXT}
    request_field, request_column = "texts", TEXT
    is_plain_text = True

    @classmethod
    def of(cls, columns: Columns) -> Self:
        return cls((columns.text or TEXT,))

    def columns(self, label: str) -> Columns:
        return Columns(text=self._joined_names, label=label)

    @property
    def slots(self) -> list[Slot]:
        return [(TEXT, "")]

    @property
    def is_pair(self) -> bool:
        return self._joined_names.count(",") == 1

    def find_columns(
        self, batch: Batch, text: str | None, label: ColumnHint, besides: Sequence[str]
    ) -> tuple[Self, str]:
        names, label_name = text_and_label_columns(
            batch, ColumnHint(text, self._joined_names), label, besides
        )
        return replace(self, names=tuple(names)), label_name

    def find_inputs(self, batch: Batch, text: str | None, label: str) -> Self:
        besides = [] if is_unnamed(label) else [first_match(batch.names, [label])]
        names = text_columns(batch, ColumnHint(text, self._joined_names), besides)
        return replace(self, names=tuple(names))

    def read(self, batch: Batch) -> Inputs:
        batch.refuse_short_rows(lambda row: self._has_shifted(batch, row))
        batch.refuse_misspelled_keys(self.names)
        return Inputs.of(_texts(batch, self.names))

    def _has_shifted(self, batch: Batch, row: int) -> bool:
        """People leave out the last cells of a row. The text is then in its place, and has the most words."""
        words = {name: len(cell_text(cells[row]).split()) for name, cells in batch.columns.items()}
        earlier = batch.names[: min(map(batch.names.index, self.names))]
        is_cut_off = any(batch.columns[name][row] is None for name in self.names)
        return is_cut_off or any(words[name] > sum(map(words.__getitem__, self.names)) for name in earlier)

    def read_given(self, batch: Batch) -> Inputs:
        if not (names := all_matches(batch.names, self._joined_names) or all_matches(batch.names, TEXT)):
            raise batch.lacking(self._joined_names)
        for name in names:
            batch.converted(name, _as_text)
        return Inputs.of(_texts(batch, names))

    def from_python(self, values: Any) -> Iterator[Inputs]:
        return self._packed(values, _as_text)

    def from_request(self, data: Any) -> Any:
        if isinstance(data, str):
            return [data]
        table = frame_of(data)
        if len(table.columns) < 2:
            return table.to_numpy().reshape(-1)
        batch = batch_of_frame(table, "the table")
        if names := all_matches(batch.names, self._joined_names) or all_matches(batch.names, TEXT):
            return _texts(batch, names)
        raise InputError(f"The table needs a column {self._joined_names!r}, or only one column.")

    def keys(self, inputs: Inputs) -> Array:
        return keys_of(fold_all(inputs))

    def measure(self, batch: Batch, inputs: Inputs) -> dict[str, Array]:
        folded = fold_all(inputs)
        return {
            "keys": keys_of(folded),
            "lengths": np.array(list(map(len, folded)), np.int32),
            "characters": np.array(list(map(len, batch.joined_texts(self.names))), np.int32),
        }

    def rows_without_input(self, batch: Batch) -> set[int]:
        for name in self.names:
            batch.require_single_values(name, TEXT)
        return {row for row, text in enumerate(batch.joined_texts(self.names)) if not text or text.isspace()}

    def is_header(self, batch: Batch, row: int) -> bool:
        return batch.take([row]).joined_texts(self.names)[0].removeprefix("\ufeff") == "\n\n".join(self.names)

    def captions(self, batch: Batch) -> list[str]:
        return batch.joined_texts(self.names)

    def as_text(self, row: bytes) -> str:
        return row.decode()

    @property
    def _joined_names(self) -> str:
        return ",".join(self.names)


def _texts(batch: Batch, names: Sequence[str]) -> list[str]:
    return list(map(as_pair, *map(batch.strings, names))) if len(names) == 2 else batch.joined_texts(names)


def as_pair(first: str, second: str) -> str:
    """The first blank line is where the second text begins. White space changes no key and no word."""
    first = _BEFORE_BLANK_LINE.sub("\n ", first)
    return f"{first}{BETWEEN_TEXTS}{second}" if second else first


def fold(text: str) -> bytes:
    """Return the text in NFC and UTF-8, trimmed, and with each run of white space as one space."""
    return " ".join(unicodedata.normalize("NFC", text).split()).encode(errors="replace")


def fold_all(texts: Inputs) -> list[bytes]:
    """Most texts are printable ASCII with single spaces between their words, and so are folded already."""
    content, starts, folded = texts.content, texts.offsets[:-1], list(texts)
    is_unusual = content.view(np.int8) < _SPACE  # With a sign, all that is beyond ASCII lies below.
    is_space = content == _SPACE
    is_unusual[1:] |= is_space[1:] & is_space[:-1]
    is_filled = starts < texts.offsets[1:]
    edges = np.append(starts[is_filled], texts.offsets[1:][is_filled] - 1)
    is_unusual[edges] |= is_space[edges]
    for row in np.flatnonzero(is_filled)[np.logical_or.reduceat(is_unusual, starts[is_filled])].tolist():
        folded[row] = fold(folded[row].decode())
    return folded


def keys_of(folded: Iterable[bytes | memoryview]) -> Array:
    """Return the first eight bytes of each folded text's SHA-256, as a big-endian number."""
    digests = b"".join([hashlib.sha256(text).digest()[:8] for text in folded])
    return np.frombuffer(digests, ">u8").astype(np.uint64)


def strip_mail(text: str) -> str:
    """Remove the headers, the quoted lines and the signature."""
    text = text.replace("\r\n", "\n") + "\n"
    if (headers := _HEADERS.match(text)) and _MAIL_HEADER.search(headers[0]):
        text = text[headers.end() :]
    return _QUOTE.sub("", _SIGNATURE_OR_EARLIER_MAIL.split(text, 1)[0]).strip()


def _as_text(value: object) -> Input:
    if isinstance(value, str):
        return value
    if value is None or (isinstance(value, float) and np.isnan(value)) or type(value).__name__ == "NAType":
        return ""
    raise InputError(f"A text must be a string, not {type(value).__name__}: {value!r:.60}")
