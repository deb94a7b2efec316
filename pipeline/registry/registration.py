"""Registers a trained model and carries out the gate's verdict. It is safe to repeat from any point."""

import json
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

from msgspec import structs

from chunkwise.pipeline.cluster.executor import Executor, InProcess
from chunkwise.pipeline.core.environment import temporary_folder
from chunkwise.pipeline.core.errors import InputError, TransientError
from chunkwise.pipeline.core.records import to_json
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.features.encoders.embeddings import Embeddings
from chunkwise.pipeline.gate import verdict as gate
from chunkwise.pipeline.gate.assessment import Validation, validate
from chunkwise.pipeline.gate.checks.reference import reference_of
from chunkwise.pipeline.gate.lineage import Lineage
from chunkwise.pipeline.gate.settings import GateSettings, ValidationSettings
from chunkwise.pipeline.gate.testing import (
    ModelLoader,
    embedders_of,
    load_candidate,
    load_on_worker,
    submit_examination,
)
from chunkwise.pipeline.gate.verdict import Verdict
from chunkwise.pipeline.kinds.encoder import Embedder
from chunkwise.pipeline.monitor.known_rows import KnownRows
from chunkwise.pipeline.predict import DESCRIPTION, WEIGHTS
from chunkwise.pipeline.predict.folder import load_files, tested_twin
from chunkwise.pipeline.predict.work_folder import in_work_folder
from chunkwise.pipeline.registry import champions, connection
from chunkwise.pipeline.registry.drift_files import write_baseline
from chunkwise.pipeline.registry.encoder_files import store_encoder
from chunkwise.pipeline.registry.examples import write_examples
from chunkwise.pipeline.registry.export.mlflow_flavour import add_mlflow_flavour
from chunkwise.pipeline.registry.pruning import remove_unfinished_runs, remove_versions
from chunkwise.pipeline.registry.rivals import rivals_of
from chunkwise.pipeline.registry.version_files import (
    REPORT,
    load_tested,
    read_lineage,
    read_validation,
    recorded_verdict,
    replace_validation,
    verdict_tags,
    write_reference,
    write_version_files,
)
from chunkwise.pipeline.registry.versions import (
    CHAMPION,
    MODEL_FOLDER,
    Registry,
    Version,
)
from chunkwise.pipeline.search.planner import Precedent
from chunkwise.pipeline.store import files


@dataclass(frozen=True)
class Candidate:
    """A trained model: in the work folder, or registered already under the same training key."""

    name: str
    training_key: str
    rows: Rows
    lineage: Lineage
    folder: str | None  # None if registered
    source_modified: float | None
    embeddings: tuple[Embeddings, ...]
    warnings: list[str]  # of this run, beyond those of its rows

    def embedders(self) -> dict[str, Embedder]:
        return embedders_of(self.embeddings)


def stores_rows(settings: ValidationSettings) -> bool:
    """Other people can read a registry that is not the embedded one, so it gets rows only on request."""
    return connection.is_embedded() if settings.report_examples is None else settings.report_examples


def registered(registry: Registry, name: str, training_key: str) -> Version | None:
    return next(iter(registry.versions(name, training_key=training_key)), None)


def precedent_of(registry: Registry, name: str) -> Precedent | None:
    """Return None if there is no champion."""
    if not (champion := registry.aliased(name)):
        return None
    lineage = read_lineage(registry, champion)
    used = [encoder for each in lineage.candidates if each.chosen for encoder in each.encoders]
    side = lineage.settings.get("image_size")
    return Precedent(lineage.row_labels, used, side if isinstance(side, int) else None)


