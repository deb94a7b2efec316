"""The server's routes."""

import asyncio
import hmac
import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus
from typing import TypeVar

import msgspec
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from chunkwise.pipeline.core.errors import InputError, describe
from chunkwise.pipeline.kinds.column_roles import PREDICTION_ID
from chunkwise.pipeline.kinds.kind import InputKind
from chunkwise.pipeline.monitor.live import LoggedAnswers
from chunkwise.pipeline.serving import settings
from chunkwise.pipeline.serving.batching import SMALL_BYTES
from chunkwise.pipeline.serving.following import Follower
from chunkwise.pipeline.serving.metrics import Metrics, live_text
from chunkwise.pipeline.serving.mlflow_protocol import (
    JSON,
    PROTOCOL_RELEASE,
    invocation_json,
    read_invocation,
)
from chunkwise.pipeline.serving.openapi import Health, openapi
from chunkwise.pipeline.serving.questions import (
    Answers,
    Question,
    predictions_json,
    read_labels,
    read_question,
)
from chunkwise.pipeline.serving.refusals import RefusedError, overloaded, too_much
from chunkwise.pipeline.serving.request_log import RequestLog
from chunkwise.pipeline.serving.shadow import Shadow

log = logging.getLogger(__name__)

_CLIENT_HAS_LEFT = 499  # nginx's status for it. Only the metrics show it.
_PATIENT_SECONDS = 0.01  # Asking whether a client has left would slow the quickest answers down.
_LIVE_DAYS = 7

T = TypeVar("T")
Reader = Callable[[bytes, str, InputKind], Question]
Writer = Callable[[Question, Answers], bytes]
Handler = Callable[[bytes, Request], Awaitable[Response]]


