"""Registering a trained model and carrying out the gate's verdict. Safe to repeat from any point."""

import json
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from chunkwise.pipeline.environment import temporary_folder
from chunkwise.pipeline.evaluation import gate
from chunkwise.pipeline.evaluation.gate import Verdict
from chunkwise.pipeline.evaluation.known_rows import KnownRows
from chunkwise.pipeline.evaluation.validation import Validation, validate
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.predict.folder import DESCRIPTION, WEIGHTS, add_mlflow_flavour, load_files
from chunkwise.pipeline.registry import champions
from chunkwise.pipeline.registry import version_files as records
from chunkwise.pipeline.registry.loading import load_version
from chunkwise.pipeline.registry.versions import CHAMPION, MODEL_FOLDER, Registry, Version
from chunkwise.pipeline.rows.stored import Rows
from chunkwise.pipeline.setting_fields import GATE
from chunkwise.pipeline.settings import Settings
from chunkwise.pipeline.store import files

AUTO_VECTORS_NOTE = "auto_vectors"


@dataclass(frozen=True)
class Candidate:
    """A trained model: in the work folder, or registered already under the same training key."""

    name: str
    training_key: str
    rows: Rows
    lineage: dict[str, Any]
    folder: str | None  # None if registered
    source_modified: float | None = None


def registered(registry: Registry, name: str, training_key: str) -> Version | None:
    return next(iter(registry.versions(name, training_key=training_key)), None)


def judge(registry: Registry, candidate: Candidate, settings: Settings) -> Validation:
    """Score the candidate beside today's champion, unless an earlier verdict on it still stands."""
    version = registered(registry, candidate.name, candidate.training_key)
    if version and _is_settled(registry, version, settings):
        return records.read_validation(registry, version)
    champion, last_sound = registry.aliased(candidate.name), None
    if champion:
        later = [each for each in registry.versions(candidate.name) if each.number > champion.number]
        if sound := [
            each for each in later if each.outcome in (gate.PROMOTED, gate.KEPT) and each != version
        ]:
            last_sound = (sound[-1].number, records.read_known_rows(registry, sound[-1]))
    rival = records.read_champion(registry, champion) if champion else None
    return validate(_model(registry, candidate, version), candidate.rows, settings, rival, last_sound)


def register(
    registry: Registry,
    candidate: Candidate,
    validation: Validation,
    settings: Settings,
    run_id: str,
    render_report: Callable[[Version, Verdict, Validation], bytes],
) -> tuple[Version, Verdict, Validation]:
    """The caller holds the promotion lock."""
    name = candidate.name
    version = registered(registry, name, candidate.training_key)
    age = _data_age(registry, candidate) if settings.max_data_age else None
    if version and _is_settled(registry, version, settings):
        validation = records.read_validation(registry, version)
        if version.outcome is None:  # an attempt died between moving the alias and saying so
            if CHAMPION in version.aliases:
                champions.crown(registry, version, champions.GATE)
            verdict = Verdict(gate.PROMOTED, version.tags.get("reason", "It was made champion."))
            registry.tag(version, {"judged_by": run_id, **records.verdict_tags(verdict)})
            return version, verdict, validation
        return version, _standing_verdict(registry, version, validation, settings, age, run_id), validation

    champion = registry.aliased(name)
    if (validation["comparison"] or {}).get("version") != (champion.number if champion else None):
        validation = judge(registry, candidate, settings)  # another run has promoted since we looked
    verdict = gate.decide(validation, settings, age)
    if version:
        registry.add_file(version, records.VALIDATION, records.versioned(validation))
    version = version or _add_version(registry, candidate, validation, run_id)
    if settings.vectors == "auto" and AUTO_VECTORS_NOTE not in registry.notes(name):
        registry.note(name, AUTO_VECTORS_NOTE, candidate.lineage["settings"]["vectors"])
    registry.add_file(version, records.REPORT, render_report(version, verdict, validation))
    registry.tag(version, {"reason": verdict.reason, "judged_by": run_id})
    if verdict.outcome == gate.PROMOTED:
        champions.crown(registry, version, champions.GATE)
    registry.tag(version, records.verdict_tags(verdict) | {"gate": _gate_settings(settings)})
    return version, verdict, validation


