"""The bad input that can be found in a moment, refused before any server starts."""

from contextlib import closing

from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.settings import VECTOR_KEYWORDS, Settings
from chunkwise.pipeline.sources.columns import Wanted
from chunkwise.pipeline.sources.labelled import LabelledReader
from chunkwise.pipeline.sources.names import NAMED_VECTORS, is_name
from chunkwise.pipeline.sources.reading import READERS, read_batches
from chunkwise.pipeline.sources.snapshots import existing_path
from chunkwise.pipeline.sources.split import SplitColumns
from chunkwise.pipeline.sources.urls import is_http

_SMALL_BYTES = 20_000_000


def refuse_obvious_faults(settings: Settings) -> None:
    split = SplitColumns(settings.id_column, settings.group_column, settings.time_column)
    reader = LabelledReader(Wanted(settings.text_column), Wanted(settings.label_column), split)
    for source in (settings.source, settings.test):
        if source and not is_name(source) and not is_http(source):
            path = existing_path(source)
            if path.suffix.lower() in READERS and path.stat().st_size < _SMALL_BYTES:
                with closing(read_batches(path, path.name)) as batches:
                    if first := next(batches, None):
                        reader.choose_columns(first)
    if settings.vectors not in (*VECTOR_KEYWORDS, *NAMED_VECTORS) and not is_http(settings.vectors):
        try:
            existing_path(settings.vectors)
        except InputError:
            choices = ", ".join((*VECTOR_KEYWORDS, *NAMED_VECTORS))
            raise InputError(
                f"--vectors {settings.vectors}: no such file. Give a path, a URL or one of {choices}."
            ) from None
