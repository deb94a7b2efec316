"""MLflow's UI as a service. It opens its port at once, but loads MLflow only when its owner first visits."""

import functools
import importlib.util
import logging
import os
from http import HTTPStatus
from pathlib import Path

import uvicorn
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from chunkwise.flows.stack.logins import guarded
from chunkwise.pipeline.cluster.login import Login, login_link
from chunkwise.pipeline.cluster.services import Service, announce, listen
from chunkwise.pipeline.core.environment import home_folder
from chunkwise.pipeline.core.errors import ChunkwiseError, extra_advice
from chunkwise.pipeline.registry import connection

log = logging.getLogger(__name__)

PORT = 5000
_SERVER = "mlflow"


def start_mlflow_ui() -> Service | None:
    """The service announces its `ui`."""
    mlflow = importlib.util.find_spec("mlflow")
    if mlflow and mlflow.origin and (Path(mlflow.origin).parent / "server/js/build/index.html").exists():
        return Service("MLflow's UI", __name__, [], home_folder("logs") / "mlflow.log", os.environ)
    log.info("MLflow's UI is not installed. %s", extra_advice("ui"))
    return None


def _serve() -> None:
    listener = listen(PORT)
    app = guarded(_on_demand, Login(_SERVER).reply_to)
    announce(ui=login_link(f"http://127.0.0.1:{listener.getsockname()[1]}/", _SERVER))
    uvicorn.Server(uvicorn.Config(app, log_level="warning", lifespan="off")).run([listener])


async def _on_demand(scope: Scope, receive: Receive, send: Send) -> None:
    try:
        app = _mlflow_app()
    except ChunkwiseError as error:  # If this service ended, the schedules would stop with it.
        app = PlainTextResponse(str(error), HTTPStatus.SERVICE_UNAVAILABLE)
    await app(scope, receive, send)


@functools.cache
def _mlflow_app() -> ASGIApp:
    connection.connect()  # This creates the database safely, before MLflow's server can try.
    from mlflow.server import constants

    # `mlflow server` has no login of ours, so we run its app. MLflow asks such a host to set these variables.
    os.environ |= {
        constants.BACKEND_STORE_URI_ENV_VAR: connection.tracking_uri(),
        constants.REGISTRY_STORE_URI_ENV_VAR: connection.registry_uri(),
        constants.ARTIFACT_ROOT_ENV_VAR: str(connection.artifact_location("")),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    app: ASGIApp = importlib.import_module("mlflow.server.fastapi_app").app
    return app


if __name__ == "__main__":
    _serve()
