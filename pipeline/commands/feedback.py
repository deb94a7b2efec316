"""`chunkwise feedback`: adds a file of ids and labels to a log, as `POST /feedback` would."""

from contextlib import closing

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.fetch.opening import open_source
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.formats.reading import read_batches
from chunkwise.pipeline.data.rows.label_cells import UNLABELLED, CellReader, read_as
from chunkwise.pipeline.data.rows.label_map import LabelMap
from chunkwise.pipeline.data.rows.settings import DataSettings
from chunkwise.pipeline.data.traffic.feedback import (
    Labels,
    LabelSpeller,
    Receipt,
    read_feedback,
    store_feedback,
)
from chunkwise.pipeline.data.traffic.log_folder import Appender, LogFolder
from chunkwise.pipeline.kinds.batches import Batch, first_match
from chunkwise.pipeline.kinds.column_roles import PREDICTION_ID, named_label
from chunkwise.pipeline.kinds.kind import ColumnHint
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.targets.label_arrays import each_name


def add_feedback(model: Classifier, log: LogFolder, place: str, settings: DataSettings) -> Receipt:
    """A label that the log has already is not written again, so a growing file can be added every night."""
    given = _labels_in(place, model, read_as(model.target, settings))
    known = {each.prediction_id: each.labels for each in read_feedback(log) if each.row}
    changed = {id: own for id, own in given.items() if known.get(id) != own}
    with closing(Appender(log.path)) as appender:
        return store_feedback(log, appender, model, changed)


def _labels_in(place: str, model: Classifier, settings: DataSettings) -> dict[str, Labels]:
    with open_source(place, selection=settings) as source:
        batches = list(read_batches(source, Reading(settings, [PREDICTION_ID, model.columns.label])))
    columns = [_columns_of(batch, model, settings) for batch in batches]
    cells, spelled, labels = CellReader(settings, LabelMap()), LabelSpeller(model), dict[str, Labels]()
    cells.known = set(model.labels)
    if cells.needs_separator:
        cells.choose_separator(
            cell for batch, (_, name) in zip(batches, columns, strict=True) for cell in batch.columns[name]
        )
    for batch, (ids, name) in zip(batches, columns, strict=True):
        for row, (id, own) in enumerate(zip(batch.strings(ids), cells.labels(batch, name), strict=True)):
            if own == UNLABELLED or id == ids:  # Files that are joined end to end repeat their header.
                continue
            if not id.strip():
                raise InputError(
                    f"{batch.place(row)}: the {PREDICTION_ID} is empty. Fill it in, or remove the row."
                )
            labels[id.strip().lower()] = spelled(list(each_name([own])), batch.place(row))
    if not labels:
        raise InputError(f"No row of {source.name} has a label.")
    return labels


def _columns_of(batch: Batch, model: Classifier, settings: DataSettings) -> tuple[str, str]:
    ids = first_match(batch.names, [PREDICTION_ID, "id"])
    label = named_label(batch, ColumnHint(settings.label_column, model.columns.label), [ids])
    if not (ids and label):
        raise InputError(
            f"{batch.file} needs the columns {PREDICTION_ID} and label, and has {batch.listed_names}. "
            "--label-column can name the second."
        )
    return ids, label
