"""One HTTP download, with each failure sorted into passing or lasting."""

import hashlib
from pathlib import Path
from typing import NamedTuple

import httpx

from chunkwise.pipeline.environment import is_offline, release
from chunkwise.pipeline.errors import InputError, PassingError
from chunkwise.pipeline.progress import progress_bar
from chunkwise.pipeline.sources.urls import file_name, is_loopback, redact

CONNECT_SECONDS = 10
STALL_SECONDS = 60
_PASSING_STATUSES = {408, 425, 429}


class UnavailableError(InputError):
    """The address will not give the file, though another mirror may."""


class Download(NamedTuple):
    sha256: str
    etag: str | None


def download(url: str, target: Path, authorization: str | None, unless_etag: str | None) -> Download | None:
    """Write the URL's content to `target`. Returns None if the server says that `unless_etag` is current."""
    shown = redact(url)
    headers = {"User-Agent": f"chunkwise/{release()}"}
    if authorization:  # httpx drops it on a redirect to another host
        headers["Authorization"] = authorization
    if unless_etag:
        headers["If-None-Match"] = unless_etag
    try:
        with (
            httpx.Client(
                follow_redirects=True,
                timeout=httpx.Timeout(STALL_SECONDS, connect=CONNECT_SECONDS),
                event_hooks={"request": [_refuse_if_offline]},  # a hook sees redirects too
                trust_env=not is_loopback(httpx.URL(url).host),  # a proxy cannot reach our loopback
            ) as client,
            client.stream("GET", url, headers=headers) as response,
        ):
            if unless_etag and response.status_code == httpx.codes.NOT_MODIFIED:
                return None
            _check_status(response, shown)
            return Download(_save(response, target, file_name(url)), response.headers.get("ETag"))
    except (httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.TooManyRedirects) as error:
        raise UnavailableError(f"{shown} is not a usable address: {error}") from None
    except httpx.HTTPError as error:
        cause = redact(str(error)) or type(error).__name__
        raise PassingError(f"Could not download {shown}: {cause}") from None


def _refuse_if_offline(request: httpx.Request) -> None:
    if is_offline() and not is_loopback(request.url.host):
        raise UnavailableError(
            f"CHUNKWISE_OFFLINE forbids downloading {redact(str(request.url))}. "
            "Unset it, or give the path of a local copy."
        )


def _check_status(response: httpx.Response, shown: str) -> None:
    answer = f"{shown} answered {response.status_code} {response.reason_phrase}."
    if response.is_server_error or response.status_code in _PASSING_STATUSES:
        raise PassingError(answer)
    if response.status_code != httpx.codes.OK:
        raise UnavailableError(f"{answer} Check the address and your access to it.")


def _save(response: httpx.Response, target: Path, name: str) -> str:
    length = response.headers.get("Content-Length", "")
    total = int(length) if length.isdigit() else None
    of_total = f" of {total / 1e6:,.1f}" if total else ""
    digest = hashlib.sha256()
    with target.open("wb") as file, progress_bar(f"Downloading {name}", total) as update:
        for piece in response.iter_bytes():
            file.write(piece)
            digest.update(piece)
            done = response.num_bytes_downloaded
            update(done, f"{done / 1e6:,.1f}{of_total} MB")
    return digest.hexdigest()
