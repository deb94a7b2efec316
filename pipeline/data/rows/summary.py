"""From the index of all rows to their sides, their final labels and what a person should know of them."""

import hashlib
import json
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from msgspec import structs

from chunkwise.pipeline.core.arrays import Array, Arrays, arrays_sha256
from chunkwise.pipeline.core.errors import InputError, listed
from chunkwise.pipeline.core.records import to_plain
from chunkwise.pipeline.data.rows.added_rows import add_rows, place_added_rows
from chunkwise.pipeline.data.rows.findings import findings_of, warnings_of
from chunkwise.pipeline.data.rows.indexing import Indexer
from chunkwise.pipeline.data.rows.label_cells import target_for
from chunkwise.pipeline.data.rows.label_list import LabelList
from chunkwise.pipeline.data.rows.label_map import LabelMap
from chunkwise.pipeline.data.rows.labelled import LabelledReader
from chunkwise.pipeline.data.rows.labels import (
    chosen_spellings,
    merger_warnings,
    plain_label,
    require_real_labels,
)
from chunkwise.pipeline.data.rows.leaks import leak_warning
from chunkwise.pipeline.data.rows.split import (
    KEY_VERSION,
    PILE,
    REPLACED,
    SOURCE,
    TEST,
    TRAIN,
    TRAINING_FEEDBACK,
    VALIDATION,
    SideCounts,
    SplitRule,
    assign_sides,
    event_keys,
    has_origin,
    hold_out_enough_or_none,
    is_feedback,
    mix,
)
from chunkwise.pipeline.data.rows.stored import INDEX, RowSummary
from chunkwise.pipeline.data.rows.tally import too_many_labels
from chunkwise.pipeline.kinds.text import strip_mail
from chunkwise.pipeline.store.array_files import save_arrays
from chunkwise.pipeline.store.outputs import digest_of
from chunkwise.pipeline.targets.known import AnyTarget
from chunkwise.pipeline.targets.label_arrays import NO_LABEL, codes_of, renumbered, totals_of
from chunkwise.pipeline.targets.label_path import find_nesting
from chunkwise.pipeline.targets.several_labels import SeveralLabels

FEWEST_ROWS = 20

_RARE_SHARE = 0.05


class Indexed(NamedTuple):
    summary: RowSummary
    arrays: Arrays  # the index
    problem: str | None  # why the rows cannot be trained on

    def trainable(self) -> RowSummary:
        if self.problem:
            raise InputError(self.problem)
        return self.summary


