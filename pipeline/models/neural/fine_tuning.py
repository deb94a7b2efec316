"""The learner that fine-tunes a pretrained encoder. A worker keeps the module between rounds."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.features.encoders.embeddings import close_encoder
from chunkwise.pipeline.features.encoders.exporting import TokenStates, exported
from chunkwise.pipeline.features.encoders.graph import encoder_file
from chunkwise.pipeline.features.encoders.preparing import TrainableEncoder
from chunkwise.pipeline.kinds.encoder import EncoderSettings, unit_length
from chunkwise.pipeline.models.averaging.protocol import Delta, LocalResult, Merge, Piece, Role, State, Step
from chunkwise.pipeline.models.base import Head
from chunkwise.pipeline.models.blocks import Block
from chunkwise.pipeline.models.neural.losses import row_losses
from chunkwise.pipeline.predict.devices import exclusive_torch
from chunkwise.pipeline.predict.network import as_array, blamed_on
from chunkwise.pipeline.store.array_files import map_arrays
from chunkwise.pipeline.targets.label_arrays import pairs_of
from chunkwise.pipeline.targets.losses import SOFTMAX, Loss

_HEAD, _CENTRE, _STEPS = "head", "centre", "steps"
_ADAM_ARRAYS = {"velocity": "exp_avg", "moments": "exp_avg_sq"}  # our names, and PyTorch's
_LOGIT_SCALE = 16  # Cosines lie within 1, which is too narrow for a softmax.
_HEAD_RATE = 10  # times the encoder's
_WEIGHT_DECAY = 0.01
_PASS_TOKENS = 1024  # A minibatch of long texts goes through in several passes, which bounds the memory.
_SORTED_MINIBATCHES = 16


class AdamW(NamedTuple):
    rate: float
    warm_up_steps: int
    momentum: float
    l2: float
    clip: float


class _Network(nn.Module):
    """It computes what `predict.heads` does with the exported encoder."""

    centre: Tensor

    def __init__(self, encoder: TrainableEncoder, labels: int) -> None:
        super().__init__()
        with encoder.local_folder() as folder:
            self.states = TokenStates(folder)
        self._settings: EncoderSettings = encoder.settings
        width = encoder.dimensions() * len(encoder.settings.pooling)
        self.head = nn.Parameter(torch.zeros(width, labels))
        self.register_buffer(_CENTRE, torch.zeros(width))

    def embed(self, tokens: Tensor, mask: Tensor) -> Tensor:
        with _low_precision(tokens.device):
            states = self.states(tokens, mask)
        states, lengths = states.float(), mask.sum(dim=1)
        places = torch.arange(mask.shape[1], device=mask.device)
        kept = mask.bool() & (places >= (lengths[:, None] - 1).clamp(max=self._settings.unpooled_tokens))
        pooled = [_pooled(name, states, kept) for name in self._settings.pooling]
        return nn.functional.normalize(torch.cat(pooled, dim=1))

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        return _LOGIT_SCALE * nn.functional.normalize(self.embed(tokens, mask) - self.centre) @ self.head


@dataclass(frozen=True)
class TransformerLearner:
    encoder: TrainableEncoder
    labels: int
    optimizer: AdamW
    sample_url: str
    freezes_embeddings: bool
    device: str
    loss: Loss = SOFTMAX

    @property
    def roles(self) -> dict[str, Role]:
        names = _trained_names(self.encoder, self.labels, self.freezes_embeddings)
        own = [_STEPS, *(f"{kind}/{name}" for name in names for kind in _ADAM_ARRAYS)]
        fixed = {_CENTRE: Role(Merge.KEEP, is_statistic=True)}
        return dict.fromkeys(names, Role(Merge.MEAN)) | dict.fromkeys(own, Role(Merge.MEAN, True)) | fixed

    def initial_state(self) -> State:
        """The head starts at each label's mean vector. A random one would spoil the encoder."""
        network = _fresh_network(self.encoder, self.labels, self.freezes_embeddings)
        state = {
            name: each.detach().numpy() for name, each in network.named_parameters() if each.requires_grad
        }
        centre, state[_HEAD] = _label_means(self)
        zeros = {
            f"{kind}/{name}": np.zeros(state[name].shape, np.float32)
            for name in state
            for kind in _ADAM_ARRAYS
        }
        return state | zeros | {_CENTRE: centre, _STEPS: np.zeros(1, np.float32)}

    def local_step(self, state: State, pieces: Sequence[Piece], step: Step) -> LocalResult:
        roles, settings, loss = self.roles, self.optimizer, 0.0
        with exclusive_torch(*step.seed, device=self.device) as device, blamed_on(self.encoder.name, "fails"):
            network = self._network(state, device).train()
            trained = {name: each for name, each in network.named_parameters() if name in roles}
            optimizer, steps = self._resumed(trained, state), float(state[_STEPS][0])
            for block, rows in pieces:
                for minibatch in _minibatches(block, rows, step.batch_size):
                    loss += _backward(network, block, minibatch, step.batch_size, device)
                    if settings.clip:
                        nn.utils.clip_grad_norm_(trained.values(), settings.clip)
                    steps += 1
                    rate = settings.rate * step.rate_factor * min(steps / settings.warm_up_steps, 1)
                    for group, factor in zip(optimizer.param_groups, (_HEAD_RATE, 1, 1), strict=True):
                        group["lr"] = rate * factor
                    optimizer.step()
                    optimizer.zero_grad()
            after = {_STEPS: np.array([steps], np.float32)}
            for name, tensor in trained.items():
                after[name] = as_array(tensor)
                after |= {
                    f"{ours}/{name}": optimizer.state[tensor][theirs].cpu().numpy()
                    for ours, theirs in _ADAM_ARRAYS.items()
                }
        deltas = {name: Delta(np.subtract(array, state[name], out=array)) for name, array in after.items()}
        return LocalResult(deltas, loss)

    def logits(self, state: State, block: Block) -> Array:
        with exclusive_torch(0, device=self.device) as device:
            return _answers(self._network(state, device).eval(), block, device)

    def head(self, state: State) -> Head:
        with exclusive_torch(0) as device, blamed_on(self.encoder.name, "cannot be exported"):
            graph = exported(self._network(state, device).states, self.encoder.settings)
        weights = _LOGIT_SCALE * state[_HEAD]
        return Head(
            f"{self.encoder.name}, fine-tuned",
            encoder_file(graph, self.encoder.settings, self.encoder.tokenizer()),
            state[_CENTRE],
            weights[:, 1:] - weights[:, :1] if self.loss.columns(self.labels) == 1 else weights,
        )

    def _network(self, state: State, device: str) -> _Network:
        """Call it inside `exclusive_torch`. All that training changes is overwritten, so steps stay pure."""
        network = _kept_network(self.encoder, self.labels, self.freezes_embeddings).to(device)
        network.zero_grad()
        with torch.no_grad():
            for name, tensor in (*network.named_parameters(), (_CENTRE, network.centre)):
                if name in state:
                    tensor.copy_(torch.tensor(state[name]))
        return network

    def _resumed(self, trained: dict[str, nn.Parameter], state: State) -> torch.optim.AdamW:
        settings, others = self.optimizer, [each for name, each in trained.items() if name != _HEAD]
        groups: list[dict[str, object]] = [
            {"params": [trained[_HEAD]]},
            {"params": [each for each in others if each.ndim > 1]},
            {"params": [each for each in others if each.ndim <= 1], "weight_decay": 0.0},
        ]
        optimizer = torch.optim.AdamW(
            groups, betas=(settings.momentum, 0.999), weight_decay=settings.l2 or _WEIGHT_DECAY, fused=True
        )
        for name, tensor in trained.items():
            own = {
                theirs: torch.tensor(state[f"{ours}/{name}"], device=tensor.device)
                for ours, theirs in _ADAM_ARRAYS.items()
            }
            own["exp_avg_sq"].clamp_(min=0)  # Rounding in the averaging can leave a moment just below 0.
            optimizer.state[tensor] = own | {"step": torch.tensor(state[_STEPS][0], device=tensor.device)}
        return optimizer


