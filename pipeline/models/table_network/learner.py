"""The network for tables as a learner. Member m learns from all rows but those of fold m."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.data.rows.views import FOLDS
from chunkwise.pipeline.models.averaging.protocol import Delta, LocalResult, Merge, Piece, Role, State, Step
from chunkwise.pipeline.models.blocks import Block
from chunkwise.pipeline.models.neural.losses import row_losses
from chunkwise.pipeline.models.neural.optimizer import Optimizer, Stepper
from chunkwise.pipeline.predict.cells import Cells
from chunkwise.pipeline.predict.devices import exclusive_torch
from chunkwise.pipeline.predict.network import as_array
from chunkwise.pipeline.predict.table_network import Scales, member_logits

_FREQUENCY, _EMBEDDING = 0.2, 0.3  # their spread at the start
_ROWS_AT_ONCE = 512


@dataclass(frozen=True)
class TableLearner:
    scales: Scales
    shapes: dict[str, tuple[int, ...]]
    optimizer: Optimizer
    dropout: float
    is_out_of_fold: bool  # If so, a row gets the logits of the member that skipped it, and not the mean.
    seed: int
    device: str

    @property
    def roles(self) -> Mapping[str, Role]:
        own = dict.fromkeys(self.shapes, Role(Merge.MEAN))
        return own | dict.fromkeys(self._optimizer_shapes(), Role(Merge.MEAN, is_optimizer_state=True))

    def initial_state(self) -> State:
        random = np.random.default_rng(self.seed)
        state = {name: np.zeros(shape) for name, shape in (self.shapes | self._optimizer_shapes()).items()}
        for name, shape in self.shapes.items():
            if name.startswith("weights"):
                state[name] = random.uniform(-1, 1, shape) * math.sqrt(3 / shape[1])
        state["frequencies"] = random.normal(0, _FREQUENCY, self.shapes["frequencies"])
        state["phases"] = random.uniform(-math.pi, math.pi, self.shapes["phases"])
        state["embeddings"] = random.normal(0, _EMBEDDING, self.shapes["embeddings"])
        state["factors"] += 1
        return {name: array.astype(np.float32) for name, array in state.items()}

    def local_step(self, state: State, pieces: Sequence[Piece], step: Step) -> LocalResult:
        with exclusive_torch(*step.seed, device=self.device) as device:
            weights = self._weights(state, device)
            stepper, total = Stepper(self.optimizer, weights, state), 0.0
            for block, rows in pieces:
                numbers, categories = self._tensors(block, rows, device)
                is_learned = np.arange(FOLDS)[:, None] != block["parts"][rows] % FOLDS
                counted = torch.from_numpy(is_learned * block["weights"][rows]).to(device)
                for start in range(0, len(rows), step.batch_size):
                    own = slice(start, start + step.batch_size)
                    logits = member_logits(torch, weights, numbers[own], categories[own], self._dropping)
                    losses = row_losses(logits.flatten(0, 1), block, np.tile(rows[own], FOLDS))
                    loss = (losses * counted[:, own].flatten()).sum() / (FOLDS - 1)
                    (loss / step.batch_size).backward()  # type: ignore[no-untyped-call]
                    stepper.step(step.rate_factor)
                    total += float(loss.detach())
            after = {name: as_array(tensor) for name, tensor in weights.items()} | stepper.arrays()
        return LocalResult({name: Delta(array - state[name]) for name, array in after.items()}, total)

    def logits(self, state: State, block: Block) -> Array:
        parts, count = [], len(block["parts"])
        with exclusive_torch(self.seed, device=self.device) as device, torch.no_grad():
            weights = self._weights(state, device)
            for rows in np.array_split(np.arange(count), 1 + count // _ROWS_AT_ONCE):
                found = member_logits(torch, weights, *self._tensors(block, rows, device), nn.functional.silu)
                found = found.cpu().numpy()
                own = found[block["parts"][rows] % FOLDS, np.arange(len(rows))]
                parts.append(own if self.is_out_of_fold else found.mean(axis=0))
        return np.concatenate(parts)

    def _optimizer_shapes(self) -> dict[str, tuple[int, ...]]:
        return {
            own: size
            for name, shape in self.shapes.items()
            for own, size in self.optimizer.state_shapes(name, torch.empty(shape), ()).items()
        }

    def _weights(self, state: State, device: str) -> nn.ParameterDict:
        return nn.ParameterDict({name: torch.tensor(state[name], device=device) for name in self.shapes})

    def _tensors(self, block: Block, rows: Array, device: str) -> tuple[Tensor, Tensor]:
        numbers, categories = self.scales.applied(Cells(block["numbers"][rows], block["places"][rows]))
        return torch.from_numpy(numbers).to(device), torch.from_numpy(categories).to(device)

    def _dropping(self, units: Tensor) -> Tensor:
        """The members share one mask, because drawing it takes as long as a layer does."""
        is_kept = torch.rand(units.shape[1:], device=units.device) >= self.dropout
        return nn.functional.silu(units) * (is_kept / (1 - self.dropout))
