"""Reading a source once: each row gets a key and a side, and the inputs are written out in parts."""

import hashlib
import json
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from msgspec import structs

from chunkwise.pipeline.arrays import Array, Arrays
from chunkwise.pipeline.errors import InputError, listed
from chunkwise.pipeline.fetch.local_files import LocalSource
from chunkwise.pipeline.fetch.snapshots import Snapshot
from chunkwise.pipeline.inputs.text import fold, keys_of, strip_mail
from chunkwise.pipeline.rows.findings import findings_of, warnings_of
from chunkwise.pipeline.rows.label_cells import SeveralLabelsError, distinct_labels, numbered
from chunkwise.pipeline.rows.label_map import LabelMap, read_label_map
from chunkwise.pipeline.rows.labelled import LabelledBatch, LabelledReader, too_many_labels
from chunkwise.pipeline.rows.leaks import RowSample, leak_warning
from chunkwise.pipeline.rows.parts import PartWriter
from chunkwise.pipeline.rows.real_labels import require_real_labels
from chunkwise.pipeline.rows.settings import DataSettings
from chunkwise.pipeline.rows.spellings import chosen_spellings, merger_warnings
from chunkwise.pipeline.rows.split import (
    KEY_VERSION,
    REPLACED,
    SIDES,
    TEST,
    TRAIN,
    SideCounts,
    SplitRule,
    assign_sides,
    event_keys,
    mix,
    repeated_keys,
)
from chunkwise.pipeline.rows.stored import INDEX, Rows, RowSummary
from chunkwise.pipeline.store.array_files import save_arrays
from chunkwise.pipeline.store.background import BackgroundCalls
from chunkwise.pipeline.store.keys import digest_of, output_key
from chunkwise.pipeline.store.outputs import Store
from chunkwise.pipeline.targets import NO_LABEL, codes_of, joined, renumbered, totals_of

FEWEST_ROWS = 20

_RARE_SHARE = 0.05


def read_rows(source: Snapshot, test: Snapshot | None, settings: DataSettings, store: Store) -> Rows:
    """Return the rows from the work folder, where they are written unless an earlier run has done so."""
    settings, label_map = DataSettings.part_of(settings), read_label_map(settings.label_map)

    def write(folder: str) -> RowSummary:
        summary, _, problem = index_rows(
            source.local(), test.local() if test else None, settings, label_map, folder
        )
        if problem:
            raise InputError(problem)
        return summary

    output = store.make("rows", output_key(source, test, settings, label_map), RowSummary, write)
    return Rows(**structs.asdict(output.facts), folder=output.folder)


def index_rows(
    source: LocalSource,
    test: LocalSource | None,
    settings: DataSettings,
    label_map: LabelMap,
    folder: str | None = None,
) -> tuple[RowSummary, Arrays, str | None]:
    """Return a summary, the index, and the reason why the rows cannot be trained on, if there is one.
    Without a folder, nothing is written."""
    try:
        return _RowWriter(settings, label_map, folder).run(source, test)
    except SeveralLabelsError as error:
        if settings.multi_label is False:
            raise
        cause = error.finding
    summary, index, problem = _RowWriter(replace(settings, multi_label=True), label_map, folder).run(
        source, test
    )
    if np.mean((index["labels"] >= 0).sum(axis=1) != 1) < _RARE_SHARE:
        summary.warnings.append(
            f"{cause}. Few rows are like that, but the model will give lists of labels. Correct those rows, "
            "or pass --multi-label to silence this."
        )
    return summary, index, problem


def labelled_batches(
    reader: LabelledReader, source: LocalSource, test: LocalSource | None
) -> Iterator[LabelledBatch]:
    """`test` replaces the source's own test part."""
    yield from reader.read(source, skips_test=bool(test))
    if test:
        yield from reader.read(test, prefer_test=True)


