"""`--notify`: tells a person of a held, failed or drifted run, through Prefect's notification blocks."""

import logging
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any
from urllib.parse import parse_qs, urlsplit
from uuid import UUID

from apprise import Apprise
from prefect import get_client
from prefect.blocks.core import Block
from prefect.blocks.notifications import CustomWebhookNotificationBlock, SlackWebhook

from chunkwise.flows.stack.prefect_api import link_to_this_run, prefect_api
from chunkwise.pipeline.core.errors import (
    ChunkwiseError,
    InputError,
    TransientError,
    absent_server,
    describe,
    is_disk_full,
    without_quotes,
)
from chunkwise.pipeline.data.fetch.proxies import prepare_proxies
from chunkwise.pipeline.data.fetch.retries import with_retries
from chunkwise.pipeline.data.fetch.urls import is_http
from chunkwise.pipeline.data.traffic.log_folder import LogFolder
from chunkwise.pipeline.monitor.live_fall import fall_in
from chunkwise.pipeline.store.outputs import digest_of

log = logging.getLogger(__name__)

FAILED, MISSED, _FELL, _TRIAL = "failed", "missed a run", "lost accuracy", "trial"
_MOST_CHARACTERS = 3000
# Slack reads <!channel> as a call to everyone, and mail programs read tags. A reason names the user's files.
_WITHOUT_MARKUP = str.maketrans({"<": "\u2039", ">": "\u203a"})


def is_block_name(target: str) -> bool:
    return "://" not in target


def shown(target: str) -> str:
    """Keep only the kind and the host, since the path of a webhook is its password."""
    if is_block_name(target):
        return target
    scheme, _, rest = target.partition("://")
    return f"{scheme}://{re.split('[/?#]', rest)[0] if is_http(target) and '@' not in rest else ''}…"


def block_for(target: str) -> Any:
    """A block's name needs a Prefect server. A URL needs none."""
    try:
        if is_block_name(target):
            block: Any = Block.load(target)
            if hasattr(block, "notify"):
                return block
        elif url := _for_apprise(target):
            # Prefect has no block for mail by SMTP, and this one hands any URL on to Apprise.
            return SlackWebhook.model_validate({"url": url})
        elif is_http(target) and urlsplit(target).hostname:
            payload = {"subject": "{{subject}}", "body": "{{body}}", "text": "{{body}}"}
            fields = {"name": "chunkwise", "url": "{{url}}", "secrets": {"url": target}, "json_data": payload}
            return CustomWebhookNotificationBlock.model_validate(fields)
    except (ValueError, KeyError):
        pass
    raise InputError(
        f"--notify {shown(target)} is not understood. Give a webhook's URL, a URL such as "
        "mailtos://USER:PASSWORD@example.com?to=ADDRESS, or the TYPE/NAME of a notification block on this "
        "Prefect server."
    )


def _for_apprise(url: str) -> str | None:
    """Return None unless Apprise knows the URL, as one of its own or as a service's webhook."""
    logger = logging.getLogger("apprise")
    logger.disabled = True  # It would log the whole of a URL that it does not know.
    try:
        service = Apprise.instantiate(url)
    finally:
        logger.disabled = False
    if not service:
        return None
    if "overflow" in parse_qs(url.partition("?")[2]):
        return url
    # By default it leaves a long message to the service, which may refuse it.
    own = service.url() if is_http(url) else url  # A service's own address may take no options.
    return f"{own}{'&' if '?' in own else '?'}overflow=split"


def stored_block(target: str, deployment: str) -> tuple[str, UUID]:
    """Return the TYPE/NAME and the id of a schedule's block. Prefect encrypts blocks, but not parameters."""
    block = block_for(target)
    if is_block_name(target):
        kind, _, name = target.partition("/")
        with get_client(sync_client=True) as client:
            return target, client.read_block_document_by_name(name, kind, include_secrets=False).id
    name = _block_name(deployment)
    return f"{block.get_block_type_slug()}/{name}", block.save(name, overwrite=True)


def forget_blocks(deployment: str, but: object = None) -> None:
    for kind in (CustomWebhookNotificationBlock, SlackWebhook):
        if f"{kind.get_block_type_slug()}/{_block_name(deployment)}" != but:
            with suppress(ValueError):
                kind.delete(_block_name(deployment))


def _block_name(deployment: str) -> str:
    return f"chunkwise-{digest_of(deployment)[:12]}"


def subject_of(name: str, outcome: str) -> str:
    return f"chunkwise: {name} {outcome}"


def notify(target: str | None, name: str, outcome: str, message: str, headline: str = "") -> None:
    """Send the cause and a link, but nothing that the message quotes. The headline is sent as it is.

    A fault here is only a warning, because it must not hide what the run has to say.
    """
    if not target:
        return
    try:
        cause = without_quotes(message)[:_MOST_CHARACTERS]
        lines = [headline, cause, f"`chunkwise status {name}` shows more.", link_to_this_run()]
        _deliver(target, name, outcome, "\n".join(filter(None, lines)))
    except Exception as error:
        log.warning("Nobody was notified. %s", describe(error))


def notify_of_fall(target: str | None, name: str, folder: str | None) -> None:
    """Tell of a fall in live accuracy, if the folder is a log. That is no fault of the run that looks."""
    if not (folder and (traffic := LogFolder(folder)).takes_feedback):
        return
    try:
        fall = fall_in(traffic, name)
    except (InputError, OSError) as error:
        log.warning("The live accuracy is not known. %s", describe(error))
        return
    if fall:
        log.warning("%s", fall)
        notify(target, name, _FELL, fall)


def send_trial(target: str, name: str) -> None:
    _deliver(target, name, _TRIAL, "This is a trial. Alerts for this model will arrive here.")


@contextmanager
def notifying_of_failure(target: str | None, name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        notify_of_failure(target, name, error)
        raise


def notify_of_failure(target: str | None, name: str, error: Exception) -> None:
    """A library's message may hold a row without any quotation marks, so only its type is sent."""
    is_ours = isinstance(error, ChunkwiseError | OSError) or absent_server(error) or is_disk_full(error)
    notify(target, name, FAILED, describe(error) if is_ours else f"It ended with {type(error).__name__}.")


def _deliver(target: str, name: str, outcome: str, message: str) -> None:
    subject = subject_of(name, outcome)
    body = f"{subject}\n{message}".translate(_WITHOUT_MARKUP)
    server: AbstractContextManager[None] = prefect_api() if is_block_name(target) else nullcontext()
    prepare_proxies()
    with server:
        block = block_for(target)
        if getattr(block, "name", None) == "chunkwise" and getattr(block, "json_data", None):
            block.json_data |= {"name": name, "outcome": outcome}
        with_retries(lambda: _send(block, body, subject, shown(target)))


def _send(block: Any, body: str, subject: str, place: str) -> None:
    try:
        with block.raise_on_failure():
            block.notify(body, subject)
    except Exception as error:  # Its message would hold the whole URL.
        status = getattr(getattr(error, "response", None), "status_code", None)
        kind = InputError if status and 300 <= status < 500 and status not in (408, 429) else TransientError
        raise kind(f"{place} did not take the message ({status or type(error).__name__}).") from None