def _fresh_network(encoder: TrainableEncoder, labels: int, freezes_embeddings: bool) -> _Network:
    close_encoder()
    with exclusive_torch(0), blamed_on(encoder.name, "cannot be loaded"):
        network = _Network(encoder, labels)
    for name, tensor in network.states.named_parameters():
        is_unused = ".pooler." in name
        tensor.requires_grad_(not is_unused and not (freezes_embeddings and ".embeddings." in name))
    return network


_kept_network = functools.lru_cache(maxsize=1)(_fresh_network)


@functools.cache
def _trained_names(encoder: TrainableEncoder, labels: int, freezes_embeddings: bool) -> list[str]:
    parameters = _kept_network(encoder, labels, freezes_embeddings).named_parameters()
    return [name for name, tensor in parameters if tensor.requires_grad]


@functools.lru_cache(maxsize=1)  # Each task of the first round asks for it.
def _label_means(learner: TransformerLearner) -> tuple[Array, Array]:
    """Return the centre of the sample's vectors, and each label's direction from it."""
    network = _fresh_network(learner.encoder, learner.labels, learner.freezes_embeddings).eval()
    sample = map_arrays(learner.sample_url)
    with exclusive_torch(0, device=learner.device) as device:
        vectors = _answers(network.to(device).embed, sample, device)
    centre = vectors.mean(axis=0)
    sums = np.zeros((learner.labels, len(centre)), np.float32)
    rows, labels = pairs_of(sample["labels"])
    np.add.at(sums, labels, unit_length(vectors - centre)[rows])
    return centre, np.ascontiguousarray(unit_length(sums).T)