def _gate_settings(settings: Settings) -> str:
    return json.dumps({name: value for name, value in settings.group(GATE).items() if name != "max_data_age"})


def _was_champion(registry: Registry, version: Version) -> bool:
    entries = champions.history(registry, version.name)
    return CHAMPION in version.aliases or any(entry["version"] == version.number for entry in entries)


def _is_settled(registry: Registry, version: Version, settings: Settings) -> bool:
    """A former champion never faces the gate again, so no rerun undoes a rollback. Others do only when
    the gate's settings have changed, or when all that held them was the age of the data."""
    if _was_champion(registry, version):
        return True
    if version.outcome is None or records.recorded_verdict(version).checks == [gate.DATA_TOO_OLD]:
        return False
    return bool(json.loads(version.tags.get("gate", "{}")) == json.loads(_gate_settings(settings)))


def _standing_verdict(
    registry: Registry,
    version: Version,
    validation: Validation,
    settings: Settings,
    age: float | None,
    run_id: str,
) -> Verdict:
    recorded = records.recorded_verdict(version)
    is_our_own = version.tags.get("judged_by") == run_id  # this is a retry, whose first answer was lost
    if is_our_own or (recorded.outcome == gate.HELD and not _was_champion(registry, version)):
        return recorded
    if failed := gate.absolute_checks(validation, settings, age):
        return gate.held(failed)
    standing = "the champion" if CHAMPION in version.aliases else "not the champion"
    return Verdict(
        gate.UNCHANGED, f"This data and these settings are version {version.number}, which is {standing}."
    )


def _data_age(registry: Registry, candidate: Candidate) -> float | None:
    """By the newest row's time. Without one, an export that is rewritten with the same rows is as old as
    the first version made from them."""
    if candidate.rows.newest_time is not None:
        return time.time() - candidate.rows.newest_time
    same_rows = registry.versions(candidate.name, fingerprint=candidate.rows.fingerprint)
    moments = [
        moment for moment in (candidate.source_modified, *(each.created for each in same_rows)) if moment
    ]
    return time.time() - min(moments) if moments else None


def _model(registry: Registry, candidate: Candidate, version: Version | None) -> Classifier:
    if candidate.folder is None and version:
        return load_version(registry, version)
    description, weights = (files.local_path(f"{candidate.folder}/{name}") for name in (DESCRIPTION, WEIGHTS))
    return load_files(description, weights)


def _add_version(registry: Registry, candidate: Candidate, validation: Validation, run_id: str) -> Version:
    lineage: dict[str, Any] = candidate.lineage | {"prefect_flow_run_id": run_id}
    metrics = {f"test_{name}": value for name, value in validation["test"].items() if value is not None}
    metrics["baseline_accuracy"] = validation["baseline"]["accuracy"]
    metrics |= {f"{side}_rows": count for side, count in lineage["rows"].items()}
    tags = {key: lineage[key] for key in ("fingerprint", "weights_sha256", "prefect_flow_run_id")}
    tags |= {"training_key": candidate.training_key, "test": json.dumps(validation["test"])}
    with temporary_folder() as scratch:
        model = scratch / MODEL_FOLDER
        model.mkdir()
        for name, folder in ((DESCRIPTION, model), (WEIGHTS, model), (records.ROUNDS, scratch)):
            shutil.copyfile(files.local_path(f"{candidate.folder}/{name}"), folder / name)
        add_mlflow_flavour(model)
        records.write_records(scratch, lineage, KnownRows.of(candidate.rows), validation)
        return registry.add_version(candidate.name, scratch, tags, lineage["settings"], metrics)
