"""The settings that say how hard a run tries."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

from chunkwise.pipeline.core.setting_fields import Declared, absolute_place, setting

AUTO, NONE = "auto", "none"


def _absolute_encoder(encoder: str, folder: Path) -> str:
    if encoder in (AUTO, NONE):
        return encoder
    path = absolute_place(encoder, folder)
    return path if encoder.startswith((".", "~")) or Path(path).is_dir() else encoder


@dataclass(frozen=True)
class EffortSettings(Declared):
    group: ClassVar = "the model"

    effort: Literal["fast", "balanced", "best"] | None = setting(
        None,
        "With fast, train a linear model alone. With balanced, the default, add a pretrained encoder or "
        "trees if that takes only minutes and helps. With best, take up to about an hour.",
    )
    encoder: str | None = setting(
        None,
        "Use this pretrained encoder: a name on Hugging Face, a folder, or none. The default is auto, which "
        "picks an English or a multilingual one.",
        anchor=_absolute_encoder,
    )
    refit: bool = setting(
        False, "Ship a model that is trained on the test rows too. Its twin without them is what gets tested."
    )
