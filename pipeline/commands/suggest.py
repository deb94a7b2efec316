"""Picks the unlabelled rows whose labels would teach a model most: those that it doubts, and no two alike."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from chunkwise.pipeline.core.arrays import Array, is_among
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.formats.labelling.label_studio_tasks import labelling_config, write_tasks
from chunkwise.pipeline.data.rows.label_columns import label_columns
from chunkwise.pipeline.data.rows.unlabelled import UnlabelledBatch
from chunkwise.pipeline.gate.copies import word_bags
from chunkwise.pipeline.kinds.batches import Batch, LabelSet, cell_text, first_match
from chunkwise.pipeline.kinds.column_roles import GUESS_NAMES, named_label
from chunkwise.pipeline.kinds.kind import ColumnHint
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.monitor.known_rows import KnownRows
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.store import files
from chunkwise.pipeline.targets.label_arrays import JOINER
from chunkwise.pipeline.targets.predictions import Predictions

MOST_SUGGESTED = 10_000
_CANDIDATES_A_ROW = 5  # The variety is sought among this many times the rows that are wanted.


class Suggestion(NamedTuple):
    row: Batch  # with the source's columns
    caption: str
    key: int
    guess: list[str]
    probability: float
    doubt: float
    vector: Array


@dataclass
class Picker:
    """Call `note_labelled`, then `add` with each batch. Only the most doubted rows stay in memory."""

    model: Classifier
    wanted: int
    known: KnownRows | None = None  # the rows that the model was made from
    label_column: str | None = None

    def __post_init__(self) -> None:
        if self.wanted > MOST_SUGGESTED:
            raise InputError(
                f"--rows may be at most {MOST_SUGGESTED:,}. Label those, retrain, and ask again."
            )
        self.rows = self.unlabelled = 0
        self._candidates: dict[int, Suggestion] = {}
        self._labelled_keys = np.empty(0, np.uint64)
        self._least_doubt = -1.0

    def note_labelled(self, batches: Iterable[UnlabelledBatch]) -> None:
        """A row's label may be in a later file of the source, so this comes first."""
        found = [self._labelled_keys]
        for batch in batches:
            if (is_labelled := self._are_labelled(batch.cells)).any():
                found.append(self.model.kind.keys(batch.inputs())[is_labelled])
        self._labelled_keys = np.unique(np.concatenate(found))

    def add(self, batch: UnlabelledBatch) -> None:
        cells, inputs = batch.cells, batch.inputs()
        keys = self.model.kind.keys(inputs)
        is_open = ~is_among(keys, self._labelled_keys)
        if self.known:
            is_open &= ~self.known.has({"keys": keys})
        is_open[list(batch.kind.rows_without_input(cells))] = False
        self.rows, self.unlabelled = self.rows + len(cells), self.unlabelled + int(is_open.sum())
        if not len(numbers := np.flatnonzero(is_open)):
            return
        inputs, target = inputs.take(numbers), self.model.target
        predictions = self.model.predictions(inputs)
        doubts, guesses = target.doubts(predictions), target.label_lists(predictions, self.model.labels)
        if not len(doubted := np.flatnonzero(doubts >= self._least_doubt)):
            return
        vectors = self._vectors(predictions.take(doubted), inputs.take(doubted))
        captions, most = batch.kind.captions(cells), _CANDIDATES_A_ROW * self.wanted
        for at, vector in zip(doubted.tolist(), vectors, strict=True):
            row, key = int(numbers[at]), int(keys[numbers[at]])
            found = (guesses[at], float(predictions.confidence[at]), float(doubts[at]), vector.copy())
            self._candidates.setdefault(key, Suggestion(cells.take([row]), captions[row], key, *found))
        if len(self._candidates) > most:
            kept = self._most_doubted()[:most]
            self._candidates, self._least_doubt = {each.key: each for each in kept}, kept[-1].doubt

    def picked(self) -> list[Suggestion]:
        """Take one row after another. A row's worth falls with its likeness to any that was taken before."""
        candidates = self._most_doubted()
        doubts = np.array([each.doubt for each in candidates])
        vectors = np.array([each.vector for each in candidates])
        likeness, is_free, picked = np.zeros(len(candidates)), np.ones(len(candidates), bool), []
        for _ in range(min(self.wanted, len(candidates))):
            best = int(np.where(is_free, doubts * (1 - likeness**2).clip(0), -1).argmax())
            likeness, is_free[best] = np.maximum(likeness, vectors @ vectors[best]), False
            picked.append(candidates[best])
        return picked

    def to_fill_in(self, suggestion: Suggestion) -> Batch:
        """The guess has a column of its own, so that a row which nobody has looked at stays unlabelled."""
        row = suggestion.row
        names = self._label_columns(row) or self._new_label_columns
        added: dict[str, list[Any]] = {name: [""] for name in names if name not in row.columns}
        guess = (JOINER.join(suggestion.guess), round(suggestion.probability, 3))
        added |= {name: [cell] for name, cell in zip(GUESS_NAMES, guess, strict=True)}
        columns = {name: cells for name, cells in row.columns.items() if name not in GUESS_NAMES}
        return replace(row, columns=columns).with_columns(added)

    def write_for_label_studio(self, picked: list[Suggestion], url: str, config_url: str) -> None:
        """Write the tasks, and the labelling interface that their project needs."""
        model, rows = self.model, [each.row for each in picked]
        if not model.kind.is_printable:
            raise InputError("Tasks for Label Studio cannot show these images. Write a .csv file.")
        names = dict.fromkeys(name for row in rows for name in row.names if name not in GUESS_NAMES)
        columns = {name: [row.columns.get(name, [None])[0] for row in rows] for name in names}
        with files.writing(config_url) as file:
            file.write(labelling_config(model.labels, model.target).encode())
        write_tasks(
            url,
            Batch(url, columns, range(len(rows))),
            [each.caption for each in picked],
            [each.guess for each in picked],
            [each.probability for each in picked],
            model.labels,
            model.title,
        )

    @property
    def _new_label_columns(self) -> list[str]:
        """One column serves in place of one for each label."""
        names = self.model.columns.label.split(",")
        are_marks = len(names) > 1 and bool(set(names) & set(self.model.labels))
        return ["label"] if are_marks or re.fullmatch(r"column \d+", names[0]) else names

    def _label_columns(self, batch: Batch) -> list[str]:
        hint = ColumnHint(self.label_column, self.model.columns.label)
        inputs = [first_match(batch.names, [name]) or "" for name in self.model.kind.column_names]
        if several := label_columns(batch, None, hint, self.model.target, inputs):
            return [name for name in several.names if name in batch.columns]
        return [name] if (name := named_label(batch, hint, inputs)) else []

    def _are_labelled(self, batch: Batch) -> Array:
        is_labelled = np.zeros(len(batch), bool)
        for name in self._label_columns(batch):
            cells = batch.columns[name]
            is_labelled |= np.array(
                [isinstance(cell, LabelSet) or cell_text(cell).strip() not in ("", "[]") for cell in cells],
                bool,
            )
        return is_labelled

    def _vectors(self, predictions: Predictions, inputs: Inputs) -> Array:
        if predictions.vectors is not None:
            return predictions.vectors
        if self.model.has_vectors:
            return self.model.vectors_of(inputs)
        if self.model.kind.has_text:
            return word_bags(self.model.kind, inputs)
        # Of other inputs, only equal ones are known to be alike.
        return np.zeros((len(inputs), 1), np.float32)

    def _most_doubted(self) -> list[Suggestion]:
        return sorted(self._candidates.values(), key=lambda each: (-each.doubt, each.key))
