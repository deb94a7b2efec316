"""A pretrained encoder, which turns a text or an image into a vector. It is one ONNX file.

The file's metadata holds the tokenizer and an EncoderSettings. Stored models depend on every formula here.
"""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np
from msgspec import Struct

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.records import Versioned, from_json, require_known
from chunkwise.pipeline.kinds.image import pixels_of
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.kinds.pairs import halves_of, related_vectors
from chunkwise.pipeline.kinds.text import fold_all

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

S = TypeVar("S", str, list[int])

ENCODER_VERSION = 2  # Version 1 lacks `reads_end`, and reads no pairs.
SETTINGS_KEY, TOKENIZER_KEY = "chunkwise.settings", "chunkwise.tokenizer"
PAIRS_KEY = "chunkwise.pairs"  # With it, the vector tells how the two texts of an input are related.
BATCH_TOKENS = 256  # Larger batches fall out of the processor's cache, and are slower.
_CHARACTERS_A_TOKEN = 20  # A text is cut to this before it is tokenized, so that a huge one costs no more.

# Each takes an array of shape (rows, tokens, dimensions).
POOLINGS: dict[str, Callable[[Any], Any]] = {
    "cls": lambda states: states[:, 0],
    "lasttoken": lambda states: states[:, -1],
    "max": lambda states: states.max(1),
    "mean": lambda states: states.mean(1),
    "mean_sqrt_len_tokens": lambda states: states.sum(1) / states.shape[1] ** 0.5,
    "weightedmean": lambda states: (states * np.linspace(0, 2, states.shape[1] + 2)[1:-1, None]).mean(1),
}


class ImageSettings(Struct, frozen=True):
    side: int
    mean: tuple[float, ...]  # for each colour, of pixels from 0 to 1
    spread: tuple[float, ...]
    resampling: int  # Pillow's number for the filter


class EncoderSettings(Struct, frozen=True):
    pooling: tuple[str, ...]  # Several are put side by side.
    length: int = 0  # in tokens
    prefix: str = ""
    lowers_case: bool = False
    unpooled_tokens: int = 0  # Some models leave their prefix out of the pooling.
    image: ImageSettings | None = None
    batch_tokens: int = BATCH_TOKENS  # It is 0 for a graph whose answer depends on the rest of the batch.
    reads_end: bool = False  # If so, a text that is too long loses its middle. A verdict often comes last.


class Embedder(Protocol):
    def embed(self, inputs: Inputs, threads: int = 1) -> Array:
        """Return one vector of length 1 for each input, as float16. It does not depend on the others."""


class TextReader:
    """Turns texts into the token numbers that an encoder expects."""

    def __init__(self, tokenizer_json: str, settings: EncoderSettings) -> None:
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # A worker has one core.
        from tokenizers import Tokenizer

        self._tokenizer, self._settings = Tokenizer.from_str(tokenizer_json), settings
        self._tokenizer.no_padding()
        self._last_tokens = settings.length // 2 if settings.reads_end else 0
        if settings.reads_end:
            self._tokenizer.no_truncation()
        else:
            self._tokenizer.enable_truncation(settings.length)

    def tokens(self, texts: Inputs) -> list[list[int]]:
        """White space is folded as it is for a row's key, so that rows which count as equal are equal."""
        settings = self._settings
        first, last = settings.length - self._last_tokens, self._last_tokens
        cut = (
            _ends(str(text, "utf-8"), _CHARACTERS_A_TOKEN * first, _CHARACTERS_A_TOKEN * last)
            for text in fold_all(texts)
        )
        whole = [settings.prefix + (text.lower() if settings.lowers_case else text) for text in cut]
        return [_ends(each.ids, first, last) or [0] for each in self._tokenizer.encode_batch_fast(whole)]


def _ends(items: S, first: int, last: int) -> S:
    return items[:first] + items[max(first, len(items) - last) :]


def session_of(graph: bytes) -> "InferenceSession":
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


