"""The settings that choose the word vectors."""

from dataclasses import dataclass
from typing import ClassVar

from chunkwise.pipeline.core.setting_fields import Declared, setting
from chunkwise.pipeline.data.fetch.names import NAMED_VECTORS, absolute_source

VECTOR_KEYWORDS = ("auto", "corpus", "none")


@dataclass(frozen=True)
class VectorSettings(Declared):
    group: ClassVar = "the model"

    vectors: str = setting(
        "auto",
        "Choose the word vectors. With auto, a run without an encoder downloads GloVe once. With corpus, "
        "they are fitted on your texts. You can also give none, a path, a URL or one of "
        f"{', '.join(NAMED_VECTORS)}.",
        anchor=lambda value, folder: value if value in VECTOR_KEYWORDS else absolute_source(value, folder),
    )
    vectors_member: str | None = setting(
        None, "Take this file from an archive that holds several vector files."
    )
