"""Local copies of the files of a remote registry.

A copy's name holds the checksum of its content. So one rename publishes both, and damage shows at each use.
"""

import hashlib
import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import safetensors.numpy
from filelock import FileLock

from chunkwise.pipeline.core.arrays import arrays_sha256
from chunkwise.pipeline.core.environment import home, home_folder, temporary_folder
from chunkwise.pipeline.core.errors import TransientError
from chunkwise.pipeline.kinds.encoder import encoder_digest
from chunkwise.pipeline.predict import DESCRIPTION, WEIGHTS, encoder_file_name
from chunkwise.pipeline.predict.folder import read_description
from chunkwise.pipeline.store.durable import move_into_place

_DIGITS = 16


def kept_copy(run_id: str, name: str) -> Path | None:
    """Return None if there is no copy, or only a damaged one."""
    for copy in (home() / "fetched").glob(_copy_name(run_id, "?" * _DIGITS, name)):
        if _is_whole(copy, run_id, name):
            with suppress(OSError):  # Pruning goes by this time. The home may be read-only.
                os.utime(copy)
            return copy
    return None


def fetch_copy(run_id: str, name: str, download: Callable[[str], str]) -> Path:
    """`download` saves the file or folder under the folder that it is given, and returns its path."""
    with temporary_folder() as scratch:
        downloaded = Path(download(str(scratch)))
        try:
            _check_content(downloaded)
        except (OSError, ValueError, safetensors.SafetensorError) as error:
            raise TransientError(
                f"{name} of the MLflow run {run_id} arrived damaged ({error}). Try again. If that does not "
                "help, restore it on your MLflow server."
            ) from error
        copy = home_folder("fetched") / _copy_name(run_id, _checksum(downloaded), name)
        with FileLock(home_folder("locks") / "+fetched.lock"):  # No model can have this name.
            if not _is_whole(copy, run_id, name):  # If it is whole, another process may be reading it.
                with suppress(FileNotFoundError):
                    copy.replace(scratch / copy.name)
                move_into_place(downloaded, copy)
    os.utime(copy)
    return copy


def _check_content(path: Path) -> None:
    """A damaged download must not be kept, because its checksum would vouch for it from then on."""
    if path.suffix == ".json":
        json.loads(path.read_bytes())
    elif path.suffix == ".safetensors":
        safetensors.numpy.load_file(path)
    elif path.suffix == ".onnx":
        if path.name != encoder_file_name(encoder_digest(path.read_bytes())):
            raise ValueError("it does not match its checksum")
    elif path.is_dir():
        _check_content(path / DESCRIPTION)
        expected = read_description(path / DESCRIPTION).weights_sha256
        if arrays_sha256(safetensors.numpy.load_file(path / WEIGHTS)) != expected:
            raise ValueError("its weights do not match their checksum")


def _copy_name(run_id: str, checksum: str, name: str) -> str:
    return f"{run_id}-{checksum}-{name.replace('/', '-')}"


def _is_whole(copy: Path, run_id: str, name: str) -> bool:
    with suppress(OSError):
        return copy.name == _copy_name(run_id, _checksum(copy), name)
    return False


def _checksum(path: Path) -> str:
    if path.is_dir():
        members = [(each.name, _checksum(each)) for each in sorted(path.iterdir())]
        return hashlib.sha256(json.dumps(members).encode()).hexdigest()[:_DIGITS]
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGITS]
