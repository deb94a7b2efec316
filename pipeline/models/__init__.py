"""The kinds of model. A new one is a new file and a line in this table."""

import importlib
from typing import cast

from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.models.protocol import ModelKind

_MODULES = {"linear": "chunkwise.pipeline.models.linear"}


def model_kind(name: str) -> ModelKind:
    if name not in _MODULES:
        raise InputError(f"This release of chunkwise has no model of the kind {name!r}. Upgrade chunkwise.")
    return cast(ModelKind, importlib.import_module(_MODULES[name]).KIND)
