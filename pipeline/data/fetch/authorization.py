"""Which URLs get the Authorization header of CHUNKWISE_SOURCE_AUTHORIZATION."""

import logging
from collections.abc import Iterable

from chunkwise.pipeline.core.environment import source_authorization
from chunkwise.pipeline.core.errors import redact
from chunkwise.pipeline.data.fetch.urls import is_http

log = logging.getLogger(__name__)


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
