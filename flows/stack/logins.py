"""The logins in front of our servers. Prefect checks its auth string itself, on its API and its sockets."""

import base64
import os
from collections.abc import Callable
from http import HTTPStatus

from starlette.requests import HTTPConnection
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from chunkwise.pipeline.cluster.login import Reply, Visit, token_for

PREFECT_UI = "prefect-ui"
SERVERS_AUTH_STRING = "PREFECT_SERVER_API_AUTH_STRING"
# Prefect's own login page stores the same entry. If a release renames it, the UI asks for the auth string.
_LOGIN_PAGE = """<!doctype html><title>Prefect</title>
<script>localStorage.setItem("prefect-password", "{password}"); location.replace("{page}")</script>"""
_HEADERS = {"Content-Type": "text/html", "Cache-Control": "no-store"}


def guarded(app: ASGIApp, reply_to: Callable[[Visit], Reply | None]) -> ASGIApp:
    """The application gets only the visits to which there is no reply."""

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        answer = app
        if scope["type"] != "lifespan":
            visit = Visit(
                scope["path"], scope["query_string"].decode("latin-1"), HTTPConnection(scope).headers
            )
            if reply := reply_to(visit):
                is_page = scope["type"] == "http"
                answer = Response(reply.text, reply.status, reply.headers) if is_page else WebSocketClose()
        await answer(scope, receive, send)

    return guard


def auth_string() -> str:
    return os.environ.get(SERVERS_AUTH_STRING) or f"chunkwise:{token_for('prefect')}"


def browser_login() -> Callable[[Visit], Reply | None]:
    token, password = token_for(PREFECT_UI), base64.b64encode(auth_string().encode()).decode()

    def reply_to(visit: Visit) -> Reply | None:
        if refusal := visit.refusal_of_other_sites():
            return refusal
        if visit.has_in_link(token):
            return Reply(HTTPStatus.OK, _LOGIN_PAGE.format(password=password, page=visit.page), _HEADERS)
        return None

    return reply_to
