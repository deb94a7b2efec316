"""Connects to MLflow: to the user's own server, or to a SQLite file in the home folder."""

import importlib
import logging
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit
from urllib.request import url2pathname

from chunkwise.pipeline.core.environment import turn_telemetry_off
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.registry import database
from chunkwise.pipeline.registry.database import artifacts_folder, database_path
from chunkwise.pipeline.registry.relocation import in_this_home, is_in_a_home, relocate_if_needed
from chunkwise.pipeline.store.durable import make_folder

if TYPE_CHECKING:
    from mlflow import MlflowClient

log = logging.getLogger(__name__)

_DATABASE_SERVERS = ("postgresql", "mysql", "mssql")
_DATABASES = ("sqlite", *_DATABASE_SERVERS)
_DATABRICKS = re.compile(r"^databricks(?=$|:)")
_ROOT = "MLFLOW_DEFAULT_ARTIFACT_ROOT"  # `mlflow server` takes the same variable.
_SHARE_FILES = f"For new versions, set {_ROOT} to storage that all machines share, as in s3://bucket/models."
_MLFLOW_DEFAULTS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",  # MLflow's default of 7 takes minutes, and our steps retry too.
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}


def own_server() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def tracking_uri() -> str:
    return own_server() or database.sqlite_uri(database_path())


def registry_uri() -> str:
    """On Databricks the registry is Unity Catalog, as it is for MLflow's own tools."""
    return os.environ.get("MLFLOW_REGISTRY_URI") or _DATABRICKS.sub("databricks-uc", tracking_uri())


def is_embedded() -> bool:
    """Tell whether all that is registered stays in the home folder."""
    if not (own_server() or os.environ.get("MLFLOW_REGISTRY_URI")):
        return True
    return _is_the_homes(tracking_uri()) and _is_the_homes(registry_uri())


def is_unity_catalog() -> bool:
    return registry_uri().startswith("databricks-uc")


def is_users_database() -> bool:
    return tracking_uri().startswith(_DATABASES) and not _is_the_homes(tracking_uri())


def shared_storage() -> str | None:
    """Return where the user wants the files that go with a database of their own."""
    return (is_users_database() and os.environ.get(_ROOT, "").rstrip("/")) or None


def warn_if_not_shared(artifact_uri: str) -> None:
    if tracking_uri().startswith(_DATABASE_SERVERS) and is_in_a_home(artifact_uri):
        log.warning(
            "The registry is a shared database, but this version's files are in %s. A machine without that "
            "folder cannot load it. %s",
            local_folder(artifact_uri),
            _SHARE_FILES,
        )


def require_files(folder: Path) -> None:
    if own_server() and not folder.exists() and not _is_the_homes(tracking_uri()):
        remedy = _SHARE_FILES if is_users_database() else "Start your MLflow server with --serve-artifacts."
        raise InputError(
            f"The registry keeps this model's files in {folder}, which this machine lacks. Copy or mount "
            f"that folder from the machine that trained the model, at the same path. {remedy}"
        )


def artifact_location(name: str) -> str | None:
    """Return None for a server, which chooses its own place. A bare database would use the current folder."""
    if not tracking_uri().startswith(_DATABASES):
        return None
    if root := shared_storage():
        return f"{root}/{name}"
    make_folder(artifacts_folder() / name)  # The folder marks the experiment as one of this home.
    return (artifacts_folder() / name).as_uri()


def local_folder(artifact_uri: str) -> Path | None:
    """Return where a run's files are, or None if they are remote."""
    if _is_the_homes(tracking_uri()) and (folder := in_this_home(artifact_uri)):
        return folder
    location = urlsplit(artifact_uri)
    return Path(url2pathname(location.path)) if location.scheme in ("", "file") else None


def import_mlflow() -> None:
    """It takes seconds, so only the functions that need MLflow import it, and they call this first."""
    turn_telemetry_off()
    for name, value in _MLFLOW_DEFAULTS.items():
        os.environ.setdefault(name, value)
    importlib.import_module("mlflow")
    logging.getLogger("mlflow.store.db.utils").setLevel(logging.WARNING)


def connect() -> "MlflowClient":
    import_mlflow()
    from mlflow import MlflowClient

    if _is_the_homes(tracking_uri()):
        if not database_path().exists():
            database.create_database()
        database.embedded_database().migrate_if_needed()
        relocate_if_needed()
    for uri in {tracking_uri(), registry_uri()}:
        if uri.startswith(_DATABASES) and not _is_the_homes(uri):
            database.require_current_schema(uri)
    if _DATABRICKS.match(registry_uri()):
        raise InputError(
            "The workspace registry of Databricks has no aliases, so it cannot mark a champion. Set "
            "MLFLOW_REGISTRY_URI to databricks-uc."
        )
    if is_unity_catalog() or _DATABRICKS.match(tracking_uri()):
        from chunkwise.pipeline.registry.databricks import DatabricksClient

        return DatabricksClient(tracking_uri(), registry_uri())
    return MlflowClient(tracking_uri(), registry_uri())


def _is_the_homes(uri: str) -> bool:
    """Users point MLFLOW_TRACKING_URI at the home's database too, for the sake of MLflow's tools."""
    if not uri.startswith("sqlite:///"):
        return False
    from sqlalchemy import make_url

    return Path(make_url(uri).database or "").resolve() == database_path().resolve()