def summarize(
    indexer: Indexer,
    reader: LabelledReader,
    source: str,
    test: str | None,
    folder: str | None,
    finding: str | None,
) -> Indexed:
    """Split the rows, audit them, and write the index into the folder, if there is one.

    There is a `finding` if one row, and no flag, has shown that the rows have lists of labels.
    """
    settings, columns, reading = reader.settings, reader.columns, reader.reading
    add_rows(indexer, reader, folder)
    label_list = reader.given.listed
    index, label_map = indexer.take_index(), reader.cells.label_map
    assert columns
    has_own_test = bool((index["sides"] == TEST).any())
    named = (settings.id_column, settings.group_column, settings.time_column)
    rule = SplitRule(KEY_VERSION, indexer.split_by, has_own_test, *named)
    assign_sides(index, rule, columns.kind.may_be_log)
    is_log = columns.kind.may_be_log and rule.by != "key"
    of_added_rows = place_added_rows(index, rule, is_log) if "origins" in index else []
    if label_list:
        hold_out_enough_or_none(index, has_own_test, FEWEST_ROWS)
    labels, learned, spelling = _renumber_labels(index, list(indexer.label_numbers), label_map, label_list)
    label_list = {spelling[label]: description for label, description in label_list.items()}
    if has_own_test:
        _require_test_labels(
            index, labels, learned, f"The test file {test}" if test else f"The test part of {source}"
        )
    is_live = index["sides"] != REPLACED
    live = index if is_live.all() else {name: array[is_live] for name, array in index.items()}
    counts, feedback = SideCounts.of(live["sides"]), SideCounts.of(live["sides"][is_feedback(live)])
    is_in_pile = has_origin(index, PILE)
    label_counts = dict(sorted(zip(labels, totals_of(live["labels"], len(labels)).tolist(), strict=True)))
    findings = findings_of(live, labels, learned, spelling)
    if label_list:  # Such a label is learned from its name too.
        findings = structs.replace(findings, rare_labels=sorted(set(findings.rare_labels) - set(label_list)))
    if is_log:
        index["events"] = event_keys(index["keys"])
    if folder:
        save_arrays(f"{folder}/{INDEX}", index)
    target: AnyTarget = target_for(settings)
    remarks: list[str] = []
    if finding:
        numbers = {name: number for number, name in enumerate(labels)}
        places = [(numbers[spelling[name]], at) for name, at in reader.cells.columns if name in spelling]
        target, remarks = _target_of_lists(live, labels, places, finding)
    warnings = reader.notes.warnings() + reading.warnings
    warnings += warnings_of(findings, label_counts, counts, columns.kind, is_log, target)
    warnings += remarks + of_added_rows + _warnings_of_added(labels, label_list, counts, feedback)
    if replaced := int(np.count_nonzero(~is_live & has_origin(index, SOURCE))):
        warnings.append(f"{replaced:,} rows were replaced by a later row with the same id.")
    warnings += merger_warnings(spelling) + label_map.warnings(reader.cells.met)
    clean: Callable[[str], str] = strip_mail if settings.strip_mail else str
    if leak := leak_warning([(clean(text), label) for text, label in indexer.sample.rows()]):
        warnings.append(leak)
    fingerprint, content = _digests(live, labels, keeps_order=rule.by == "order")
    # The gate must see a new leak, even in a column that the model does not read.
    rarer = sorted({*columns.with_years, *(set(reader.notes.leaks) & set(reader.notes.left_out))})
    more = [label_list, arrays_sha256({"pile": np.sort(index["keys"][is_in_pile])})]
    rarer += [digest_of(*more)] if label_list or is_in_pile.any() else []
    summary = RowSummary(
        part_rows=[part.rows for part in indexer.parts],
        part_names=[part.name for part in indexer.parts],
        labels=labels,
        labels_as_read=labels,
        learned_labels=learned,
        label_counts=label_counts,
        counts=counts,
        fingerprint=fingerprint,
        content_key=digest_of(content, settings.strip_mail, columns.kind.slots, to_plain(target), *rarer),
        columns=columns,
        column_notes=reader.notes,
        split_rule=rule,
        newest_time=float(live["times"].max()) if settings.time_column and counts.total else None,
        strip_mail=settings.strip_mail,
        files=reading.files,
        findings=findings,
        warnings=warnings,
        target=target,
        label_map=label_map.as_used(reader.cells.met),
        slices=indexer.slices.names,
        label_list=label_list,
        pile_rows=int(is_in_pile.sum()),
        feedback=feedback,
        feedback_only_trains=bool(has_origin(live, TRAINING_FEEDBACK).any()),
    )
    return Indexed(summary, index, _problem(source, summary, index))


def _warnings_of_added(
    labels: list[str], label_list: LabelList, counts: SideCounts, feedback: SideCounts
) -> list[str]:
    warnings = []
    if label_list and (unlisted := [label for label in labels if label not in label_list]):
        warnings.append(f"The rows have labels that --labels lacks: {listed(unlisted)}.")
    if feedback.test:
        warnings.append(
            f"{feedback.test:,} of the {counts.test:,} test rows come from feedback. People correct the hard "
            "rows, so the test scores are too low. For true ones, give --test some labelled random rows."
        )
    return warnings


