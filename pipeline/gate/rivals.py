"""Finds the versions that a new model is judged beside, and what the gate knows of them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.gate.as_judged import as_judged
from chunkwise.pipeline.gate.assessment import Assessment, Recall
from chunkwise.pipeline.gate.checks import CALLER_CHECKS, ROLLED_BACK
from chunkwise.pipeline.kinds.encoder import Embedder
from chunkwise.pipeline.kinds.kind import InputKind
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.monitor.known_rows import KnownRows
from chunkwise.pipeline.monitor.profiles import SourceProfile
from chunkwise.pipeline.monitor.samples import Sample
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.predict.folder import load_files, tested_twin
from chunkwise.pipeline.registry import KEPT, Version, Versions
from chunkwise.pipeline.registry.history import decisions, history, rolled_back
from chunkwise.pipeline.registry.version_files import (
    Lineage,
    read_known_rows,
    read_lineage,
    read_reference,
    read_validation,
)
from chunkwise.pipeline.targets.predictions import Predictions

_PRIOR_ROWS = 2  # A label's recorded recall is drawn towards the overall one by this many rows.
_MOST_SUSPECT_CHAMPIONS = 7  # A change that has lasted longer is the new normal, and its undoing is held.


@dataclass(frozen=True)
class PastData:
    """What a version was made from, and how it did."""

    version: int
    rows: KnownRows
    profile: SourceProfile | None  # The first release stored none.
    lineage: Lineage
    record: Assessment  # of its own test rows


@dataclass(frozen=True)
class Contender:
    """What a comparison needs of a champion."""

    version: int
    rows: KnownRows
    lineage: Lineage
    record: Assessment | None  # One that started from the labels' names has none that applies.
    model: Classifier  # as the gate judges it
    held_out: Array  # the keys of the rows that it answers as if it had not learned them
    mapped_labels: list[str]  # those of its labels that today's map changes

    def predictions(self, kind: InputKind, inputs: Inputs) -> Predictions:
        """The inputs are of that kind, which may have more columns than the champion reads."""
        return self.model.predictions(kind.narrowed(inputs, self.model.kind.slots))


@dataclass(frozen=True)
class Champion(PastData, Contender):
    """A contender that has a record."""

    served: Callable[[], Classifier]  # It loads the model as its callers have it.
    reference: Sample | None  # its test rows as they were, if it was allowed to store texts

    def expected_recall(self, shares: Array, actual: float, rows: float) -> tuple[float, float]:
        """Return the recall that its record predicts where its labels have these shares. Also return the
        standard error between that and the `actual` recall on so many rows."""
        recall = self.record.unseen_recall
        overall = sum(each.right for each in recall.values()) / self.record.unseen_rows
        right, tested = np.array([recall.get(label, Recall(0, 0)) for label in self.model.labels]).T
        expected = float(shares @ ((right + _PRIOR_ROWS * overall) / (tested + _PRIOR_ROWS)))
        middle = (actual + expected) / 2
        variance = middle * (1 - middle) * (1 / rows + shares**2 @ (1 / (tested + 1)))
        return expected, math.sqrt(max(variance, 0))


class Trusted(NamedTuple):
    """The last champion before the data became suspect."""

    champion: Champion
    is_just_before: bool  # If not, champions have since been promoted as usual.


@dataclass(frozen=True)
class Rivals:
    champion: Champion
    last_sound: PastData | None  # the newest version that lost to it without being held
    accepted: frozenset[str]  # the checks that a person waived for versions that then lost to it
    harmed: frozenset[str]  # the labels and slices whose fall they have accepted
    rejected: list[PastData]  # the later versions that were rolled back, unless a person has relented
    trusted: Callable[[], Trusted | None]  # It loads a model, so it is called only if something is wrong.


def rivals_of(
    registry: Versions, champion: Version, judged: Version | None, embedders: Mapping[str, Embedder]
) -> Rivals:
    """`judged` is the new model's version, if it has one already."""
    name = champion.name

    def trusted() -> Trusted | None:
        line, is_direct = _line_to_trusted(registry, champion)
        return Trusted(_champion(registry, line[-1], embedders), is_direct) if line else None

    versions = registry.versions(name)
    sound = _sound_since(registry, champion, [each for each in versions if each != judged])
    relented = [each.number for each, assessment in sound if ROLLED_BACK in assessment.data_changes]
    return Rivals(
        _champion(registry, champion, embedders),
        _past_data(registry, sound[-1][0]) if sound else None,
        frozenset(check for _, assessment in sound for check in assessment.data_changes),
        frozenset(subject for _, assessment in sound for subject in assessment.harmed),
        rejected_since(registry, name, max([champion.number, *relented])),
        trusted,
    )


