"""Exports a model folder, for use outside the registry."""

import shutil
import tempfile
from pathlib import Path

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.predict import DESCRIPTION, encoder_file_name
from chunkwise.pipeline.predict.folder import description_json, load_folder, read_description
from chunkwise.pipeline.registry import Version
from chunkwise.pipeline.registry.drift_files import PROFILE, profile_file
from chunkwise.pipeline.registry.export.light_install import add_light_install
from chunkwise.pipeline.registry.export.mlflow_flavour import add_mlflow_flavour
from chunkwise.pipeline.registry.versions import MODEL_FOLDER, Registry
from chunkwise.pipeline.store.durable import move_into_place


def export_version(registry: Registry, version: Version, target: Path) -> None:
    """Copy the version's model to `target`. The folder appears whole or not at all."""
    if target.exists() and not (target.is_dir() and not any(target.iterdir())):
        raise InputError(f"{target} exists already. Remove it, or export to a new folder.")
    target = target.absolute()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=target.parent) as scratch:
        copy = Path(scratch) / "model"  # It gets a wheel of today's code, which writes its description.
        shutil.copytree(registry.fetch(version, MODEL_FOLDER), copy, ignore=shutil.ignore_patterns("*.whl"))
        locate = registry.locator(version)
        for each in read_description(copy / DESCRIPTION).encoders:
            shutil.copyfile(locate(name := encoder_file_name(each.digest)), copy / name)
        if profile := profile_file(registry, version):
            shutil.copyfile(profile, copy / PROFILE)
        model = load_folder(copy, version.name, version.number)  # Loading also checks the copy.
        (copy / DESCRIPTION).write_bytes(description_json(model.description))
        add_mlflow_flavour(copy, model)
        add_light_install(copy, model.description)
        move_into_place(copy, target)
