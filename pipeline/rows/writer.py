"""Keys and splits labelled rows as they stream by, and writes them out in parts."""

import hashlib
import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import cast

import numpy as np

from chunkwise.pipeline.arrays import Array, Arrays
from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.inputs.kind import IMAGE, TABLE, TEXT, Inputs
from chunkwise.pipeline.inputs.table import Fields
from chunkwise.pipeline.inputs.text import strip_mail
from chunkwise.pipeline.rows import split
from chunkwise.pipeline.rows.field_choice import holds_clicks
from chunkwise.pipeline.rows.findings import findings_of, warnings_of
from chunkwise.pipeline.rows.labelled import LabelledBatch, too_many_labels
from chunkwise.pipeline.rows.labels import final_spellings
from chunkwise.pipeline.rows.leaks import RowSample, leak_warning
from chunkwise.pipeline.rows.parts import PartWriter
from chunkwise.pipeline.rows.split import REPLACED, SIDES, TEST, TRAIN, fold, keys_of
from chunkwise.pipeline.settings import DataSettings
from chunkwise.pipeline.store.array_files import save_arrays
from chunkwise.pipeline.store.background import BackgroundCalls
from chunkwise.pipeline.store.outputs import Facts, digest_of

FEWEST_ROWS = 20
_IMAGE_BYTES = 1000  # what it counts for in a block, where it is scaled to one size whatever its file's
INDEX = "index.safetensors"


