"""The rows that follow a source's own in the index: those from feedback, and the pile.

A row of the pile is on no side and has no label. Only a view gives it a guessed one, so nothing else can take
that for a real label.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from msgspec import structs

from chunkwise.pipeline.core.arrays import Array, is_among
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.rows.indexing import Indexer
from chunkwise.pipeline.data.rows.label_cells import DROPPED, UNLABELLED
from chunkwise.pipeline.data.rows.labelled import LabelledBatch, LabelledReader
from chunkwise.pipeline.data.rows.parts import PartWriter
from chunkwise.pipeline.data.rows.split import (
    FEEDBACK,
    PILE,
    REPLACED,
    SOURCE,
    SPARE,
    TEST,
    TRAIN,
    TRAINING_FEEDBACK,
    SplitRule,
    assign_sides,
)
from chunkwise.pipeline.data.traffic.for_training import LoggedRow
from chunkwise.pipeline.data.traffic.log_folder import read_lines
from chunkwise.pipeline.kinds.batches import BATCH_ROWS, TEXT, Batch
from chunkwise.pipeline.kinds.text import TextInput
from chunkwise.pipeline.targets.label_arrays import JOINER, Label

# A source with so many rows to learn from does all the validating and testing. Feedback would bias that.
ENOUGH_OWN_ROWS = 500


def add_rows(indexer: Indexer, reader: LabelledReader, folder: str | None) -> None:
    """Call this once the source is read."""

    def add(batches: Iterator[LabelledBatch], origin: int, stem: str) -> None:
        own = Indexer(reader.settings, samples=False, origin=origin)
        writer = PartWriter(folder, stem, reader.settings.strip_mail) if folder else None
        own.add(map(_with_every_role, batches), stem, writer)
        indexer.absorb(own)

    if reader.given.feedback:
        add(_feedback_batches(reader), FEEDBACK, "feedback")
    if texts := reader.pile.texts():
        cells, kind, rows = Batch("pile", {TEXT: texts}, range(len(texts))), TextInput(), len(texts)
        pile = LabelledBatch(kind, kind.read(cells), [UNLABELLED] * rows, cells, range(rows), rows)
        add(iter([pile]), PILE, "pile")


def _with_every_role(batch: LabelledBatch) -> LabelledBatch:
    """These rows lack the source's other columns. `place_added_rows` gives them their times and weights."""
    rows = len(batch.labels)
    ids = [f"feedback {key:x}" for key in batch.kind.keys(batch.inputs).tolist()]
    return replace(
        batch, ids=ids, groups=[""] * rows, times=[0] * rows, weights=[1] * rows, slices=[""] * rows
    )


def _feedback_batches(reader: LabelledReader) -> Iterator[LabelledBatch]:
    """Feedback comes from outside, so a row that does not fit is left out, and fails no run."""
    assert reader.given.feedback
    logged, unfit = (row for row, _ in read_lines(reader.given.feedback.local().path, LoggedRow)), 0
    for _, alike in itertools.groupby(logged, lambda row: (row.cells.keys(), row.labels is None)):
        while rows := list(itertools.islice(alike, BATCH_ROWS)):
            try:
                batch = _as_batch(rows, reader)
            except InputError:
                unfit += sum(row.labels is not None for row in rows)
                continue
            if rows[0].labels is None:
                reader.pile.add(batch.inputs.strings())
            else:
                unfit += len(rows) - len(batch.labels)
                yield batch
    if unfit:
        reader.reading.warn(
            f"Left out {unfit:,} rows of the feedback. They lack the source's columns, have several labels "
            "where it has one, or have a label that --label-map drops."
        )


def _as_batch(rows: list[LoggedRow], reader: LabelledReader) -> LabelledBatch:
    assert reader.columns
    columns = {name: [row.cells[name] for row in rows] for name in rows[0].cells}
    cells = reader.columns.kind.decoded(Batch("the feedback", columns, range(1, len(rows) + 1), "row"))
    kind = reader.columns.kind.find_inputs(cells, None, reader.columns.label)
    labels, empty = [_label_of(row, reader) for row in rows], kind.rows_without_input(cells)
    kept = [row for row, label in enumerate(labels) if label != DROPPED and row not in empty]
    cells, labels = cells.take(kept), [labels[row] for row in kept]
    return LabelledBatch(kind, kind.read(cells), labels, cells, range(len(kept)), len(kept))


def _label_of(row: LoggedRow, reader: LabelledReader) -> Label:
    if row.labels is None:
        return UNLABELLED
    labels = sorted(set(filter(None, map(reader.cells.label_map, row.labels))))
    if reader.settings.multi_label:
        return tuple(labels) if labels or not row.labels else DROPPED
    return (
        JOINER.join(labels) if len(labels) == 1 or (labels and reader.settings.combined_labels) else DROPPED
    )


def place_added_rows(index: dict[str, Array], rule: SplitRule, is_log: bool) -> list[str]:
    """Give the feedback its sides, once the source's rows have theirs. Return what a person should know."""
    origins, keys, sides = index["origins"], index.get("forms", index["keys"]), index["sides"]
    is_own = (origins == SOURCE) & (sides != REPLACED)
    is_learned = is_own & (sides != TEST)
    for name, typical in (("times", np.max), ("weights", np.median)):
        if name in index and is_learned.any():
            index[name][origins != SOURCE] = typical(index[name][is_learned])
    numbers, warnings = np.flatnonzero(origins == FEEDBACK)[::-1], []
    if not is_log:  # There, equal rows are different events.
        numbers = numbers[np.unique(keys[numbers], return_index=True)[1]]  # The latest wins.
        is_repeat = is_among(keys[numbers], keys[is_own])
        numbers = numbers[~is_repeat]
        if is_repeat.any():
            warnings.append(
                f"{is_repeat.sum():,} rows of the feedback are in the source too, and keep its label."
            )
    if is_learned.sum() >= ENOUGH_OWN_ROWS:
        sides[numbers], origins[numbers] = TRAIN, TRAINING_FEEDBACK
    else:
        split: dict[str, Array] = {name: index[name][numbers] for name in ("keys", "texts") if name in index}
        split["sides"] = np.full(len(numbers), TRAIN, np.uint8)
        assign_sides(split, structs.replace(rule, by="key"), may_be_log=False)
        sides[numbers] = split["sides"]
    # A text that has a label anywhere must not get a guessed one too, least of all a test row's.
    origins[(origins == PILE) & is_among(keys, keys[origins != PILE])] = SPARE
    return warnings
