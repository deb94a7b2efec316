"""The sources and vectors that can be asked for by name."""

from collections.abc import Mapping
from typing import NamedTuple


class Mirror(NamedTuple):
    url: str
    sha256: str | None = None
    authorization: str | None = None
    member_sha256: Mapping[str, str] = {}  # of files inside it, where known


DEMO = "demo"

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
    ),
)

NAMED_DATA: dict[str, tuple[Mirror, ...]] = {
    "20newsgroups": (
        Mirror("https://ndownloader.figshare.com/files/5975967", _NEWSGROUPS_SHA256),
        Mirror("https://people.csail.mit.edu/jrennie/20Newsgroups/20news-bydate.tar.gz", _NEWSGROUPS_SHA256),
    ),
    "imdb": (
        Mirror(
            "https://ai.stanford.edu/~amaas/data/sentiment/aclImdb_v1.tar.gz",
            "c40f74a18d3b61f90feba1e17730e0d38e8b97c05fde7008942e91923d1658fe",
        ),
    ),
}

NAMED_VECTORS: dict[str, tuple[Mirror, ...]] = {
    f"glove.6B.{size}d": _GLOVE_6B for size in (50, 100, 200, 300)
}


def is_name(source: str) -> bool:
    return source == DEMO or source in NAMED_DATA or source in NAMED_VECTORS
