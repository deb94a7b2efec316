"""The login of our own Prefect server. Prefect checks the auth string itself, on its API and its sockets."""

import base64
import os
from collections.abc import Callable
from http import HTTPStatus

from chunkwise.pipeline.cluster.access import token_for
from chunkwise.pipeline.cluster.login import (
    Reply,
    Visit,
    is_same,
    page_of,
    refusal_of_other_sites,
    token_in_link,
)

PREFECT_UI = "prefect-ui"
SERVERS_AUTH_STRING = "PREFECT_SERVER_API_AUTH_STRING"
# Prefect's own login page stores the same entry. If a release renames it, the UI asks for the auth string.
_LOGIN_PAGE = """<!doctype html><title>Prefect</title>
<script>localStorage.setItem("prefect-password", "{password}"); location.replace("{page}")</script>"""
_HEADERS = {"Content-Type": "text/html", "Cache-Control": "no-store"}


def auth_string() -> str:
    return os.environ.get(SERVERS_AUTH_STRING) or f"chunkwise:{token_for('prefect')}"


def basic_credentials() -> str:
    return base64.b64encode(auth_string().encode()).decode()


def browser_login() -> Callable[[Visit], Reply | None]:
    token, password = token_for(PREFECT_UI), basic_credentials()

    def reply_to(visit: Visit) -> Reply | None:
        if refusal := refusal_of_other_sites(visit):
            return refusal
        if is_same(token_in_link(visit), token):
            return Reply(HTTPStatus.OK, _LOGIN_PAGE.format(password=password, page=page_of(visit)), _HEADERS)
        return None

    return reply_to
