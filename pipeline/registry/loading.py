"""From what a user calls a model to the model."""

import os
import shutil
import tempfile
from pathlib import Path

from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.predict.folder import DESCRIPTION, load_folder, require_trust, stamp
from chunkwise.pipeline.registry.naming import find_version
from chunkwise.pipeline.registry.versions import MODEL_FOLDER, Registry, Version


def load_model(model: str | os.PathLike[str], *, trust_code: bool = False) -> Classifier:
    """Load `NAME` (its champion), `NAME@ALIAS`, `NAME/VERSION`, or an exported folder.

    A model of the user's own network imports that code. An exported folder does so only with `trust_code`.
    """
    return load_folder(*locate_model(model, trust_code))


def locate_model(model: str | os.PathLike[str], trust_code: bool) -> tuple[Path, str | None, int | None]:
    """Its folder on this machine, and its name and version if it is a registered one."""
    folder = Path(model).expanduser()
    if (folder / DESCRIPTION).is_file():
        require_trust(folder, trust_code)
        return folder, None, None
    if not isinstance(model, str) or model.startswith((".", "/", "~")):
        raise InputError(f"{model} is not a model folder: it has no {DESCRIPTION}.")
    registry = Registry()
    version = find_version(registry, model)
    return registry.fetch(version, MODEL_FOLDER), version.name, version.number


def load_version(registry: Registry, version: Version) -> Classifier:
    return load_folder(registry.fetch(version, MODEL_FOLDER), version.name, version.number)


def export_version(registry: Registry, version: Version, target: Path) -> None:
    """The folder appears whole or not at all."""
    if target.exists() and not (target.is_dir() and not any(target.iterdir())):
        raise InputError(f"{target} exists already. Remove it, or export to a new folder.")
    target = target.absolute()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=target.parent) as scratch:
        copy = Path(shutil.copytree(registry.fetch(version, MODEL_FOLDER), Path(scratch) / "model"))
        stamp(copy, version.name, version.number)
        load_folder(copy)  # proves the copy sound
        copy.replace(target)
