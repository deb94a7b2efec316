"""A network, ours or the user's: how it is built, fed and stored as named arrays, and answers from it."""

import hashlib
import importlib
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
import torch
from msgspec import Meta, Struct
from torch import Tensor, nn

from chunkwise.pipeline.core.arrays import Array, Arrays
from chunkwise.pipeline.core.errors import ChunkwiseError, InputError
from chunkwise.pipeline.core.records import require_known
from chunkwise.pipeline.kinds.bags import KeyTable
from chunkwise.pipeline.kinds.batches import IMAGE, TEXT
from chunkwise.pipeline.kinds.image import pixels_of
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.kinds.sequences import FIRST_WORD, sequences_of
from chunkwise.pipeline.kinds.tokens import TOKENIZER_VERSION
from chunkwise.pipeline.predict import WORD_KEYS, is_users_code
from chunkwise.pipeline.predict.classifier import ModelDescription
from chunkwise.pipeline.predict.devices import exclusive_torch
from chunkwise.pipeline.predict.stored_arrays import checked

_Size = Annotated[int, Meta(ge=1)]

_PREDICTION_ROWS = 64
_imported_digests: dict[str, str] = {}


class NetworkConfiguration(Struct, frozen=True):
    """What a network is built from and how it is fed. Texts and images each have a subclass."""

    tokenizer: int  # its version
    width: int
    dropout: float
    sequence_length: int | None
    bidirectional: bool | None

    def factory_arguments(self, embeddings: Array | None) -> dict[str, object]:
        """Return what a factory may ask for, beside `labels`, `width` and `dropout`."""
        raise NotImplementedError

    def featurizer(self, arrays: Arrays) -> Callable[[Inputs], Arrays]:
        """Return the function that makes a block of new inputs, given the stored arrays."""
        raise NotImplementedError

    def tensors(self, block: Arrays, rows: Array, device: str) -> dict[str, Tensor]:
        """Return these rows as the arguments of `forward`."""
        raise NotImplementedError

    def prediction_order(self, block: Arrays) -> Array:
        raise NotImplementedError


class TextConfiguration(NetworkConfiguration, frozen=True):
    sequence_length: _Size
    embeddings_shape: tuple[_Size, _Size]

    def factory_arguments(self, embeddings: Array | None) -> dict[str, object]:
        first = torch.zeros(self.embeddings_shape) if embeddings is None else torch.tensor(embeddings)
        return {
            "sequence_length": self.sequence_length,
            "bidirectional": self.bidirectional,
            "vocabulary_size": self.embeddings_shape[0],
            "embeddings": first,
        }

    def featurizer(self, arrays: Arrays) -> Callable[[Inputs], Arrays]:
        keys = checked(arrays, WORD_KEYS, np.uint64, self.embeddings_shape[0] - FIRST_WORD)
        return partial(
            sequences_of, words=KeyTable(keys), length=self.sequence_length, tokenizer=self.tokenizer
        )

    def tensors(self, block: Arrays, rows: Array, device: str) -> dict[str, Tensor]:
        lengths = block["lengths"][rows].astype(np.int64)
        mask = np.arange(lengths.max()) < lengths[:, None]
        tokens = np.zeros(mask.shape, np.int64)
        tokens[mask] = block["tokens"][(block["starts"][rows, None] + np.arange(mask.shape[1]))[mask]]
        arrays = {"tokens": tokens, "lengths": lengths, "mask": mask}
        return {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}

    def prediction_order(self, block: Arrays) -> Array:
        """Texts of like length go together, so that little is padded."""
        return np.argsort(block["lengths"], kind="stable")


class ImageConfiguration(NetworkConfiguration, frozen=True):
    image_shape: tuple[_Size, _Size, _Size]
    pixel_mean: float
    pixel_spread: float

    def factory_arguments(self, embeddings: Array | None) -> dict[str, object]:
        return {"image_shape": self.image_shape}

    def featurizer(self, arrays: Arrays) -> Callable[[Inputs], Arrays]:
        return lambda images: {"pixels": pixels_of(images, self.image_shape)}

    def tensors(self, block: Arrays, rows: Array, device: str) -> dict[str, Tensor]:
        pixels = torch.from_numpy(block["pixels"][rows]).to(device)
        return {"images": (pixels.float() - self.pixel_mean) / self.pixel_spread}

    def prediction_order(self, block: Arrays) -> Array:
        return np.arange(len(block["pixels"]))


_CONFIGURATIONS: dict[str, type[NetworkConfiguration]] = {TEXT: TextConfiguration, IMAGE: ImageConfiguration}


