"""What the gate makes of a model that it has met before: when its verdict stands, and what a twin is."""

import json
from itertools import pairwise

from chunkwise.pipeline.data.formats.settings import FormSettings
from chunkwise.pipeline.gate.assessment import Assessment
from chunkwise.pipeline.gate.settings import GateSettings
from chunkwise.pipeline.gate.verdict import DATA_TOO_OLD, HELD, UNCHANGED, Verdict, absolute_checks, held
from chunkwise.pipeline.models.averaging.settings import TrainingSettings
from chunkwise.pipeline.registry import CHAMPION, PROMOTE, ROLLBACK, ChampionChange, Version, Versions
from chunkwise.pipeline.registry.version_files import Lineage, read_lineage, read_validation
from chunkwise.pipeline.search.settings import AUTO, NONE

History = list[ChampionChange]

# A version's settings hold what its run made of these, and not what the user gave.
_CHOSEN_BY_THE_RUN = {"model", "epochs", "char_ngrams", "image_size", "vectors", "effort", "encoder"}
_PLACES = {"source", "test", "sha256", *(each.name for each in FormSettings.declared())}


def registered(registry: Versions, name: str, training_key: str) -> Version | None:
    return next(iter(registry.versions(name, training_key=training_key)), None)


def verdict_tags(verdict: Verdict) -> dict[str, str]:
    """`outcome` must come last, because that tag marks the registration as finished."""
    return {"reason": verdict.reason, "checks": json.dumps(verdict.checks), "outcome": verdict.outcome}


def recorded_verdict(version: Version) -> Verdict:
    return Verdict(version.tags["outcome"], version.tags["reason"], json.loads(version.tags["checks"]))


def settings_tag(settings: GateSettings) -> str:
    values = vars(GateSettings.part_of(settings))
    return json.dumps({name: value for name, value in values.items() if name != "max_data_age"})


def is_beside_champion(registry: Versions, name: str, assessment: Assessment) -> bool:
    champion = registry.aliased(name)
    return (assessment.comparison and assessment.comparison.version) == (champion and champion.number)


def is_settled(registry: Versions, version: Version, history: History, settings: GateSettings) -> bool:
    """Tell whether the old verdict stands. A former champion's always does, so no rerun undoes a rollback.
    Others face the gate again if its settings have changed, or if only the age of the data held them, or if
    they were held beside another champion."""
    if _was_champion(version, history):
        return True
    if version.outcome is None or recorded_verdict(version).checks == [DATA_TOO_OLD]:
        return False
    if version.outcome == HELD:
        assessment = read_validation(registry, version, Assessment)
        if not is_beside_champion(registry, version.name, assessment):
            return False
    return bool(json.loads(version.tags.get("gate", "{}")) == json.loads(settings_tag(settings)))


def standing_verdict(
    version: Version, history: History, assessment: Assessment, settings: GateSettings, age: float | None
) -> Verdict:
    if version.outcome == HELD and not _was_champion(version, history):
        return recorded_verdict(version)
    if failed := absolute_checks(assessment, settings, age):
        return held(failed)
    standing = "the champion" if CHAMPION in version.aliases else "not the champion"
    return Verdict(
        UNCHANGED, f"This data and these settings are version {version.number}, which is {standing}."
    )


def _was_champion(version: Version, history: History) -> bool:
    return CHAMPION in version.aliases or any(entry.version == version.number for entry in history)


def rolled_back_twin(registry: Versions, name: str, history: History, lineage: Lineage) -> Version | None:
    """Return the rolled-back version that this model would bring back. An upgrade changes every key."""
    for version in _rolled_back(registry, name, history):
        theirs = read_lineage(registry, version)
        if _has_same_answers(lineage, theirs) or _has_same_request(lineage, theirs):
            return version
    return None


def _rolled_back(registry: Versions, name: str, history: History) -> list[Version]:
    """To promote an older version by hand is a rollback too."""
    numbers: set[int] = set()
    for before, after in pairwise(history):
        numbers.discard(after.version)
        if after.by == ROLLBACK or (after.by == PROMOTE and after.version < before.version):
            numbers.add(before.version)
    found = (registry.version(name, number) for number in sorted(numbers, reverse=True))
    return [version for version in found if version and "training_key" in version.tags]


def _has_same_answers(ours: Lineage, theirs: Lineage) -> bool:
    """Settings such as --target-precision change the answers, and not the weights."""
    names = [each.name for each in TrainingSettings.declared() if each.name in theirs.settings]
    are_alike = all(ours.settings[name] == theirs.settings[name] for name in names)
    return are_alike and (ours.weights_sha256, ours.row_labels) == (theirs.weights_sha256, theirs.row_labels)


def _has_same_request(ours: Lineage, theirs: Lineage) -> bool:
    """An upgrade may change the defaults and the weights, so only the rows and the user's settings count."""
    assert ours.given is not None
    if theirs.given is not None:
        return (ours.rows_digest, ours.given) == (theirs.rows_digest, theirs.given)
    # An older version tells less. If its rows had weights, nothing shows whether those were mended since.
    if (ours.fingerprint, ours.rows) != (theirs.fingerprint, theirs.rows) or ours.given.get("weight_column"):
        return False
    named = ours.given.items() - {("encoder", AUTO), ("encoder", NONE)}
    others = (ours.settings.keys() & theirs.settings.keys()) - _CHOSEN_BY_THE_RUN - _PLACES
    are_alike = all(ours.settings[name] == theirs.settings[name] for name in others)
    return are_alike and named <= theirs.settings.items()
