"""What MLflow's tools need of a model folder: how to load it, its signature and its Python environment.

The files are YAML, and are written as JSON, which is valid YAML.
"""

import importlib.util
import json
import platform
from pathlib import Path

from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.registry.export.light_install import REQUIREMENTS, libraries_for, pinned, write_wheel

_ENVIRONMENTS = {"conda": "conda.yaml", "virtualenv": "python_env.yaml"}
_TO_FETCH_ENCODERS = ("alembic", "sqlalchemy")
_DRIVERS = ("boto3", "psycopg", "psycopg_binary", "pymysql")
_ANSWERS: dict[str, dict[str, object]] = {
    "label": {"type": "string"},
    "probability": {"type": "double"},
    "labels": {"type": "array", "items": {"type": "string"}},
    "probabilities": {"type": "array", "items": {"type": "double"}},
    "sure_labels": {"type": "array", "items": {"type": "string"}},
    "unsure": {"type": "boolean"},
    "out_of_scope": {"type": "boolean"},
    "scope_score": {"type": "double"},
}


def add_mlflow_flavour(folder: Path, model: Classifier, declares_inputs: bool = False) -> None:
    """MLflow forces each input into the declared form, and then refuses a plain list of texts. So the inputs
    are declared only for a registry that demands it."""
    python, for_mlflow = platform.python_version(), pinned(["mlflow-skinny", "pandas"])
    libraries = libraries_for(model.description)
    if model.description.encoders:  # They are not in a registered folder, so loading opens the registry.
        libraries += [*_TO_FETCH_ENCODERS, *filter(importlib.util.find_spec, _DRIVERS)]
    # chunkwise is named by its file, because pip could fetch somebody else's package of that name.
    (folder / REQUIREMENTS).write_text(f"./{write_wheel(folder).name}\n{pinned(libraries)}{for_mlflow}")
    needs = [f"-r {REQUIREMENTS}", *for_mlflow.split()]  # An export's list leaves MLflow out.

    answers = [{"name": name, **_ANSWERS[name]} for name in model.answers([]) if name in _ANSWERS]
    inputs = json.dumps(_inputs(model)) if declares_inputs else None
    flavour = {
        "loader_module": "chunkwise.pipeline.registry.pyfunc",
        "python_version": python,
        "env": _ENVIRONMENTS,
    }
    files = {
        "MLmodel": {
            "flavors": {"python_function": flavour},
            "signature": {"inputs": inputs, "outputs": json.dumps(answers)},
        },
        _ENVIRONMENTS["virtualenv"]: {"python": python, "build_dependencies": [], "dependencies": needs},
        _ENVIRONMENTS["conda"]: {
            "channels": ["conda-forge"],
            "dependencies": [f"python={python}", "pip", {"pip": needs}],
        },
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content, indent=1))


def _inputs(model: Classifier) -> list[dict[str, str]]:
    return [{"name": name, "type": model.kind.cell_type} for name in model.kind.column_names]
