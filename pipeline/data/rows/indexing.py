"""Giving each row its key and its entry in the index, while the inputs are written out in parts."""

from collections.abc import Iterable

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.rows.label_cells import distinct_labels, target_for
from chunkwise.pipeline.data.rows.labelled import LabelledBatch
from chunkwise.pipeline.data.rows.leaks import RowSample
from chunkwise.pipeline.data.rows.parts import Part, PartWriter, read_part, rows_by_part
from chunkwise.pipeline.data.rows.settings import DataSettings
from chunkwise.pipeline.data.rows.slices import Slices
from chunkwise.pipeline.data.rows.split import REPLACED, SOURCE, TEST, TRAIN
from chunkwise.pipeline.kinds.kind import InputKind
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.kinds.text import fold, keys_of, strip_mail
from chunkwise.pipeline.targets.label_arrays import joined, names_of, renumbered


class Indexer:
    """Collects the index of rows that come in order. No row has its final side or label number yet."""

    def __init__(self, settings: DataSettings, samples: bool = True, origin: int = SOURCE) -> None:
        """The indexer of a piece takes no sample, since it cannot know how many of its rows belong in one."""
        self.split_by: str = "time" if settings.time_column else settings.split_by or "key"
        self.label_numbers: dict[str, int] = {}
        self.sample, self.slices = RowSample(), Slices()
        self.parts: list[Part] = []
        self._settings, self._samples, self._origin = settings, samples, origin
        self._rows_read, self._skipped = 0, list[Array]()  # and the positions of those that were skipped
        self._stretches: list[dict[str, Array]] = []

    def add(self, batches: Iterable[LabelledBatch], source: str, writer: PartWriter | None) -> None:
        """Without a writer, nothing is written."""
        settings = self._settings
        for batch in batches:
            if settings.strip_mail and not batch.kind.has_text:
                raise InputError(f"{source} holds no texts, and --strip-mail is for those. Leave it out.")
            if self.split_by == "key" and not settings.split_by:
                self.split_by = batch.kind.default_split(batch.cells)
            self._stretches.append(self._index_of(batch))
            if len(batch.kept) < batch.rows_read:
                self._skipped.append(self._rows_read + np.setdiff1d(np.arange(batch.rows_read), batch.kept))
            self._rows_read += batch.rows_read
            if writer:
                writer.add(batch)
        if writer:
            writer.flush()
            self.parts += writer.parts

    def absorb(self, other: "Indexer") -> None:
        """Append the rows of a further piece of the source."""
        numbers = [
            self.label_numbers.setdefault(each, len(self.label_numbers)) for each in other.label_numbers
        ]
        self._stretches += [
            each | {"labels": renumbered(each["labels"], numbers)} for each in other._stretches
        ]
        self.split_by = other.split_by if self.split_by == "key" else self.split_by
        self.parts += other.parts
        self._skipped += [self._rows_read + each for each in other._skipped]
        self._rows_read += other._rows_read
        self.slices.add(other.slices.names)

    def sample_parts(self, kind: InputKind, folder: str) -> None:
        """Take the sample from the parts that the pieces have written."""
        index = {name: joined([each[name] for each in self._stretches]) for name in ("keys", "labels")}
        chosen = self.sample.wanted(index["keys"], index["labels"])
        done = 0
        for number, places in rows_by_part([part.rows for part in self.parts], chosen):
            inputs = read_part(folder, self.parts[number].name, False, (), places)
            self._add_to_sample(index, chosen[done : (done := done + len(places))], kind.texts(inputs))

    def _add_to_sample(self, index: dict[str, Array], rows: Array, texts: Inputs) -> None:
        self.sample.add(index["keys"][rows], texts, names_of(index["labels"][rows], list(self.label_numbers)))

    def take_index(self) -> dict[str, Array]:
        """Each array's stretches are let go as soon as they are joined, which halves the memory needed."""
        stretches, self._stretches = self._stretches, []
        if any("origins" in each for each in stretches):
            for each in stretches:
                each.setdefault("origins", np.full(len(each["keys"]), SOURCE, np.uint8))
        index = {name: joined([each.pop(name) for each in stretches]) for name in list(stretches[0])}
        if self._skipped:
            index["positions"] = np.delete(np.arange(self._rows_read), np.concatenate(self._skipped))
        return index

    def __sizeof__(self) -> int:  # Dask uses this to place and spill results.
        return sum(array.nbytes for each in self._stretches for array in each.values())

    def _index_of(self, batch: LabelledBatch) -> dict[str, Array]:
        numbers, settings = self.label_numbers, self._settings
        for label in sorted(distinct_labels(batch.labels)):
            numbers.setdefault(label, len(numbers))
        index = batch.kind.measure(batch.cells, batch.inputs)
        index["labels"] = target_for(settings).parse(batch.labels, numbers)
        index["sides"] = np.full(len(batch.labels), TEST if batch.cells.is_test else TRAIN, np.uint8)
        if self._origin != SOURCE:  # Such rows get their sides later.
            index["origins"] = np.full(len(batch.labels), self._origin, np.uint8)
            index["sides"][:] = REPLACED
        if settings.id_column:
            index["ids"] = keys_of(map(fold, batch.ids))
        if settings.group_column:  # A row without a group is a group of its own.
            own = index.get("ids", index["keys"])
            index["groups"] = np.where(list(map(bool, batch.groups)), keys_of(map(fold, batch.groups)), own)
        if settings.time_column:
            index["times"] = np.array(batch.times, np.float64)
        if settings.weight_column:
            index["weights"] = np.array(batch.weights, np.float32)
        if settings.slice_column:
            index["slices"] = self.slices.keys_of(batch.slices)
        if batch.kind.has_text and self._samples:
            chosen = self.sample.wanted(index["keys"], index["labels"])
            self._add_to_sample(index, chosen, batch.kind.texts(batch.inputs.take(chosen)))
        if settings.strip_mail:  # These decide no row's side, so that the flag moves none.
            bodies = [fold(strip_mail(text)) for text in batch.kind.texts(batch.inputs).strings()]
            index["bodies"] = np.where(list(map(bool, bodies)), keys_of(bodies), index["keys"])
        return index
