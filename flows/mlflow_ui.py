"""MLflow's UI as a service. It opens its port at once, but loads MLflow only when someone first connects."""

import importlib.util
import logging
import os
import select
from pathlib import Path

from chunkwise.pipeline.cluster.services import Service, announce, end_with_parent, listen
from chunkwise.pipeline.environment import home_folder
from chunkwise.pipeline.registry import connection

log = logging.getLogger(__name__)

PORT = 5000


def start_mlflow_ui() -> Service | None:
    """The service announces its `ui`."""
    mlflow = importlib.util.find_spec("mlflow")
    if mlflow and mlflow.origin and (Path(mlflow.origin).parent / "server/js/build/index.html").exists():
        return Service("MLflow's UI", __name__, [], home_folder("logs") / "mlflow.log", os.environ)
    log.info('MLflow\'s UI is not installed. In the checkout, pip install ".[ui]" adds it.')
    return None


def _serve() -> None:
    listener = listen(PORT)
    announce(ui=f"http://127.0.0.1:{listener.getsockname()[1]}")
    select.select([listener], [], [])
    connection.connect()  # This creates the database safely, before MLflow's server can try.
    # `mlflow server` cannot take over an open port. It would hand these settings to its app in the same way.
    os.environ |= {
        "_MLFLOW_SERVER_FILE_STORE": connection.tracking_uri(),
        "_MLFLOW_SERVER_REGISTRY_STORE": os.environ.get("MLFLOW_REGISTRY_URI") or connection.tracking_uri(),
        "_MLFLOW_SERVER_ARTIFACT_ROOT": str(connection.artifact_location("")),
        "_MLFLOW_SGI_NAME": "uvicorn",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    import uvicorn

    uvicorn.Server(uvicorn.Config("mlflow.server.fastapi_app:app", log_level="warning")).run([listener])


if __name__ == "__main__":
    end_with_parent()
    _serve()
