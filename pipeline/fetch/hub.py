"""Files from a model repository on Hugging Face, through that library's own cache."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from chunkwise.pipeline.environment import is_offline, turn_telemetry_off
from chunkwise.pipeline.errors import InputError, TransientError, is_disk_full, redact
from chunkwise.pipeline.fetch.http import CONNECT_SECONDS, STALL_SECONDS
from chunkwise.pipeline.fetch.proxies import prepare_proxies
from chunkwise.pipeline.fetch.urls import is_loopback

_REFUSALS = (400, 401, 403, 404)


def download(repository: str, revision: str | None, patterns: Sequence[str], shows_progress: bool) -> Path:
    """Return a folder with the files that match. It is named after the commit."""
    turn_telemetry_off()
    prepare_proxies()
    from huggingface_hub import constants, get_session, snapshot_download
    from huggingface_hub.errors import HFValidationError
    from huggingface_hub.utils.tqdm import disable_progress_bars

    is_near = is_loopback(urlsplit(constants.ENDPOINT).hostname or "")
    stays_offline = constants.HF_HUB_OFFLINE or (is_offline() and not is_near)
    if _limit_the_wait not in (hooks := get_session().event_hooks["request"]):
        hooks.append(_limit_the_wait)
    try:
        with nullcontext() if shows_progress and sys.stderr.isatty() else disable_progress_bars():
            folder = snapshot_download(
                repository, revision=revision, allow_patterns=list(patterns), local_files_only=stays_offline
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
