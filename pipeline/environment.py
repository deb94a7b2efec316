"""What chunkwise takes from its surroundings: the home folder, offline mode and its own version."""

import functools
import gc
import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from chunkwise.pipeline.errors import InputError

_NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}


def home() -> Path:
    chosen = os.environ.get("CHUNKWISE_HOME") or platformdirs.user_data_dir("chunkwise")
    return Path(chosen).expanduser().absolute()


def home_folder(name: str) -> Path:
    """A folder under the home folder, made if need be."""
    folder = home() / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise InputError(
            f"Cannot write to {home()}: {error.strerror}. Set CHUNKWISE_HOME to a writable folder."
        ) from error
    return folder


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """It lies in the home folder, because the system's own is often too small for a data set."""
    with tempfile.TemporaryDirectory(dir=home_folder("tmp"), ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def is_offline() -> bool:
    return os.environ.get("CHUNKWISE_OFFLINE", "").lower() not in ("", "0", "false", "no")


def source_authorization() -> str | None:
    """The Authorization header for a source's URL. It is never sent for vectors or named sources."""
    return os.environ.get("CHUNKWISE_SOURCE_AUTHORIZATION", "").strip() or None


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def collect_garbage_rarely() -> None:
    """For our own processes. The libraries make millions of objects that all stay alive."""
    gc.set_threshold(100_000)


@contextmanager
def starting_up() -> Iterator[None]:
    """For our own processes. What is made inside is never collected, so no time goes into looking at it, and
    forked processes keep sharing its pages."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def turn_telemetry_off() -> None:
    """Prefect and MLflow read these at import, so call this first."""
    for name, value in _NO_TELEMETRY.items():
        os.environ.setdefault(name, value)


@functools.cache
def release() -> str:
    from importlib import metadata

    return metadata.version("chunkwise")


@functools.cache
def code_version() -> str:
    """The release and a digest of the pipeline's source, so that no edit can meet a stale output."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return f"{release()}+{digest.hexdigest()[:12]}"
