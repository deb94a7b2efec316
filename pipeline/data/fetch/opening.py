"""Reading a source directly, for the commands that run no flow, and which sources get the Authorization
header of CHUNKWISE_SOURCE_AUTHORIZATION."""

import logging
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from chunkwise.pipeline.core.database_urls import database_of
from chunkwise.pipeline.core.environment import source_authorization
from chunkwise.pipeline.core.errors import redact
from chunkwise.pipeline.data.fetch.local_files import LocalSource, original_source
from chunkwise.pipeline.data.fetch.names import STANDARD_INPUT, STANDARD_INPUT_SHOWN, is_name
from chunkwise.pipeline.data.fetch.retries import with_retries
from chunkwise.pipeline.data.fetch.settings import Selection, require_fit
from chunkwise.pipeline.data.fetch.snapshots import take_snapshot
from chunkwise.pipeline.data.fetch.urls import is_http, is_url
from chunkwise.pipeline.store.outputs import Store

log = logging.getLogger(__name__)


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
    elif is_name(source) or is_url(source) or database_of(source):
        authorization = authorization_for(source, sources or [source])
        store = Store(claimant="(reading)")
        try:
            yield with_retries(lambda: take_snapshot(source, store, None, authorization, selection)).local()
        finally:
            store.release()
    else:
        yield original_source(source)


def authorization_for(url: str, sources: Iterable[str | None]) -> str | None:
    """The header belongs to one server: that of the first HTTP URL among a command's sources."""
    if not is_http(url) or not (header := source_authorization()):
        return None
    owner = next((each for each in sources if each and is_http(each)), None)
    if owner and _origin(owner) == _origin(url):
        return header
    log.info("CHUNKWISE_SOURCE_AUTHORIZATION is only for the source's server, and not for %s.", redact(url))
    return None


def _origin(url: str) -> object:
    """The client's own parser decides, as another might read an odd URL differently."""
    import httpx  # It is slow to load, and `predict` seldom needs it.

    try:
        parts = httpx.URL(url)
    except httpx.InvalidURL:
        return url
    return parts.scheme, parts.raw_host, parts.port or {"http": 80, "https": 443}[parts.scheme]
