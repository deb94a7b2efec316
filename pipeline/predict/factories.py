"""Finding the function that builds a network: ours, or the user's `package.module:factory`."""

import hashlib
import importlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from chunkwise.pipeline.errors import ChunkwiseError, InputError

_imported_digests: dict[str, str] = {}


def find_factory(name: str, folder: str) -> tuple[Callable[..., Any], str | None]:
    """Also the digest of the user's module. It is looked for on the path, and then in `folder`."""
    if ":" not in name:
        return getattr(importlib.import_module("chunkwise.pipeline.predict.architectures"), name), None
    module_name, _, function = name.partition(":")
    sys.path.append(folder)
    try:
        with blamed_on(name, "cannot be imported. Install it, or run in its folder"):
            importlib.invalidate_caches()
            module = importlib.import_module(module_name)
            digest = hashlib.sha256(Path(module.__file__ or "").read_bytes()).hexdigest()
            if (
                _imported_digests.setdefault(module_name, digest) != digest
            ):  # a standing worker outlives edits
                module, _imported_digests[module_name] = importlib.reload(module), digest
            return getattr(module, function), digest
    finally:
        sys.path.pop(len(sys.path) - 1 - sys.path[::-1].index(folder))


@contextmanager
def blamed_on(name: str, what: str) -> Iterator[None]:
    """A fault in a network is bad input: it would only happen again."""
    try:
        yield
    except (ChunkwiseError, MemoryError):
        raise
    except Exception as error:
        if "allocate memory" in str(error) or "out of memory" in str(error):
            raise MemoryError(str(error)) from error
        raise InputError(f"The network {name} {what} ({type(error).__name__}: {error}).") from error
