"""This package does the work, without Prefect. The names here are public; the modules below are not.

The names are imported on first use, so that prediction loads nothing of training.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from chunkwise.pipeline.commands.public import check, drift, evaluate
    from chunkwise.pipeline.core.errors import ChunkwiseError, HeldError, InputError
    from chunkwise.pipeline.estimator import ChunkwiseClassifier
    from chunkwise.pipeline.registry.loading import load_model

__all__ = [
    "ChunkwiseClassifier",
    "ChunkwiseError",
    "HeldError",
    "InputError",
    "check",
    "drift",
    "evaluate",
    "load_model",
]

_MODULES = {
    "ChunkwiseClassifier": "estimator",
    "ChunkwiseError": "core.errors",
    "HeldError": "core.errors",
    "InputError": "core.errors",
    "check": "commands.public",
    "drift": "commands.public",
    "evaluate": "commands.public",
    "load_model": "registry.loading",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
