"""Reading a source directly, for the commands that keep no snapshot of it."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from chunkwise.pipeline.environment import source_authorization
from chunkwise.pipeline.sources.names import is_name
from chunkwise.pipeline.sources.snapshots import existing_path, take_snapshot
from chunkwise.pipeline.sources.urls import file_name, is_http
from chunkwise.pipeline.store import Store

STANDARD_INPUT = "-"


@contextmanager
def open_source(source: str) -> Iterator[tuple[Path, str]]:
    """A path on this machine, and the source's name."""
    if source == STANDARD_INPUT:
        with tempfile.NamedTemporaryFile(prefix="chunkwise-") as copy:
            shutil.copyfileobj(sys.stdin.buffer, copy)
            copy.flush()
            yield Path(copy.name), "standard input"
    elif is_name(source) or is_http(source):
        store = Store(claimant="(reading)")
        try:
            snapshot = take_snapshot(source, store, None, source_authorization())
            yield snapshot.local_path(), snapshot.name
        finally:
            store.release()
    else:
        yield existing_path(source), file_name(source) or source
