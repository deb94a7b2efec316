"""Files from a model repository on Hugging Face, through that library's own cache.

The library is imported late, because it reads the variables for telemetry when it is imported.
"""

import hashlib
import logging
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from chunkwise.pipeline.core.environment import is_offline, turn_telemetry_off
from chunkwise.pipeline.core.errors import InputError, TransientError, is_disk_full, redact
from chunkwise.pipeline.data.fetch.http import CONNECT_SECONDS, STALL_SECONDS
from chunkwise.pipeline.data.fetch.proxies import prepare_proxies
from chunkwise.pipeline.data.fetch.urls import is_loopback

log = logging.getLogger(__name__)

_REFUSALS = (400, 401, 403, 404)
_ALGORITHM_BY_DIGITS = {40: hashlib.sha1, 64: hashlib.sha256}


def download(repository: str, revision: str | None, patterns: Sequence[str], shows_progress: bool) -> Path:
    """Return a folder with the files that match. It is named after the commit."""
    folder = _snapshot(repository, revision, patterns, shows_progress)
    if damaged := _damaged_files(folder, patterns):
        fault = f"{folder / damaged[0]} is damaged: it does not match its digest."
        if _stays_offline():
            raise InputError(f"{fault} Unset CHUNKWISE_OFFLINE and HF_HUB_OFFLINE to have it fetched again.")
        log.warning("%s It is fetched again.", fault)
        _snapshot(repository, folder.name, damaged, shows_progress, is_forced=True)
        if _damaged_files(folder, damaged):
            raise TransientError(f"{fault} It was fetched again, and arrived damaged.")
    return folder


def _damaged_files(folder: Path, patterns: Sequence[str]) -> list[str]:
    """The library never checks its cache. Each file there is a link to one that is named after its digest."""
    links = [str(path.relative_to(folder)) for path in sorted(folder.rglob("*")) if path.is_symlink()]
    wanted = [name for name in links if any(fnmatch(name, pattern) for pattern in patterns)]
    return [name for name in wanted if not _matches(folder / name, (folder / name).readlink().name)]


def _matches(path: Path, digest: str) -> bool:
    """A large file has a plain SHA-256. A small one has git's digest, which begins with a header."""
    if not (algorithm := _ALGORITHM_BY_DIGITS.get(len(digest))):  # A mirror may name its files otherwise.
        return True
    for header in (b"", b"blob %d\0" % path.stat().st_size):
        with path.open("rb") as file:
            if hashlib.file_digest(file, partial(algorithm, header)).hexdigest() == digest:
                return True
    return False


def _stays_offline() -> bool:
    from huggingface_hub import constants

    is_near = is_loopback(urlsplit(constants.ENDPOINT).hostname or "")
    return constants.HF_HUB_OFFLINE or (is_offline() and not is_near)


def _snapshot(
    repository: str,
    revision: str | None,
    patterns: Sequence[str],
    shows_progress: bool,
    is_forced: bool = False,
) -> Path:
    turn_telemetry_off()
    prepare_proxies()
    from huggingface_hub import get_session, snapshot_download
    from huggingface_hub.errors import HFValidationError
    from huggingface_hub.utils.tqdm import disable_progress_bars

    stays_offline = _stays_offline()
    if _limit_the_wait not in (hooks := get_session().event_hooks["request"]):
        hooks.append(_limit_the_wait)
    try:
        with nullcontext() if shows_progress and sys.stderr.isatty() else disable_progress_bars():
            folder = snapshot_download(
                repository,
                revision=revision,
                allow_patterns=list(patterns),
                local_files_only=stays_offline,
                force_download=is_forced,
            )
    except Exception as error:
        if is_disk_full(error):
            raise
        cause = error.__cause__ or error
        statuses = {getattr(getattr(each, "response", None), "status_code", 0) for each in (error, cause)}
        if isinstance(error, HFValidationError) or statuses.intersection(_REFUSALS):
            raise InputError(
                f"The encoder {repository} is no folder, and Hugging Face does not give it. Check the name. "
                "For a private or gated model, set HF_TOKEN."
            ) from error
        if stays_offline:
            raise InputError(
                f"The encoder {repository} is no folder and has not been downloaded, and offline mode "
                "forbids that. Unset CHUNKWISE_OFFLINE and HF_HUB_OFFLINE, or give --encoder a folder."
            ) from error
        raise TransientError(
            f"Could not download the encoder {repository}: {redact(str(cause)) or type(cause).__name__}"
        ) from error
    return Path(folder)


def _limit_the_wait(request: Any) -> None:
    """The library sends some requests with no time-out, and would wait for ever on a silent server."""
    limits = {"connect": CONNECT_SECONDS} | dict.fromkeys(("read", "write", "pool"), STALL_SECONDS)
    own = request.extensions.get("timeout", {})
    request.extensions["timeout"] = {name: own.get(name) or limit for name, limit in limits.items()}
