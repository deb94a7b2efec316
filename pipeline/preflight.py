"""Quick checks that refuse bad input before any server starts."""

from contextlib import closing
from pathlib import Path

from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.features.settings import VECTOR_KEYWORDS
from chunkwise.pipeline.fetch.local_files import LocalSource, existing_path
from chunkwise.pipeline.fetch.names import NAMED_VECTORS, is_name
from chunkwise.pipeline.fetch.urls import is_url
from chunkwise.pipeline.formats.reading import READERS, read_batches
from chunkwise.pipeline.formats.writing import writer_for
from chunkwise.pipeline.predict import code_digest, model_entry
from chunkwise.pipeline.rows.labelled import LabelledReader
from chunkwise.pipeline.settings import RunSettings, ScoringSettings, Settings

_SMALL_BYTES = 20_000_000


def refuse_obvious_faults(settings: RunSettings) -> None:
    if isinstance(settings, Settings):
        if settings.model:
            model_entry(settings.model)
            code_digest(settings.model)
        _check_columns(settings)
        _check_vectors(settings.vectors)
        if settings.encoder and (folder := Path(settings.encoder)).is_absolute() and not folder.is_dir():
            raise InputError(f"--encoder {folder}: no such folder. Give a folder or a name on Hugging Face.")
    elif isinstance(settings, ScoringSettings):
        writer_for(settings.output)
        if _is_path(settings.source):
            existing_path(settings.source)


def _is_path(source: str) -> bool:
    return not is_name(source) and not is_url(source)


def _check_columns(settings: Settings) -> None:
    reader = LabelledReader(settings)
    for path in [existing_path(each) for each in (settings.source, settings.test) if each and _is_path(each)]:
        if not (path.is_file() and path.suffix.lower() in READERS and path.stat().st_size < _SMALL_BYTES):
            return  # The test file cannot be checked alone, because its columns depend on the source's.
        with closing(read_batches(LocalSource(path, path.name), reader.reading)) as batches:
            if first := next(batches, None):
                reader.find_columns(first)


def _check_vectors(vectors: str) -> None:
    choices = (*VECTOR_KEYWORDS, *NAMED_VECTORS)
    if vectors not in choices and not is_url(vectors):
        try:
            existing_path(vectors)
        except InputError:
            raise InputError(
                f"--vectors {vectors}: no such file. Give a path, a URL or one of {', '.join(choices)}."
            ) from None
