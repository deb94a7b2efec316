"""Connects to MLflow: to the user's own server, or to a SQLite file in the home folder."""

import importlib
import logging
import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from chunkwise.pipeline.environment import home, home_folder, turn_telemetry_off

if TYPE_CHECKING:
    from mlflow import MlflowClient

_MLFLOW_DEFAULTS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",  # MLflow's default of 7 takes minutes, and our steps retry too.
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}


def own_server() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def database_path() -> Path:
    return home() / "mlflow" / "mlflow.db"


def tracking_uri() -> str:
    return own_server() or f"sqlite:///{database_path()}"


def artifact_location(name: str) -> str | None:
    """Return None for a server, which chooses its own place. A bare database would use the current folder."""
    is_bare_database = tracking_uri().startswith(("sqlite", "postgresql", "mysql", "mssql"))
    return (home() / "mlflow" / "artifacts" / name).as_uri() if is_bare_database else None


def import_mlflow() -> None:
    turn_telemetry_off()
    for name, value in _MLFLOW_DEFAULTS.items():
        os.environ.setdefault(name, value)
    importlib.import_module("mlflow" if own_server() else "mlflow.store.tracking.sqlalchemy_store")
    logging.getLogger("mlflow.store.db.utils").setLevel(logging.WARNING)


def connect() -> "MlflowClient":
    import_mlflow()
    from mlflow import MlflowClient

    if not own_server() and not database_path().exists():
        _create_database()
    return MlflowClient(tracking_uri(), os.environ.get("MLFLOW_REGISTRY_URI") or tracking_uri())


def _create_database() -> None:
    """Build it elsewhere and rename it, because a database left half made by a race or a kill never opens."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    folder = home_folder("mlflow")
    with FileLock(folder / "create.lock"), tempfile.TemporaryDirectory(dir=folder) as scratch:
        if not database_path().exists():
            unfinished = Path(scratch) / "mlflow.db"
            SqlAlchemyStore(f"sqlite:///{unfinished}", (folder / "artifacts").as_uri()).engine.dispose()
            unfinished.replace(database_path())
