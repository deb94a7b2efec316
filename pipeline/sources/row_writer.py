"""Keys and splits labelled rows as they stream by, and writes them out in parts."""

import hashlib
import json
from collections.abc import Callable
from typing import cast

import numpy as np

from chunkwise.pipeline.arrays import Array, Arrays, save_arrays
from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.settings import DataSettings
from chunkwise.pipeline.sources import split
from chunkwise.pipeline.sources.findings import findings_of, warnings_of
from chunkwise.pipeline.sources.inputs import IMAGE, Inputs, encode_input
from chunkwise.pipeline.sources.labelled import LabelledBatch, too_many_labels
from chunkwise.pipeline.sources.labels import final_spellings
from chunkwise.pipeline.sources.leaks import RowSample, leak_warning
from chunkwise.pipeline.sources.mail import strip_mail
from chunkwise.pipeline.sources.split import REPLACED, SIDES, TEST, TRAIN, fold, keys_of
from chunkwise.pipeline.store import Facts

FEWEST_ROWS = 20
PART_BYTES = 1 << 23
PART_ROWS = 1 << 17
_IMAGE_BYTES = 1000  # what it counts for in a block, where it is scaled to one size whatever its file's
INDEX = "index.safetensors"


def part_url(folder: str, number: int, is_stripped: bool = False) -> str:
    return f"{folder}/{'stripped' if is_stripped else 'part'}-{number}.safetensors"


class RowWriter:
    """Without a folder, it writes nothing. After `finish`, `index` has each row's side."""

    def __init__(self, folder: str | None, source: str, settings: DataSettings) -> None:
        self.index: dict[str, Array] = {}
        self._folder, self._source, self._settings = folder, source, settings
        self._waiting: list[bytes] = []
        self._waiting_bytes = 0
        self._part_rows: list[int] = []
        self._label_numbers: dict[str, int] = {}
        self._pieces: list[dict[str, Array]] = []
        self._sample = RowSample()

    def add(self, batch: LabelledBatch, is_test: bool) -> None:
        numbers, settings = self._label_numbers, self._settings
        folded = [fold(text) for text in batch.inputs]
        piece = {
            "keys": keys_of(folded),
            "labels": np.array([numbers.setdefault(label, len(numbers)) for label in batch.labels], np.int32),
            "sides": np.full(len(folded), TEST if is_test else TRAIN, np.uint8),
            "lengths": np.array([len(text) for text in folded], np.int32),
            "characters": np.array([len(text) for text in batch.inputs], np.int32),
        }
        if settings.id_column:
            piece["ids"] = keys_of(map(fold, batch.ids))
        if settings.group_column:  # a row without a group is a group of its own
            alone = piece.get("ids", piece["keys"])
            piece["groups"] = np.where(list(map(bool, batch.groups)), keys_of(map(fold, batch.groups)), alone)
        if settings.time_column:
            piece["times"] = np.array(batch.times, np.float64)
        if batch.source.kind == IMAGE:
            piece["lengths"][:] = _IMAGE_BYTES
            if settings.strip_mail:
                raise InputError(f"{self._source} holds images, and --strip-mail is for texts. Leave it out.")
        else:
            self._sample.add(piece["keys"], cast(list[str], batch.inputs), batch.labels)
        self._pieces.append(piece)
        for text in map(encode_input, batch.inputs if self._folder else []):
            self._waiting.append(text)
            self._waiting_bytes += len(text)
            if self._waiting_bytes >= PART_BYTES or len(self._waiting) == PART_ROWS:
                self._write_part()

    def finish(self) -> tuple[Facts, str | None]:
        """The facts of `Rows`, and why they cannot be trained on, if so."""
        if self._waiting:
            self._write_part()
        settings, pieces = self._settings, self._pieces
        index = self.index = {
            name: np.concatenate([each.pop(name) for each in pieces]) for name in list(pieces[0])
        }
        has_own_test = bool((index["sides"] == TEST).any())
        self._assign_sides(index, has_own_test)
        labels, learned = self._renumber_labels(index)
        if self._folder:
            save_arrays(f"{self._folder}/{INDEX}", index)

        live = {name: array[index["sides"] != REPLACED] for name, array in index.items()}
        counts = {name: int((live["sides"] == side).sum()) for name, side in SIDES.items()}
        label_counts = dict(sorted(zip(labels, np.bincount(live["labels"]).tolist(), strict=True)))
        findings = findings_of(live, labels, learned)
        warnings = warnings_of(findings, label_counts, counts["test"])
        if replaced := len(index["keys"]) - len(live["keys"]):
            warnings.append(f"{replaced:,} rows were replaced by a later row with the same id.")
        clean: Callable[[str], str] = strip_mail if settings.strip_mail else str
        if leak := leak_warning([(clean(text), label) for text, label in self._sample.rows()]):
            warnings.append(leak)
        by = {"id": settings.id_column, "group": settings.group_column, "time": settings.time_column}
        facts = {
            "part_rows": self._part_rows,
            "labels": labels,
            "learned_labels": learned,
            "label_counts": label_counts,
            "counts": counts,
            "fingerprint": _digest(live, labels),
            "content_key": _digest(live, labels, "sides") + "-stripped" * settings.strip_mail,
            "strip_mail": settings.strip_mail,
            "split_rule": {"key_version": split.KEY_VERSION, "own_test": has_own_test, **by},
            "newest_time": float(live["times"].max()) if settings.time_column else None,
            "findings": findings,
            "warnings": warnings,
        }
        return facts, self._problem(live, labels, counts)

    def _write_part(self) -> None:
        assert self._folder
        number = len(self._part_rows)
        save_arrays(part_url(self._folder, number), vars(Inputs.join(self._waiting)))
        if self._settings.strip_mail:  # beside the texts as read, which a champion may need whole
            stripped = Inputs.of(strip_mail(text.decode()) for text in self._waiting)
            save_arrays(part_url(self._folder, number, True), vars(stripped))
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
            return str(too_many_labels(self._source, f"{len(labels):,} labels in {total:,} rows"))
        return None


def _digest(live: Arrays, labels: list[str], *more: str) -> str:
    columns = [live["keys"], np.argsort(np.argsort(labels))[live["labels"]], *(live[name] for name in more)]
    order = np.lexsort(columns)
    digest = hashlib.sha256(json.dumps(sorted(labels)).encode())
    for column in columns:
        digest.update(column[order].astype("<u8").data)
    return digest.hexdigest()
