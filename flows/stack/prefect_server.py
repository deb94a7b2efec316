"""A Prefect server on loopback, as a service, with its database in the home folder."""

import asyncio
import os
import socket
import sys
from pathlib import Path

import uvicorn

from chunkwise.flows.stack.logins import PREFECT_UI, SERVERS_AUTH_STRING, auth_string, browser_login, guarded
from chunkwise.flows.stack.prefect_database import make_ready
from chunkwise.pipeline.cluster.login import login_link
from chunkwise.pipeline.cluster.services import Service, announce, listen
from chunkwise.pipeline.core.environment import home, home_folder
from chunkwise.pipeline.core.errors import ChunkwiseError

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
}


def own_prefect_environment() -> dict[str, str]:
    """Return the environment for our Prefect processes. It drops the user's settings for other servers."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    login = dict.fromkeys((SERVERS_AUTH_STRING, "PREFECT_API_AUTH_STRING"), auth_string())
    # These are absolute, because runs start in other folders.
    folders = {"CHUNKWISE_HOME": str(home()), "PREFECT_HOME": str(home_folder("prefect"))}
    return inherited | _SETTINGS | login | folders


def start_prefect_server(ui_port: int | None = None) -> Service:
    """Start the server without waiting for it. With a port, it also runs its UI and its scheduler."""
    log = home_folder("logs") / ("prefect-server.log" if ui_port is not None else "prefect-embedded.log")
    arguments = [] if ui_port is None else [str(ui_port)]
    return Service("The Prefect server", __name__, arguments, log, own_prefect_environment())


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
    from prefect.server.api.server import create_app  # Prefect reads its settings when it is imported.

    make_ready()
    app = guarded(create_app(ephemeral=not is_full), browser_login())
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="on"))
    serving = asyncio.create_task(server.serve([listener]))
    while not (server.started or serving.done()):
        await asyncio.sleep(0.02)
    if server.started:
        announce(api=f"{address}/api", ui=login_link(f"{address}/", PREFECT_UI))
    await serving


if __name__ == "__main__":
    try:
        asyncio.run(_serve(listen(int(sys.argv[1]) if sys.argv[1:] else 0), is_full=bool(sys.argv[1:])))
    except ChunkwiseError as error:
        sys.exit(" ".join(str(error).split()))  # Whoever started us shows the last line of the log.
