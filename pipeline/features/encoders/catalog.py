"""The encoders that chunkwise chooses by itself."""

from typing import NamedTuple

ON_PAIRS = " on pairs"  # It follows the name of an encoder that compares two texts.


class Known(NamedTuple):
    name: str  # on Hugging Face
    commit: str  # It is pinned, so that an upload by someone else cannot change a model.
    cost: float = 1  # of a token, relative to ENGLISH
    length: int = 256  # in tokens. It is here too, so that the cost is known before any download.
    trainable: str | None = None  # the repository with the same weights as safetensors


# This is its makers' all-MiniLM-L6-v2, with ONNX weights.
ENGLISH = Known(
    "Xenova/all-MiniLM-L6-v2",
    "751bff37182d3f1213fa05d7196b954e230abad9",
    trainable="sentence-transformers/all-MiniLM-L6-v2",
)
TRAINABLE_ENGLISH = Known(
    "sentence-transformers/all-MiniLM-L6-v2", "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
)
MULTILINGUAL = Known(
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
    cost=2,
    length=128,
)
# These two could read more. On IMDB's training rows, 512 tokens gained nothing, and 192 lost little.
SECOND_ENGLISH = Known("intfloat/e5-small-v2", "ffb93f3bd4047442299a41ebb6fa998a38507c52", cost=2, length=320)
LARGE_ENGLISH = Known(
    "sentence-transformers/all-mpnet-base-v2", "e8c3b32edf5434bc2275fc9bab85f82640a19130", cost=5, length=192
)
IMAGES = Known("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056", cost=2)

KNOWN = {
    each.name: each
    for each in (ENGLISH, TRAINABLE_ENGLISH, MULTILINGUAL, SECOND_ENGLISH, LARGE_ENGLISH, IMAGES)
}
