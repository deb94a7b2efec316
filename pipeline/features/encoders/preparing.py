"""From the value of --encoder to a file in the work folder. Each encoder is prepared once."""

import hashlib
import importlib.util
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec import structs

from chunkwise.pipeline.core.environment import temporary_folder
from chunkwise.pipeline.core.errors import ChunkwiseError, InputError, extra_advice, is_disk_full
from chunkwise.pipeline.core.records import from_json
from chunkwise.pipeline.features.encoders.catalog import KNOWN, ON_PAIRS
from chunkwise.pipeline.features.encoders.repository import (
    CONFIG,
    GRAPHS,
    TOKENIZER,
    WEIGHTS,
    Config,
    Repository,
)
from chunkwise.pipeline.kinds.encoder import PAIRS_KEY, EncoderSettings, encoder_digest
from chunkwise.pipeline.predict import encoder_file_name
from chunkwise.pipeline.store import cached
from chunkwise.pipeline.store.outputs import Store, digest_of

if TYPE_CHECKING:
    from onnx import ModelProto

log = logging.getLogger(__name__)

# Raise this when preparing changes. The key leaves out the code's digest, so an upgrade exports nothing anew.
_PREPARATION = 3
_FEWEST_TOKENS = 8  # The tokenizer needs room for its own marks.
_SOURCE_FILES = ("*.json", "*/*.json", WEIGHTS, *(f"{name}*" for name in GRAPHS))


@dataclass(frozen=True)
class EncoderFile:
    name: str
    content_key: str  # the file's digest
    url: str
    length: int  # the most tokens that it reads

    def content(self) -> bytes:
        return cached.read_bytes(self.url)


@dataclass(frozen=True)
class TrainableEncoder:
    """A folder with the network's CONFIG, WEIGHTS and TOKENIZER."""

    name: str
    content_key: str
    folder: str
    settings: EncoderSettings

    def tokenizer(self) -> str:
        return cached.read_bytes(f"{self.folder}/{TOKENIZER}").decode()

    def dimensions(self) -> int:
        config = from_json(cached.read_bytes(f"{self.folder}/{CONFIG}"), Config)
        return config.hidden_size or config.dim

    def cut_to(self, length: int | None) -> "TrainableEncoder":
        """Return the encoder that reads at most this many tokens."""
        length = min(max(length or self.settings.length, _FEWEST_TOKENS), self.settings.length)
        settings = structs.replace(self.settings, length=length)
        return replace(self, settings=settings, content_key=digest_of(self.content_key, length))

    @contextmanager
    def local_folder(self) -> Iterator[Path]:
        # These objects keep the files in the mirror. A link would not.
        paths = {name: cached.local_path(f"{self.folder}/{name}") for name in (CONFIG, WEIGHTS)}
        with temporary_folder() as folder:
            for name, path in paths.items():
                (folder / name).symlink_to(path)
            yield folder


class _Prepared(NamedTuple):
    digest: str
    settings: EncoderSettings


def prepare(name: str, store: Store, image_side: int | None = None) -> EncoderFile:
    """Give `image_side` for an encoder of images."""
    repository = Repository(name)

    def write(folder: str) -> _Prepared:
        import onnx  # It is slow to import, and only the first run with an encoder needs it.

        from chunkwise.pipeline.features.encoders.graph import encoder_file

        log.info("Preparing the encoder %s. This happens once.", name)
        with _blamed_on(name):
            graph = repository.file(*GRAPHS)
            if image_side:  # A graph that is already exported may take only its own size.
                settings, tokenizer = repository.image_settings(None if graph else image_side), ""
            else:
                settings = repository.text_settings()
                tokenizer = repository.required(TOKENIZER).read_text("utf-8")
                pooling = " and ".join(settings.pooling)
                reading = "It reads %d tokens with the prefix %r, and pools by %s."
                log.info(reading, settings.length, settings.prefix, pooling)
            model = onnx.load(graph) if graph else _exported(repository, settings)
            return _Prepared(write_encoder(folder, encoder_file(model, settings, tokenizer)), settings)

    output = store.make("encoders", _key(repository, image_side), _Prepared, write)
    digest, settings = output.facts
    return EncoderFile(name, digest, output.url(encoder_file_name(digest)), settings.length)


def for_pairs(encoder: EncoderFile, store: Store) -> EncoderFile:
    """Return the encoder that reads each text of a pair alone, and compares their vectors."""

    def write(folder: str) -> str:
        import onnx

        model = onnx.load_from_string(encoder.content())
        model.metadata_props.add(key=PAIRS_KEY, value="products and differences")
        return write_encoder(folder, model.SerializeToString())

    output = store.make("encoders", digest_of(encoder.content_key, PAIRS_KEY), str, write)
    url = output.url(encoder_file_name(output.facts))
    return EncoderFile(encoder.name + ON_PAIRS, output.facts, url, 2 * encoder.length)


def _exported(repository: Repository, settings: EncoderSettings) -> "ModelProto":
    from chunkwise.pipeline.features.encoders.bert import bert_graph

    source = repository.trainable_folder()
    if graph := bert_graph(source):
        return graph
    require_neural(f"The encoder {repository.name} has no ONNX weights, and exporting them")
    from chunkwise.pipeline.features.encoders.exporting import TokenStates, exported

    return exported(TokenStates(source), settings)


def prepare_for_training(name: str, store: Store) -> TrainableEncoder:
    require_neural("Fine-tuning an encoder")
    repository = Repository(name := (name in KNOWN and KNOWN[name].trainable) or name)

    def write(folder: str) -> _Prepared:
        with _blamed_on(name):
            settings, source = repository.text_settings(), repository.trainable_folder()
        paths = [source / each for each in (CONFIG, WEIGHTS, TOKENIZER)]
        for path in paths:
            cached.write_bytes(f"{folder}/{path.name}", path.read_bytes())
        return _Prepared(digest_of(*map(_sha256, paths), repr(settings)), settings)

    output = store.make("encoders", _key(repository, "trainable"), _Prepared, write)
    return TrainableEncoder(name, output.facts.digest, output.folder, output.facts.settings)


def write_encoder(folder: str, content: bytes) -> str:
    """Return the digest, which is also in the file's name."""
    digest = encoder_digest(content)
    cached.write_bytes(f"{folder}/{encoder_file_name(digest)}", content)
    return digest


def has_neural() -> bool:
    return all(map(importlib.util.find_spec, ("torch", "transformers")))


def require_neural(what: str) -> None:
    if not has_neural():
        raise InputError(f"{what} needs PyTorch. {extra_advice('neural')}")


def _key(repository: Repository, use: object) -> str:
    """A folder counts by its content too, since it may be edited."""
    folder = Path(repository.name)
    paths = {path for each in _SOURCE_FILES for path in folder.glob(each)} if repository.is_local else set()
    content = {str(path): _sha256(path) for path in paths}
    return digest_of(_PREPARATION, repository.name, repository.revision, content, use)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def _blamed_on(name: str) -> Iterator[None]:
    """The libraries have many errors for a model that they cannot use. A retry would mend none of them."""
    try:
        yield
    except (ChunkwiseError, MemoryError):
        raise
    except Exception as error:
        if is_disk_full(error):
            raise
        cause = " ".join(str(error).split())[:300]
        raise InputError(
            f"The encoder {name} cannot be used ({type(error).__name__}: {cause}). Choose another --encoder."
        ) from error
