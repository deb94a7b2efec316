"""What a source holds and how it splits, read exactly as training would read it."""

from collections import deque
from collections.abc import Iterator

import numpy as np
from msgspec import structs

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.fetch.local_files import LocalSource
from chunkwise.pipeline.data.formats.context import FileForm, Vote
from chunkwise.pipeline.data.formats.labelling.agreement import Agreement, shared_tasks
from chunkwise.pipeline.data.formats.labelling.tools import EXPORTS
from chunkwise.pipeline.data.rows.findings import Findings
from chunkwise.pipeline.data.rows.given import Given
from chunkwise.pipeline.data.rows.label_cells import read_as
from chunkwise.pipeline.data.rows.labelled import LabelledReader, labelled_batches
from chunkwise.pipeline.data.rows.reading import index_rows
from chunkwise.pipeline.data.rows.settings import DataSettings
from chunkwise.pipeline.data.rows.split import SIDES, SideCounts
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.kinds.batches import Batch
from chunkwise.pipeline.kinds.kind import Columns
from chunkwise.pipeline.targets.several_labels import LabelLists


class CheckResult(Findings, frozen=True, omit_defaults=True):
    """What `chunkwise check --json` prints."""

    rows: int
    labels: dict[str, int]
    split: SideCounts
    columns: Columns
    left_out: dict[str, str]  # each column that is not learned from, with the reason
    files: dict[str, FileForm]
    fingerprint: str
    warnings: list[str]
    multi_label: bool
    target: str  # what a model would give for each row, in words
    unlabelled: int = 0  # the rows without a label that would be learned from
    suspects: int | None = None  # the rows that --suspects wrote
    agreement: Agreement | None = None  # where several annotators answered the same tasks


class Survey:
    def __init__(
        self, source: LocalSource, test: LocalSource | None, settings: DataSettings, folder: str | None = None
    ) -> None:
        """With a folder, the rows are stored there too."""
        self._source, self._test, self._given = source, test, Given.of(settings)
        summary, index, problem = index_rows(source, test, settings, self._given, folder)
        self._settings = read_as(summary.target, settings)
        self._sides, self._summary, self._problem, self._folder = index["sides"], summary, problem, folder
        self.result = CheckResult(
            **structs.asdict(summary.findings),
            rows=summary.counts.total,
            labels=summary.label_counts,
            split=summary.counts,
            columns=summary.columns,
            left_out=summary.column_notes.left_out,
            files=summary.files,
            multi_label=isinstance(summary.target, LabelLists),
            target=summary.target.gives,
            unlabelled=summary.pile_rows,
            fingerprint=summary.fingerprint,
            warnings=summary.warnings + ([f"It cannot be trained on. {problem}"] if problem else []),
        )

    def rows_of(self, side: str) -> Iterator[Batch]:
        """Read the rows of one side again, with all their columns."""
        if not (kind := self.result.columns.kind).is_printable:
            raise InputError(
                f"{self._source.name} holds {kind.name}s, and only tables and texts can be written out."
            )
        return self.rows_at(np.flatnonzero(self._sides == SIDES[side]))

    def rows_at(self, numbers: Array) -> Iterator[Batch]:
        """Read these rows again, with all their columns. The numbers must ascend."""
        done, reader = 0, LabelledReader(self._settings, given=self._given)
        for batch in labelled_batches(reader, self._source, self._test):
            own = numbers[slice(*np.searchsorted(numbers, [done, done + len(batch.labels)]))] - done
            done += len(batch.labels)
            yield batch.cells.take(own.tolist())

    def shared_tasks(self) -> list[list[Vote]]:
        """Read the source again, for the tasks that several annotators answered."""
        tools = {export.tool for export in EXPORTS if export.has_annotators}
        if not any(form.format in tools for form in self.result.files.values()):
            return []
        reader = LabelledReader(self._settings, given=self._given)
        reader.reading.votes = []
        deque(labelled_batches(reader, self._source, self._test), maxlen=0)
        return shared_tasks(reader.reading.votes)

    def stored_rows(self) -> Rows:
        if self._problem:
            raise InputError(self._problem)
        assert self._folder
        return Rows(**structs.asdict(self._summary), folder=self._folder, snapshots=[])
