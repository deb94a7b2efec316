"""Networks on PyTorch, ours and the user's. PyTorch is imported only once one is built."""

import importlib.util
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chunkwise.pipeline.arrays import Array, Arrays
from chunkwise.pipeline.cluster.executor import Executor
from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.features.chunks import BlockOrder
from chunkwise.pipeline.features.pixels import pixels_of, write_pixel_blocks
from chunkwise.pipeline.features.sequences import WORDS, sequences_of, write_sequence_blocks
from chunkwise.pipeline.inputs.bags import KeyTable
from chunkwise.pipeline.inputs.kind import IMAGE, TEXT, Inputs
from chunkwise.pipeline.inputs.tokens import TOKENIZER_VERSION
from chunkwise.pipeline.models.protocol import Pace, State
from chunkwise.pipeline.predict.factories import find_factory
from chunkwise.pipeline.rows.stored import Rows
from chunkwise.pipeline.settings import ALL, Settings
from chunkwise.pipeline.store.array_files import map_arrays

if TYPE_CHECKING:
    from chunkwise.pipeline.models.neural.learner import NetworkLearner

_SHARED = {"batch_size": 32, "optimizer": "adam", "dropout": 0.3, "clip": 5.0, "device": "cpu"}
_TEXT = _SHARED | {
    "width": 128,
    "epochs": 7,
    "patience": 2,
    "average_every": 4,  # word vectors that drift apart for longer no longer fit the averaged layers
    "outer_momentum": 0.0,
    "learning_rate_decay": 0.0,
    "sequence_length": 500,
    "freeze_embeddings": False,
}
_IMAGE = _SHARED | {
    "width": 32,
    "patience": 4,  # the validation loss of a few thousand images wavers
    "average_every": 8,
    "outer_momentum": 0.5,
    "learning_rate_decay": 0.2,
    "image_size": None,
}
_RECURRENT = _TEXT | {"bidirectional": False}
_DEFAULTS: dict[str, dict[str, dict[str, Any]]] = {
    "cnn": {TEXT: _TEXT | {"width": 256}},
    "lstm": {TEXT: _RECURRENT},
    "gru": {TEXT: _RECURRENT},
    "mlp": {IMAGE: _IMAGE | {"width": 256, "dropout": 0.1}},
    "convnet": {IMAGE: _IMAGE},
}
_USERS_DEFAULTS = {TEXT: _RECURRENT, IMAGE: _IMAGE}
_IMAGES_TO_SEE = 450_000  # a large set gives as many updates in fewer epochs
_RATES = {"adam": 0.003, "adagrad": 0.03, "sgd": 0.05}
_WORD_KEYS = "vocabulary/keys"  # no tensor's name has a slash


def _table_rate(labels: int) -> float:
    """The fewer the labels, the sooner a row's rare words alone can fit it, and the rest goes unlearned."""
    return min(0.01 * labels, 0.2)


def _vocabulary_size(labels: int) -> int:
    """For the same reason. Validation rows do not show it, as they share names with the training rows."""
    return min(5000 * labels, 40_000)


class NetworkPredictor:
    def __init__(self, name: str, options: Mapping[str, Any], arrays: Arrays, labels: int) -> None:
        from chunkwise.pipeline.predict.blueprint import Blueprint, exclusive_torch, load

        self._blueprint = Blueprint(name, labels, options, str(Path.cwd()))
        self._words = KeyTable(arrays[_WORD_KEYS]) if _WORD_KEYS in arrays else None
        with exclusive_torch(0):
            self._network = load(self._blueprint.build(), arrays).eval()

    def logits(self, inputs: Inputs) -> Array:
        options = self._blueprint.options
        if self._words:
            block = sequences_of(inputs, self._words, options["sequence_length"])
        else:
            block = {"pixels": pixels_of(inputs, options["image_shape"])}
        return self._blueprint.logits(self._network, block)


