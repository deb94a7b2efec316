"""The model folder. It is JSON and safetensors, with all that prediction needs and no code."""

import os
from pathlib import Path
from pkgutil import resolve_name

import safetensors.numpy
from msgspec import structs

from chunkwise.pipeline.arrays import arrays_sha256
from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.inputs.text import MAIL_RULES_VERSION
from chunkwise.pipeline.predict import DESCRIPTION, WEIGHTS, is_users_code, model_entry
from chunkwise.pipeline.predict.classifier import Classifier, ModelDescription, Predictor
from chunkwise.pipeline.records import read_versioned, require_known, to_versioned_json

FORMAT_VERSION = 1


def read_description(path: Path) -> ModelDescription:
    return read_versioned(path, ModelDescription, FORMAT_VERSION)


def description_json(description: ModelDescription) -> bytes:
    return to_versioned_json(description, FORMAT_VERSION)


def require_trust(folder: Path, trust_code: bool) -> None:
    """Refuse a user's network unless it is trusted, because a folder from elsewhere can name any function."""
    kind = read_description(folder / DESCRIPTION).kind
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
    description = read_description(description_path)
    description = structs.replace(
        description, name=name or description.name, version=version or description.version
    )
    require_known(description.mail_rules or 0, MAIL_RULES_VERSION, f"--strip-mail in {description_path}")
    predictor: type[Predictor] = resolve_name(f"chunkwise.pipeline.{model_entry(description.kind).predictor}")
    try:
        arrays = safetensors.numpy.load_file(weights_path)
        if arrays_sha256(arrays) != description.weights_sha256:
            raise ValueError("its weights do not match their checksum")
        return Classifier(description, predictor(description, arrays))
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise InputError(
            f"The model in {description_path.parent} is damaged: {error}. Copy or export it again."
        ) from error