def judge(
    registry: Registry, candidate: Candidate, settings: ValidationSettings, workers: Executor | None = None
) -> Validation:
    """Score the candidate beside today's champion, unless an earlier verdict on it still stands."""
    version = registered(registry, candidate.name, candidate.training_key)
    if version and _is_settled(registry, version, settings):
        return read_validation(registry, version)
    rows, embedders, is_refit = candidate.rows, candidate.embedders(), bool(candidate.lineage.refit)
    load: ModelLoader
    if candidate.folder:
        load = partial(load_candidate, candidate.folder, is_refit, embedders)
    else:
        assert version
        load = partial(load_tested, registry, version, embedders)
    load_in_task: ModelLoader
    if workers and candidate.folder and len(rows.part_rows) > 1:  # The workers lack the registry.
        load_in_task = partial(load_on_worker, candidate.folder, is_refit, candidate.embeddings)
    else:
        workers, load = InProcess(), cache(load)
        load_in_task = load
    may_quote = stores_rows(settings)
    examination = submit_examination(load_in_task, rows, may_quote, workers)
    model, rivals = load(), rivals_of(registry, candidate.name, version, embedders)
    [examined] = workers.gather([examination])
    return validate(model, rows, examined, settings, rivals, candidate.lineage, may_quote)


def register(
    registry: Registry,
    candidate: Candidate,
    validation: Validation,
    settings: ValidationSettings,
    run_id: str,
    render_report: Callable[[Version, Verdict, Validation], bytes],
) -> tuple[Version, Verdict, Validation]:
    """The caller holds the promotion lock."""
    name = candidate.name
    version = registered(registry, name, candidate.training_key)
    age = _data_age(registry, candidate) if settings.max_data_age else None
    if version and _is_settled(registry, version, settings):
        validation = read_validation(registry, version)
        if version.outcome is None:  # An attempt moved the alias, and died before it tagged the outcome.
            if CHAMPION in version.aliases:
                champions.make_champion(registry, version, champions.GATE)
            verdict = Verdict(gate.PROMOTED, version.tags.get("reason", "It was made champion."))
            registry.tag(version, {"judged_by": run_id, **verdict_tags(verdict)})
            return version, verdict, validation
        return version, _standing_verdict(registry, version, validation, settings, age, run_id), validation

    if not _is_beside_champion(registry, name, validation):
        validation = judge(registry, candidate, settings)  # Another run has promoted since we looked.
    verdict = gate.decide(validation, settings, age)
    if version:
        replace_validation(registry, version, validation)
    version = version or _add_version(registry, candidate, validation, run_id, stores_rows(settings))
    registry.add_file(version, REPORT, render_report(version, verdict, validation))
    registry.tag(version, {"reason": verdict.reason, "judged_by": run_id})
    if verdict.outcome == gate.PROMOTED:
        _promote(registry, version, is_replaceable=bool(candidate.folder))
    registry.tag(version, verdict_tags(verdict) | {"gate": _gate_settings(settings)})
    return version, verdict, validation


def _promote(registry: Registry, version: Version, is_replaceable: bool) -> None:
    try:
        champions.make_champion(registry, version, champions.GATE)
    except InputError as error:
        if not is_replaceable:
            raise
        remove_versions(registry, version.name, [version])  # Otherwise every rerun would meet it again.
        raise TransientError(f"{version} did not load from the registry, and was removed. {error}") from error


def _gate_settings(settings: ValidationSettings) -> str:
    values = vars(GateSettings.part_of(settings))
    return json.dumps({name: value for name, value in values.items() if name != "max_data_age"})


def _is_beside_champion(registry: Registry, name: str, validation: Validation) -> bool:
    champion = registry.aliased(name)
    return (validation.comparison and validation.comparison.version) == (champion and champion.number)


def _was_champion(registry: Registry, version: Version) -> bool:
    entries = champions.history(registry, version.name)
    return CHAMPION in version.aliases or any(entry.version == version.number for entry in entries)


