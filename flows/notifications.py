"""`--notify`: tells a person of a held, failed or drifted run, through Prefect's notification blocks."""

import logging
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any
from urllib.parse import urlsplit

from chunkwise.flows.prefect_api import prefect_api
from chunkwise.pipeline.errors import InputError, TransientError, describe
from chunkwise.pipeline.fetch.proxies import prepare_proxies
from chunkwise.pipeline.fetch.retries import with_retries
from chunkwise.pipeline.fetch.urls import is_http

log = logging.getLogger(__name__)

FAILED = "failed"
_MOST_CHARACTERS = 3000
# Slack reads <!channel> as a call to everyone, and mail programs read tags. A reason may quote a row.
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
    from apprise import Apprise
    from prefect.blocks.core import Block
    from prefect.blocks.notifications import CustomWebhookNotificationBlock, SlackWebhook

    try:
        if is_block_name(target):
            block: Any = Block.load(target)
            if hasattr(block, "notify"):
                return block
        elif is_http(target) and (host := urlsplit(target).hostname) and host != "hooks.slack.com":
            payload = {"subject": "{{subject}}", "body": "{{body}}", "text": "{{body}}"}
            fields = {"name": "chunkwise", "url": "{{url}}", "secrets": {"url": target}, "json_data": payload}
            return CustomWebhookNotificationBlock.model_validate(fields)
        elif Apprise.instantiate(target):
            # Prefect has no block for mail by SMTP, and this one hands any URL on to Apprise.
            return SlackWebhook.model_validate({"url": target})
    except (ValueError, KeyError):
        pass
    raise InputError(
        f"--notify {shown(target)} is not understood. Give a webhook's URL, a URL such as "
        "mailtos://USER:PASSWORD@example.com?to=ADDRESS, or the TYPE/NAME of a notification block on this "
        "Prefect server."
    )


def notify(target: str | None, name: str, outcome: str, message: str) -> None:
    """A fault here is only a warning, because it must not hide what the run has to say."""
    if not target:
        return
    subject = f"chunkwise: {name} {outcome}"
    body = f"{subject}\n{message[:_MOST_CHARACTERS]}".translate(_WITHOUT_MARKUP)
    server: AbstractContextManager[None] = prefect_api() if is_block_name(target) else nullcontext()
    try:
        prepare_proxies()
        with server:
            block = block_for(target)
            if getattr(block, "name", None) == "chunkwise" and getattr(block, "json_data", None):
                block.json_data |= {"name": name, "outcome": outcome}
            with_retries(lambda: _send(block, body, subject, shown(target)))
    except Exception as error:
        log.warning("Nobody was notified. %s", describe(error))


@contextmanager
def notifying_of_failure(target: str | None, name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        notify(target, name, FAILED, describe(error))
        raise


def _send(block: Any, body: str, subject: str, place: str) -> None:
    try:
        with block.raise_on_failure():
            block.notify(body, subject)
    except Exception as error:  # Its message would hold the whole URL.
        status = getattr(getattr(error, "response", None), "status_code", None)
        kind = InputError if status and 300 <= status < 500 and status not in (408, 429) else TransientError
        raise kind(f"{place} did not take the message ({status or type(error).__name__}).") from None
