"""The model folder: JSON and safetensors, with all that prediction needs and no code."""

import json
import os
import platform
from importlib import metadata
from pathlib import Path
from typing import Any

import safetensors.numpy

from chunkwise.pipeline.arrays import Arrays, arrays_sha256
from chunkwise.pipeline.environment import release
from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.inputs.text import MAIL_RULES_VERSION
from chunkwise.pipeline.models import is_users_code, model_kind
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.records import as_json, read_versioned, require_known
from chunkwise.pipeline.store import files
from chunkwise.pipeline.store.array_files import save_arrays

FORMAT_VERSION = 1
DESCRIPTION, WEIGHTS = "model.json", "weights.safetensors"
_PREDICTION_NEEDS = ("fsspec", "msgspec", "numba", "numpy", "pandas", "platformdirs", "safetensors")


def save_model(folder: str, arrays: Arrays, facts: dict[str, Any]) -> str:
    """`facts` are those that `load_files` reads. Returns the weights' digest."""
    digest = arrays_sha256(arrays)
    description = {
        "format_version": FORMAT_VERSION,
        "written_by": f"chunkwise {release()}",
        **facts,
        "weights_sha256": digest,
    }
    save_arrays(f"{folder}/{WEIGHTS}", arrays)
    files.write_bytes(f"{folder}/{DESCRIPTION}", as_json(description))
    return digest


def add_mlflow_flavour(folder: Path) -> None:
    """Let `mlflow.pyfunc.load_model` open the folder. JSON is valid YAML."""
    flavour = {
        "loader_module": "chunkwise.pipeline.registry.pyfunc",
        "python_version": platform.python_version(),
    }
    (folder / "MLmodel").write_text(json.dumps({"flavors": {"python_function": flavour}}, indent=1))
    # chunkwise itself is left out: by name alone, pip could fetch somebody else's package.
    is_network = read_versioned(folder / DESCRIPTION, dict, FORMAT_VERSION)["kind"] != "linear"
    packages = _PREDICTION_NEEDS + ("pillow", "torch") * is_network
    needs = [f"{package}=={metadata.version(package).partition('+')[0]}\n" for package in packages]
    (folder / "requirements.txt").write_text("".join(needs))


def stamp(folder: Path, name: str, version: int) -> None:
    """Have an exported copy remember which version it is."""
    description = read_versioned(folder / DESCRIPTION, dict, FORMAT_VERSION)
    (folder / DESCRIPTION).write_bytes(as_json(description | {"name": name, "version": version}))


def require_trust(folder: Path, trust_code: bool) -> None:
    """A folder may come from anywhere, and the name in it could be that of any function."""
    kind = str(read_versioned(folder / DESCRIPTION, dict, FORMAT_VERSION).get("kind"))
    if is_users_code(kind) and not trust_code and os.environ.get("CHUNKWISE_TRUST_CODE") != "1":
        raise InputError(
            f"Loading {folder} would import and run {kind}. If you trust that, pass --trust-code, or "
            "trust_code=True, or set CHUNKWISE_TRUST_CODE=1."
        )


def load_folder(folder: Path, name: str | None = None, version: int | None = None) -> Classifier:
    return load_files(folder / DESCRIPTION, folder / WEIGHTS, name, version)


def load_files(
    description_path: Path, weights_path: Path, name: str | None = None, version: int | None = None
) -> Classifier:
    description = read_versioned(description_path, dict, FORMAT_VERSION)
    try:
        kind = model_kind(description["kind"])
        arrays = safetensors.numpy.load_file(weights_path)
        if arrays_sha256(arrays) != description["weights_sha256"]:
            raise ValueError("its weights do not match their checksum")
        labels = description["labels"]
        require_known(
            description["mail_rules"] or 0, MAIL_RULES_VERSION, f"--strip-mail in {description_path}"
        )
        return Classifier(
            kind.predictor(description["configuration"], arrays, len(labels), description["columns"]),
            labels,
            description["temperature"],
            description["columns"],
            name or description.get("name"),
            version or description.get("version"),
            description["routing"],
            bool(description["mail_rules"]),
        )
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise InputError(
            f"The model in {description_path.parent} is damaged: {error}. Copy or export it again."
        ) from error
