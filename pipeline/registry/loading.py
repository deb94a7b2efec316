"""Finds and loads a model by the name or path that a user gives."""

import os
from pathlib import Path

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.predict import DESCRIPTION, is_model_folder
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.predict.folder import Locator, load_files, require_trust


def load_model(model: str | os.PathLike[str], *, trust_code: bool = False) -> Classifier:
    """Load `NAME` (its champion), `NAME@ALIAS`, `NAME/VERSION`, or an exported folder.

    A model of the user's own network imports that code. An exported folder does so only with `trust_code`.
    """
    loaded = load_files(*locate_model(model, trust_code))
    loaded.folder = str(Path(model).expanduser().absolute()) if is_model_folder(model) else None
    return loaded


def locate_model(model: str | os.PathLike[str], trust_code: bool) -> tuple[Locator, str | None, int | None]:
    """Return where the model's files are, and its name and version if it is registered."""
    if names_a_folder(model):
        require_trust(folder := Path(model).expanduser(), trust_code)
        return folder.joinpath, None, None
    from chunkwise.pipeline.registry.reading import registry_to_load_from  # A folder needs no registry.

    registry = registry_to_load_from()
    version = registry.find(str(model))
    return registry.locator(version), version.name, version.number


def names_a_folder(model: str | os.PathLike[str]) -> bool:
    """Tell a folder from a registered model. A path that holds no model is refused."""
    if is_model_folder(model):
        return True
    if not isinstance(model, str) or model.startswith((".", "/", "~")):
        raise InputError(f"{model} is not a model folder: it has no {DESCRIPTION}.")
    return False
