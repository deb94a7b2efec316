"""The sources and vectors that can be asked for by name."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from chunkwise.pipeline.core.database_urls import database_url
from chunkwise.pipeline.core.setting_fields import absolute_place
from chunkwise.pipeline.data.fetch.urls import is_url


class Mirror(NamedTuple):
    url: str
    sha256: str | None = None
    authorization: str | None = None
    member_sha256: Mapping[str, str] = {}  # of files inside it, where known


DEMO = "demo"
STANDARD_INPUT = "-"
STANDARD_INPUT_SHOWN = "standard input"

_NEWSGROUPS_SHA256 = "8f1b2514ca22a5ade8fbb9cfa5727df95fa587f4c87b786e15c759fa66d95610"

# The two GloVe archives are different files, so each mirror has a checksum of its own.
_GLOVE_6B = (
    Mirror(
        "https://nlp.stanford.edu/data/glove.6B.zip",
        "617afb2fe6cbd085c235baf7a465b96f4112bd7f7ccb2b2cbd649fed9cbcf2fb",
        member_sha256={
            "glove.6B.50d.txt": "d8f717f8dd4b545cb7f418ef9f3d0c3e6e68a6f48b97d32f8b7aae40cb31f96f"
        },
    ),
    Mirror(
        "https://huggingface.co/stanfordnlp/glove/resolve/main/glove.6B.zip",
        "6471382cdd837544bf3ac72497a38715e845897d265b2b424b4761832009c837",
        member_sha256={
            "glove.6B.50d.txt": "c99ba128d1efdaa3496b7542ba599ecdd1dd6679114d3b5ce19f0ec208b4aa5b"
        },
    ),
)

NAMED_DATA: dict[str, tuple[Mirror, ...]] = {
    "20newsgroups": (
        Mirror("https://ndownloader.figshare.com/files/5975967", _NEWSGROUPS_SHA256),
        Mirror("https://people.csail.mit.edu/jrennie/20Newsgroups/20news-bydate.tar.gz", _NEWSGROUPS_SHA256),
    ),
    "cifar10": (
        Mirror(
            "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
            "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
        ),
    ),
    "imdb": (
        Mirror(
            "https://ai.stanford.edu/~amaas/data/sentiment/aclImdb_v1.tar.gz",
            "c40f74a18d3b61f90feba1e17730e0d38e8b97c05fde7008942e91923d1658fe",
        ),
    ),
}

_MNIST_HOMES = (
    "https://storage.googleapis.com/cvdf-datasets/mnist/",
    "https://ossci-datasets.s3.amazonaws.com/mnist/",
)
_MNIST_FILES = {
    "train-images-idx3-ubyte.gz": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
    "train-labels-idx1-ubyte.gz": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
    "t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
    "t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
}
NAMED_FOLDERS: dict[str, dict[str, tuple[Mirror, ...]]] = {
    "mnist": {
        name: tuple(Mirror(home + name, sha256) for home in _MNIST_HOMES)
        for name, sha256 in _MNIST_FILES.items()
    }
}

# The second mirror's files end with one more row, for <unk>. Without it, both mirrors give the same model.
NAMED_VECTOR_ROWS = 400_000
NAMED_VECTORS: dict[str, tuple[Mirror, ...]] = {
    f"glove.6B.{size}d": _GLOVE_6B for size in (50, 100, 200, 300)
}


SOURCE_NAMES = (DEMO, *NAMED_DATA, *NAMED_FOLDERS)


def is_name(source: str) -> bool:
    return source in SOURCE_NAMES or source in NAMED_VECTORS


def is_path(source: str) -> bool:
    return not (is_name(source) or is_url(source) or source == STANDARD_INPUT)


def absolute_source(source: str, folder: Path) -> str:
    if (database := database_url(source)) and database.file:
        return database.with_file(absolute_place(database.file, folder))
    return source if is_name(source) or source == STANDARD_INPUT else absolute_place(source, folder)
