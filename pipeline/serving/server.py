"""Opens the port, and runs the routes on uvicorn, in this process or in several."""

import gc
import ipaddress
import os
import socket
import tempfile
import threading
import time
from collections.abc import Callable
from typing import Any

import uvicorn
from msgspec import structs
from starlette.applications import Starlette

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.traffic.log_folder import note_log
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.serving.app import Routes
from chunkwise.pipeline.serving.connections import Connection
from chunkwise.pipeline.serving.following import LOOK_SECONDS, Follower
from chunkwise.pipeline.serving.metrics import SHARED_FOLDER
from chunkwise.pipeline.serving.request_log import RequestLog
from chunkwise.pipeline.serving.settings import DRAIN_SECONDS, IDLE_SECONDS, ServerSettings, server_token
from chunkwise.pipeline.serving.shadow import require_same_inputs

_UVICORN: dict[str, Any] = {
    "access_log": False,
    "log_config": None,
    "lifespan": "off",
    "ws": "none",
    "proxy_headers": False,
    "timeout_graceful_shutdown": DRAIN_SECONDS,
    "timeout_keep_alive": IDLE_SECONDS,
    "http": Connection,
}


def require_token(host: str, is_waived: bool) -> None:
    addresses = (ipaddress.ip_address(place[0]) for _, place in _places(host, 0))
    if not (server_token() or is_waived or all(each.is_loopback for each in addresses)):
        raise InputError(
            f"Other machines can reach --host {host}, so set CHUNKWISE_SERVE_TOKEN to a secret that clients "
            "must send. To serve without one, pass --no-token."
        )


def listen(host: str, port: int) -> socket.socket:
    family, place = _places(host, port)[0]
    try:
        listener = socket.create_server(place, family=family, backlog=2048)
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise InputError(
            f"Cannot listen on {host}, port {port}: {cause}. Give another --port or --host."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Otherwise each answer waits 40 ms.
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if listener.family == socket.AF_INET6 else f"http://{host}:{port}"


def followers_for(settings: ServerSettings) -> tuple[Follower, Follower | None]:
    """Load the served model, and any shadow."""
    if settings.shadow and not settings.log:
        raise InputError("--shadow needs --log, where its answers go.")
    served = Follower(settings)
    if not settings.shadow:
        return served, None
    shadow = Follower(structs.replace(settings, model=settings.shadow))
    require_same_inputs(shadow.current.model, served.current.model)
    return served, shadow


def open_log(settings: ServerSettings, model: Classifier) -> RequestLog | None:
    if not settings.log:
        return None
    request_log = RequestLog(settings.log)
    if model.name and not model.folder:
        note_log(model.name, request_log.folder)
    return request_log


def following_app(
    follower: Follower,
    shadow: Follower | None,
    settings: ServerSettings,
    on_each_tick: Callable[[], None] = lambda: None,
) -> Starlette:
    routes = Routes(follower, server_token(), open_log(settings, follower.current.model), shadow)
    for each in filter(None, [follower, shadow]):
        _repeat(each.look)
    # A look can hang, and that is a problem to publish. So these have a thread of their own.
    _repeat(routes.publish_problems, on_each_tick)
    app = routes.app()
    gc.freeze()  # Otherwise a request now and then waits while all the libraries are searched for garbage.
    return app


def _repeat(*steps: Callable[[], None]) -> None:
    def loop() -> None:
        while True:
            time.sleep(LOOK_SECONDS)
            for step in steps:
                step()

    threading.Thread(target=loop, daemon=True).start()


def run_alone(app: Starlette, listener: socket.socket) -> None:
    """Serve until SIGTERM or Ctrl-C, and then finish the requests that are under way."""
    uvicorn.Server(uvicorn.Config(app, **_UVICORN)).run([listener])


def run_workers(factory: str, listener: socket.socket, workers: int) -> None:
    """Likewise. Each worker makes its app with the factory, and one that dies is replaced."""
    with tempfile.TemporaryDirectory(prefix="chunkwise-metrics-") as folder:
        os.environ[SHARED_FOLDER] = folder
        uvicorn.run(factory, factory=True, fd=listener.fileno(), workers=workers, **_UVICORN)


def _places(host: str, port: int) -> list[tuple[socket.AddressFamily, Any]]:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise InputError(f"--host {host!r} is no address: {error}") from error
    return sorted((family, place) for family, _, _, _, place in found)  # IPv4 comes first.
