"""The rows of a source that a model is to label. All are kept, in their order."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from chunkwise.pipeline.data.fetch.local_files import LocalSource
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.formats.reading import read_batches
from chunkwise.pipeline.kinds.batches import TEXT, Batch
from chunkwise.pipeline.kinds.kind import Columns, InputKind
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.kinds.text import TextInput
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.predict.explanations import Explainer


class UnlabelledBatch(NamedTuple):
    cells: Batch
    kind: InputKind  # with the names that its columns have in this file

    @classmethod
    def of(cls, texts: list[str]) -> "UnlabelledBatch":
        return cls(Batch("--text", {TEXT: texts}, range(len(texts))), TextInput())

    def inputs(self) -> Inputs:
        return self.kind.read(self.cells)

    def answered(
        self, inputs: Inputs, model: Classifier, top: int | None, is_flat: bool, explainer: Explainer | None
    ) -> Batch:
        reasons = explainer.columns(inputs, is_flat) if explainer else {}
        return self.cells.with_columns(model.answers(inputs, top, is_flat) | reasons)


def unlabelled_batches(source: LocalSource, columns: Columns, reading: Reading) -> Iterator[UnlabelledBatch]:
    """`columns` are the model's. There is always one batch, so that an empty output has its header."""
    batch, reading = None, expecting(columns, reading)
    for batch in with_inputs(read_batches(source, reading), columns, reading):
        yield batch
    if batch is None:
        reading.warn(f"{source.name} has no rows.")
        yield UnlabelledBatch.of([])


def expecting(columns: Columns, reading: Reading) -> Reading:
    """Return a reading for a model with these columns. It shares its warnings with the given one."""
    known_names = [*columns.by_role().values(), *(name for _, name in columns.kind.slots if name)]
    return replace(reading, known_names=known_names, needs_labels=False)


def with_inputs(batches: Iterable[Batch], columns: Columns, reading: Reading) -> Iterator[UnlabelledBatch]:
    kind, file = columns.kind, None
    for batch in batches:
        kind.require(batch)
        if batch.file != file:
            file, found = batch.file, kind.find_inputs(batch, reading.form.text_column, columns.label)
        yield UnlabelledBatch(batch, found)