def _low_precision(device: torch.device) -> AbstractContextManager[object]:
    """Use bfloat16 only where the processor has it. Elsewhere it is emulated, and slower."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled=is_native)


def _pooled(name: str, states: Tensor, kept: Tensor) -> Tensor:
    """Do as `kinds.encoder.POOLINGS` does, but on a padded batch."""
    if name == "max":
        return states.masked_fill(~kept[:, :, None], -torch.inf).amax(dim=1)
    ranks, counts = kept.cumsum(dim=1) * kept, kept.sum(dim=1, keepdim=True)
    weights = {
        "cls": ranks == 1,
        "lasttoken": ranks == counts,
        "mean": kept / counts,
        "mean_sqrt_len_tokens": kept / counts.sqrt(),
        "weightedmean": ranks / ranks.sum(dim=1, keepdim=True),
    }[name]
    return (weights.float()[:, None] @ states)[:, 0]


def _by_length(block: Block, rows: Array) -> Array:
    return np.asarray(rows[np.argsort(np.diff(block["offsets"])[rows], kind="stable")])


def _minibatches(block: Block, rows: Array, size: int) -> Iterator[Array]:
    """Texts of like length go together, so that little is padded. The minibatches come in random order."""
    for start in range(0, len(rows), size * _SORTED_MINIBATCHES):
        own = _by_length(block, rows[start : start + size * _SORTED_MINIBATCHES])
        for number in torch.randperm(-(-len(own) // size)).tolist():
            yield own[number * size : (number + 1) * size]


def _passes(block: Block, rows: Array, device: str) -> Iterator[tuple[Array, Tensor, Tensor]]:
    """Yield some of the rows at a time, with their tokens and mask. The rows must ascend in length."""
    lengths, stop = np.diff(block["offsets"]), len(rows)
    while stop:
        longest = lengths[rows[stop - 1]]
        own = rows[max(stop - max(_PASS_TOKENS // longest, 1), 0) : stop]
        mask = np.arange(longest) < lengths[own, None]
        tokens = np.zeros(mask.shape, np.int64)
        tokens[mask] = block["tokens"][(block["offsets"][own, None] + np.arange(longest))[mask]]
        yield own, torch.from_numpy(tokens).to(device), torch.from_numpy(mask).long().to(device)
        stop -= len(own)


def _backward(network: _Network, block: Block, rows: Array, batch_size: int, device: str) -> float:
    """Add these rows' gradients, and return their summed loss."""
    total = 0.0
    for own, tokens, mask in _passes(block, rows, device):
        weights = torch.from_numpy(block["weights"][own]).to(device)
        loss = row_losses(network(tokens, mask), block, own) @ weights
        (loss / batch_size).backward()  # type: ignore[no-untyped-call]
        total += float(loss.detach())
    return total


def _answers(function: Callable[[Tensor, Tensor], Tensor], block: Block, device: str) -> Array:
    with torch.no_grad():
        passes = _passes(block, _by_length(block, np.arange(len(block["labels"]))), device)
        rows, answers = zip(*((own, function(*inputs).cpu().numpy()) for own, *inputs in passes), strict=True)
    return np.asarray(np.concatenate(answers)[np.argsort(np.concatenate(rows))])