@dataclass(frozen=True)
class Neural:
    name: str

    def defaults(self, rows: Rows, settings: Settings) -> Mapping[str, Any] | None:
        if settings.batch_size == ALL or settings.optimizer == "ftrl":
            raise InputError(
                "--batch-size all and --optimizer ftrl are for the model linear. Leave them out."
            )
        defaults = _DEFAULTS.get(self.name, _USERS_DEFAULTS).get(rows.kind)
        if rows.kind == TEXT:
            return defaults and defaults | {"max_features": _vocabulary_size(rows.learned_labels)}
        return defaults and defaults | {"epochs": min(max(_IMAGES_TO_SEE // rows.counts["train"], 5), 15)}

    def code_digest(self) -> str | None:
        return None if self.name in _DEFAULTS else find_factory(self.name, str(Path.cwd()))[1]

    def write_blocks(self, order: BlockOrder, settings: Settings, executor: Executor) -> dict[str, Any]:
        if order.rows.kind == IMAGE:
            return write_pixel_blocks(order, settings.image_size, executor)
        assert settings.max_features and settings.sequence_length
        return write_sequence_blocks(
            order, settings.max_features, settings.sequence_length, settings.seed, executor
        )

    def learner(
        self, folder: str, facts: Mapping[str, Any], labels: int, settings: Settings
    ) -> "NetworkLearner":
        from chunkwise.pipeline.models.neural.learner import NetworkLearner, roles_of
        from chunkwise.pipeline.models.neural.optimizer import Optimizer
        from chunkwise.pipeline.predict.blueprint import Blueprint, exclusive_torch

        assert settings.optimizer and settings.device
        options = {
            name: getattr(settings, name) for name in ("width", "dropout", "sequence_length", "bidirectional")
        }
        shapes = ("embeddings_shape", "image_shape", "pixel_mean", "pixel_spread")
        options |= {name: facts[name] for name in shapes if name in facts}
        blueprint = Blueprint(self.name, labels, options, str(Path.cwd()), self.code_digest())
        rate = settings.learning_rate or _RATES[settings.optimizer]
        table_rate = (
            0 if settings.freeze_embeddings else _table_rate(labels) * rate / _RATES[settings.optimizer]
        )
        optimizer = Optimizer(
            settings.optimizer, rate, table_rate, settings.momentum, settings.l2, settings.clip or 0
        )
        with exclusive_torch(settings.seed):
            roles = roles_of(blueprint.build(), optimizer)
        words = None if blueprint.takes_images else f"{folder}/{WORDS}"
        return NetworkLearner(blueprint, optimizer, roles, words, settings.seed, settings.device)

    def pace(self, facts: Mapping[str, Any], settings: Settings) -> Pace:
        return Pace(anneals="embeddings_shape" in facts)  # the rate for images decays throughout

    def export(
        self, folder: str, facts: Mapping[str, Any], learner: "NetworkLearner", state: State
    ) -> tuple[dict[str, Any], Arrays]:
        from chunkwise.pipeline.models.neural.learner import network_arrays

        words = {_WORD_KEYS: map_arrays(learner.words_url)["keys"]} if learner.words_url else {}
        return {"tokenizer": TOKENIZER_VERSION, **learner.blueprint.options}, network_arrays(state) | words

    def predictor(
        self, configuration: Mapping[str, Any], arrays: Arrays, labels: int, columns: Mapping[str, str]
    ) -> NetworkPredictor:
        if configuration["tokenizer"] != TOKENIZER_VERSION:
            raise ValueError(f"it needs tokenizer version {configuration['tokenizer']}; upgrade chunkwise")
        return NetworkPredictor(self.name, configuration, arrays, labels)


def kind_named(name: str) -> Neural:
    if importlib.util.find_spec("torch") is None:
        raise InputError(
            f'The model {name} needs PyTorch. In the checkout of chunkwise, run: pip install ".[neural]"'
        )
    return Neural(name)
