"""Puts a login in front of a web application."""

from collections.abc import Callable

from starlette.requests import HTTPConnection
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from chunkwise.pipeline.cluster.login import Reply, Visit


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
