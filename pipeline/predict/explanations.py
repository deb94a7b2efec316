"""Why a model gave a label: what its odds would be without a word, or with a typical value in a column.

Only the model's answers are used, so this holds for every model, with or without an encoder.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, groupby
from typing import Any

import numpy as np
from msgspec import Struct

from chunkwise.pipeline.core.arrays import Array, log_odds, offsets_of, row_slices
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.core.records import to_plain
from chunkwise.pipeline.kinds.batches import TEXT
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.kinds.table import CATEGORIES, FEATURES, shown_cell
from chunkwise.pipeline.kinds.text import UNSPACED
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.predict.scope import Neighbours

REASONS, NEAREST = 5, 3
_MOST_COLUMNS = 30
_MOST_LABELS, _MOST_TRIED, _MOST_WORDS = 3, 30, 1000
_LEAST_WEIGHT, _LEAST_SHOWN = 0.01, 0.05
_UNKNOWN = "\0"  # An empty cell would not do, because a model learns that as a category.
_WORD = re.compile(
    rf"[{UNSPACED}]{{1,2}}|(?:[^\W{UNSPACED}]|[\u0300-\u036f\u0900-\u0d7f]|\b['\u2019]\b)+|[\U0001f300-\U0001faff]"
)


class Reason(Struct, frozen=True):
    label: str
    feature: str  # a word, or a column with its value
    weight: float  # how much the label's log-odds fall without it. A column's may be negative.


class Neighbour(Struct, frozen=True):
    text: str
    label: str  # Several are joined.
    similarity: float  # a cosine


class StoredExamples:
    """Some of a version's training rows, with their vectors from its first encoder."""

    def __init__(self, texts: list[str], labels: list[str], vectors: Array) -> None:
        self._texts, self._labels, self._neighbours = texts, labels, Neighbours(vectors)

    def nearest(self, vectors: Array) -> list[list[Neighbour]]:
        return [
            [
                Neighbour(self._texts[at], self._labels[at], round(min(float(own[at]), 1), 3))
                for at in np.argsort(-own, kind="stable")[:NEAREST]
            ]
            for cosines in self._neighbours.cosines(vectors)
            for own in cosines
        ]


@dataclass(frozen=True)
class Explainer:
    model: Classifier
    examples: StoredExamples | None = None

    def __post_init__(self) -> None:
        if not self.model.kind.is_printable:
            raise InputError("--explain names words and fields, and an image has none. Leave it out.")

    def columns(self, inputs: Inputs, is_flat: bool) -> dict[str, list[Any]]:
        """Return `why`, and `nearest` if there are examples."""
        reasons = [self._reasons(row) for row in inputs.strings()]
        columns = {"why": list(map(self._reasons_line, reasons)) if is_flat else to_plain(reasons)}
        if self.examples:
            nearest = self.examples.nearest(self.model.vectors_of(inputs)) if len(inputs) else []
            columns["nearest"] = list(map(_nearest_lines, nearest)) if is_flat else to_plain(nearest)
        return columns

    def _reasons(self, row: str) -> list[Reason]:
        model = self.model
        whole = model.predictions(Inputs.of([row]))
        given = model.target.label_lists(whole, model.labels)[0][:_MOST_LABELS]
        labels = list(map(model.labels.index, given)) or [int(whole.likeliest[0])]

        def weights_of(others: dict[str, list[str]]) -> list[tuple[str, Array]]:
            if not others:
                return []
            odds = log_odds(model.predictions(Inputs.of(chain(*others.values()))).logs)
            parts = row_slices(offsets_of(list(map(len, others.values()))))
            return [
                (name, log_odds(whole.logs[0]) - odds[own].mean(axis=0))
                for name, own in zip(others, parts, strict=True)
            ]

        columns = weights_of(dict(self._with_typical(row)))
        others = weights_of(dict(self._without_each(row, labels)))
        reasons = []
        for label in labels:
            found = sorted(((float(own[label]), name) for name, own in others), reverse=True)[:REASONS]
            found = [each for each in found if each[0] >= _LEAST_WEIGHT]
            parts = [(float(own[label]), name) for name, own in columns if abs(own[label]) >= _LEAST_WEIGHT]
            found += sorted(parts, key=lambda each: -abs(each[0]))[:_MOST_COLUMNS]
            reasons += [
                Reason(model.labels[label], name, round(own, 3)) for own, name in sorted(found, reverse=True)
            ]
        return reasons

    def _with_typical(self, row: str) -> Iterator[tuple[str, list[str]]]:
        """Yield each column with its value, and the row with each typical value in its place."""
        slots, typical_cells = self.model.kind.slots, self.model.description.typical_cells
        cells = row.split("\t", len(slots) - 1)
        for at, ((role, name), typical) in enumerate(zip(slots, typical_cells, strict=False)):
            shown = f"{name} = {shown_cell(role, cells[at])}" if cells[at] else f"{name} is empty"
            yield shown, [_with_cell(cells, at, each) for each in typical]

    def _without_each(self, row: str, labels: list[int]) -> Iterator[tuple[str, list[str]]]:
        """Yield each word, and the row without it. So too for a click log's columns."""
        slots = self.model.kind.slots
        cells = row.split("\t", len(slots) - 1)
        for at, ((role, name), cell) in enumerate(zip(slots, cells, strict=True)):
            if role not in (TEXT, FEATURES):
                if cell and not self.model.description.typical_cells:
                    yield f"{name} = {cell}", [_with_cell(cells, at, _UNKNOWN if role == CATEGORIES else "")]
                continue
            pattern = _WORD if role == TEXT else re.compile(r"\S+")
            words = list(dict.fromkeys(word.lower() for word in pattern.findall(cell)))[:_MOST_WORDS]
            # Each try costs as much as the whole text, and a lone word is cheap.
            if len(words) > _MOST_TRIED:
                alone = Inputs.of(_with_cell(cells, at, word) for word in words)
                logs = self.model.predictions(alone).logs[:, labels]
                leads = (log_odds(logs) - np.median(log_odds(logs), axis=0)).max(axis=1)
                words = [words[number] for number in np.argsort(-leads, kind="stable")[:_MOST_TRIED]]
            for word in words:
                yield word, [_with_cell(cells, at, _without(word, cell, pattern))]

    def _reasons_line(self, reasons: list[Reason]) -> str:
        lines = []
        for label, own in groupby(reasons, lambda each: each.label):
            shown = [_shown(each) for each in own if abs(each.weight) >= _LEAST_SHOWN or each is reasons[0]]
            lines.append(f"{label}: " * self.model.multi_label + ", ".join(shown))
        return "; ".join(lines)


def _with_cell(cells: list[str], at: int, cell: str) -> str:
    return "\t".join([*cells[:at], cell, *cells[at + 1 :]])


def _shown(reason: Reason) -> str:
    """After a column's value, a bare weight would read as a sum."""
    weight = f"{reason.weight:+.1f}"
    return f"{reason.feature} ({weight})" if " " in reason.feature else f"{reason.feature} {weight}"


def _without(word: str, text: str, pattern: re.Pattern[str]) -> str:
    return pattern.sub(lambda found: "" if found[0].lower() == word else found[0], text)


def _nearest_lines(nearest: list[Neighbour]) -> str:
    return "\n".join(f"{each.similarity:.2f} {each.label}: {each.text}" for each in nearest)
