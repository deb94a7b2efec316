"""What a source holds and how it splits, read exactly as training would read it."""

from collections.abc import Iterator

import numpy as np
from msgspec import structs

from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.fetch.local_files import LocalSource
from chunkwise.pipeline.formats.context import FileForm
from chunkwise.pipeline.inputs.batches import Batch
from chunkwise.pipeline.inputs.kind import Columns
from chunkwise.pipeline.rows.findings import Findings
from chunkwise.pipeline.rows.labelled import LabelledReader
from chunkwise.pipeline.rows.settings import DataSettings
from chunkwise.pipeline.rows.split import SIDES, SideCounts
from chunkwise.pipeline.rows.writer import RowWriter, labelled_batches


class CheckResult(Findings, frozen=True):
    """What `chunkwise check --json` prints."""

    rows: int
    labels: dict[str, int]
    split: SideCounts
    columns: Columns
    files: dict[str, FileForm]
    fingerprint: str
    warnings: list[str]


class Survey:
    def __init__(self, source: LocalSource, test: LocalSource | None, settings: DataSettings) -> None:
        self._source, self._test, self._settings = source, test, settings
        summary, index, problem = RowWriter(settings).run(source, test)
        self._sides = index["sides"]
        self.result = CheckResult(
            **structs.asdict(summary.findings),
            rows=summary.counts.total,
            labels=summary.label_counts,
            split=summary.counts,
            columns=summary.columns,
            files=summary.files,
            fingerprint=summary.fingerprint,
            warnings=summary.warnings + ([f"It cannot be trained on. {problem}"] if problem else []),
        )

    def rows_of(self, side: str) -> Iterator[Batch]:
        """Read the rows of one side again, with all their columns."""
        if not (kind := self.result.columns.kind).is_printable:
            raise InputError(
                f"{self._source.name} holds {kind.name}s, and only tables and texts can be written out."
            )
        done = 0
        for batch, _ in labelled_batches(LabelledReader(self._settings), self._source, self._test):
            own = np.flatnonzero(self._sides[done : done + len(batch.labels)] == SIDES[side])
            done += len(batch.labels)
            yield batch.cells.take(own.tolist())
