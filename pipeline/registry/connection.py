"""Connects to MLflow: to the user's own server, or to a SQLite file in the home folder."""

import importlib
import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit
from urllib.request import url2pathname

from chunkwise.pipeline.environment import turn_telemetry_off
from chunkwise.pipeline.registry.database import artifacts_folder, create_database, database_path, sqlite_uri
from chunkwise.pipeline.registry.migration import migrate_if_needed, require_current_schema
from chunkwise.pipeline.registry.relocation import in_this_home, relocate_if_needed
from chunkwise.pipeline.store.durable import make_folder

if TYPE_CHECKING:
    from mlflow import MlflowClient

_DATABASES = ("sqlite", "postgresql", "mysql", "mssql")
_MLFLOW_DEFAULTS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",  # MLflow's default of 7 takes minutes, and our steps retry too.
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}


def own_server() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def tracking_uri() -> str:
    return own_server() or sqlite_uri(database_path())


def artifact_location(name: str) -> str | None:
    """Return None for a server, which chooses its own place. A bare database would use the current folder."""
    if not tracking_uri().startswith(_DATABASES):
        return None
    make_folder(artifacts_folder() / name)  # The folder marks the experiment as one of this home.
    return (artifacts_folder() / name).as_uri()


def local_folder(artifact_uri: str) -> Path | None:
    """Return where a run's files are, or None if they are remote."""
    if _is_the_homes(tracking_uri()) and (folder := in_this_home(artifact_uri)):
        return folder
    location = urlsplit(artifact_uri)
    return Path(url2pathname(location.path)) if location.scheme in ("", "file") else None


def import_mlflow() -> None:
    turn_telemetry_off()
    for name, value in _MLFLOW_DEFAULTS.items():
        os.environ.setdefault(name, value)
    importlib.import_module("mlflow" if own_server() else "mlflow.store.tracking.sqlalchemy_store")
    logging.getLogger("mlflow.store.db.utils").setLevel(logging.WARNING)


def connect() -> "MlflowClient":
    import_mlflow()
    from mlflow import MlflowClient

    if _is_the_homes(tracking_uri()):
        if not database_path().exists():
            create_database()
        migrate_if_needed()
        relocate_if_needed()
    registry_uri = os.environ.get("MLFLOW_REGISTRY_URI") or tracking_uri()
    for uri in {tracking_uri(), registry_uri}:
        if uri.startswith(_DATABASES) and not _is_the_homes(uri):
            require_current_schema(uri)
    return MlflowClient(tracking_uri(), registry_uri)


def _is_the_homes(uri: str) -> bool:
    """Users point MLFLOW_TRACKING_URI at the home's database too, for the sake of MLflow's tools."""
    if not uri.startswith("sqlite:///"):
        return False
    from sqlalchemy import make_url

    return Path(make_url(uri).database or "").resolve() == database_path().resolve()
