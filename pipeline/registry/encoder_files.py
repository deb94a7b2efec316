"""Encoders in the registry. Each is stored once, in a run of its own, however many versions use it."""

import logging
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from chunkwise.pipeline.core.environment import temporary_folder
from chunkwise.pipeline.core.errors import InputError, absent_server, is_disk_full
from chunkwise.pipeline.kinds.encoder import encoder_digest
from chunkwise.pipeline.predict import encoder_file_name
from chunkwise.pipeline.store import cached

if TYPE_CHECKING:
    from chunkwise.pipeline.features.encoders.preparing import EncoderFile
    from chunkwise.pipeline.registry.versions import Registry

log = logging.getLogger(__name__)

_EXPERIMENT, _FOLDER = "chunkwise-encoders", "+encoders"  # No model can have either name.
_TAG = "chunkwise.encoder_file"


def store_encoder(registry: "Registry", path: Path, name: str) -> None:
    """The tag comes last, so a run that has it also has the whole file."""
    client, experiment = registry.client, registry.experiment(_EXPERIMENT, _FOLDER)
    stored = _run_of(registry, name)
    # A copy from before the user gave shared storage is on one machine only.
    if stored is None or client.get_run(stored).info.experiment_id != experiment:
        run_id = client.create_run(experiment, run_name=name).info.run_id
        _upload(registry, run_id, path, name)
        client.set_terminated(run_id)
        client.set_tag(run_id, _TAG, name)


def mend_encoder(registry: "Registry", encoder: "EncoderFile") -> None:
    """Replace the registry's copy if it is damaged or lost. The champion may need it too."""
    name = encoder_file_name(encoder.content_key)
    if (run_id := _run_of(registry, name)) and not _is_sound(registry, run_id, encoder.content_key):
        log.warning("The registry's copy of the encoder %s is damaged, and is replaced.", encoder.name)
        _upload(registry, run_id, cached.local_path(encoder.url), name)


def _is_sound(registry: "Registry", run_id: str, digest: str) -> bool:
    try:  # A copy that this machine has kept would hide the damage.
        path = registry.fetch_from_run(run_id, encoder_file_name(digest), may_change=True)
        return encoder_digest(path.read_bytes()) == digest
    except Exception as error:  # Each kind of storage has its own error for a lost file.
        if absent_server(error) or is_disk_full(error):
            raise
        return False


def _upload(registry: "Registry", run_id: str, path: Path, name: str) -> None:
    with temporary_folder() as scratch:
        shutil.copyfile(path, scratch / name)
        registry.store_in_run(run_id, scratch)


def fetch_encoder(registry: "Registry", name: str) -> Path:
    if run_id := _run_of(registry, name):
        return registry.fetch_from_run(run_id, name)
    raise InputError(
        f"The model needs {name}, which is neither in its folder nor in the registry. Use `chunkwise models "
        "export` to make a folder that is complete."
    )


def _run_of(registry: "Registry", name: str) -> str | None:
    return None if registry.is_missing() else next(iter(registry.tagged_runs(_EXPERIMENT, _TAG, name)), None)


def remove_encoder(registry: "Registry", name: str) -> None:
    for run_id in registry.tagged_runs(_EXPERIMENT, _TAG, name):
        registry.remove_run(run_id)
