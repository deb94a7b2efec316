"""Every stored JSON file carries a format version, and a newer one is refused."""

import json
from pathlib import Path
from typing import Any

from chunkwise.pipeline.errors import InputError


def read_versioned(path: Path, newest_known: int) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        version = int(content["format_version"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is missing or damaged ({error}).") from error
    require_known(version, newest_known, str(path))
    return content


def require_known(version: int, newest_known: int, what: str) -> None:
    if version > newest_known:
        raise InputError(
            f"{what} has format version {version}, and this chunkwise reads up to {newest_known}. "
            "It was written by a newer release: upgrade chunkwise."
        )


def as_json(content: object) -> bytes:
    return json.dumps(content, indent=1, ensure_ascii=False).encode(errors="replace")