class _RowWriter:
    """Reads, splits and audits a source."""

    def __init__(self, settings: DataSettings, label_map: LabelMap, folder: str | None) -> None:
        self._settings, self._label_map, self._folder = settings, label_map, folder
        self._reader = LabelledReader(settings, label_map=label_map)
        self._reader.reading.needs_cells = bool(settings.named_columns())
        self._split_by: str = "time" if settings.time_column else settings.split_by or "key"
        self._label_numbers: dict[str, int] = {}
        self._sample = RowSample()

    def run(self, source: LocalSource, test: LocalSource | None) -> tuple[RowSummary, Arrays, str | None]:
        settings, pieces, parts = self._settings, [], None
        with BackgroundCalls(2) as background:
            for batch in labelled_batches(self._reader, source, test):
                if settings.strip_mail and not batch.kind.has_text:
                    raise InputError(
                        f"{source.name} holds no texts, and --strip-mail is for those. Leave it out."
                    )
                if self._split_by == "key" and not settings.split_by:
                    self._split_by = batch.kind.default_split(batch.cells)
                pieces.append(self._index_of(batch))
                if self._folder:
                    parts = parts or PartWriter(self._folder, batch.kind, settings.strip_mail, background)
                    parts.add(batch.inputs)
            if parts:
                parts.flush()
            index = {name: joined([each.pop(name) for each in pieces]) for name in list(pieces[0])}
            test_name = f"The test file {test.name}" if test else f"The test part of {source.name}"
            summary = self._finish(index, parts.part_rows if parts else [], test_name)
        return summary, index, _problem(source.name, summary, index)

    def _index_of(self, batch: LabelledBatch) -> dict[str, Array]:
        numbers, settings = self._label_numbers, self._settings
        for label in sorted(distinct_labels(batch.labels)):
            numbers.setdefault(label, len(numbers))
        index = batch.kind.measure(batch.cells, batch.inputs)
        index["labels"] = numbered(batch.labels, numbers, bool(settings.multi_label))
        index["sides"] = np.full(len(batch.labels), TEST if batch.cells.is_test else TRAIN, np.uint8)
        if settings.id_column:
            index["ids"] = keys_of(map(fold, batch.ids))
        if settings.group_column:  # A row without a group is a group of its own.
            own = index.get("ids", index["keys"])
            index["groups"] = np.where(list(map(bool, batch.groups)), keys_of(map(fold, batch.groups)), own)
        if settings.time_column:
            index["times"] = np.array(batch.times, np.float64)
        if settings.weight_column:
            index["weights"] = np.array(batch.weights, np.float32)
        if batch.kind.has_text:
            self._sample.add(batch, index["keys"])
        if settings.strip_mail:  # These decide no row's side, so that the flag moves none.
            bodies = [fold(strip_mail(text)) for text in batch.kind.texts(batch.inputs).strings()]
            index["bodies"] = np.where(list(map(bool, bodies)), keys_of(bodies), index["keys"])
        return index

    def _finish(self, index: dict[str, Array], part_rows: list[int], test_name: str) -> RowSummary:
        """Split the rows, audit them, and write the index."""
        settings, columns, reading = self._settings, self._reader.columns, self._reader.reading
        assert columns
        has_own_test = bool((index["sides"] == TEST).any())
        named = (settings.id_column, settings.group_column, settings.time_column)
        rule = SplitRule(KEY_VERSION, self._split_by, has_own_test, *named)
        assign_sides(index, rule, columns.kind.may_be_log)
        is_log = columns.kind.may_be_log and rule.by != "key"
        labels, learned, spelling = self._renumber_labels(index)
        if has_own_test:
            _require_test_labels(index, labels, learned, test_name)
        is_live = index["sides"] != REPLACED
        live = index if is_live.all() else {name: array[is_live] for name, array in index.items()}
        counts = SideCounts(*(int(np.count_nonzero(live["sides"] == side)) for side in SIDES.values()))
        label_counts = dict(sorted(zip(labels, totals_of(live["labels"]).tolist(), strict=True)))
        with ThreadPoolExecutor(1) as beside:  # With millions of rows, each of these takes a while.
            digests = beside.submit(_digests, dict(live), labels, keeps_order=rule.by == "order")
            repeats = repeated_keys(live["keys"])
            findings = findings_of(live, repeats, labels, learned, spelling)
            if is_log:
                index["events"] = event_keys(index["keys"], repeats if live is index else None)
            if self._folder:
                save_arrays(f"{self._folder}/{INDEX}", index)
        warnings = reading.warnings + warnings_of(
            findings, label_counts, counts, columns.kind, is_log, bool(settings.multi_label)
        )
        if replaced := len(index["keys"]) - counts.total:
            warnings.append(f"{replaced:,} rows were replaced by a later row with the same id.")
        warnings += merger_warnings(spelling) + self._label_map.warnings(self._reader.cells.met)
        clean: Callable[[str], str] = strip_mail if settings.strip_mail else str
        if leak := leak_warning([(clean(text), label) for text, label in self._sample.rows()]):
            warnings.append(leak)
        fingerprint, content = digests.result()
        return RowSummary(
            part_rows=part_rows,
            labels=labels,
            learned_labels=learned,
            label_counts=label_counts,
            counts=counts,
            fingerprint=fingerprint,
            content_key=digest_of(content, settings.strip_mail, columns.kind.slots),
            columns=columns,
            split_rule=rule,
            newest_time=float(live["times"].max()) if settings.time_column else None,
            strip_mail=settings.strip_mail,
            files=reading.files,
            findings=findings,
            warnings=warnings,
            multi_label=bool(settings.multi_label),
            label_map=self._label_map.as_used(self._reader.cells.met),
        )

    def _renumber_labels(self, index: dict[str, Array]) -> tuple[list[str], int, dict[str, str]]:
        """Return the labels, how many of them are learned, and the name of each label as it was read."""
        as_read = list(self._label_numbers)
        learned_rows, live_rows = (
            totals_of(index["labels"][index["sides"] < side], len(as_read)).tolist()
            for side in (TEST, REPLACED)
        )
        # Of a label's spellings, the commonest among the learned rows wins.
        ranked = sorted(zip(learned_rows, live_rows, as_read, strict=True), reverse=True)
        spelling = chosen_spellings([label for _, rows, label in ranked if rows], self._label_map.given_names)
        learned = {spelling[label] for rows, _, label in ranked if rows}
        labels = sorted(learned) + sorted(set(spelling.values()) - learned)
        position = {label: number for number, label in enumerate(labels)}
        numbers = [position[spelling[label]] if label in spelling else NO_LABEL for label in as_read]
        index["labels"] = renumbered(index["labels"], numbers)
        return labels, len(learned), spelling


