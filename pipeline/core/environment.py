"""What chunkwise takes from its surroundings: the home folder, offline mode and its own version.

The folders and files that hold rows are closed to the machine's other users.
"""

import functools
import hashlib
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path

import platformdirs

from chunkwise.pipeline.core.errors import InputError

PACKAGES = ("cli", "flows", "tasks", "pipeline")  # They install under the one name `chunkwise`.
_HOME_FOLDERS = {
    *("mlflow", "prefect", "access", "work", "reports", "logs"),
    *("mirror", "fetched", "partial", "tmp", "locks", "stack"),
}
_NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
OWNER = stat.S_IRWXU
_SHARED = stat.S_ISGID | stat.S_IRWXG  # `chmod 2770` is the usual way to share a folder with a group.


def umask() -> int:
    os.umask(mask := os.umask(0o077))  # It cannot be read without being set.
    return mask


def home() -> Path:
    """Any use closes the home folder to other users, since it may have been restored or made by hand."""
    chosen = os.environ.get("CHUNKWISE_HOME") or platformdirs.user_data_dir("chunkwise")
    folder = Path(chosen).expanduser().absolute()
    with suppress(OSError):
        if folder.stat().st_mode & 0o077:
            _close_home(folder)
    return folder


def _close_home(folder: Path) -> None:
    """A folder that holds other things too, such as /tmp, is not ours to close. Our folders in it are."""
    names = {each.name for each in folder.iterdir()}
    for name in names & _HOME_FOLDERS:
        restrict(folder / name, OWNER)
    if names <= _HOME_FOLDERS and not folder.stat().st_mode & stat.S_ISVTX:
        restrict(folder, OWNER)


def home_folder(name: str) -> Path:
    """Return this folder of the home folder, and create it if it is missing."""
    folder = home() / name
    try:
        home().mkdir(OWNER, parents=True, exist_ok=True)
        folder.mkdir(OWNER, parents=True, exist_ok=True)
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise InputError(
            f"Cannot write to {home()}: {error.strerror}. Set CHUNKWISE_HOME to a writable folder."
        ) from error
    return folder


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """Make it in the home folder, because the system's temporary folder is often too small for a source."""
    with tempfile.TemporaryDirectory(dir=home_folder("tmp"), ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def is_offline() -> bool:
    return os.environ.get("CHUNKWISE_OFFLINE", "").lower() not in ("", "0", "false", "no")


def source_authorization() -> str | None:
    """Return the Authorization header for a source's URL. It is never sent for vectors or named sources."""
    header = os.environ.get("CHUNKWISE_SOURCE_AUTHORIZATION", "").strip()
    # The client's error would quote it.
    if not (header.isascii() and header.replace("\t", " ").isprintable()):
        raise InputError("CHUNKWISE_SOURCE_AUTHORIZATION must be one line of ASCII, such as 'Bearer TOKEN'.")
    return header or None


def database_password() -> str | None:
    """Return the password for a source's database, if its URL has none."""
    return os.environ.get("CHUNKWISE_DATABASE_PASSWORD") or None


def usable_cores() -> int:
    """The count follows CPU affinity and a container's quota. A light install has no Dask to ask."""
    from joblib import cpu_count  # It would slow the first answer of `predict`.

    return int(cpu_count())


def turn_telemetry_off() -> None:
    """Call this before the libraries are imported, because they read these variables at import."""
    for name, value in _NO_TELEMETRY.items():
        os.environ.setdefault(name, value)


@functools.cache
def release() -> str:
    return metadata.version("chunkwise")


@functools.cache
def code_version() -> str:
    """Return the release and a digest of the pipeline's code, so that edited code reuses no stale output."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return f"{release()}+{digest.hexdigest()[:12]}"


def rights_inside(folder: Path) -> int:
    """Return the most that a new entry may allow. A folder that its owner shares keeps its group."""
    is_shared = folder.stat().st_mode & _SHARED == _SHARED
    return OWNER | _SHARED if is_shared else OWNER


def make_private_folder(folder: Path) -> None:
    """One that exists is left as it is, because it is the user's."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    folder.mkdir(rights_inside(folder.parent), exist_ok=True)


def restrict(folder: Path, rights: int) -> None:
    """Take away all other rights, if we can. The folder may be missing, read-only or someone else's."""
    with suppress(OSError):
        mode = stat.S_IMODE(folder.stat().st_mode)
        if mode & ~rights & 0o777:
            folder.chmod(mode & rights)


def open_privately(path: str, flags: int) -> int:
    """This is an `opener` for `open`."""
    return os.open(path, flags, rights_inside(Path(path).parent) & 0o660)