def rejected_since(registry: Versions, name: str, number: int) -> list[PastData]:
    later = (each for each in rejected_versions(registry, name) if each.number > number)
    return [_past_data(registry, each) for each in later if not each.is_untested]


def remembered_beside(registry: Versions, champion: Version) -> list[Version]:
    """Return the other versions that `rivals_of` needs while this one is champion."""
    if champion.is_untested:
        return []
    sound = _sound_since(registry, champion, registry.versions(champion.name))
    accepted = {check: version for version, assessment in sound for check in assessment.data_changes}
    return [*_line_to_trusted(registry, champion)[0], *accepted.values(), *(each[0] for each in sound[-1:])]


def rejected_versions(registry: Versions, name: str) -> list[Version]:
    """Return those that were rolled back and still exist, the newest first."""
    numbers = sorted(rolled_back(history(registry, name)), reverse=True)
    found = (registry.version(name, number) for number in numbers)
    return [version for version in found if version and "training_key" in version.tags]


def load_tested(registry: Versions, version: Version, embedders: Mapping[str, Embedder]) -> Classifier:
    """Load the model that the gate goes by. That is the version's own, unless it has seen its test rows."""
    locate = registry.locator(version)
    return load_files(
        tested_twin(locate) if version.is_refit else locate, version.name, version.number, embedders
    )


def load_served(registry: Versions, version: Version, embedders: Mapping[str, Embedder]) -> Classifier:
    return load_files(registry.locator(version), version.name, version.number, embedders)


def _past_data(registry: Versions, version: Version) -> PastData:
    lineage, record = read_lineage(registry, version), read_validation(registry, version, Assessment)
    profile = record.profile.converted() if record.profile else record.inputs
    return PastData(version.number, read_known_rows(registry, version), profile, lineage, record)


def _champion(registry: Versions, version: Version, embedders: Mapping[str, Embedder]) -> Champion:
    past, tested = _past_data(registry, version), load_tested(registry, version, embedders)
    model, held_out = as_judged(tested, past.lineage, past.rows, partial(registry.fetch, version))
    return Champion(
        **vars(past),
        model=model,
        held_out=held_out,
        mapped_labels=[],
        served=partial(load_served, registry, version, embedders),
        reference=read_reference(registry, version, past.lineage.row_labels),
    )


def _sound_since(
    registry: Versions, champion: Version, versions: list[Version]
) -> list[tuple[Version, Assessment]]:
    """Return the later versions whose data a person has accepted, or the gate has found sound."""
    name, sound = champion.name, []
    last_word = {each.version: each.action for each in decisions(registry, name)}
    ruled = {each.version for each in history(registry, name)}  # A later one has been rolled back.
    for each in versions:
        is_accepted = last_word.get(each.number) == "accepted"
        is_later = each.number > champion.number and each.number not in ruled
        if is_later and not each.is_untested and (is_accepted or each.outcome == KEPT):
            own = read_validation(registry, each, Assessment)
            is_beside_it = not own.comparison or own.comparison.version == champion.number
            if is_accepted or (is_beside_it and not own.doubt):
                sound.append((each, own))
    return sound


def _line_to_trusted(registry: Versions, champion: Version) -> tuple[list[Version], bool]:
    """Return the champions back to the last one before suspect data, or none if no data was suspect. Tell
    also whether today's champion was the one to bring that data in."""
    line: list[Version] = []
    version: Version | None = champion
    while version and len(line) < _MOST_SUSPECT_CHAMPIONS:
        if (assessment := read_validation(registry, version, Assessment)).mending:
            break
        line.append(version)
        nights = len(line)
        while earlier := _overridden_beside(registry, line[-1]):
            line.append(earlier)
        if len(line) > nights:
            return line, nights == 1
        version = _predecessor(registry, version, assessment)
    return [], False


def _predecessor(registry: Versions, version: Version, assessment: Assessment) -> Version | None:
    comparison = assessment.comparison
    is_earlier = comparison and comparison.version < version.number
    found = registry.version(version.name, comparison.version) if comparison and is_earlier else None
    return None if found and found.is_untested else found


def _overridden_beside(registry: Versions, version: Version) -> Version | None:
    """If this version's data was suspect, return the champion beside which it was so."""
    assessment = read_validation(registry, version, Assessment)
    is_suspect = assessment.data_changes.keys() - CALLER_CHECKS and not assessment.mending
    return _predecessor(registry, version, assessment) if is_suspect else None
