"""Finds and loads a model by the name or path that a user gives."""

import os
from pathlib import Path

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.predict import DESCRIPTION, is_model_folder
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.predict.folder import Locator, load_files, require_trust


def load_model(model: str | os.PathLike[str], *, trust_code: bool = False) -> Classifier:
    """Load a trained model, from the registry or from an exported folder.

    Args:
        model: `NAME` for its champion, `NAME@ALIAS`, `NAME/VERSION`, or the path of an exported folder.
            A folder needs no network and no home folder.
        trust_code: Let an exported folder import the code of its own network. A registered model does so
            without asking.

    Returns:
        The model. It stays the same version, even if another becomes champion later.

    Raises:
        InputError: There is no such model, or its files are damaged.

    Examples:
        >>> from chunkwise.pipeline import load_model
        >>> model = load_model("routing")
        >>> model.predict(["Where is my parcel?"])
        ['delivery']
        >>> model.name, model.version
        ('routing', 1)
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
