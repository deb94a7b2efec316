"""How to build a network, feed it, and move its tensors to and from named arrays."""

import inspect
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from chunkwise.pipeline.arrays import Array, Arrays
from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.models.protocol import Block
from chunkwise.pipeline.predict.factories import blamed_on, find_factory

_PREDICTION_ROWS = 64
_TORCH = threading.RLock()


@contextmanager
def exclusive_torch(*seed: int, device: str = "cpu") -> Iterator[None]:
    """PyTorch's random state and threads belong to the process, and steps must not share them."""
    if device == "cuda" and not torch.cuda.is_available():
        raise InputError(
            "--device cuda: a worker has no GPU that PyTorch can use. Give it one, or leave it out."
        )
    with _TORCH, torch.random.fork_rng([torch.cuda.current_device()] if device == "cuda" else []):
        threads = torch.get_num_threads()
        torch.manual_seed(int(np.random.SeedSequence(seed).generate_state(1)[0]))
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)  # vanishing gradients would slow a recurrence many times over
        try:
            with torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True):
                yield
        finally:
            torch.set_flush_denormal(False)
            torch.set_num_threads(threads)


@dataclass(frozen=True)
class Blueprint:
    name: str
    labels: int
    options: Mapping[str, Any]  # JSON values: settings, and facts about the inputs
    code_folder: str
    code_digest: str | None = None  # what the user's module must be, in training

    @property
    def takes_images(self) -> bool:
        return "image_shape" in self.options

    def build(self, embeddings: Array | None = None) -> nn.Module:
        """Call it inside `exclusive_torch`. Without `embeddings`, it is for loading a state into."""
        factory, digest = find_factory(self.name, self.code_folder)
        if self.code_digest not in (None, digest):
            raise InputError(f"A worker has other code for {self.name}. Give every machine the same.")
        offered = {"labels": self.labels, **{name: self.options[name] for name in ("width", "dropout")}}
        if self.takes_images:
            offered["image_shape"] = tuple(self.options["image_shape"])
        else:
            shape = self.options["embeddings_shape"]
            offered |= {name: self.options[name] for name in ("sequence_length", "bidirectional")}
            offered["vocabulary_size"] = shape[0]
            offered["embeddings"] = torch.zeros(shape) if embeddings is None else torch.tensor(embeddings)
        with blamed_on(self.name, f"cannot be built from the arguments {', '.join(offered)}"):
            wanted = inspect.signature(factory).parameters
            takes_all = any(each.kind is each.VAR_KEYWORD for each in wanted.values())
            network = factory(
                **{name: value for name, value in offered.items() if takes_all or name in wanted}
            )
            if not isinstance(network, nn.Module):
                raise TypeError(f"it gave {type(network).__name__}, and not a torch.nn.Module")
        if self.name == "convnet":  # faster on a CPU, but a user's network may rely on the usual layout
            network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        return network

    def inputs(self, block: Block, rows: Array, device: str = "cpu") -> dict[str, Tensor]:
        if self.takes_images:
            pixels = torch.from_numpy(block["pixels"][rows]).to(device)
            return {"images": (pixels.float() - self.options["pixel_mean"]) / self.options["pixel_spread"]}
        lengths = block["lengths"][rows].astype(np.int64)
        mask = np.arange(lengths.max()) < lengths[:, None]
        tokens = np.zeros(mask.shape, np.int64)
        tokens[mask] = block["tokens"][(block["starts"][rows, None] + np.arange(mask.shape[1]))[mask]]
        arrays = {"tokens": tokens, "lengths": lengths, "mask": mask}
        return {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}

    def forward(self, network: nn.Module, inputs: dict[str, Tensor]) -> Tensor:
        """The first argument of the network gets the tokens or images, and the others go by name."""
        first = next(iter(inputs))
        with blamed_on(self.name, f"fails on the inputs {', '.join(inputs)}"):
            names = list(inspect.signature(network.forward).parameters)
            logits = network(
                inputs.get(names[0], inputs[first]),
                **{name: inputs[name] for name in names[1:] if name in inputs},
            )
            if (shape := tuple(getattr(logits, "shape", ()))) != (
                needed := (len(inputs[first]), self.labels)
            ):
                raise ValueError(f"it gave the shape {shape}, and the logits must be {needed}")
        assert isinstance(logits, Tensor)
        return logits

    def logits(self, network: nn.Module, block: Block, device: str = "cpu") -> Array:
        order = (
            np.arange(len(block["pixels"]))
            if self.takes_images
            else np.argsort(block["lengths"], kind="stable")
        )
        logits = np.empty((len(order), self.labels), np.float32)
        with torch.no_grad():
            for start in range(0, len(order), _PREDICTION_ROWS):
                rows = order[start : start + _PREDICTION_ROWS]
                logits[rows] = self.forward(network, self.inputs(block, rows, device)).cpu().numpy()
        return logits


def tensors_of(network: nn.Module) -> dict[str, Tensor]:
    """Parameters and buffers. One that two layers share comes once."""
    return dict(network.named_parameters()) | dict(network.named_buffers())


def as_array(tensor: Tensor) -> Array:
    plain = tensor.detach().cpu()
    return np.array((plain.byte() if plain.dtype == torch.bool else plain).numpy(), order="C", ndmin=1)


def load(network: nn.Module, arrays: Arrays) -> nn.Module:
    with torch.no_grad():
        for name, tensor in tensors_of(network).items():
            if name not in arrays or arrays[name].shape != (tuple(tensor.shape) or (1,)):
                has = arrays[name].shape if name in arrays else "nothing"
                raise ValueError(
                    f"its network needs {name!r} of shape {tuple(tensor.shape)}, and it has {has}"
                )
            tensor.copy_(torch.from_numpy(np.require(arrays[name], requirements="W")).reshape(tensor.shape))
    return network
