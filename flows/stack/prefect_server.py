"""A Prefect server on loopback, as a service, with its database in the home folder."""

import asyncio
import os
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

from chunkwise.flows.stack.prefect_database import database_path, has_automations, make_ready
from chunkwise.flows.stack.prefect_login import (
    PREFECT_UI,
    SERVERS_AUTH_STRING,
    auth_string,
    basic_credentials,
    browser_login,
)
from chunkwise.pipeline.cluster.login import login_link
from chunkwise.pipeline.cluster.services import Service, announce, end_with_parent, listen
from chunkwise.pipeline.core.environment import home, home_folder, starting_up
from chunkwise.pipeline.core.errors import ChunkwiseError

_TRIM_SECONDS = 7 * 86400
# FastAPI builds each group of routes when a request first tries it, so those that every run needs go first.
_ROUTES_OF_A_RUN = (
    "/admin",
    "/csrf-token",
    "/flows",
    "/flow_runs",
    "/task_runs",
    "/logs",
    "/events",
    "/artifacts",
)
_SETTINGS = {
    "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",  # `make_ready` does it, with a backup.
    "PREFECT_SERVER_DATABASE_TIMEOUT": "60",
    # The default keeps leases in memory, so a slot that was taken when the server stopped would stay taken.
    "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": "prefect.server.concurrency.lease_storage.filesystem",
    # Record at once, as the server may stop soon. (A flush interval under 1 s would spin a core.)
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "1",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_BATCH_SIZE": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    "DO_NOT_TRACK": "1",
    "PY_KEY_VALUE_DISABLE_BEARTYPE": "true",  # A library of the server would add type checks at import.
}


def own_prefect_environment() -> dict[str, str]:
    """Return the environment for our Prefect processes. It drops the user's settings for other servers."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    login = dict.fromkeys((SERVERS_AUTH_STRING, "PREFECT_API_AUTH_STRING"), auth_string())
    # These are absolute, because runs start in other folders.
    folders = {"CHUNKWISE_HOME": str(home()), "PREFECT_HOME": str(home_folder("prefect"))}
    return inherited | _SETTINGS | login | folders


def start_prefect_server(ui_port: int | None = None, kind: type[Service] = Service) -> Service:
    """Start the server without waiting for it. With a port, it also runs its UI and its scheduler."""
    log = home_folder("logs") / ("prefect-server.log" if ui_port is not None else "prefect-embedded.log")
    arguments = [] if ui_port is None else [str(ui_port)]
    return kind("The Prefect server", __name__, arguments, log, own_prefect_environment())


async def _serve(listener: socket.socket, is_full: bool) -> None:
    address = f"http://127.0.0.1:{listener.getsockname()[1]}"
    folder = Path(os.environ["PREFECT_HOME"])
    os.chdir(folder)  # Prefect also reads settings from files in the current folder
    os.environ |= {
        "PREFECT_SERVER_UI_ENABLED": str(is_full),
        "PREFECT_SERVER_UI_API_URL": "/api",  # The browser may have come by a tunnel.
        "PREFECT_UI_URL": address,
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(folder / "ui"),
        "PREFECT_API_BLOCKS_REGISTER_ON_START": str(is_full),
    }
    if not (is_full or _is_time_to_trim(folder)):
        os.environ["PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED"] = ","  # an empty list; "" means the default
    if not (is_full or has_automations()):
        os.environ["PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED"] = "false"  # They take long to start.
    with starting_up():
        if "prefect" in sys.modules:  # This is a fork, which has the user's settings.
            sys.modules["prefect.context"].refresh_global_settings_context()
        import uvicorn
        from prefect.server.api import server as api

        from chunkwise.flows.stack.guard import guarded

        make_ready()
        if routers := getattr(api, "API_ROUTERS", None):
            vars(api)["API_ROUTERS"] = sorted(routers, key=lambda each: each.prefix not in _ROUTES_OF_A_RUN)
        app = guarded(api.create_app(ephemeral=not is_full), browser_login())
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="on"))
    serving = asyncio.create_task(server.serve([listener]))
    while not (server.started or serving.done()):
        await asyncio.sleep(0.02)
    if server.started:
        announce(api=f"{address}/api", ui=login_link(f"{address}/", PREFECT_UI))
        await _prepare_for_a_run(listener.getsockname()[1])
    await serving


async def _prepare_for_a_run(port: int) -> None:
    """The first request builds routes and tables. Ours does so while the client is still importing."""
    from sqlalchemy.orm import configure_mappers

    configure_mappers()
    with suppress(OSError):
        answer, request = await asyncio.open_connection("127.0.0.1", port)
        headers = f"Host: localhost\r\nAuthorization: Basic {basic_credentials()}\r\n"
        request.write(f"GET /api/admin/version HTTP/1.0\r\n{headers}\r\n".encode())
        await answer.read()
        request.close()


def _is_time_to_trim(folder: Path) -> bool:
    """Delete old events only once a week. That locks the database, and a run that meets it waits for 2 s."""
    trimmed = folder / "trimmed"
    if not database_path().exists():
        trimmed.touch()
    if is_time := not trimmed.exists() or abs(time.time() - trimmed.stat().st_mtime) > _TRIM_SECONDS:
        trimmed.touch()
    return is_time


if __name__ == "__main__":
    end_with_parent()
    try:
        asyncio.run(_serve(listen(int(sys.argv[1]) if sys.argv[1:] else 0), is_full=bool(sys.argv[1:])))
    except ChunkwiseError as error:
        sys.exit(" ".join(str(error).split()))  # Whoever started us shows the last line of the log.
