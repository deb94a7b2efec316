"""Answers from a network, and what differs between networks for texts and for images."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
import torch
from torch import Tensor

from chunkwise.pipeline.core.arrays import Array, Arrays
from chunkwise.pipeline.core.records import require_known
from chunkwise.pipeline.kinds.bags import KeyTable
from chunkwise.pipeline.kinds.batches import IMAGE, TEXT
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.kinds.sequences import FIRST_WORD, sequences_of
from chunkwise.pipeline.kinds.tokens import TOKENIZER_VERSION
from chunkwise.pipeline.predict import WORD_KEYS, is_users_code
from chunkwise.pipeline.predict.blueprint import (
    Blueprint,
    NetworkConfiguration,
    as_array,
    load_arrays,
    tensors_of,
)
from chunkwise.pipeline.predict.classifier import ModelDescription
from chunkwise.pipeline.predict.devices import exclusive_torch
from chunkwise.pipeline.predict.stored_arrays import checked

_Size = Annotated[int, msgspec.Meta(ge=1)]


class TextConfiguration(NetworkConfiguration, frozen=True):
    sequence_length: _Size
    embeddings_shape: tuple[_Size, _Size]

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
        from chunkwise.pipeline.kinds.image import pixels_of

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
            network = self._blueprint.build()
            if not is_users_code(description.kind):  # A user's tensors may be of any type, and infinite.
                for name, tensor in tensors_of(network).items():
                    array = as_array(tensor)
                    checked(arrays, name, array.dtype, *array.shape)
            self._network = load_arrays(network, arrays).eval()

    def logits(self, inputs: Inputs) -> Array:
        return self._blueprint.logits(self._network, self._block_of(inputs))