@dataclass(frozen=True)
class Blueprint:
    name: str
    labels: int
    configuration: NetworkConfiguration
    code_folder: str
    code_digest: str | None = None  # In training, the user's module must have this digest.

    def build(self, embeddings: Array | None = None) -> nn.Module:
        """Call it inside `exclusive_torch`. Without `embeddings`, the network is for loading a state into."""
        factory, digest = find_factory(self.name, self.code_folder)
        if self.code_digest not in (None, digest):
            raise InputError(f"A worker has other code for {self.name}. Give every machine the same.")
        configuration = self.configuration
        sizes = {"labels": self.labels, "width": configuration.width, "dropout": configuration.dropout}
        offered = {**sizes, **configuration.factory_arguments(embeddings)}
        with blamed_on(self.name, f"cannot be built from the arguments {', '.join(offered)}"):
            wanted = inspect.signature(factory).parameters
            takes_all = any(each.kind is each.VAR_KEYWORD for each in wanted.values())
            network = factory(**{name: offered[name] for name in offered if takes_all or name in wanted})
            if not isinstance(network, nn.Module):
                raise TypeError(f"it gave {type(network).__name__}, and not a torch.nn.Module")
        return network

    def forward(self, network: nn.Module, inputs: dict[str, Tensor]) -> Tensor:
        """The first argument of the network gets the tokens or images, and the others go by name."""
        first = next(iter(inputs))
        with blamed_on(self.name, f"fails on the inputs {', '.join(inputs)}"):
            names = list(inspect.signature(network.forward).parameters)
            by_name = {name: inputs[name] for name in names[1:] if name in inputs}
            logits: Tensor = network(inputs.get(names[0], inputs[first]), **by_name)
            shape, needed = tuple(getattr(logits, "shape", ())), (len(inputs[first]), self.labels)
            if shape != needed:
                raise ValueError(f"it gave the shape {shape}, and the logits must be {needed}")
        return logits

    def logits(self, network: nn.Module, block: Arrays, device: str = "cpu") -> Array:
        order = self.configuration.prediction_order(block)
        logits = np.empty((len(order), self.labels), np.float32)
        with torch.no_grad():
            for start in range(0, len(order), _PREDICTION_ROWS):
                rows = order[start : start + _PREDICTION_ROWS]
                inputs = self.configuration.tensors(block, rows, device)
                logits[rows] = self.forward(network, inputs).cpu().numpy()
        return logits


def find_factory(name: str, folder: str) -> tuple[Callable[..., Any], str | None]:
    """Return the factory and the digest of a user's module, which is sought on the path, then in `folder`."""
    if not is_users_code(name):
        return getattr(importlib.import_module("chunkwise.pipeline.predict.architectures"), name), None
    module_name, _, function = name.partition(":")
    sys.path.append(folder)
    try:
        with blamed_on(name, "cannot be imported. Install it, or run in its folder"):
            importlib.invalidate_caches()
            if not Path(getattr(sys.modules.get(module_name), "__file__", None) or "").exists():
                del sys.modules[module_name]  # It has moved since a standing worker imported it.
            module = importlib.import_module(module_name)
            digest = hashlib.sha256(Path(module.__file__ or "").read_bytes()).hexdigest()
            # A standing worker may have imported the module before it was edited.
            if _imported_digests.setdefault(module_name, digest) != digest:
                module, _imported_digests[module_name] = importlib.reload(module), digest
            return getattr(module, function), digest
    finally:
        sys.path.pop(len(sys.path) - 1 - sys.path[::-1].index(folder))


@contextmanager
def blamed_on(name: str, what: str) -> Iterator[None]:
    """Report a fault in a network as bad input, because a retry would only meet it again."""
    try:
        yield
    except (ChunkwiseError, MemoryError):
        raise
    except Exception as error:
        if "allocate memory" in str(error) or "out of memory" in str(error):
            raise MemoryError(str(error)) from error
        raise InputError(f"The network {name} {what} ({type(error).__name__}: {error}).") from error


def tensors_of(network: nn.Module) -> dict[str, Tensor]:
    """Return the parameters and buffers. One that two layers share comes once."""
    return dict(network.named_parameters()) | dict(network.named_buffers())


def as_array(tensor: Tensor) -> Array:
    plain = tensor.detach().cpu()
    return np.array((plain.byte() if plain.dtype == torch.bool else plain).numpy(), order="C", ndmin=1)


def load_arrays(network: nn.Module, arrays: Arrays) -> nn.Module:
    with torch.no_grad():
        for name, tensor in tensors_of(network).items():
            if name not in arrays or arrays[name].shape != (tuple(tensor.shape) or (1,)):
                has = arrays[name].shape if name in arrays else "nothing"
                raise ValueError(
                    f"its network needs {name!r} of shape {tuple(tensor.shape)}, and it has {has}"
                )
            tensor.copy_(torch.from_numpy(np.require(arrays[name], requirements="W")).reshape(tensor.shape))
    return network


class NetworkPredictor:
    def __init__(self, description: ModelDescription, arrays: Arrays) -> None:
        kind = _CONFIGURATIONS[description.columns.kind.name]
        configuration = msgspec.convert(description.configuration, kind)
        require_known(configuration.tokenizer, TOKENIZER_VERSION, "This model's tokenizer")
        self._blueprint = Blueprint(description.kind, len(description.labels), configuration, str(Path.cwd()))
        self._block_of = configuration.featurizer(arrays)
        with exclusive_torch(0):
            network = self._blueprint.build()
            if not is_users_code(description.kind):  # A user's tensors may be of any type, and infinite.
                for name, tensor in tensors_of(network).items():
                    array = as_array(tensor)
                    checked(arrays, name, array.dtype, *array.shape)
            self._network = load_arrays(network, arrays).eval()

    def logits(self, inputs: Inputs) -> Array:
        return self._blueprint.logits(self._network, self._block_of(inputs))
