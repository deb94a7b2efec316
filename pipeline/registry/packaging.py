"""Prepares a model folder for use outside the registry: by MLflow's tools, or as an export."""

import json
import platform
import shutil
import tempfile
from pathlib import Path

from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.predict import DESCRIPTION, encoder_file_name
from chunkwise.pipeline.predict.folder import description_json, load_folder, read_description
from chunkwise.pipeline.registry.drift_files import BASELINE, baseline_file
from chunkwise.pipeline.registry.light_install import REQUIREMENTS, add_light_install, libraries_for, pinned
from chunkwise.pipeline.registry.versions import MODEL_FOLDER, Registry, Version
from chunkwise.pipeline.store.durable import move_into_place


def add_mlflow_flavour(folder: Path) -> None:
    """Let `mlflow.pyfunc.load_model` open the folder. JSON is valid YAML."""
    flavour = {
        "loader_module": "chunkwise.pipeline.registry.pyfunc",
        "python_version": platform.python_version(),
    }
    (folder / "MLmodel").write_text(json.dumps({"flavors": {"python_function": flavour}}, indent=1))
    # chunkwise itself is left out, because pip could fetch somebody else's package of that name.
    (folder / REQUIREMENTS).write_text(
        pinned([*libraries_for(read_description(folder / DESCRIPTION)), "pandas"])
    )


def export_version(registry: Registry, version: Version, target: Path) -> None:
    """Copy the version's model to `target`. The folder appears whole or not at all."""
    if target.exists() and not (target.is_dir() and not any(target.iterdir())):
        raise InputError(f"{target} exists already. Remove it, or export to a new folder.")
    target = target.absolute()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=target.parent) as scratch:
        copy = Path(shutil.copytree(registry.fetch(version, MODEL_FOLDER), Path(scratch) / "model"))
        locate = registry.locator(version)
        for each in read_description(copy / DESCRIPTION).encoders:
            shutil.copyfile(locate(name := encoder_file_name(each.digest)), copy / name)
        if baseline := baseline_file(registry, version):
            shutil.copyfile(baseline, copy / BASELINE)
        model = load_folder(copy, version.name, version.number)  # Loading also checks the copy.
        (copy / DESCRIPTION).write_bytes(description_json(model.description))
        add_light_install(copy, model.description)
        move_into_place(copy, target)
