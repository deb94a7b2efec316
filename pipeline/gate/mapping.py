"""Earlier versions as if they had been made under today's `--label-map`, so that the gate compares fairly."""

from collections import Counter
from dataclasses import replace
from typing import TypeVar

import numpy as np
from msgspec import structs

from chunkwise.pipeline.core.arrays import Array, as_table
from chunkwise.pipeline.data.rows.label_map import LabelMap
from chunkwise.pipeline.data.rows.labels import by_caseless, caseless
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.gate.assessment import Assessment, Recall
from chunkwise.pipeline.gate.rivals import Champion, PastData, Rivals, Trusted
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.monitor.known_rows import KnownRows
from chunkwise.pipeline.monitor.samples import Sample
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.targets.label_arrays import NO_LABEL, renumbered
from chunkwise.pipeline.targets.predictions import Predictions

P = TypeVar("P", bound=PastData)


class MappedClassifier(Classifier):
    """Merged labels pool their probability. A dropped label is never the answer."""

    def __init__(self, model: Classifier, label_map: LabelMap) -> None:
        vars(self).update(vars(model))
        self._model = model
        self.labels, self._numbers = _merged(model.labels, label_map)
        if (scope := model.description.scope) and scope.other_label:
            scope = structs.replace(scope, other_label=label_map(scope.other_label) or None)
            self.description = structs.replace(model.description, scope=scope)

    def predictions(self, inputs: Inputs) -> Predictions:
        found = self._model.predictions(inputs)

        def pooled(logs: Array) -> Predictions:
            return self.target.pooled(logs, found.answers, self._numbers)

        return pooled(found.logs)._replace(
            vectors=found.vectors,
            scope_scores=found.scope_scores,
            is_out_of_scope=found.is_out_of_scope,
            unweighted=None if found.unweighted is None else pooled(found.unweighted).logs,
        )


def map_for(champion: Champion, rows: Rows) -> LabelMap:
    """A champion may have learned several spellings of a label. If it lacks today's, callers would get
    a new name, so that is left for the gate to find."""
    label_map, todays = LabelMap(rows.label_map), set(rows.labels)
    shared = by_caseless(label for label in champion.rows.labels if label in todays)
    gone = (label for label in champion.rows.labels if label not in todays and label_map(label) == label)
    merged = {label: shared[caseless(label)] for label in gone if caseless(label) in shared}
    return LabelMap(merged | rows.label_map)


def mapped_rivals(rivals: Rivals, label_map: LabelMap) -> Rivals:
    def trusted() -> Trusted | None:
        found = rivals.trusted()
        return found and found._replace(champion=_mapped_champion(found.champion, label_map))

    if last_sound := rivals.last_sound:
        last_sound = _mapped_data(last_sound, label_map.since(LabelMap(last_sound.lineage.label_map)))
    champion = _mapped_champion(rivals.champion, label_map)
    return replace(rivals, champion=champion, last_sound=last_sound, trusted=trusted)


def mapped_model(model: Classifier, label_map: LabelMap) -> Classifier:
    is_changed = any(label_map(label) != label for label in model.labels)
    return MappedClassifier(model, label_map) if is_changed and any(map(label_map, model.labels)) else model


def _mapped_champion(champion: Champion, todays: LabelMap) -> Champion:
    label_map = todays.since(LabelMap(champion.lineage.label_map))
    if all(label_map(label) == label for label in champion.rows.labels):
        return champion
    reference, refit = champion.reference, champion.lineage.refit
    refit = refit and structs.replace(refit, added_labels=_merged(refit.added_labels, label_map)[0])
    if reference:
        lists = [set(filter(None, map(label_map, own))) for own in reference.all_labels]
        is_kept = np.array(
            [bool(new or not old) for new, old in zip(lists, reference.all_labels, strict=True)]
        )
        reference = Sample.of(reference.numbers, reference.inputs, lists, reference.weights).take(is_kept)
    return replace(
        _mapped_data(champion, label_map),
        model=mapped_model(champion.model, label_map),
        served=lambda: mapped_model(champion.served(), label_map),
        record=_mapped_record(champion.record, label_map),
        reference=reference,
        lineage=structs.replace(champion.lineage, refit=refit),
        mapped_labels=[label for label in champion.model.labels if label_map(label) != label],
    )


def _merged(labels: list[str], label_map: LabelMap) -> tuple[list[str], Array]:
    """Return the new labels, and the position of each old one among them."""
    new = {label: at for at, label in enumerate(sorted(set(filter(None, map(label_map, labels)))))}
    return list(new), np.array([new.get(label_map(label), NO_LABEL) for label in labels])


def _mapped_data(past: P, label_map: LabelMap) -> P:
    labels, numbers = _merged(past.rows.labels, label_map)
    old, profile = past.rows.arrays["labels"], past.profile
    new = renumbered(old, numbers)
    is_kept = (as_table(new)[:, 0] != NO_LABEL) | (as_table(old)[:, 0] == NO_LABEL)
    if profile:
        shares = Counter[str]()
        for label, share in profile.label_shares.items():
            shares[label_map(label)] += share  # type: ignore[assignment]
        profile = structs.replace(profile, label_shares=dict(shares))
    return replace(
        past, rows=KnownRows({**past.rows.arrays, "labels": new}, labels).take(is_kept), profile=profile
    )


def _mapped_record(record: Assessment, label_map: LabelMap) -> Assessment:
    """To mistake a label for one that it is now merged with is no longer a mistake. A row that it
    gave a dropped label now gets another answer, so the record says nothing of that row."""
    recall: dict[str, Recall] = {}
    for label, (right, rows) in record.unseen_recall.items():
        if new := label_map(label):
            said = record.confusion.get(label, {})
            mistakes = {other: count for other, count in said.items() if other != label}
            mended = sum(count for other, count in mistakes.items() if label_map(other) == new)
            unknown = sum(count for other, count in mistakes.items() if not label_map(other))
            scale = (rows - right) / max(sum(mistakes.values()), 1)
            right, rows = right + round(mended * scale), rows - int(unknown * scale)
            before = recall.get(new, Recall(0, 0))
            recall[new] = Recall(before.right + right, before.rows + rows)
    return structs.replace(record, unseen_recall={label: each for label, each in recall.items() if each.rows})
