"""Any PyTorch module as a learner. Each step builds a module of its own from the state.

Floating-point buffers are averaged. All others keep the values that they were built with.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.models.averaging.protocol import (
    Delta,
    LocalResult,
    Merge,
    Piece,
    Role,
    State,
    Step,
    Symptoms,
)
from chunkwise.pipeline.models.blocks import Block
from chunkwise.pipeline.models.neural.losses import loss_of, row_losses
from chunkwise.pipeline.models.neural.optimizer import Optimizer, Stepper, embedding_tables
from chunkwise.pipeline.predict.devices import exclusive_torch
from chunkwise.pipeline.predict.network import Blueprint, as_array, blamed_on, load_arrays, tensors_of
from chunkwise.pipeline.store.array_files import map_arrays

_MEAN, _VARIANCE = "running_mean", "running_var"
_PROBE_ROWS, _PROBE_STEPS = 32, 60


def roles_of(network: nn.Module, optimizer: Optimizer) -> dict[str, Role]:
    tables, roles = embedding_tables(network), {}
    for name, tensor in tensors_of(network).items():
        if optimizer.trains(name, tensor, tables):
            merge = Merge.TOUCHED if name in tables else Merge.MEAN
            roles[name] = Role(merge)
            roles |= {each: Role(merge, True) for each in optimizer.state_shapes(name, tensor, tables)}
        elif name.endswith("num_batches_tracked"):
            roles[name] = Role(Merge.SUM)
        else:
            is_measured = tensor.is_floating_point() and bool(tensor.isfinite().all())
            is_fixed = isinstance(tensor, nn.Parameter) or not is_measured
            roles[name] = Role(Merge.KEEP if is_fixed else Merge.MEAN, is_statistic=True)
    return roles


def network_arrays(state: State) -> dict[str, Array]:
    """Return the module's own tensors, with mean squares turned back into variances. The state holds mean
    squares because averaging those gives the value for all chunks' rows, and averaging variances does not."""
    arrays = {name: array for name, array in state.items() if "/" not in name}
    for name, means in _normalisations(arrays).items():
        arrays[name] = np.maximum(arrays[name] - means**2, 0).astype(np.float32)
    return arrays


def _state_of(network: nn.Module) -> dict[str, Array]:
    arrays = {name: as_array(tensor) for name, tensor in tensors_of(network).items()}
    return arrays | {name: arrays[name] + means**2 for name, means in _normalisations(arrays).items()}


def _normalisations(arrays: State) -> dict[str, Array]:
    """Return each normalisation layer's running mean, keyed by the name of its variance."""
    pairs = {name: name.removesuffix(_VARIANCE) + _MEAN for name in arrays if name.endswith(_VARIANCE)}
    return {name: arrays[mean].astype(np.float64) for name, mean in pairs.items() if mean in arrays}


@dataclass(frozen=True)
class NetworkLearner:
    blueprint: Blueprint
    optimizer: Optimizer
    roles: Mapping[str, Role]
    words_url: str | None
    seed: int
    device: str
    shifts_images: bool

    def initial_state(self) -> State:
        embeddings = map_arrays(self.words_url)["embeddings"] if self.words_url else None
        with exclusive_torch(self.seed):
            network = self.blueprint.build(embeddings)
        tables, state = embedding_tables(network), _state_of(network)
        for name, tensor in tensors_of(network).items():
            if self.optimizer.trains(name, tensor, tables):
                shapes = self.optimizer.state_shapes(name, tensor, tables)
                state |= {each: np.zeros(shape, np.float32) for each, shape in shapes.items()}
        return state

    def local_step(self, state: State, pieces: Sequence[Piece], step: Step) -> LocalResult:
        with exclusive_torch(*step.seed, device=self.device) as device:
            network = self._network(state, device).train()
            stepper, loss = Stepper(self.optimizer, network, state), 0.0
            for block, rows in pieces:
                for start in range(0, len(rows), step.batch_size):
                    minibatch = rows[start : start + step.batch_size]
                    loss += self._backward(network, block, minibatch, step.batch_size, device)
                    stepper.step(step.rate_factor)
            after = _state_of(network) | stepper.arrays()
        deltas = {}
        for name, role in self.roles.items():
            if role.merge is Merge.TOUCHED:
                uses = stepper.uses[name.rpartition("/")[2]]
                touched = np.flatnonzero(uses).astype(np.int32)
                deltas[name] = Delta(after[name][touched] - state[name][touched], touched, uses[touched])
            elif role.merge is not Merge.KEEP:
                deltas[name] = Delta(after[name] - state[name])
        return LocalResult(deltas, loss)

    def logits(self, state: State, block: Block) -> Array:
        with exclusive_torch(self.seed, device=self.device) as device:
            return self.blueprint.logits(self._network(state, device).eval(), block, device)

    def symptoms(self, state: State, block: Block) -> Symptoms:
        count = len(block["labels"])
        rows = np.unique(np.linspace(0, count - 1, _PROBE_ROWS).astype(int))
        with exclusive_torch(self.seed, device=self.device) as device:
            network = self._network(state, device)
            stepper = Stepper(self.optimizer, network, state)

            for number in range(_PROBE_STEPS):
                self._backward(network.train(), block, rows, len(rows), device, shifts=False)
                if number == 0:
                    gradient = stepper.gradient_length()
                stepper.step(1.0)
            inputs = self.blueprint.configuration.tensors(block, rows, device)
            logits = self.blueprint.forward(network.eval(), inputs)
        odds = logits.detach().cpu().numpy() + block.get("priors", 0)
        is_right = loss_of(block).is_right(odds, block["labels"][rows])
        return Symptoms(gradient, float(is_right.mean()))

    def _network(self, state: State, device: str) -> nn.Module:
        return load_arrays(self.blueprint.build(), network_arrays(state)).to(device)

    def _backward(
        self, network: nn.Module, block: Block, rows: Array, batch_size: int, device: str, shifts: bool = True
    ) -> float:
        """Compute the gradients for these rows, and return their summed loss."""
        copies = 2 if len(rows) == 1 else 1  # Batch normalisation refuses a single row.
        rows = np.repeat(rows, copies)
        inputs = self.blueprint.configuration.tensors(block, rows, device)
        if shifts and self.shifts_images:
            inputs["images"] = _shifted(inputs["images"])
        weights = torch.from_numpy(block["weights"][rows]).to(device)
        logits = self.blueprint.forward(network, inputs)
        loss = (row_losses(logits, block, rows) * weights).sum() / copies
        with blamed_on(self.blueprint.name, "has no gradient"):
            (loss / batch_size).backward()  # type: ignore[no-untyped-call]
        return float(loss.detach())


def _shifted(images: Tensor) -> Tensor:
    """Shift each image by a few random pixels. Mirroring is left out: it would spoil digits and letters."""
    height, width = images.shape[2:]
    reach = max(height, width) // 16
    padded = nn.functional.pad(images, (reach,) * 4, mode="replicate")
    corners = torch.randint(2 * reach + 1, (len(images), 2)).tolist()
    return torch.stack(
        [image[:, y : y + height, x : x + width] for image, (y, x) in zip(padded, corners, strict=True)]
    )
