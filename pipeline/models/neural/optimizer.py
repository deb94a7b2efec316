"""A network's local optimizer, with its state in named arrays so that it can be averaged.

Embedding tables take AdaGrad on the rows that a minibatch uses. All other parameters take `--optimizer`.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.models.averaging.protocol import State
from chunkwise.pipeline.predict.network import as_array

_STATE_NAMES = {"adam": ("velocity", "moments", "steps"), "sgd": ("velocity",), "adagrad": ("moments",)}
_ADAM_DECAY, _EPSILON = 0.999, 1e-8


@dataclass(frozen=True)
class Optimizer:
    name: str
    rate: float
    table_rate: float  # 0 freezes the tables
    momentum: float
    l2: float
    clip: float
    decay: float = 0.0  # It shrinks the weights by this times the rate, whatever their gradients.

    def trains(self, name: str, tensor: Tensor, tables: Collection[str]) -> bool:
        return tensor.requires_grad and (name not in tables or self.table_rate > 0)

    def state_shapes(self, name: str, tensor: Tensor, tables: Collection[str]) -> dict[str, tuple[int, ...]]:
        if name in tables:
            return {f"squares/{name}": (len(tensor),)}
        shape = tuple(tensor.shape) or (1,)
        return {f"{kind}/{name}": (1,) if kind == "steps" else shape for kind in _STATE_NAMES[self.name]}


def embedding_tables(network: nn.Module) -> dict[str, nn.Embedding]:
    """Return the embedding layers, keyed by the names of their weights."""
    layers = {id(layer.weight): layer for layer in network.modules() if isinstance(layer, nn.Embedding)}
    return {name: layers[id(tensor)] for name, tensor in network.named_parameters() if id(tensor) in layers}


class Stepper:
    """Takes optimizer steps on a network. It changes only its own copy of the optimizer's state."""

    def __init__(self, optimizer: Optimizer, network: nn.Module, state: State) -> None:
        tables = embedding_tables(network)
        for table in tables.values():
            table.sparse = True
        self._optimizer = optimizer
        self._parameters: dict[str, Tensor] = {}
        self._state: dict[str, Tensor] = {}
        for name, tensor in network.named_parameters():
            if tensor.requires_grad_(optimizer.trains(name, tensor, tables)).requires_grad:
                self._parameters[name] = tensor
                for each in optimizer.state_shapes(name, tensor, tables):
                    self._state[each] = torch.tensor(state[each], device=tensor.device)
        self.uses = {name: np.zeros(len(table.weight), np.float32) for name, table in tables.items()}

    def arrays(self) -> dict[str, Array]:
        return {name: as_array(tensor) for name, tensor in self._state.items()}

    def gradient_length(self) -> float:
        gradients = [each.grad for each in self._parameters.values() if each.grad is not None]
        values = [each.coalesce().values() if each.is_sparse else each for each in gradients]
        return float(sum(float(each.square().sum()) for each in values) ** 0.5)

    @torch.no_grad()
    def step(self, rate_factor: float) -> None:
        for name, uses in self.uses.items():
            if name in self._parameters and (gradient := self._parameters[name].grad) is not None:
                # The gradient is dense if the table shares its weights with another layer.
                gradient = gradient if gradient.is_sparse else gradient.to_sparse(1)
                uses += np.bincount(gradient._indices()[0].cpu().numpy(), minlength=len(uses))
                self._parameters[name].grad = gradient.coalesce()
        clip = self._optimizer.clip
        shrink = clip / max(self.gradient_length(), clip) if clip else 1.0
        for name, tensor in self._parameters.items():
            if (gradient := tensor.grad) is not None:
                if name in self.uses:
                    gradient = gradient.coalesce()
                    self._step_rows(name, gradient.indices()[0], gradient.values() * shrink, rate_factor)
                else:
                    self._step_dense(name, gradient * shrink + self._optimizer.l2 * tensor, rate_factor)
                tensor.grad = None

    def _step_rows(self, name: str, rows: Tensor, gradient: Tensor, rate_factor: float) -> None:
        squares = self._state[f"squares/{name}"]
        squares[rows] += gradient.square().mean(dim=1)
        steps = gradient / (squares[rows, None].clamp(min=0).sqrt() + _EPSILON)
        self._parameters[name][rows] -= self._optimizer.table_rate * rate_factor * steps

    def _step_dense(self, name: str, gradient: Tensor, rate_factor: float) -> None:
        optimizer = self._optimizer
        own = {kind: self._state[f"{kind}/{name}"] for kind in _STATE_NAMES[optimizer.name]}
        if optimizer.name == "sgd":
            step = own["velocity"].mul_(optimizer.momentum).add_(gradient)
        elif optimizer.name == "adagrad":
            step = gradient / (own["moments"].addcmul_(gradient, gradient).sqrt() + _EPSILON)
        else:
            count = float(own["steps"].add_(1))
            mean = own["velocity"].lerp_(gradient, 1 - optimizer.momentum) / (1 - optimizer.momentum**count)
            # Rounding in the averaging can leave a moment just below 0.
            moments = own["moments"].clamp_(min=0).lerp_(gradient.square(), 1 - _ADAM_DECAY)
            step = mean / ((moments / (1 - _ADAM_DECAY**count)).sqrt() + _EPSILON)
        tensor = self._parameters[name]
        if optimizer.decay:
            tensor.mul_(1 - optimizer.decay * optimizer.rate * rate_factor)
        tensor.sub_(step.reshape(tensor.shape), alpha=optimizer.rate * rate_factor)
