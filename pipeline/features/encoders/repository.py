"""An encoder's repository, from Hugging Face or a folder, and what its files say about how to use it.

A dense layer after the pooling is left out, because the classifier learns its own.
"""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.core.records import from_json
from chunkwise.pipeline.data.fetch.hub import download
from chunkwise.pipeline.features.encoders.catalog import KNOWN
from chunkwise.pipeline.kinds.encoder import POOLINGS, EncoderSettings, ImageSettings, TextReader
from chunkwise.pipeline.kinds.image import BILINEAR
from chunkwise.pipeline.kinds.packed import Inputs

log = logging.getLogger(__name__)

T = TypeVar("T")

TOKENIZER, CONFIG = "tokenizer.json", "config.json"
GRAPHS = ("onnx/model.onnx", "model.onnx")
WEIGHTS = "model.safetensors"
_DESCRIPTIONS = ("*config*.json", "modules.json", TOKENIZER)
_LONGEST = 2048  # Attention over more tokens would take gigabytes.
_FIRST_POSITION = dict.fromkeys(("roberta", "xlm-roberta", "camembert", "mpnet"), 2)
_E5 = re.compile(r"\be5-(small|base|large)")  # Only its model card says that it needs a prefix.


class Config(Struct):
    model_type: str = ""
    max_position_embeddings: int | None = None
    patch_size: int = 1
    hidden_size: int = 0
    dim: int = 0  # DistilBERT has this instead.


class _TokenizerConfig(Struct):
    model_max_length: float = _LONGEST


class _Module(Struct):
    path: str
    type: str


class _SentenceConfig(Struct):
    max_seq_length: int | None = None
    do_lower_case: bool = False


class _Prompts(Struct):
    prompts: dict[str, str | None] = msgspec.field(default_factory=dict)
    default_prompt_name: str | None = None


class _Preprocessor(Struct):
    size: int | dict[str, int] = 224
    crop_size: int | dict[str, int] | None = None
    image_mean: tuple[float, ...] = (0.0,)
    image_std: tuple[float, ...] = (1.0,)
    resample: int = BILINEAR


class Repository:
    """`name` is an absolute path, or NAME or NAME@REVISION on Hugging Face. No code or pickle is fetched."""

    def __init__(self, name: str) -> None:
        self.name, self.is_local = name, Path(name).is_absolute()
        self._known = KNOWN.get(name)
        self._repository, _, revision = name.partition("@")
        self.revision = self._known.commit if self._known else revision or None

    def file(self, *names: str) -> Path | None:
        """Return the first of these files that there is. A graph's own data files come with it."""
        folder = self._folder([f"{name}*" for name in names])
        return next((folder / name for name in names if (folder / name).is_file()), None)

    def required(self, name: str) -> Path:
        if path := self.file(name):
            return path
        again = "" if self.is_local else " If Hugging Face was out of reach, try again instead."
        raise InputError(f"The encoder {self.name} has no {name}. Choose another --encoder.{again}")

    def trainable_folder(self) -> Path:
        self.required(CONFIG)
        if weights := self.file(WEIGHTS):
            return weights.parent
        raise InputError(
            f"The encoder {self.name} has no {WEIGHTS}. chunkwise never opens pickled weights such as "
            "pytorch_model.bin, because they can run code. Convert them, or choose another --encoder."
        )

    def text_settings(self) -> EncoderSettings:
        folder = self._folder(_DESCRIPTIONS)
        tokenizer = self.required(TOKENIZER).read_text("utf-8")
        config, own = self._read(CONFIG, Config), self._read("sentence_bert_config.json", _SentenceConfig)
        positions = config.max_position_embeddings
        lengths = (
            own.max_seq_length or self._read("tokenizer_config.json", _TokenizerConfig).model_max_length,
            positions and positions - _FIRST_POSITION.get(config.model_type, 0),
            self._known and self._known.length,
        )
        modules = self._read("modules.json", list[_Module]) if (folder / "modules.json").exists() else []
        place = next((each.path for each in modules if each.type.endswith("Pooling")), "1_Pooling")
        pooling = self._read(f"{place}/{CONFIG}", dict[str, object])
        if not (pooling or self._known):  # Offline, a cache that another library filled may lack the file.
            log.warning("Found no pooling settings for %s, so its tokens are averaged.", self.name)
        settings = EncoderSettings(
            self._pooling_modes(pooling),
            int(min(_LONGEST, *filter(None, lengths))),
            self._prefix(),
            own.do_lower_case,
            reads_end=True,
        )
        if settings.prefix and pooling.get("include_prompt") is False:
            prefix_tokens = len(TextReader(tokenizer, settings).tokens(Inputs.of([""]))[0]) - 1
            return msgspec.structs.replace(settings, unpooled_tokens=prefix_tokens)
        return settings

    def image_settings(self, wanted_side: int | None) -> EncoderSettings:
        """Without a `wanted_side`, or with a larger one, take the size that the network was trained on."""
        self.required("preprocessor_config.json")
        own = self._read("preprocessor_config.json", _Preprocessor)
        patch = self._read(CONFIG, Config).patch_size
        size = own.crop_size or own.size
        side = size if isinstance(size, int) else min(size.values())
        side = min(side, max(round((wanted_side or side) / patch), 1) * patch)
        return EncoderSettings(
            ("cls", "mean"), image=ImageSettings(side, own.image_mean, own.image_std, own.resample)
        )

    def _pooling_modes(self, config: dict[str, object]) -> tuple[str, ...]:
        """Newer files name their modes. Older ones have switches such as `pooling_mode_cls_token`."""
        named = config.get("pooling_mode") or [
            re.sub(r"^pooling_mode_|(?<!_len)_tokens?$", "", key)
            for key, value in config.items()
            if key.startswith("pooling_mode_") and value
        ]
        modes = tuple(map(str, named)) if isinstance(named, list) else (str(named),)
        if unknown := set(modes) - POOLINGS.keys():
            raise InputError(f"The encoder {self.name} pools by {unknown.pop()}, which chunkwise cannot do.")
        return modes or ("mean",)

    def _prefix(self) -> str:
        own = self._read("config_sentence_transformers.json", _Prompts)
        prompts = {name.lower(): text for name, text in own.prompts.items()}
        prefix = prompts.get("classification") or prompts.get((own.default_prompt_name or "").lower())
        return prefix or ("query: " if _E5.search(self.name) else "")

    def _read(self, name: str, kind: type[T]) -> T:
        """A file that is missing counts as empty."""
        path = self._folder(_DESCRIPTIONS) / name
        try:
            return from_json(path.read_bytes() if path.exists() else "{}", kind)
        except ValueError as error:
            raise InputError(f"The encoder {self.name} has a {name} that cannot be read: {error}") from error

    def _folder(self, patterns: Sequence[str]) -> Path:
        if self.is_local:
            return Path(self.name)
        folder = download(
            self._repository, self.revision, patterns, shows_progress=".json" not in patterns[0]
        )
        self.revision = folder.name  # All further files then come from the same commit.
        return folder
