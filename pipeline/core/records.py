"""Records as JSON. A record is a frozen `msgspec.Struct`, and its fields are the keys of its JSON object.

msgspec converts the values and checks their types. Python's json module handles the text, because it also
takes the NaN of a diverged loss and the undecodable bytes of a file's name.
"""

import json
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from chunkwise.pipeline.core.errors import InputError

T = TypeVar("T")


def to_plain(record: object) -> Any:
    """Return the record as dictionaries, lists and numbers. NumPy's numbers become Python's."""
    return msgspec.to_builtins(record, enc_hook=lambda number: number.item())


def to_json(record: object) -> bytes:
    return json.dumps(to_plain(record)).encode()


def from_json(content: bytes | str, kind: type[T]) -> T:
    """Raise ValueError if the content is not such a record. Unknown keys are ignored."""
    return msgspec.convert(json.loads(content), kind)


def to_versioned_json(record: object, format_version: int) -> bytes:
    """Add the format's version. Use this for a file that users keep and a later release has to read."""
    content = {"format_version": format_version, **to_plain(record)}
    return json.dumps(content, indent=1, ensure_ascii=False).encode(errors="replace")


def narrowed_to(record: object, kind: type[T]) -> T:
    """Return the fields of the record that the other kind has too."""
    return msgspec.convert(to_plain(record), kind)


class Versioned(Struct, frozen=True):
    format_version: int


def read_versioned(path: Path, kind: type[T], newest_known: int) -> T:
    """The version is checked first, because a newer file may not fit the record."""
    try:
        content = path.read_bytes()
        require_known(from_json(content, Versioned).format_version, newest_known, str(path))
        return from_json(content, kind)
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is missing or damaged ({error}). Copy or export it again.") from error


def require_known(version: int, newest_known: int, what: str) -> None:
    if version > newest_known:
        raise InputError(
            f"{what} has format version {version}, and this chunkwise reads up to {newest_known}. "
            "It was written by a newer release: upgrade chunkwise."
        )
