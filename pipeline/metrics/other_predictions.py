"""A file of another system's predictions, matched to our rows by id, by text or by position."""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.fetch.local_files import LocalSource
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.formats.reading import read_batches
from chunkwise.pipeline.data.rows.label_cells import predicted_labels, target_for
from chunkwise.pipeline.data.rows.label_map import LabelMap
from chunkwise.pipeline.data.rows.labelled import LabelledBatch
from chunkwise.pipeline.data.rows.settings import DataSettings
from chunkwise.pipeline.kinds.batches import Batch, all_matches, first_match
from chunkwise.pipeline.kinds.column_roles import LABEL_NAMES, TEXT_NAMES
from chunkwise.pipeline.kinds.kind import Columns
from chunkwise.pipeline.kinds.text import fold, keys_of
from chunkwise.pipeline.targets.label_arrays import Label

# These are tried before LABEL_NAMES. If a file has one of them, its `label` column holds the true label.
PREDICTION_NAMES = ("prediction", "predicted", "predicted_label", "pred", "y_pred", "predictions")


class OtherPredictions:
    def __init__(
        self, source: LocalSource, columns: Columns, settings: DataSettings, label_map: LabelMap
    ) -> None:
        id_column = settings.id_column
        self.name, self.matched_by = source.name, "position"
        self._labels: dict[int, deque[Label]] = defaultdict(deque)
        self._rows = self._rows_passed = 0
        answer_column = target_for(settings).answer_column
        wanted = [*PREDICTION_NAMES, answer_column, *LABEL_NAMES[:1], columns.label, *LABEL_NAMES[1:]]
        known = [*wanted, *filter(None, [columns.text, id_column])]
        for batch in read_batches(source, Reading(known_names=known, needs_labels=False)):
            name = first_match(batch.names, wanted) or (batch.names[0] if len(batch.names) == 1 else None)
            if name is None:
                raise InputError(f"{batch.file} needs a column 'prediction' or 'label', or one label a line.")
            labels = predicted_labels(batch, name, settings, label_map)
            for key, label in zip(self._keys(batch, name, columns, id_column), labels, strict=True):
                self._labels[key].append(label)
            self._rows += len(batch)

    def labels_for(self, rows: LabelledBatch) -> list[Label]:
        if self.matched_by == "position":  # Rows that were skipped for having no label count too.
            keys: Sequence[int] = [self._rows_passed + row for row in rows.kept]
        else:
            keys = _keys_of(rows.ids if self.matched_by == "id" else rows.inputs.strings())
        self._rows_passed += rows.rows_read
        labels = []
        for row, key in enumerate(keys):
            if not (found := self._labels.get(key)):
                raise InputError(
                    f"{self.name} has no prediction for {rows.cells.place(row)} (it has {self._rows:,}, "
                    f"matched by {self.matched_by}). Give it one for each row."
                )
            labels.append(found.popleft() if len(found) > 1 else found[0])
        return labels

    def require_all_used(self) -> None:
        if self.matched_by == "position" and self._rows != self._rows_passed:
            raise InputError(
                f"{self.name} has {self._rows:,} predictions for {self._rows_passed:,} rows. Give it one for "
                "each row in the same order, or the column of texts, or the one of --id-column."
            )

    def _keys(self, batch: Batch, label: str, columns: Columns, id_column: str | None) -> Sequence[int]:
        others = [name for name in batch.names if name != label]
        if name := first_match(others, [id_column]):
            self.matched_by = "id"
            return _keys_of(batch.strings(name))
        if not columns.kind.is_plain_text:
            return range(self._rows, self._rows + len(batch))
        names = all_matches(others, columns.text) or all_matches(others, first_match(others, TEXT_NAMES))
        # fastText prints a probability where its input has the text.
        if names and not any(
            isinstance(cell, str) and _is_blank_or_number(cell) for cell in batch.columns[names[0]][:1]
        ):
            self.matched_by = "text"
        if self.matched_by == "text":
            return _keys_of(batch.joined_texts(names))
        return range(self._rows, self._rows + len(batch))


def _is_blank_or_number(cell: str) -> bool:
    return not cell.strip("0123456789.e- ")


def _keys_of(texts: Iterable[str]) -> list[int]:
    """Return the texts' keys. Ignore a leading apostrophe, which keeps a CSV cell from being a formula."""
    return list(keys_of(fold(text).removeprefix(b"'") for text in texts).tolist())
