"""Closes the connections that a client holds without using them. uvicorn would wait for ever."""

import asyncio
import resource
from typing import Any, ClassVar

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from chunkwise.pipeline.serving import settings

_SPARE_FILES = 128  # for the model, the log, the registry, and a burst of new connections


class Connection(HttpToolsProtocol):
    """Whenever it is the client's turn, a deadline runs. If files get scarce, the longest wait ends."""

    _deadlines: ClassVar[dict["Connection", asyncio.TimerHandle]] = {}  # in the order in which they began
    _open: ClassVar[set["Connection"]] = set()
    _is_being_answered = False

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        if self._deadlines and 0 < most <= len(self._open) + min(_SPARE_FILES, most // 2):
            next(iter(self._deadlines))._drop()
        self._open.add(self)
        self._wait_for_client(settings.HEADER_SECONDS)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        self._open.discard(self)
        super().connection_lost(exc)

    def on_headers_complete(self) -> None:
        self._is_being_answered = True
        self._wait_for_client(settings.UPLOAD_SECONDS + settings.HEADER_SECONDS)  # The route gives up first.
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        if self._is_being_answered:  # A refusal can come before the end of the body.
            self._stop_waiting()
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self._is_being_answered = False
        self._wait_for_client(settings.IDLE_SECONDS)
        super().on_response_complete()

    def _wait_for_client(self, seconds: float) -> None:
        self._stop_waiting()
        self._deadlines[self] = self.loop.call_later(seconds, self._drop)

    def _stop_waiting(self) -> None:
        if deadline := self._deadlines.pop(self, None):
            deadline.cancel()

    def _drop(self) -> None:
        self._stop_waiting()
        self._open.discard(self)
        self.transport.abort()  # Closing would wait for a client that reads nothing.
