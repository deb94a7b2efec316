"""The same stored rows under another split: for cross-validation, for training on all, and with guesses."""

import re
from typing import Literal

import numpy as np
from msgspec import Struct, structs

from chunkwise.pipeline.core.arrays import Array, Arrays, arrays_sha256, is_among
from chunkwise.pipeline.data.rows.split import (
    REPLACED,
    SOURCE,
    TEST,
    TRAIN,
    TRAINING_FEEDBACK,
    UNITS,
    VALIDATION,
    SideCounts,
    has_origin,
    mix,
    units_of,
)
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.kinds.text import fold, keys_of
from chunkwise.pipeline.store.array_files import map_arrays
from chunkwise.pipeline.store.outputs import digest_of
from chunkwise.pipeline.targets.label_arrays import joined, strata_of

FOLDS = 5
PARTS = 10 * FOLDS  # A row's part, modulo FOLDS, is its fold.
# A number stands for that fold. With "tenth", one row in ten validates, whatever its time or place.
Fold = int | Literal["own", "tenth", "none"]

_BETWEEN_WORDS = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")


class Guesses(Struct, frozen=True):
    """Labels for the pile. The file has the rows' `numbers`, and their `labels`, `weights` and `sides`."""

    url: str
    content_key: str


class RowView(Rows, frozen=True, kw_only=True):
    """The names of the labels may follow the source's rows, as one more part."""

    held_out: Fold
    learns_test_rows: bool
    has_label_names: bool
    guesses: Guesses | None = None

    def index(self) -> dict[str, Array]:
        index = Rows.index(self)
        sides = index["sides"].copy()
        used = np.flatnonzero(sides < (REPLACED if self.learns_test_rows else TEST))
        if self.held_out != "own":
            used = used[~has_origin(index, TRAINING_FEEDBACK)[used]]
            sides[used] = np.where(self._is_held_out(index, used), VALIDATION, TRAIN)
        index["sides"] = sides
        if self.guesses:
            guessed = map_arrays(self.guesses.url)
            usual_weight = np.median(index.setdefault("weights", np.ones(len(sides), np.float32)))
            index["weights"][guessed["numbers"]] = usual_weight * guessed["weights"]
            for name in ("labels", "sides"):
                index[name][guessed["numbers"]] = guessed[name]
        if not self.has_label_names:
            return index
        names, labels = list(map(fold, label_rows(self))), np.arange(len(self.labels))
        is_held_out = is_among(keys_of(names), index["keys"][(sides == VALIDATION) | (sides == TEST)])
        added = {
            "keys": keys_of(names),
            "labels": self.target.shaped(labels[:, None]),
            "sides": np.where((labels < self.learned_labels) & ~is_held_out, TRAIN, REPLACED),
            "lengths": list(map(len, names)),
            "times": np.zeros(len(names)),
            "weights": np.full(len(names), np.median(Rows.index(self).get("weights", [1]))),
            "origins": np.full(len(names), SOURCE),
        }
        return {
            name: joined([index[name], np.asarray(own, index[name].dtype)])
            for name, own in added.items()
            if name in index
        }

    def _is_held_out(self, index: Arrays, used: Array) -> Array:
        if self.held_out == "none":
            return np.zeros(len(used), bool)
        if self.held_out == "tenth":
            return np.asarray(_dealt_parts(index, used) % 10 == 1)
        return np.asarray(parts_of(self, index, used) % FOLDS == self.held_out)

    def inputs_in_part(self, number: int, rows: Array | None, as_read: bool) -> Inputs:
        if number < len(self.part_names):
            return Rows.inputs_in_part(self, number, rows, as_read)
        names = Inputs.of(label_rows(self))
        return names if rows is None else names.take(rows)


def view_of(
    rows: Rows, held_out: Fold, learns_test_rows: bool = False, has_label_names: bool = False
) -> RowView:
    """`rows` must be as they were stored, and no view. Listed labels always stand as rows."""
    has_label_names |= bool(rows.label_list)
    view = structs.replace(
        RowView(
            **structs.asdict(rows),
            held_out=held_out,
            learns_test_rows=learns_test_rows,
            has_label_names=has_label_names,
        ),
        content_key=digest_of(
            rows.content_key, grouping_key(rows), held_out, learns_test_rows, has_label_names
        ),
        part_rows=rows.part_rows + [len(rows.labels)] * has_label_names,
        learned_labels=len(rows.labels) if learns_test_rows else rows.learned_labels,
    )
    return _counted(view)


def with_guesses(view: RowView, guesses: Guesses) -> RowView:
    content_key = digest_of(view.content_key, guesses.content_key)
    return _counted(structs.replace(view, guesses=guesses, content_key=content_key))


def _counted(view: RowView) -> RowView:
    return structs.replace(view, counts=SideCounts.of(view.index()["sides"]))


def grouping_key(rows: Rows) -> str:
    """Return a digest of which rows belong together. The folds depend on that too."""
    index = rows.index()
    name = next((name for name in UNITS[:2] if name in index), None)
    return arrays_sha256({name: np.sort(mix(index["keys"], 0) + index[name])}) if name else ""


def label_texts(labels: list[str]) -> list[str]:
    """Spell each label as a person would write it: `card_arrival` and `CardArrival` give `card arrival`."""
    return [_BETWEEN_WORDS.sub(" ", label).strip().lower() or label for label in labels]


def label_rows(rows: Rows) -> list[str]:
    """Return the text that stands for each label: its name, and its description if it has one."""
    names = label_texts(rows.labels_as_read)
    descriptions = (rows.label_list.get(label) for label in rows.labels_as_read)
    return [f"{name}: {text}" if text else name for name, text in zip(names, descriptions, strict=True)]


def has_telling_names(rows: Rows) -> bool:
    """Tell whether the labels are words, and not numbers or codes, and could stand as rows."""
    worded = sum(bool(re.search(r"[^\W\d]{2}", text)) for text in label_rows(rows))
    return rows.kind.is_plain_text and 2 * worded > len(rows.labels)


def parts_of(rows: Rows, index: Arrays, used: Array) -> Array:
    """Return the part of each of these rows. Rows that belong together share one.

    A table with times is cut into periods, label by label. Otherwise trees would learn each day by heart from
    the other folds, and seem better than they will be tomorrow.
    """
    if not (rows.kind.fields and "times" in index):
        return _dealt_parts(index, used)
    units, labels, unit_of_row = _units(index, used)
    oldest = np.full(len(units), np.inf)
    np.minimum.at(oldest, unit_of_row, index["times"][used])
    turns = np.argsort(np.lexsort((mix(units, 0), oldest, labels)))
    firsts, ends = (np.searchsorted(np.sort(labels), labels, side) for side in ("left", "right"))
    periods, within = np.divmod(PARTS * (turns - firsts) // (ends - firsts), PARTS // FOLDS)
    return np.where(ends - firsts < FOLDS, turns % PARTS, periods + FOLDS * within)[unit_of_row]


def _dealt_parts(index: Arrays, used: Array) -> Array:
    """Deal each label's rows into the parts in turn."""
    units, labels, unit_of_row = _units(index, used)
    return np.asarray(np.argsort(np.lexsort((mix(units, 0), labels)))[unit_of_row] % PARTS)


def _units(index: Arrays, used: Array) -> tuple[Array, Array, Array]:
    """Return the key and the stratum of each set of rows that belong together, and each row's set."""
    units, unit_of_row = np.unique(units_of(index)[used], return_inverse=True)
    labels = np.zeros(len(units), np.int64)
    np.maximum.at(labels, unit_of_row, strata_of(index["labels"][used]))
    return units, labels, unit_of_row
