"""Reading a source in one go: each row gets a key and a side, and the inputs are written out in parts."""

from collections.abc import Iterator

from chunkwise.pipeline.data.fetch.local_files import LocalSource
from chunkwise.pipeline.data.rows.indexing import Indexer
from chunkwise.pipeline.data.rows.label_cells import SeveralLabelsError, read_as
from chunkwise.pipeline.data.rows.label_map import LabelMap
from chunkwise.pipeline.data.rows.labelled import LabelledBatch, LabelledReader
from chunkwise.pipeline.data.rows.parts import PartWriter
from chunkwise.pipeline.data.rows.settings import DataSettings
from chunkwise.pipeline.data.rows.summary import Indexed, summarize
from chunkwise.pipeline.targets.several_labels import SeveralLabels


def index_rows(
    source: LocalSource,
    test: LocalSource | None,
    settings: DataSettings,
    label_map: LabelMap,
    folder: str | None = None,
) -> Indexed:
    """Without a folder, nothing is written."""

    def read(settings: DataSettings, finding: str | None = None) -> Indexed:
        reader, indexer = reader_for_index(settings, label_map), Indexer(settings)
        writer = PartWriter(folder, "0", settings.strip_mail) if folder else None
        indexer.add(labelled_batches(reader, source, test), source.name, writer)
        return summarize(indexer, reader, source.name, test and test.name, folder, finding)

    try:
        return read(settings)
    except SeveralLabelsError as error:
        if (as_lists := read_as(SeveralLabels(), settings)) is settings:
            raise
        return read(as_lists, error.finding)


def reader_for_index(settings: DataSettings, label_map: LabelMap) -> LabelledReader:
    reader = LabelledReader(settings, label_map=label_map)
    reader.reading.needs_cells = bool(settings.named_columns())
    return reader


def labelled_batches(
    reader: LabelledReader, source: LocalSource, test: LocalSource | None
) -> Iterator[LabelledBatch]:
    """`test` replaces the source's own test part."""
    yield from reader.read(source, skips_test=bool(test))
    if test:
        yield from reader.read(test, prefer_test=True)
