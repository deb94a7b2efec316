"""A Prefect server on loopback, as a service, with its database in the home folder."""

import asyncio
import os
import socket
import sys
import time
from pathlib import Path

from filelock import FileLock

from chunkwise.pipeline.cluster.services import Service, announce, end_with_parent, listen
from chunkwise.pipeline.environment import home_folder, starting_up

_TRIM_SECONDS = 7 * 86400
_SETTINGS = {
    "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",  # `_migrate` does it, under a lock.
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
    return inherited | _SETTINGS | {"PREFECT_HOME": str(home_folder("prefect"))}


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
        "PREFECT_SERVER_UI_API_URL": f"{address}/api",
        "PREFECT_UI_URL": address,
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(folder / "ui"),
        "PREFECT_API_BLOCKS_REGISTER_ON_START": str(is_full),
        # The API can start processes and has no login, so no other site's page may call it.
        "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": f"{address},{address.replace('127.0.0.1', 'localhost')}",
    }
    if not (is_full or _is_time_to_trim(folder)):
        os.environ["PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED"] = ","  # an empty list; "" means the default
    with starting_up():
        import uvicorn
        from prefect.server.api.server import create_app

        await _migrate(folder)
        app = create_app(ephemeral=not is_full)
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="on"))
    serving = asyncio.create_task(server.serve([listener]))
    while not (server.started or serving.done()):
        await asyncio.sleep(0.02)
    if server.started:
        announce(api=f"{address}/api", ui=address)
    await serving


def _is_time_to_trim(folder: Path) -> bool:
    """Delete old events only once a week. That locks the database, and a run that meets it waits for 2 s."""
    trimmed = folder / "trimmed"
    if is_time := not trimmed.exists() or abs(time.time() - trimmed.stat().st_mtime) > _TRIM_SECONDS:
        trimmed.touch()
    return is_time


async def _migrate(folder: Path) -> None:
    import prefect
    from prefect.server.database import provide_database_interface

    migrated = folder / "migrated"
    with FileLock(folder / "migrate.lock"):
        if not migrated.exists():  # A first migration that was cut short cannot be continued.
            for unfinished in folder.glob("prefect.db*"):
                unfinished.unlink()
        elif migrated.read_text() == prefect.__version__ and (folder / "prefect.db").exists():
            return
        await provide_database_interface().create_db()
        migrated.write_text(prefect.__version__)


if __name__ == "__main__":
    end_with_parent()
    asyncio.run(_serve(listen(int(sys.argv[1]) if sys.argv[1:] else 0), is_full=bool(sys.argv[1:])))