class Encoder:
    """Any number of threads may call it."""

    def __init__(self, graph: bytes) -> None:
        self._graph, self._session = graph, session_of(graph)
        metadata = self._session.get_modelmeta().custom_metadata_map
        version = from_json(metadata[SETTINGS_KEY], Versioned).format_version
        require_known(version, ENCODER_VERSION, "This model's encoder")
        self.settings = from_json(metadata[SETTINGS_KEY], EncoderSettings)
        self._reader = None if self.settings.image else TextReader(metadata[TOKENIZER_KEY], self.settings)
        self._reads_pairs = PAIRS_KEY in metadata
        self._names = [each.name for each in self._session.get_inputs()]

    def __reduce__(self) -> tuple[type["Encoder"], tuple[bytes]]:
        """Users hand models to other processes, and a session cannot be pickled."""
        return Encoder, (self._graph,)

    def dimensions(self) -> int:
        """Return the length of its vectors. A graph need not declare it, so it is tried out."""
        if image := self.settings.image:
            return int(self._pooled(np.zeros((1, 3, image.side, image.side), np.uint8)).shape[1])
        return int(self.embed(Inputs.of(["a"])).shape[1])

    def embed(self, inputs: Inputs, threads: int = 1) -> Array:
        if self._reads_pairs:
            return unit_length(related_vectors(self._vectors(halves_of(inputs), threads))).astype(np.float16)
        return self._vectors(inputs, threads).astype(np.float16)

    def _vectors(self, inputs: Inputs, threads: int) -> Array:
        numbers, batches = zip(*self._batches(inputs), strict=True)
        if threads == 1 or len(batches) == 1:
            vectors = list(map(self._pooled, batches))
        else:
            with ThreadPoolExecutor(threads) as pool:
                vectors = list(pool.map(self._pooled, batches))
        return unit_length(np.concatenate(vectors))[np.argsort(np.concatenate(numbers))]

    def _batches(self, inputs: Inputs) -> Iterator[tuple[list[int], Array]]:
        """Only texts of one length share a batch, because padding would change the rounding."""
        if image := self.settings.image:
            for number, pixels in enumerate(pixels_of(inputs, (3, image.side, image.side), image.resampling)):
                yield [number], pixels[None]
            return
        assert self._reader
        tokens, by_length = self._reader.tokens(inputs), defaultdict(list)
        for number, own in enumerate(tokens):
            by_length[len(own)].append(number)
        for length, numbers in by_length.items():
            size = max(self.settings.batch_tokens // length, 1)
            for start in range(0, len(numbers), size):
                chosen = numbers[start : start + size]
                yield chosen, np.array([tokens[number] for number in chosen], np.int64)

    def _pooled(self, batch: Array) -> Array:
        settings = self.settings
        if image := settings.image:
            mean, spread = (np.array(each, np.float32)[:, None, None] for each in (image.mean, image.spread))
            offered = {"pixel_values": (batch / np.float32(255) - mean) / spread}
        else:
            offered = {
                "input_ids": batch,
                "attention_mask": np.ones_like(batch),
                "token_type_ids": np.zeros_like(batch),
                "position_ids": np.ones_like(batch).cumsum(axis=1) - 1,
            }
        states = self._session.run(None, {name: offered[name] for name in self._names})[0]
        if states.ndim == 2:  # The graph has done its own pooling.
            return np.asarray(states)
        if states.ndim == 4:  # A convolutional network gives (rows, dimensions, height, width).
            return np.asarray(states.mean((2, 3)))
        states = states[:, min(settings.unpooled_tokens, states.shape[1] - 1) :]
        return np.concatenate([POOLINGS[name](states) for name in settings.pooling], axis=1)


def open_encoder(path: Path, digest: str) -> Encoder:
    content = path.read_bytes()
    if encoder_digest(content) != digest:
        raise ValueError(f"the encoder {path.name} does not match its checksum")
    return Encoder(content)


def encoder_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def unit_length(vectors: Array) -> Array:
    vectors = vectors.astype(np.float32)
    return np.asarray(vectors / np.sqrt(np.square(vectors).sum(axis=1, keepdims=True)).clip(1e-12))
