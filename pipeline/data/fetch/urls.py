"""What a source's address tells about it."""

import ipaddress
import re
from pathlib import PurePosixPath
from urllib.parse import parse_qsl, unquote, urlsplit

from chunkwise.pipeline.core.database_urls import DatabaseUrl, database_url
from chunkwise.pipeline.core.errors import AZURE_CONTAINER

_CREDENTIALS = re.compile(
    r"://[^/\s]*@|://\S*[?&][\w-]*(token|key|secret|sig|signature|password|auth)=", re.I
)
_NO_SECRET = re.compile(rf"{AZURE_CONTAINER}|\b(?i:s?ftp|ssh)://[\w.-]+@")
# `sslkey` only names a file. A value may hold options of its own, as that of `odbc_connect` does.
_SECRET_OPTION = re.compile(
    r"(?:pass(?:word|wd|phrase|code)|pwd|secret|token|base64|(?<!ssl)(?<!ssl_)key)\s*=([^;]+)", re.I
)


def is_url(source: str) -> bool:
    return "://" in source and not source.startswith("file://")


def has_credentials(text: str) -> bool:
    """Tell whether a URL has a user, a password, or a query that looks like a token. That of a database
    or a file server may have a user."""
    if database := database_url(text):
        return database.place is None or bool(secrets_in(database))
    return bool(_CREDENTIALS.search(_NO_SECRET.sub("://", text)))


def secrets_in(database: DatabaseUrl) -> list[str]:
    options = ";".join(f"{name}={value}" for name, value in parse_qsl(database.query))
    return list(filter(None, [unquote(database.password), *_SECRET_OPTION.findall(options)]))


def is_http(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def file_name(source: str) -> str:
    if "://" not in source:
        return PurePosixPath(source).name
    parts = urlsplit(source)
    return PurePosixPath(unquote(parts.path)).name or parts.hostname or "source"