class RowWriter:
    """Without a folder, it writes nothing. After `finish`, `index` has each row's side."""

    def __init__(self, folder: str | None, source: str, settings: DataSettings) -> None:
        self.index: dict[str, Array] = {}
        self._folder, self._source, self._settings = folder, source, settings
        self._parts: PartWriter | None = None
        self._fields: Fields | None = None
        self._holds_clicks = False
        self._label_numbers: dict[str, int] = {}
        self._pieces: list[dict[str, Array]] = []
        self._sample = RowSample()

    def add(self, batch: LabelledBatch, is_test: bool, background: BackgroundCalls) -> None:
        """The parts are complete when `background` has ended, which must be after `finish`."""
        numbers, settings, self._fields = self._label_numbers, self._settings, batch.fields
        self._holds_clicks |= bool(batch.fields) and holds_clicks(batch.source)
        has_text = batch.fields.text if batch.fields else batch.source.kind != IMAGE
        if settings.strip_mail and not has_text:
            raise InputError(f"{self._source} holds no texts, and --strip-mail is for those. Leave it out.")
        for label in sorted(set(batch.labels)):
            numbers.setdefault(label, len(numbers))
        inputs = Inputs.of(batch.inputs)
        piece: dict[str, Array] = self._described(batch, inputs) | {
            "labels": np.fromiter(map(numbers.__getitem__, batch.labels), np.int32, len(batch.labels)),
            "sides": np.full(len(batch.labels), TEST if is_test else TRAIN, np.uint8),
        }
        if settings.id_column:
            piece["ids"] = keys_of(map(fold, batch.ids))
        if settings.group_column:  # a row without a group is a group of its own
            alone = piece.get("ids", piece["keys"])
            piece["groups"] = np.where(list(map(bool, batch.groups)), keys_of(map(fold, batch.groups)), alone)
        if settings.time_column:
            piece["times"] = np.array(batch.times, np.float64)
        if settings.weight_column:
            piece["weights"] = np.array(batch.weights, np.float32)
        self._pieces.append(piece)
        if self._folder:
            is_cleaned = settings.strip_mail or (batch.fields and has_text)
            self._parts = self._parts or PartWriter(
                self._folder, self._cleaned if is_cleaned else None, background
            )
            self._parts.add(inputs)

    def finish(self) -> tuple[Facts, str | None]:
        """The facts of `Rows`, and why they cannot be trained on, if so."""
        if self._parts:
            self._parts.flush()
        settings, pieces = self._settings, self._pieces
        index = self.index = {
            name: np.concatenate([each.pop(name) for each in pieces]) for name in list(pieces[0])
        }
        has_own_test = bool((index["sides"] == TEST).any())
        usual = "order" if self._holds_clicks else "key"
        by = "time" if settings.time_column else settings.split_by or usual
        self._assign_sides(index, by, has_own_test)
        is_log = bool(self._fields) and by != "key"
        labels, learned = self._renumber_labels(index)
        is_live = index["sides"] != REPLACED
        live = index if is_live.all() else {name: array[is_live] for name, array in index.items()}
        counts = {name: int(np.count_nonzero(live["sides"] == side)) for name, side in SIDES.items()}
        label_counts = dict(sorted(zip(labels, np.bincount(live["labels"]).tolist(), strict=True)))
        with ThreadPoolExecutor(1) as beside:  # with millions of rows, each of these takes a while
            digests = beside.submit(_digests, dict(live), labels, keeps_order=by == "order")
            repeats = split.repeated_keys(live["keys"])
            findings = findings_of(live, repeats, labels, learned)
            if is_log:
                index["events"] = split.event_keys(index["keys"], repeats if live is index else None)
            if self._folder:
                save_arrays(f"{self._folder}/{INDEX}", index)
        warnings = warnings_of(findings, label_counts, counts["test"], bool(self._fields), is_log)
        if replaced := len(index["keys"]) - len(live["keys"]):
            warnings.append(f"{replaced:,} rows were replaced by a later row with the same id.")
        clean: Callable[[str], str] = strip_mail if settings.strip_mail else str
        if leak := leak_warning([(clean(text), label) for text, label in self._sample.rows()]):
            warnings.append(leak)
        named = {"id": settings.id_column, "group": settings.group_column, "time": settings.time_column}
        fingerprint, content = digests.result()
        facts = {
            "part_rows": self._parts.part_rows if self._parts else [],
            "labels": labels,
            "learned_labels": learned,
            "label_counts": label_counts,
            "counts": counts,
            "fingerprint": fingerprint,
            "content_key": digest_of(content, settings.strip_mail, self._fields and self._fields[:2]),
            "strip_mail": settings.strip_mail,
            "split_rule": {"key_version": split.KEY_VERSION, "by": by, "own_test": has_own_test, **named},
            "newest_time": float(live["times"].max()) if settings.time_column else None,
            "findings": findings,
            "warnings": warnings,
        }
        return facts, self._problem(live, labels, counts)

    def _described(self, batch: LabelledBatch, inputs: Inputs) -> dict[str, Array]:
        if isinstance(batch.inputs, Inputs):
            lengths = np.diff(batch.inputs.offsets).astype(np.int32)
            piece = {"keys": split.input_keys(batch.inputs, TABLE), "lengths": lengths, "characters": lengths}
            if batch.fields and batch.fields.text:
                # The text decides the side, as it does for a model of the text alone.
                texts = batch.fields.narrowed(inputs, Fields(text=TEXT))
                alone = split.fold_all(texts)
                piece["texts"] = np.where(list(map(len, alone)), keys_of(alone), piece["keys"])
                self._sample.add(piece["keys"], texts.strings(), batch.labels)
            return piece
        folded = inputs.views() if batch.source.kind == IMAGE else split.fold_all(inputs)
        piece = {
            "keys": keys_of(folded),
            "lengths": np.array(list(map(len, folded)), np.int32),
            "characters": np.array(list(map(len, batch.inputs)), np.int32),
        }
        if batch.source.kind == IMAGE:
            piece["lengths"][:] = _IMAGE_BYTES
        else:
            self._sample.add(piece["keys"], cast(list[str], batch.inputs), batch.labels)
        return piece

    def _cleaned(self, inputs: Inputs) -> Inputs:
        texts = self._fields.narrowed(inputs, Fields(text=TEXT)) if self._fields else inputs
        return Inputs.of(map(strip_mail, texts.strings())) if self._settings.strip_mail else texts

    def _assign_sides(self, index: dict[str, Array], by: str, has_own_test: bool) -> None:
        sides = index["sides"]
        if "ids" in index:
            for rows in (np.flatnonzero(sides == TRAIN), np.flatnonzero(sides == TEST)):
                _, last_from_end = np.unique(index["ids"][rows[::-1]], return_index=True)
                sides[np.delete(rows[::-1], last_from_end)] = REPLACED
        free = sides == TRAIN
        unit = next(name for name in ("groups", "ids", "texts", "keys") if name in index)
        positions = np.arange(np.count_nonzero(free))
        are_events = unit == "keys" and self._fields  # equal rows of a log need not stay together
        if by == "key":
            sides[free] = split.sides_by_key(index[unit][free], has_own_test)
        elif by == "order" and are_events:
            sides[free] = split.sides_by_position(positions, has_own_test)
        else:
            keys, times = index[unit][free], index["times"][free] if by == "time" else positions
            sides[free] = split.sides_by_time(
                times, split.event_keys(keys) if are_events else keys, has_own_test
            )

    def _renumber_labels(self, index: dict[str, Array]) -> tuple[list[str], int]:
        as_read = list(self._label_numbers)
        live = {as_read[number] for number in _present(index["labels"][index["sides"] != REPLACED])}
        spelling = final_spellings(live)
        learned = {spelling[as_read[number]] for number in _present(index["labels"][index["sides"] < TEST])}
        labels = sorted(learned) + sorted(set(spelling.values()) - learned)
        position = {label: number for number, label in enumerate(labels)}
        renumbered = [position[spelling[label]] if label in live else -1 for label in as_read]
        index["labels"] = np.array(renumbered, np.int32)[index["labels"]]
        return labels, len(learned)

    def _problem(self, live: Arrays, labels: list[str], counts: dict[str, int]) -> str | None:
        total, trained = sum(counts.values()), _present(live["labels"][live["sides"] == TRAIN])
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


def _present(labels: Array) -> Array:
    return np.flatnonzero(np.bincount(labels))


def _digests(live: Arrays, labels: list[str], keeps_order: bool) -> tuple[str, str]:
    """Of the inputs and labels in any order; and of all that training depends on."""
    rows = split.mix(live["keys"], 0) + np.argsort(np.argsort(labels)).astype(np.uint64)[live["labels"]]
    digest = hashlib.sha256(json.dumps(sorted(labels)).encode())
    digest.update(np.sort(rows).data)
    fingerprint = digest.hexdigest()
    rows += live["sides"].astype(np.uint64) << np.uint64(30)
    if "weights" in live:
        rows += live["weights"].view(np.uint32).astype(np.uint64) << np.uint64(32)
    digest.update((rows if keeps_order else np.sort(rows)).data)
    return fingerprint, digest.hexdigest()
