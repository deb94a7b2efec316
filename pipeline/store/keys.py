"""The keys that outputs are stored under."""

import hashlib
import json
from dataclasses import fields, is_dataclass
from typing import Any

from chunkwise.pipeline.core.environment import code_version


def digest_of(*inputs: object) -> str:
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:32]


def output_key(*requests: object) -> str:
    """Return the key of the output that this version of the code makes from these records.

    Every field of a dataclass counts, so a step that reads only its record never reuses stale work, whatever
    settings are added later. An earlier output counts by its `content_key`, and not by its address.
    """
    return digest_of(code_version(), _identity(requests))


def _identity(value: Any) -> object:
    if hasattr(value, "content_key"):
        return value.content_key
    if is_dataclass(value):
        return type(value).__name__, {
            each.name: _identity(getattr(value, each.name)) for each in fields(value)
        }
    return list(map(_identity, value)) if isinstance(value, tuple) else value
