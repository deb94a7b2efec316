"""`linear`: softmax regression over words, word pairs and the mean word vector."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from chunkwise.pipeline.arrays import Array, Arrays
from chunkwise.pipeline.executor import Executor
from chunkwise.pipeline.features.chunks import BlockOrder
from chunkwise.pipeline.features.text_blocks import prediction_arrays, write_text_blocks
from chunkwise.pipeline.features.text_features import Lexicon, weigh
from chunkwise.pipeline.features.tokens import TOKENIZER_VERSION
from chunkwise.pipeline.models import linear_kernels as kernels
from chunkwise.pipeline.models.protocol import (
    Block,
    Delta,
    LocalResult,
    Merge,
    Piece,
    Role,
    State,
    Step,
)
from chunkwise.pipeline.settings import Settings
from chunkwise.pipeline.sources.inputs import TEXT, Inputs

FEATURE_BYTES = 85_000_000  # with the word vectors, a model stays under 100 MB
MOST_FEATURES = 2_000_000

_DEFAULTS = {
    **dict.fromkeys(("char_ngrams", "max_features", "average_every")),  # derived from the data, or unused
    "epochs": 10,
    "patience": 2,
    "batch_size": 1,
    "optimizer": "adagrad",
    "outer_momentum": 0.0,
    "learning_rate_decay": 0.0,
}
_OPTIMIZER_ARRAYS = {"adagrad": ("squares",), "sgd": ("velocity",), "adam": ("velocity", "moments", "steps")}


def weight_columns(labels: int) -> int:
    """With two labels, the first one's logit is held at 0."""
    return 1 if labels == 2 else labels


@dataclass(frozen=True)
class LinearLearner:
    """Learns from blocks of sparse rows. A step reads and changes only the features of its own rows."""

    features: int
    labels: int
    rate: float
    optimizer: str = "adagrad"
    epsilon: float = 0.1  # AdaGrad's
    momentum: float = 0.0
    l2: float = 0.0

    @property
    def roles(self) -> dict[str, Role]:
        optimizer = {name: Role(Merge.TOUCHED, True) for name in _OPTIMIZER_ARRAYS[self.optimizer]}
        return {"weights": Role(Merge.TOUCHED), **optimizer}

    def initial_state(self) -> State:
        return {name: self._zeros(name, self.features) for name in self.roles}

    def local_step(self, state: State, pieces: Sequence[Piece], step: Step) -> LocalResult:
        slots = np.zeros(self.features, np.int32)
        for block, rows in pieces:
            kernels.count_uses(block["offsets"], block["columns"], rows, slots)
        touched = np.flatnonzero(slots).astype(np.int32)
        uses = slots[touched].astype(np.float32)
        slots[touched] = np.arange(len(touched))
        local = {name: state[name].take(touched, axis=0) for name in self.roles}

        rate, loss = self.rate * step.rate_factor, 0.0
        for block, rows in pieces:
            data = (block["offsets"], block["columns"], block["values"], block["labels"], block["weights"])
            if self.optimizer == "adagrad" and step.batch_size == 1 and not self.l2:
                loss += kernels.adagrad_rows(
                    data, rows, slots, local["weights"], local["squares"], rate, self.epsilon
                )
            else:
                names = ("weights", "squares", "velocity", "moments", "steps")
                arrays = tuple(local.get(name, self._zeros(name, 0)) for name in names)
                numbers = (rate, self.epsilon, self.momentum, self.l2)
                optimizer = kernels.OPTIMIZERS.index(self.optimizer)
                loss += kernels.minibatches(data, rows, slots, arrays, step.batch_size, optimizer, numbers)
        for name, array in local.items():
            kernels.subtract_rows(
                array.reshape(len(touched), -1), state[name].reshape(self.features, -1), touched
            )
        deltas = {name: Delta(array, touched) for name, array in local.items()}
        return LocalResult(deltas | {"weights": Delta(local["weights"], touched, uses)}, loss)

    def logits(self, state: State, block: Block) -> Array:
        return kernels.logits(block["offsets"], block["columns"], block["values"], state["weights"])

    def _zeros(self, name: str, rows: int) -> Array:
        one_a_feature = name in ("squares", "steps")
        return np.zeros(rows if one_a_feature else (rows, weight_columns(self.labels)), np.float32)


class LinearPredictor:
    def __init__(self, arrays: Arrays, labels: int) -> None:
        self._lexicon = Lexicon(arrays)
        self._scales, self._weights = arrays["feature_scales"], arrays["weights"]
        expected = (self._lexicon.columns, weight_columns(labels))
        if self._weights.shape != expected or len(self._scales) != self._lexicon.features:
            raise ValueError(f"its weights have the shape {self._weights.shape}, and it needs {expected}")

    def logits(self, texts: Inputs) -> Array:
        rows = self._lexicon.look_up(texts)
        weigh(*rows, self._scales)
        return kernels.logits(*rows, self._weights)


class Linear:
    anneals = False

    def defaults(self, input_kind: str, training_rows: int) -> Mapping[str, Any] | None:
        return _DEFAULTS if input_kind == TEXT else None

    def code_digest(self) -> None:
        return None

    def write_blocks(self, order: BlockOrder, settings: Settings, executor: Executor) -> dict[str, Any]:
        bytes_a_feature = 12 + 4 * weight_columns(order.rows.learned_labels)
        most = settings.max_features or min(MOST_FEATURES, FEATURE_BYTES // bytes_a_feature)
        return write_text_blocks(order, most, settings.char_ngrams, executor)

    def learner(
        self, folder: str, facts: Mapping[str, Any], labels: int, settings: Settings
    ) -> LinearLearner:
        # AdaGrad and Adam move every weight by about the rate, so they move a row's logit by the rate times
        # the root of its number of features. More labels need larger logits. A feature's typical value is
        # one over that root, and epsilon is set against it. The factors were chosen on training rows.
        assert settings.optimizer and settings.batch_size
        typical_value = 1 / math.sqrt(facts["features_a_row"])
        reach = math.sqrt(math.log(labels)) * (math.sqrt(2) if labels == 2 else 1)
        default_rates = {
            "adagrad": 7 * reach * typical_value,
            "adam": 0.15 * reach * typical_value,
            "sgd": reach * (1 - settings.momentum) * min(settings.batch_size, 32),
        }
        return LinearLearner(
            features=facts["columns"],
            labels=labels,
            rate=settings.learning_rate or default_rates[settings.optimizer],
            optimizer=settings.optimizer,
            epsilon=2 * typical_value / settings.batch_size,
            momentum=settings.momentum,
            l2=settings.l2,
        )

    def export(self, folder: str, learner: LinearLearner, state: State) -> tuple[dict[str, Any], Arrays]:
        return {"tokenizer": TOKENIZER_VERSION}, {**prediction_arrays(folder), "weights": state["weights"]}

    def predictor(self, configuration: Mapping[str, Any], arrays: Arrays, labels: int) -> LinearPredictor:
        if configuration["tokenizer"] != TOKENIZER_VERSION:
            raise ValueError(f"it needs tokenizer version {configuration['tokenizer']}; upgrade chunkwise")
        return LinearPredictor(arrays, labels)


def kind_named(name: str) -> Linear:
    return Linear()
