"""Keys and splits labelled rows as they stream by, and writes them out in parts."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict

import numpy as np

from chunkwise.pipeline.arrays import Array, Arrays, save_arrays
from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.sources import split
from chunkwise.pipeline.sources.labelled import LabelledBatch
from chunkwise.pipeline.sources.labels import MOST_LABELS, final_spellings
from chunkwise.pipeline.sources.split import REPLACED, SIDES, TEST, TRAIN, SplitColumns, fold, keys_of
from chunkwise.pipeline.sources.texts import Texts, encode_text
from chunkwise.pipeline.store import Facts

FEWEST_ROWS = 20
PART_BYTES = 1 << 23
PART_ROWS = 1 << 17
INDEX = "index.safetensors"


def part_url(folder: str, number: int) -> str:
    return f"{folder}/part-{number}.safetensors"


class RowWriter:
    def __init__(self, folder: str | None, source: str, by: SplitColumns) -> None:
        self._folder, self._source, self._by = folder, source, by
        self._waiting: list[bytes] = []
        self._waiting_bytes = 0
        self._part_rows: list[int] = []
        self._label_numbers: dict[str, int] = {}
        self._pieces: list[dict[str, Array]] = []

    def add(self, batch: LabelledBatch, is_test: bool) -> None:
        numbers = self._label_numbers
        folded = [fold(text) for text in batch.texts]
        piece = {
            "keys": keys_of(folded),
            "labels": np.array([numbers.setdefault(label, len(numbers)) for label in batch.labels], np.int32),
            "sides": np.full(len(folded), TEST if is_test else TRAIN, np.uint8),
            "lengths": np.array([len(text) for text in folded], np.int32),
        }
        if len(numbers) > MOST_LABELS:
            raise InputError(self._too_many_labels(f"over {MOST_LABELS:,} labels"))
        if self._by.id:
            piece["ids"] = keys_of(map(fold, batch.ids))
        if self._by.group:  # a row without a group is a group of its own
            alone = piece.get("ids", piece["keys"])
            piece["groups"] = np.where(list(map(bool, batch.groups)), keys_of(map(fold, batch.groups)), alone)
        if self._by.time:
            piece["times"] = np.array(batch.times, np.float64)
        self._pieces.append(piece)
        for text in map(encode_text, batch.texts if self._folder else []):
            self._waiting.append(text)
            self._waiting_bytes += len(text)
            if self._waiting_bytes >= PART_BYTES or len(self._waiting) == PART_ROWS:
                self._write_part()

    def finish(self) -> tuple[Facts, str | None]:
        if self._waiting:
            self._write_part()
        index = {name: np.concatenate([piece[name] for piece in self._pieces]) for name in self._pieces[0]}
        has_own_test = bool((index["sides"] == TEST).any())
        self._assign_sides(index, has_own_test)
        labels, learned = self._renumber_labels(index)
        if self._folder:
            save_arrays(f"{self._folder}/{INDEX}", index)

        live = {name: array[index["sides"] != REPLACED] for name, array in index.items()}
        counts = {name: int((live["sides"] == side).sum()) for name, side in SIDES.items()}
        label_counts = np.bincount(live["labels"]).tolist()
        facts = {
            "part_rows": self._part_rows,
            "labels": labels,
            "learned_labels": learned,
            "label_counts": dict(sorted(zip(labels, label_counts, strict=True))),
            "counts": counts,
            "fingerprint": _digest(live, labels),
            "content_key": _digest(live, labels, "sides"),
            "split_rule": {"key_version": split.KEY_VERSION, "own_test": has_own_test, **asdict(self._by)},
            "newest_time": float(live["times"].max()) if self._by.time else None,
            "warnings": _warnings(live, labels[learned:], len(index["keys"]) - len(live["keys"])),
        }
        return facts, self._problem(live, labels, counts)

    def _write_part(self) -> None:
        assert self._folder
        save_arrays(part_url(self._folder, len(self._part_rows)), vars(Texts.join(self._waiting)))
        self._part_rows.append(len(self._waiting))
        self._waiting, self._waiting_bytes = [], 0

    def _assign_sides(self, index: dict[str, Array], has_own_test: bool) -> None:
        sides = index["sides"]
        if "ids" in index:
            for rows in (np.flatnonzero(sides == TRAIN), np.flatnonzero(sides == TEST)):
                _, last_from_end = np.unique(index["ids"][rows[::-1]], return_index=True)
                sides[np.delete(rows[::-1], last_from_end)] = REPLACED
        free = sides == TRAIN
        keys = index.get("groups", index.get("ids", index["keys"]))[free]
        if "times" in index:
            sides[free] = split.sides_by_time(index["times"][free], keys, has_own_test)
        else:
            sides[free] = split.sides_by_key(keys, has_own_test)

    def _renumber_labels(self, index: dict[str, Array]) -> tuple[list[str], int]:
        as_read = list(self._label_numbers)
        live = {as_read[number] for number in np.unique(index["labels"][index["sides"] != REPLACED])}
        spelling = final_spellings(live)
        learned = {spelling[as_read[number]] for number in np.unique(index["labels"][index["sides"] < TEST])}
        labels = sorted(learned) + sorted(set(spelling.values()) - learned)
        position = {label: number for number, label in enumerate(labels)}
        renumbered = [position[spelling[label]] if label in live else -1 for label in as_read]
        index["labels"] = np.array(renumbered, np.int32)[index["labels"]]
        return labels, len(learned)

    def _problem(self, live: Arrays, labels: list[str], counts: dict[str, int]) -> str | None:
        total, trained = sum(counts.values()), np.unique(live["labels"][live["sides"] == TRAIN])
        is_enough = total >= FEWEST_ROWS and all(counts.values())
        if len(labels) == 1 or (is_enough and len(trained) == 1):
            only = labels[trained[0] if len(trained) else 0]
            return (
                f"{self._source} has only one label to learn, {only!r}. A "
                "classifier needs two or more: add rows of another label, or check --label-column."
            )
        if not is_enough:
            sides = ", ".join(f"{count} {name}" for name, count in counts.items())
            return (
                f"{self._source} has too few rows: {total} ({sides}). At least {FEWEST_ROWS} are needed, "
                "with some on each side; equal texts, and rows of one group, share a side. Add distinct rows."
            )
        if len(labels) > total / 2:
            return self._too_many_labels(f"{len(labels):,} labels in {total:,} rows")
        return None

    def _too_many_labels(self, found: str) -> str:
        return (
            f"{self._source} has {found}. Was an id or a text taken for the label? Name the right column "
            "with --label-column."
        )


def _digest(live: Arrays, labels: list[str], *more: str) -> str:
    columns = [live["keys"], np.argsort(np.argsort(labels))[live["labels"]], *(live[name] for name in more)]
    order = np.lexsort(columns)
    digest = hashlib.sha256(json.dumps(sorted(labels)).encode())
    for column in columns:
        digest.update(column[order].astype("<u8").data)
    return digest.hexdigest()


def _warnings(live: Arrays, test_only: Sequence[str], replaced: int) -> list[str]:
    warnings = []
    if replaced:
        warnings.append(f"{replaced:,} rows were replaced by a later row with the same id.")
    if test_only:
        shown = ", ".join(repr(label) for label in test_only[:10])
        warnings.append(f"{len(test_only)} labels occur only in test rows, and cannot be learned: {shown}.")
    is_test = live["sides"] == TEST
    if overlap := int(np.isin(live["keys"][is_test], live["keys"][~is_test]).sum()):
        warnings.append(f"{overlap:,} of {is_test.sum():,} test rows have the same text as a training row.")
    return warnings
