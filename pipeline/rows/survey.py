"""What a source holds and how it splits, read exactly as training would read it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.fetch.local_files import LocalSource
from chunkwise.pipeline.inputs.batches import Batch
from chunkwise.pipeline.inputs.kind import IMAGE
from chunkwise.pipeline.rows.labelled import LabelledReader
from chunkwise.pipeline.rows.split import SIDES
from chunkwise.pipeline.rows.stored import labelled_batches, write_rows
from chunkwise.pipeline.rows.writer import RowWriter
from chunkwise.pipeline.settings import DataSettings


class Survey:
    def __init__(self, source: LocalSource, test: LocalSource | None, settings: DataSettings) -> None:
        self._source, self._test, self._settings = source, test, settings
        writer = RowWriter(None, source.name, settings)
        self._facts, self._problem = write_rows(writer, source, test, settings)
        self._sides = writer.index["sides"]

    def summary(self) -> dict[str, Any]:
        facts = self._facts
        problems = [f"It cannot be trained on. {self._problem}"] if self._problem else []
        return {
            "rows": sum(facts["counts"].values()),
            "labels": facts["label_counts"],
            "split": facts["counts"],
            **{key: facts[key] for key in ("columns", "files", "fingerprint")},
            **facts["findings"],
            "warnings": facts["warnings"] + problems,
        }

    def rows_of(self, side: str) -> Iterator[Batch]:
        """The rows of one side, read again with all their columns."""
        if IMAGE in self._facts["columns"]:
            raise InputError(
                f"{self._source.name} holds images, and only tables and texts can be written out."
            )
        done = 0
        for batch, _ in labelled_batches(LabelledReader(self._settings), self._source, self._test):
            own = np.flatnonzero(self._sides[done : done + len(batch.kept)] == SIDES[side])
            done += len(batch.kept)
            yield batch.source.take([batch.kept[row] for row in own.tolist()])
