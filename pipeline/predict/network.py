"""Answers from a network, and what differs between networks for texts and for images."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import torch
from torch import Tensor

from chunkwise.pipeline.arrays import Array, Arrays
from chunkwise.pipeline.inputs.bags import KeyTable
from chunkwise.pipeline.inputs.batches import IMAGE, TEXT
from chunkwise.pipeline.inputs.packed import Inputs
from chunkwise.pipeline.inputs.sequences import sequences_of
from chunkwise.pipeline.inputs.tokens import TOKENIZER_VERSION
from chunkwise.pipeline.predict.blueprint import Blueprint, NetworkConfiguration, load_arrays
from chunkwise.pipeline.predict.classifier import ModelDescription
from chunkwise.pipeline.predict.devices import exclusive_torch
from chunkwise.pipeline.records import require_known

WORD_KEYS = "vocabulary/keys"  # No tensor's name has a slash.


class TextConfiguration(NetworkConfiguration, frozen=True):
    sequence_length: int
    embeddings_shape: tuple[int, int]

    def factory_arguments(self, embeddings: Array | None) -> dict[str, object]:
        return {
            "sequence_length": self.sequence_length,
            "bidirectional": self.bidirectional,
            "vocabulary_size": self.embeddings_shape[0],
            "embeddings": torch.zeros(self.embeddings_shape)
            if embeddings is None
            else torch.tensor(embeddings),
        }

    def featurizer(self, arrays: Arrays) -> Callable[[Inputs], Arrays]:
        return partial(sequences_of, words=KeyTable(arrays[WORD_KEYS]), length=self.sequence_length)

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
    image_shape: tuple[int, int, int]
    pixel_mean: float
    pixel_spread: float

    def factory_arguments(self, embeddings: Array | None) -> dict[str, object]:
        return {"image_shape": self.image_shape}

    def featurizer(self, arrays: Arrays) -> Callable[[Inputs], Arrays]:
        from chunkwise.pipeline.inputs.image import pixels_of

        return lambda images: {"pixels": pixels_of(images, self.image_shape)}

    def tensors(self, block: Arrays, rows: Array, device: str) -> dict[str, Tensor]:
        pixels = torch.from_numpy(block["pixels"][rows]).to(device)
        return {"images": (pixels.float() - self.pixel_mean) / self.pixel_spread}

    def prediction_order(self, block: Arrays) -> Array:
        return np.arange(len(block["pixels"]))


_CONFIGURATIONS: dict[str, type[NetworkConfiguration]] = {TEXT: TextConfiguration, IMAGE: ImageConfiguration}


class NetworkPredictor:
    def __init__(self, description: ModelDescription, arrays: Arrays) -> None:
        configuration = msgspec.convert(
            description.configuration, _CONFIGURATIONS[description.columns.kind.name]
        )
        require_known(configuration.tokenizer, TOKENIZER_VERSION, "This model's tokenizer")
        self._blueprint = Blueprint(description.kind, len(description.labels), configuration, str(Path.cwd()))
        self._block_of = configuration.featurizer(arrays)
        with exclusive_torch(0):
            self._network = load_arrays(self._blueprint.build(), arrays).eval()

    def logits(self, inputs: Inputs) -> Array:
        return self._blueprint.logits(self._network, self._block_of(inputs))