def _require_test_labels(index: Arrays, labels: list[str], learned: int, what: str) -> None:
    totals = totals_of(index["labels"][index["sides"] == TEST], len(labels)).tolist()
    tested = {label: rows for label, rows in zip(labels, totals, strict=True) if rows}
    advice = "Give the training rows alone, or give --test a file with labels."
    require_real_labels(tested, set(labels[:learned]), what, advice)
    if tested and learned and not any(totals[:learned]):
        raise InputError(
            f"{what} has labels such as {listed(list(tested))}, and the training rows have "
            f"{listed(labels[:learned])}. Check --label-column, or rename them with --label-map."
        )


def _problem(source: str, summary: RowSummary, index: Arrays) -> str | None:
    labels, counts, trained = (
        summary.labels,
        summary.counts,
        _present(index["labels"][index["sides"] == TRAIN]),
    )
    is_enough = counts.total >= FEWEST_ROWS and all(counts.by_side().values())
    if not labels:
        return f"No row of {source} has a label. Check --label-column."
    if len(labels) == 1 or (is_enough and len(trained) <= 1):
        return (
            f"{source} has only one label to learn, {labels[trained[0] if len(trained) else 0]!r}. A "
            "classifier needs two or more: add rows of another label, or check --label-column."
        )
    if not is_enough:
        return (
            f"{source} has too few rows: {counts.total:,} ({counts}). At least {FEWEST_ROWS} are needed, "
            "with some on each side; equal texts, and rows of one group, share a side. Add distinct rows."
        )
    if len(labels) > max(counts.total, sum(summary.label_counts.values())) / 2:
        return str(too_many_labels(source, f"{len(labels):,} labels in {counts.total:,} rows"))
    return None


def _present(labels: Array) -> Array:
    return np.flatnonzero(totals_of(labels))


def _digests(live: Arrays, labels: list[str], keeps_order: bool) -> tuple[str, str]:
    """Return the fingerprint, and a hash that also covers the sides, the weights and, if kept, the order."""
    by_name = renumbered(live["labels"], np.argsort(np.argsort(labels)))
    rows = mix(live["keys"], 0) + codes_of(by_name).astype(np.uint64)
    digest = hashlib.sha256(json.dumps(sorted(labels)).encode())
    digest.update(np.sort(rows).data)
    fingerprint = digest.hexdigest()
    rows += live["sides"].astype(np.uint64) << np.uint64(30)
    if "weights" in live:
        rows += live["weights"].view(np.uint32).astype(np.uint64) << np.uint64(32)
    digest.update((rows if keeps_order else np.sort(rows)).data)
    return fingerprint, digest.hexdigest()
