"""What became of one source's rows, and whether that is reason to refuse it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.rows.label_cells import SEVERAL_LABELS_ADVICE, distinct_labels
from chunkwise.pipeline.data.rows.labels import MOST_LABELS, first_combination, first_extension
from chunkwise.pipeline.data.rows.settings import DataSettings
from chunkwise.pipeline.kinds.batches import SPREADSHEET_ERRORS, Batch, cell_text
from chunkwise.pipeline.targets.label_arrays import Label

MOST_SKIPPED = 0.05


@dataclass
class Tally:
    source: str
    settings: DataSettings
    total: int = 0
    skipped: int = 0
    first_fault: str = ""
    unlabelled: int = 0  # that may have no label
    dropped: int = 0  # by the label map
    first_places: dict[str, str] = field(default_factory=dict)  # where each label first occurs

    def skip(self, batch: Batch, row: int, label_column: str, lacks_label: bool) -> None:
        self.first_fault = self.first_fault or _fault(batch, row, label_column, lacks_label)
        self.skipped += 1

    def note_labels(self, labels: Sequence[Label], cells: Batch) -> None:
        new = distinct_labels(labels) - self.first_places.keys()
        for row, own in enumerate(labels):
            if not new:
                break
            for each in distinct_labels([own]) & new:
                self.first_places[each] = cells.place(row)
                new.remove(each)
        self._refuse_too_many()

    def absorb(self, other: "Tally") -> None:
        """Add the tally of a further piece of the source."""
        self.total, self.skipped = self.total + other.total, self.skipped + other.skipped
        self.unlabelled, self.dropped = self.unlabelled + other.unlabelled, self.dropped + other.dropped
        self.first_fault = self.first_fault or other.first_fault
        for label, place in other.first_places.items():
            self.first_places.setdefault(label, place)
        self._refuse_too_many()

    def conclude(self, reading: Reading) -> None:
        self.refuse_combinations()
        if not self.settings.takes_combinations and (label := first_extension(self.first_places)):
            reading.warn(f"{label[:80]!r} counts as one label. If it is several, pass --multi-label.")
        self._account(reading.warnings)

    def refuse_combinations(self) -> None:
        if not self.settings.takes_combinations and (label := first_combination(self.first_places)):
            raise InputError(
                f"{self.first_places[label]}: {label[:80]!r} is several labels{SEVERAL_LABELS_ADVICE}"
            )

    def _refuse_too_many(self) -> None:
        if len(self.first_places) > MOST_LABELS:
            self.refuse_combinations()
            raise too_many_labels(self.source, f"over {MOST_LABELS:,} labels")

    def _account(self, warnings: list[str]) -> None:
        source, total, skipped = self.source, self.total, self.skipped
        if total == 0:
            raise InputError(f"{source} has no rows.")
        has_pile = self.settings.has_pile and self.unlabelled
        if total == self.unlabelled + self.dropped and not has_pile:
            cause = "that --label-map keeps" if self.dropped else "yet. Label some, or check --label-column"
            raise InputError(f"None of the {total:,} rows of {source} has a label {cause}.")
        if skipped > MOST_SKIPPED * (total if has_pile else total - self.unlabelled):
            remedy = "Fill them in or remove them"
            if self.first_fault.endswith("label is empty"):
                remedy = self.settings.remedy_for_empty_labels
            raise InputError(
                f"{self.first_fault}. {skipped:,} of {total:,} rows have no label or no text, and at most "
                f"{MOST_SKIPPED:.0%} may be skipped. {remedy}."
            )
        if skipped:
            warnings.append(
                f"Skipped {skipped:,} of {total:,} rows with no label or no text ({self.first_fault})."
            )
        left_out = 0 if has_pile else self.unlabelled
        for rows, why in ((left_out, "have no label yet"), (self.dropped, "--label-map drops")):
            if rows:
                warnings.append(f"Left out the {rows:,} of {total:,} rows of {source} that {why}.")


def _fault(batch: Batch, row: int, label_column: str, lacks_label: bool) -> str:
    if not lacks_label:
        return f"{batch.place(row)}: the text is empty"
    cell = cell_text(batch.columns[label_column][row]).strip() if label_column in batch.columns else ""
    cause = f"{cell} counts as nothing, so " if cell in SPREADSHEET_ERRORS else ""
    return f"{batch.place(row)}: {cause}the label is empty"


def too_many_labels(source: str, found: str) -> InputError:
    return InputError(
        f"{source} has {found}. Was an id or a text taken for the label? Name the right column with "
        "--label-column."
    )
