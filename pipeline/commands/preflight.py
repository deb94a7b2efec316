"""Quick checks that refuse bad input before any server starts."""

from contextlib import closing
from pathlib import Path

from chunkwise.pipeline.core.database_urls import database_of, database_url
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.fetch.local_files import existing_path, original_source
from chunkwise.pipeline.data.fetch.names import NAMED_VECTORS, STANDARD_INPUT, is_path
from chunkwise.pipeline.data.fetch.urls import has_credentials, is_url
from chunkwise.pipeline.data.formats.reading import READERS, read_batches
from chunkwise.pipeline.data.formats.writing import writer_for
from chunkwise.pipeline.data.rows.label_list import read_label_list
from chunkwise.pipeline.data.rows.labelled import LabelledReader
from chunkwise.pipeline.data.traffic.log_folder import LogFolder
from chunkwise.pipeline.features.settings import VECTOR_KEYWORDS
from chunkwise.pipeline.predict import code_digest, model_entry
from chunkwise.pipeline.settings import DriftSettings, FlowSettings, ScoringSettings, Settings

_SMALL_BYTES = 20_000_000


def refuse_obvious_faults(settings: FlowSettings) -> None:
    if database := database_of(settings.sources[0]):
        from chunkwise.pipeline.data.fetch.connections import engine_for

        engine_for(database)  # It cannot connect yet, because the password may be in a secret.
    if isinstance(settings, Settings):
        if settings.model:
            model_entry(settings.model)
            code_digest(settings.model)
        _check_columns(settings)
        _check_vectors(settings.vectors)
        if settings.labels and is_path(settings.labels):
            read_label_list(settings.labels)
        if settings.feedback:
            LogFolder.existing(settings.feedback)
        if settings.must_pass and is_path(settings.must_pass):
            existing_path(settings.must_pass)
        if settings.encoder and (folder := Path(settings.encoder)).is_absolute() and not folder.is_dir():
            raise InputError(f"--encoder {folder}: no such folder. Give a folder or a name on Hugging Face.")
    elif isinstance(settings, ScoringSettings):
        writer_for(settings.output)
    for source in filter(is_path, settings.sources):
        existing_path(source)


def refuse_to_schedule(settings: Settings | DriftSettings) -> None:
    """Refuse what Prefect must not store, and what could never work unattended."""
    if STANDARD_INPUT in settings.sources:
        raise InputError("A scheduled run has no standard input. Give a file, a URL or a database.")
    for name, value in vars(settings).items():
        if isinstance(value, str) and has_credentials(value) and name != "notify":  # That goes into a block.
            variable = "DATABASE_PASSWORD" if database_url(value) else "SOURCE_AUTHORIZATION"
            raise InputError(
                "A schedule's settings are stored in Prefect, so a URL in them may hold no password or "
                f"token. Set CHUNKWISE_{variable} for the worker, or use --secret."
            )
    if (database := database_of(settings.source)) and not (settings.query or settings.table):
        raise InputError(
            f"{database} is a database, so give --table or --query. `chunkwise check` lists its tables."
        )


def _check_columns(settings: Settings) -> None:
    if settings.has_pile:  # The rows need have no column of labels.
        return
    reader = LabelledReader(settings)
    for source in [original_source(each) if is_path(each) else None for each in settings.sources]:
        is_small = source and source.path.is_file() and source.path.stat().st_size < _SMALL_BYTES
        if not (source and is_small and source.path.suffix.lower() in READERS):
            return  # The test file cannot be checked alone, because its columns depend on the source's.
        with closing(read_batches(source, reader.reading)) as batches:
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
