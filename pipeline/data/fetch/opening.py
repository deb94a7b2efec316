"""Reading a source directly, for the commands that run no flow."""

import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from chunkwise.pipeline.data.fetch.authorization import authorization_for
from chunkwise.pipeline.data.fetch.local_files import LocalSource, original_source
from chunkwise.pipeline.data.fetch.names import STANDARD_INPUT, STANDARD_INPUT_SHOWN, is_name
from chunkwise.pipeline.data.fetch.retries import with_retries
from chunkwise.pipeline.data.fetch.settings import Selection, require_fit
from chunkwise.pipeline.data.fetch.snapshots import take_snapshot
from chunkwise.pipeline.data.fetch.urls import is_url
from chunkwise.pipeline.store.outputs import Store


@contextmanager
def open_source(
    source: str, sources: Sequence[str | None] = (), selection: Selection | None = None
) -> Iterator[LocalSource]:
    """A command that reads several places gives its `sources`, which tell whose the authorization is."""
    require_fit(source, selection)
    if source == STANDARD_INPUT:
        with tempfile.NamedTemporaryFile(prefix="chunkwise-") as copy:
            shutil.copyfileobj(sys.stdin.buffer, copy)
            copy.flush()
            yield LocalSource(Path(copy.name), STANDARD_INPUT_SHOWN)
    elif is_name(source) or is_url(source):
        authorization = authorization_for(source, sources or [source])
        store = Store(claimant="(reading)")
        try:
            yield with_retries(lambda: take_snapshot(source, store, None, authorization, selection)).local()
        finally:
            store.release()
    else:
        yield original_source(source)
