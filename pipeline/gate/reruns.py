"""What the gate makes of a model that it has met before: when its verdict stands, and what a twin is."""

import json
from dataclasses import replace

from chunkwise.pipeline.core.errors import redact
from chunkwise.pipeline.data.formats.settings import FormSettings
from chunkwise.pipeline.gate.assessment import Assessment
from chunkwise.pipeline.gate.rivals import rejected_versions
from chunkwise.pipeline.gate.settings import GateSettings
from chunkwise.pipeline.gate.verdict import (
    DATA_TOO_OLD,
    MUST_PASS,
    FailedCheck,
    Verdict,
    absolute_checks,
    failed_checks,
    held,
)
from chunkwise.pipeline.models.averaging.settings import TrainingSettings
from chunkwise.pipeline.registry import CHAMPION, HELD, UNCHANGED, ChampionChange, Version, Versions
from chunkwise.pipeline.registry.version_files import Lineage, read_lineage, read_validation
from chunkwise.pipeline.search.settings import AUTO, NONE

History = list[ChampionChange]

# A version's settings hold what its run made of these, and not what the user gave.
_CHOSEN_BY_THE_RUN = {"model", "epochs", "char_ngrams", "image_size", "vectors", "effort", "encoder"}
_PLACES = {"source", "test", "sha256", "feedback", *(each.name for each in FormSettings.declared())}


def registered(registry: Versions, name: str, training_key: str) -> Version | None:
    return next(iter(registry.versions(name, training_key=training_key)), None)


def verdict_tags(verdict: Verdict) -> dict[str, str]:
    """`outcome` must come last, because that tag marks the registration as finished."""
    return {"reason": verdict.reason, "checks": json.dumps(verdict.checks), "outcome": verdict.outcome}


def recorded_verdict(version: Version) -> Verdict:
    return Verdict(version.tags["outcome"], version.tags["reason"], version.checks)


def recorded_findings(registry: Versions, version: Version) -> list[FailedCheck]:
    if version.outcome != HELD:
        return []
    tables = {} if version.is_untested else read_validation(registry, version, Assessment).tables
    return failed_checks(recorded_verdict(version), tables)


def settings_tag(settings: GateSettings) -> str:
    must_pass = settings.must_pass and redact(settings.must_pass)
    values = vars(GateSettings.part_of(settings)) | {"must_pass": must_pass}
    return json.dumps({name: value for name, value in values.items() if name != "max_data_age"})


def recorded_settings(version: Version) -> GateSettings:
    """Return those with which it last faced the gate, but for the limit on the data's age."""
    stored = json.loads(version.tags.get("gate", "{}"))
    known = {each.name for each in GateSettings.declared()}
    return GateSettings(**{name: value for name, value in stored.items() if name in known})


def is_beside_champion(registry: Versions, name: str, assessment: Assessment) -> bool:
    champion = registry.aliased(name)
    return (assessment.comparison and assessment.comparison.version) == (champion and champion.number)


def is_settled(registry: Versions, version: Version, history: History, settings: GateSettings) -> bool:
    """Tell whether the old verdict stands. A former champion's always does, so no rerun undoes a rollback.
    Others face the gate again if its settings have changed, or if they were held beside another champion, or
    by what may have changed since: the age of the data, or the rows that must pass."""
    if was_champion(version, history):
        return True
    if version.outcome is None or {DATA_TOO_OLD, MUST_PASS}.intersection(version.checks):
        return False
    if version.outcome == HELD:
        assessment = read_validation(registry, version, Assessment)
        if not is_beside_champion(registry, version.name, assessment):
            return False
    then = recorded_settings(version)
    if not settings.accept_data_change:  # An acceptance lasts without its flag.
        then = replace(then, accept_data_change=False)
    return settings_tag(then) == settings_tag(settings)


def standing_verdict(
    version: Version, history: History, assessment: Assessment, settings: GateSettings, age: float | None
) -> Verdict:
    if version.outcome == HELD and not was_champion(version, history):
        return recorded_verdict(version)
    if failed := absolute_checks(assessment, settings, age):
        return held(failed)
    return unchanged(version)


def unchanged(version: Version) -> Verdict:
    standing = "the champion" if CHAMPION in version.aliases else "not the champion"
    return Verdict(
        UNCHANGED, f"This data and these settings are version {version.number}, which is {standing}."
    )


def was_champion(version: Version, history: History) -> bool:
    return CHAMPION in version.aliases or any(entry.version == version.number for entry in history)


def rolled_back_twin(registry: Versions, name: str, lineage: Lineage) -> Version | None:
    """Return the rolled-back version that this model would bring back. An upgrade changes every key."""
    for version in rejected_versions(registry, name):
        theirs = read_lineage(registry, version)
        if _has_same_answers(lineage, theirs) or _has_same_request(lineage, theirs):
            return version
    return None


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