def _target_of_lists(
    live: Arrays, names: list[str], places: list[tuple[int, int]], finding: str
) -> tuple[AnyTarget, list[str]]:
    """Return the target, and what a person should know of that choice."""
    labels, is_test = live["labels"], live["sides"] == TEST
    if places and (nesting := find_nesting(labels[~is_test], labels[is_test], len(names), places)):
        outcome = (
            "Those are learned by that label"
            if nesting.target
            else "So the model gives several labels a row, and no paths"
        )
        warning = (
            f"The labels are nested, but for {nesting.strays:,} rows, where the label above "
            f"{listed([names[each] for each in nesting.straying])} is another or none. {outcome}. Correct "
            "them, or pass --multi-label to allow any combination."
        )
        return nesting.target or SeveralLabels(), [warning] if nesting.strays else []
    warning = (
        f"{finding}. Few rows are like that, but the model will give lists of labels. Correct those rows, or "
        "pass --multi-label to silence this."
    )
    return SeveralLabels(), [warning] if np.mean((labels >= 0).sum(axis=1) != 1) < _RARE_SHARE else []


def _renumber_labels(
    index: dict[str, Array], as_read: list[str], label_map: LabelMap, label_list: LabelList
) -> tuple[list[str], int, dict[str, str]]:
    """Return the labels, how many of them are learned, and the name of each label as it was read."""
    # A listed label needs no rows, and a row's label takes the spelling that the list has.
    by_plain_name = {plain_label(label): label for label in label_list}
    as_read = [*(by_plain_name.get(plain_label(label), label) for label in as_read), *label_list]
    is_listed = np.array([label in label_list for label in as_read], bool)
    learned_rows, live_rows = (
        (totals_of(index["labels"][index["sides"] < side], len(as_read)) + is_listed).tolist()
        for side in (TEST, REPLACED)
    )
    # Of a label's spellings, the commonest among the learned rows wins.
    ranked = sorted(zip(learned_rows, live_rows, as_read, strict=True), reverse=True)
    spelling = chosen_spellings([label for _, rows, label in ranked if rows], label_map.given_names)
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
    labels, counts = summary.labels, summary.counts
    trained = np.flatnonzero(totals_of(index["labels"][index["sides"] == TRAIN]))
    is_enough = counts.total >= FEWEST_ROWS and all(counts.by_side().values())
    if not labels:
        return f"No row of {source} has a label. Check --label-column, or list the labels with --labels."
    if summary.label_list:
        return _problem_with_list(source, summary)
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


def _problem_with_list(source: str, summary: RowSummary) -> str | None:
    if summary.starts_from_names and summary.pile_rows < FEWEST_ROWS:
        return (
            f"{source} has too few rows: {summary.counts.total:,} with a label, and {summary.pile_rows:,} "
            f"without one to learn from. At least {FEWEST_ROWS} distinct ones of either kind are needed."
        )
    unlisted = len(summary.labels) - len(summary.label_list)
    if unlisted > max(summary.counts.total / 2, FEWEST_ROWS):
        return str(too_many_labels(source, f"{unlisted:,} labels that --labels lacks"))
    return None


def _digests(live: Arrays, labels: list[str], keeps_order: bool) -> tuple[str, str]:
    """Return the fingerprint, and a hash that also covers the sides, weights, times, slices and order."""
    by_name = renumbered(live["labels"], np.argsort(np.argsort(labels)))
    rows = mix(live["keys"], 0) + codes_of(by_name).astype(np.uint64)
    digest = hashlib.sha256(json.dumps(sorted(labels)).encode())
    digest.update(np.sort(rows).data)
    fingerprint = digest.hexdigest()
    rows += live["sides"].astype(np.uint64) << np.uint64(30)
    if "weights" in live:
        rows += live["weights"].view(np.uint32).astype(np.uint64) << np.uint64(32)
    if "times" in live:  # They decide which validation rows a threshold is chosen on.
        rows += mix(live["times"].view(np.uint64), 0) * (live["sides"] == VALIDATION)
    if "origins" in live:
        rows += live["origins"].astype(np.uint64) << np.uint64(26)
    if "slices" in live:  # The gate goes by them.
        rows += mix(live["slices"] + live["keys"], 1)
    digest.update((rows if keeps_order else np.sort(rows)).data)
    return fingerprint, digest.hexdigest()
