"""Softmax regression on blocks of sparse rows, by local steps or by the gradient of all rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.models.averaging.protocol import Delta, LocalResult, Merge, Piece, Role, State, Step
from chunkwise.pipeline.models.blocks import Block
from chunkwise.pipeline.models.linear import kernels, two_label_kernels
from chunkwise.pipeline.predict.linear import sparse_logits
from chunkwise.pipeline.targets.losses import SOFTMAX, Loss

_OPTIMIZER_ARRAYS = {
    "adagrad": ("squares",),
    "ftrl": ("squares",),
    "sgd": ("velocity",),
    "adam": ("velocity", "moments", "steps"),
}
_NO_PRIORS = np.empty(0, np.float32)
_KERNEL_ARRAYS = ("weights", "unshrunk", "squares", "velocity", "moments", "steps")


@dataclass(frozen=True)
class LinearLearner:
    """A step reads and changes only the features of its own rows.

    With L1 or FTRL, the chunks learn and average `unshrunk`, which is each weight before its penalty. The
    weights are derived from that, so a weight that L1 zeroes is exactly 0 after averaging too.
    """

    features: int
    labels: int
    rate: float
    optimizer: str = "adagrad"
    epsilon: float = 0.1  # AdaGrad's, and FTRL's beta
    momentum: float = 0.0
    l2: float = 0.0
    l1: float = 0.0
    loss: Loss = SOFTMAX

    @property
    def roles(self) -> dict[str, Role]:
        roles = {
            name: Role(Merge.TOUCHED, True, only_grows=name in ("squares", "steps"))
            for name in _OPTIMIZER_ARRAYS[self.optimizer]
        }
        return {"weights": Role(Merge.KEEP), **roles} | {self._learned: Role(Merge.TOUCHED)}

    @property
    def feature_arrays(self) -> list[str]:
        return [name for name in self.roles if name != "rows"]

    def initial_state(self) -> State:
        return self.initial_rows(self.features)

    def initial_rows(self, features: int) -> State:
        return {name: self._zeros(name, features) for name in self.roles}

    def local_step(self, state: State, pieces: Sequence[Piece], step: Step) -> LocalResult:
        is_plain = self.optimizer == "ftrl" or (self.optimizer == "adagrad" and not self.l2)
        if is_plain and step.batch_size == 1 and self._width == 1:
            return self._two_label_step(state, pieces, self.rate * step.rate_factor)
        touched, uses, slots = _touched(pieces, len(state["weights"]))
        local = {name: state[name].take(touched, axis=0) for name in self.roles}
        rate, loss = self.rate * step.rate_factor, 0.0
        for block, rows in pieces:
            if is_plain and step.batch_size == 1 and self._learned == "weights":
                loss += kernels.adagrad_rows(
                    _data(block), rows, slots, local["weights"], local["squares"], rate, self.epsilon
                )
            else:
                loss += kernels.minibatches(
                    _data(block), rows, slots, step.batch_size, *self._optimizer(local, step.rate_factor)
                )
        deltas = {}
        for name in (name for name, role in self.roles.items() if role.merge is not Merge.KEEP):
            local[name] -= state[name].take(touched, axis=0)
            deltas[name] = Delta(local[name], touched, uses if name == self._learned else None)
        return LocalResult(deltas, loss)

    def derive(self, state: State, rate_factor: float) -> State:
        if self._learned == "weights":
            return state
        derived = {**state, "weights": np.empty_like(state["weights"])}
        kernels.shrink_all(*self._optimizer(derived, rate_factor))
        return derived

    def logits(self, state: State, block: Block) -> Array:
        return sparse_logits(block["offsets"], block["columns"], block["values"], state["weights"])

    @property
    def _learned(self) -> str:
        return "unshrunk" if self.l1 or self.optimizer == "ftrl" else "weights"

    @property
    def _width(self) -> int:
        return self.loss.columns(self.labels)

    def _two_label_step(self, state: State, pieces: Sequence[Piece], rate: float) -> LocalResult:
        weights, learned = (state[name].reshape(-1) for name in ("weights", self._learned))
        table = two_label_kernels.table_of(weights, state["squares"], learned)
        rate, epsilon, l1, l2 = map(float, (rate, self.epsilon, self.l1, self.l2))
        settings = (rate, epsilon, l1, l2, self.optimizer == "ftrl")
        loss = sum(
            two_label_kernels.step_rows(_data(block), rows, table, *settings) for block, rows in pieces
        )
        is_penalized = self._learned != "weights"
        touched, uses, moved, squares = two_label_kernels.changes(
            table, learned, state["squares"], is_penalized
        )
        deltas = {self._learned: Delta(moved[:, None], touched, uses), "squares": Delta(squares, touched)}
        return LocalResult(deltas, loss)

    def _optimizer(self, state: State, rate_factor: float) -> tuple[kernels.Tables, kernels.Optimizer]:
        tables = tuple(state.get(name, self._zeros(name, 0)) for name in _KERNEL_ARRAYS)
        numbers = (self.rate * rate_factor, self.epsilon, self.momentum, self.l1, self.l2)
        return tables, kernels.Optimizer(kernels.OPTIMIZERS.index(self.optimizer), *map(float, numbers))

    def _zeros(self, name: str, rows: int) -> Array:
        one_a_feature = name in ("squares", "steps")
        return np.zeros(rows if one_a_feature else (rows, self._width), np.float32)


class FullBatchLearner(LinearLearner):
    """Gradient descent: the chunks only sum their rows' gradients, and the one step follows the merge."""

    @property
    def roles(self) -> dict[str, Role]:
        sums = dict.fromkeys(("gradient", "uses", "rows"), Role(Merge.SUM))
        return dict.fromkeys(super().roles, Role(Merge.KEEP)) | sums

    def initial_rows(self, features: int) -> State:
        return {name: self._zeros(name, features) for name in super().roles} | self._empty_sums(features)

    def local_step(self, state: State, pieces: Sequence[Piece], step: Step) -> LocalResult:
        touched, uses, slots = _touched(pieces, len(state["weights"]))
        weights = state["weights"].take(touched, axis=0)
        gradient, loss, count = np.zeros(weights.shape), 0.0, 0
        for block, rows in pieces:
            loss += kernels.add_gradients(_data(block), np.sort(rows), slots, weights, gradient)
            count += len(rows)
        deltas = {"gradient": Delta(gradient, touched), "uses": Delta(uses, touched)}
        return LocalResult(deltas | {"rows": Delta(np.array([count], np.float64))}, loss)

    def derive(self, state: State, rate_factor: float) -> State:
        stepped = {name: state[name].copy() for name in super().roles}
        used = np.flatnonzero(state["uses"]).astype(np.int32)
        sums = (state["gradient"].astype(np.float32), state["uses"].copy(), int(state["rows"][0]))
        kernels.step_features(used, *sums, *self._optimizer(stepped, rate_factor))
        return stepped | self._empty_sums(len(state["weights"]))

    def _empty_sums(self, features: int) -> dict[str, Array]:
        gradient = np.zeros((features, self._width))
        return {"gradient": gradient, "uses": np.zeros(features, np.float32), "rows": np.zeros(1)}


def _touched(pieces: Sequence[Piece], features: int) -> tuple[Array, Array, Array]:
    """Return the features that these rows use, how often, and each feature's position among them."""
    slots = np.zeros(features, np.int32)
    for block, rows in pieces:
        kernels.count_uses(block["offsets"], block["columns"], np.sort(rows), slots)
    return *kernels.number_used(slots), slots


def _data(block: Block) -> kernels.Data:
    rows = block["offsets"], block["columns"], block["values"]
    return *rows, block["labels"], block["weights"], block.get("priors", _NO_PRIORS)
