"""What a worker does with a batch of rows: it answers, and stores them as the output will have them."""

import functools
from collections import Counter
from dataclasses import dataclass, field

from msgspec import Struct

from chunkwise.pipeline.data.formats.writing import StoredBatch, Writer
from chunkwise.pipeline.data.rows.unlabelled import UnlabelledBatch
from chunkwise.pipeline.kinds.kind import Columns
from chunkwise.pipeline.predict.categories import UnknownCategories
from chunkwise.pipeline.predict.classifier import flattened
from chunkwise.pipeline.predict.work_folder import load_trained
from chunkwise.pipeline.store import cached
from chunkwise.pipeline.targets.label_arrays import each_name


class PinnedModel(Struct, frozen=True):
    """A copy in the work folder, where workers can read it and no promotion can change it."""

    folder: str
    name: str | None
    version: int | None
    columns: Columns


@dataclass
class Counts:
    rows: int = 0
    unsure: int = 0
    out_of_scope: int = 0
    labels: Counter[str] = field(default_factory=Counter)
    categories: UnknownCategories = field(default_factory=UnknownCategories)

    def add(self, other: "Counts") -> None:
        self.rows += other.rows
        self.unsure += other.unsure
        self.out_of_scope += other.out_of_scope
        self.labels.update(other.labels)
        self.categories.add(other.categories)


@dataclass(frozen=True)
class Scorer:
    model: PinnedModel
    top: int | None
    false_alarms: float | None
    writer: Writer

    def score(self, rows: UnlabelledBatch, url: str) -> tuple[StoredBatch, Counts]:
        model, top = self.model, self.top
        classifier = _loaded(model.folder, model.name, model.version).with_false_alarms(self.false_alarms)
        inputs = rows.inputs()
        answers = classifier.answers(inputs, top)
        labels = Counter(each_name(answers[classifier.target.answer_column]))
        unsure, out_of_scope = (sum(answers.get(mark, [])) for mark in ("unsure", "out_of_scope"))
        counts = Counts(
            len(rows.cells), unsure, out_of_scope, labels, UnknownCategories.of(classifier, inputs)
        )
        cells = flattened(answers, classifier.ranks(top)) if self.writer.is_flat else answers
        encoded = self.writer.encode(rows.cells.with_columns(cells))
        cached.write_bytes(url, encoded.content)
        return StoredBatch(encoded.columns, url), counts


_loaded = functools.lru_cache(maxsize=1)(load_trained)  # A worker loads the model once for all its batches.