def _is_settled(registry: Registry, version: Version, settings: ValidationSettings) -> bool:
    """Tell whether the old verdict stands. A former champion's always does, so no rerun undoes a rollback.
    Others face the gate again if its settings have changed, or if only the age of the data held them, or if
    they were held beside another champion."""
    if _was_champion(registry, version):
        return True
    if version.outcome is None or recorded_verdict(version).checks == [gate.DATA_TOO_OLD]:
        return False
    if version.outcome == gate.HELD and not _is_beside_champion(
        registry, version.name, read_validation(registry, version)
    ):
        return False
    return bool(json.loads(version.tags.get("gate", "{}")) == json.loads(_gate_settings(settings)))


def _standing_verdict(
    registry: Registry,
    version: Version,
    validation: Validation,
    settings: ValidationSettings,
    age: float | None,
    run_id: str,
) -> Verdict:
    recorded = recorded_verdict(version)
    is_our_own = version.tags.get("judged_by") == run_id  # If so, this is a retry whose answer was lost.
    if is_our_own or (recorded.outcome == gate.HELD and not _was_champion(registry, version)):
        return recorded
    if failed := gate.absolute_checks(validation, settings, age):
        return gate.held(failed)
    standing = "the champion" if CHAMPION in version.aliases else "not the champion"
    return Verdict(
        gate.UNCHANGED, f"This data and these settings are version {version.number}, which is {standing}."
    )


def _data_age(registry: Registry, candidate: Candidate) -> float | None:
    """Return the age in seconds of the newest row, or else of the source. A source that is rewritten with
    the same rows counts as no newer than the first version made from them."""
    if candidate.rows.newest_time is not None:
        return time.time() - candidate.rows.newest_time
    same_rows = registry.versions(candidate.name, fingerprint=candidate.rows.fingerprint)
    moments = [
        moment for moment in (candidate.source_modified, *(each.created for each in same_rows)) if moment
    ]
    return time.time() - min(moments) if moments else None


def _add_version(
    registry: Registry, candidate: Candidate, validation: Validation, run_id: str, stores_texts: bool
) -> Version:
    remove_unfinished_runs(registry, candidate.name)
    lineage = structs.replace(candidate.lineage, prefect_flow_run_id=run_id)
    metrics = {
        f"test_{name}": value for name, value in validation.test.by_name().items() if value is not None
    }
    metrics["baseline_accuracy"] = validation.baseline.accuracy
    metrics |= {f"{side}_rows": count for side, count in lineage.rows.by_side().items()}
    tags = {
        "fingerprint": lineage.fingerprint,
        "weights_sha256": lineage.weights_sha256,
        "prefect_flow_run_id": run_id,
        "training_key": candidate.training_key,
        "test": to_json(validation.test).decode(),
    }
    if lineage.refit:
        tags["refit"] = "true"
    assert candidate.folder
    locate = in_work_folder(candidate.folder)
    with temporary_folder() as scratch:
        model = scratch / MODEL_FOLDER
        model.mkdir()
        for name in files.listing(candidate.folder):
            if name.endswith(".onnx"):
                store_encoder(registry, locate(name), name)
            else:
                shutil.copyfile(locate(name), (model if name in (DESCRIPTION, WEIGHTS) else scratch) / name)
        known = KnownRows.of(candidate.rows)
        write_version_files(scratch, lineage, known, validation)
        embedders = candidate.embedders()
        loaded, rows = load_files(locate, embedders=embedders), candidate.rows
        add_mlflow_flavour(model, loaded, declares_inputs=connection.is_unity_catalog())
        twin = load_files(tested_twin(locate), embedders=embedders) if lineage.refit else None
        encoders = loaded.description.encoders
        is_tuned = bool(encoders) and encoders[0].digest not in embedders
        tags |= write_baseline(scratch, loaded, twin, rows, known, validation.profile, is_tuned)
        if stores_texts:
            tags |= write_reference(scratch, reference_of(rows, known), rows)
        if stores_texts and encoders:
            tags |= write_examples(scratch, loaded, rows, bool(twin), not is_tuned)
        return registry.add_version(candidate.name, scratch, tags, lineage.settings, metrics)
