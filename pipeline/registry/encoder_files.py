"""Encoders in the registry. Each is stored once, in a run of its own, however many versions use it."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from chunkwise.pipeline.environment import temporary_folder
from chunkwise.pipeline.errors import InputError

if TYPE_CHECKING:
    from chunkwise.pipeline.registry.versions import Registry

_EXPERIMENT, _FOLDER = "chunkwise-encoders", "+encoders"  # No model can have either name.
_TAG = "chunkwise.encoder_file"


def store_encoder(registry: "Registry", path: Path, name: str) -> None:
    """The tag comes last, so a run that has it also has the whole file."""
    client, experiment = registry.client, registry.experiment(_EXPERIMENT, _FOLDER)
    stored = _run_of(registry, name)
    # A copy from before the user gave shared storage is on one machine only.
    if stored is None or client.get_run(stored).info.experiment_id != experiment:
        run_id = client.create_run(experiment, run_name=name).info.run_id
        with temporary_folder() as scratch:
            shutil.copyfile(path, scratch / name)
            registry.store_in_run(run_id, scratch)
        client.set_terminated(run_id)
        client.set_tag(run_id, _TAG, name)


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