class Routes:
    def __init__(
        self,
        follower: Follower,
        token: str | None,
        request_log: RequestLog | None,
        shadow: Follower | None = None,
    ) -> None:
        self._follower, self._token, self._log, self._metrics = follower, token, request_log, Metrics()
        self._open_requests = self._open_bytes = 0
        self._shadow = None
        if shadow and request_log:
            self._shadow = Shadow(shadow, request_log.folder, self._metrics, lambda: self._open_requests > 0)

    def app(self) -> Starlette:
        posts: dict[str, Handler] = {
            "/predict": partial(self._answer, read_question, predictions_json),
            "/invocations": partial(self._answer, read_invocation, invocation_json),
            "/feedback": self._store_feedback,
        }
        routes = [
            *(Route(path, partial(self._counted, path, posts[path]), methods=["POST"]) for path in posts),
            # The port opens only once a model has loaded, and closes when the server drains. So these agree.
            *(Route(path, self._health) for path in ("/", "/health", "/ready", "/ping")),
            Route("/version", lambda request: PlainTextResponse(PROTOCOL_RELEASE)),
            Route("/metrics", self._show_metrics),
            Route("/openapi.json", self._describe),
        ]
        return Starlette(routes=routes, exception_handlers={RefusedError: _refusal, HTTPException: _refusal})

    def publish_problems(self) -> None:
        """Call this often, because another worker may be the one that answers `/metrics`."""
        self._metrics.note_problems(len(self._problems()))

    async def _counted(self, route: str, handle: Handler, request: Request) -> Response:
        began = time.perf_counter()
        try:
            self._require_token(request)
            response = await self._while_open(handle, await self._body(request), request)
        except ClientDisconnect:
            response = Response(status_code=_CLIENT_HAS_LEFT)
        except Exception as error:
            response = await _refusal(request, error)
        self._metrics.count_request(route, response.status_code, time.perf_counter() - began)
        return response

    async def _while_open(self, handle: Handler, body: bytes, request: Request) -> Response:
        if self._open_requests >= settings.MOST_OPEN_REQUESTS:
            raise overloaded()
        self._open_requests, self._open_bytes = self._open_requests + 1, self._open_bytes + len(body)
        try:
            return await handle(body, request)
        finally:
            self._open_requests, self._open_bytes = self._open_requests - 1, self._open_bytes - len(body)

    async def _store_feedback(self, body: bytes, request: Request) -> Response:
        request_log, model = self._log, self._follower.current.model
        if not request_log:
            raise RefusedError(
                HTTPStatus.NOT_FOUND, "This server takes no feedback. Start it with --log FOLDER."
            )
        try:
            receipt = await asyncio.to_thread(
                lambda: request_log.add_feedback(model, read_labels(body, model))
            )
        except OSError as error:
            log.error("Feedback was refused. %s", describe(error))
            refusal = f"The feedback cannot be written: {error.strerror}. Send it again later."
            raise RefusedError(HTTPStatus.SERVICE_UNAVAILABLE, refusal) from None
        self._metrics.count_feedback(receipt)
        return _json(receipt)

    async def _answer(self, read: Reader, write: Writer, body: bytes, request: Request) -> Response:
        batcher = self._follower.current  # One version answers the whole request.
        model, content_type = batcher.model, request.headers.get("content-type", JSON)
        is_small = len(body) <= SMALL_BYTES and not model.columns.image
        began = time.perf_counter()

        async def require_client() -> None:
            if time.perf_counter() - began > _PATIENT_SECONDS and await request.is_disconnected():
                raise ClientDisconnect

        def finish() -> bytes:
            if self._log and answers:
                answers[PREDICTION_ID] = self._log.add(model, question, answers)
            return write(question, answers)

        question = await _run(lambda: read(body, content_type, model.kind), is_small)
        answers = await batcher.answers(question.inputs, question.top, require_client)
        content = await _run(finish, is_small)
        self._metrics.count_answers(answers, model.target)
        response = Response(content, headers={"Model-Version": str(model.version)}, media_type=JSON)
        if self._shadow and answers:  # This runs once the response has gone out.
            response.background = BackgroundTask(self._shadow.offer, model, question.inputs, answers)
        return response

    async def _body(self, request: Request) -> bytes:
        """A slow upload holds only the bytes that it has sent, so it keeps no other request out."""
        body, declared = bytearray(), int(request.headers.get("content-length", 0))
        try:
            _require_at_most(declared)
            async with asyncio.timeout(settings.UPLOAD_SECONDS):
                async for piece in request.stream():
                    body += piece
                    self._open_bytes += len(piece)
                    _require_at_most(len(body))
                    if self._open_bytes > settings.MOST_OPEN_BYTES:
                        raise overloaded()
        except TimeoutError:
            raise RefusedError(HTTPStatus.REQUEST_TIMEOUT, "The body did not arrive in time.") from None
        finally:
            self._open_bytes -= len(body)
        return bytes(body)

    async def _health(self, request: Request) -> Response:
        """A problem leaves the status at 200, because a restart would lose the model that still works."""
        model, problems = self._follower.current.model, self._problems()
        details = (model.name, model.version, problems, model.is_untested) if self._has_token(request) else ()
        return _json(Health("degraded" if problems else "ok", *details))

    async def _show_metrics(self, request: Request) -> Response:
        self._require_token(request)
        self.publish_problems()
        model = self._follower.current.model
        text = self._metrics.text(model.version)
        if self._log:
            try:
                logged = await asyncio.to_thread(
                    LoggedAnswers.read, self._log.folder, str(model.name), None, _LIVE_DAYS
                )
                text += await asyncio.to_thread(lambda: live_text(logged.live()))
            except (InputError, OSError) as error:  # The other metrics are worth having all the same.
                log.warning("/metrics lacks the live accuracy. %s", describe(error))
        return Response(text, media_type="text/plain; version=0.0.4")

    async def _describe(self, request: Request) -> Response:
        self._require_token(request)
        return _json(openapi(self._follower.current.model, bool(self._token)))

    def _problems(self) -> list[str]:
        return [each.problem for each in (self._follower, self._log, self._shadow) if each and each.problem]

    def _has_token(self, request: Request) -> bool:
        if not self._token:
            return True
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        is_bearer = scheme.lower() == "bearer"
        return is_bearer and hmac.compare_digest(given.strip().encode(), self._token.encode())

    def _require_token(self, request: Request) -> None:
        if not self._has_token(request):
            raise RefusedError(HTTPStatus.UNAUTHORIZED, "Send the header `Authorization: Bearer TOKEN`.")


def _require_at_most(size: int) -> None:
    if size > settings.MOST_BODY_BYTES:
        raise too_much(f"The body has over {settings.MOST_BODY_BYTES >> 20} MB.")


async def _run(work: Callable[[], T], is_small: bool) -> T:
    return work() if is_small else await asyncio.to_thread(work)


async def _refusal(request: Request, error: Exception) -> Response:
    headers = {}
    if isinstance(error, HTTPException):
        message, headers = f"{error.detail}. Send your rows with POST /predict.", dict(error.headers or {})
        error = RefusedError(HTTPStatus(error.status_code), message)
    elif isinstance(error, InputError | RecursionError):
        message = str(error) if isinstance(error, InputError) else "The body is nested too deeply."
        error = RefusedError(HTTPStatus.BAD_REQUEST, message.encode(errors="replace").decode())
    elif not isinstance(error, RefusedError):
        log.error("A request failed. %s", describe(error))
        error = RefusedError(HTTPStatus.INTERNAL_SERVER_ERROR, "The server failed. Its log has the cause.")
    return Response(msgspec.json.encode(error.problem), error.status, headers | error.headers, JSON)


def _json(value: object) -> Response:
    return Response(msgspec.json.encode(value), media_type=JSON)
