"""The model folder, and answers from it. This file lists the models that there are."""

import importlib.util
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from chunkwise.pipeline.core.errors import InputError, extra_advice

DESCRIPTION, WEIGHTS = "model.json", "weights.safetensors"  # the files of a model folder
TESTED = "tested-"  # With --refit, the two files of the tested twin have this before their names.
WORD_KEYS = "vocabulary/keys"  # among a network's weights. No tensor's name has a slash.


class ModelEntry(NamedTuple):
    """Where a model's code is, as "module:Class" within `pipeline`. Loading imports only the predictor."""

    models: Mapping[str, str]  # for each kind of input that it takes, a subclass of `models.base.Model`
    predictor: str  # a class that follows `predict.classifier.Predictor`
    packages: tuple[str, ...] = ()  # what it needs beyond the usual libraries


def _network(**classes: str) -> ModelEntry:
    models = {kind: f"models.neural.model:{name}" for kind, name in classes.items()}
    return ModelEntry(models, "predict.network:NetworkPredictor", ("pillow", "torch"))


def _sparse(model: str, predictor: str, **others: str) -> ModelEntry:
    return ModelEntry({"text": model, "table": model, **others}, predictor)


_LINEAR_PREDICTOR = "predict.linear:LinearPredictor"


# The values of --model. A new model needs only its line here.
MODELS = {
    "linear": _sparse(
        "models.linear.model:Linear", _LINEAR_PREDICTOR, image="models.linear.model:ImageLinear"
    ),
    "trees": ModelEntry({"table": "models.trees.model:Trees"}, "predict.trees:TreesPredictor"),
    "table-network": ModelEntry(
        {"table": "models.table_network.model:TableNetwork"}, "predict.table_network:TableNetworkPredictor"
    ),
    "transformer": ModelEntry({"text": "models.neural.transformer:Transformer"}, _LINEAR_PREDICTOR),
    "cnn": _network(text="Cnn"),
    "lstm": _network(text="Recurrent"),
    "gru": _network(text="Recurrent"),
    "mlp": _network(image="Mlp"),
    "convnet": _network(image="Convnet"),
}
_USERS_NETWORK = _network(text="Recurrent", image="ImageModel")


def is_users_code(name: str) -> bool:
    return bool(re.fullmatch(r"\w+(\.\w+)*:\w+", name))


def model_entry(name: str) -> ModelEntry:
    if not (entry := _USERS_NETWORK if is_users_code(name) else MODELS.get(name)):
        raise InputError(
            f"--model must be one of {', '.join(MODELS)} or package.module:factory, not {name!r}. If a "
            "later release made this model, upgrade chunkwise."
        )
    if "torch" in entry.packages and importlib.util.find_spec("torch") is None:
        raise InputError(f"The model {name} needs PyTorch. {extra_advice('neural')}")
    return entry


def code_digest(name: str) -> str | None:
    """Return a digest of the user's own network, since the weights depend on that code too."""
    if not is_users_code(name):
        return None
    from chunkwise.pipeline.predict.network import find_factory

    return find_factory(name, str(Path.cwd()))[1]


def encoder_file_name(digest: str) -> str:
    return f"encoder-{digest}.onnx"


def model_folder(model: str) -> str | None:
    """Return None if this names a registered model."""
    return model if is_model_folder(model) else None


def is_model_folder(place: str | os.PathLike[str]) -> bool:
    return (Path(place).expanduser() / DESCRIPTION).is_file()
