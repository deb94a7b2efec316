"""What a source's address tells, and what of it may be shown."""

import ipaddress
import re
from pathlib import PurePosixPath
from urllib.parse import unquote, urlsplit

_URL = re.compile(r"(?P<scheme>\w+://)(?:[^/\s]*@)?(?P<place>[^?#\s]*)(?:[?#]\S*)?")


def is_http(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def redact(text: str) -> str:
    """The text, with the password and the query cut from each URL in it. Queries often hold tokens."""
    return _URL.sub(r"\g<scheme>\g<place>", text)


def file_name(source: str) -> str:
    if "://" not in source:
        return PurePosixPath(source).name
    parts = urlsplit(source)
    return PurePosixPath(unquote(parts.path)).name or parts.hostname or "source"
