"""Writes and reads the files that a version stores beside its model."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

import safetensors.numpy

from chunkwise.pipeline.evaluation.comparison import Champion
from chunkwise.pipeline.evaluation.gate import Verdict
from chunkwise.pipeline.evaluation.known_rows import KnownRows
from chunkwise.pipeline.evaluation.lineage import Lineage
from chunkwise.pipeline.evaluation.validation import Validation
from chunkwise.pipeline.inputs.encoder import Embedder
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.predict.folder import load_files, tested_twin
from chunkwise.pipeline.records import read_versioned, to_versioned_json
from chunkwise.pipeline.registry.versions import FORMAT_VERSION, Registry, Version
from chunkwise.pipeline.store.array_files import serialized

LINEAGE, ROWS, VALIDATION, REPORT = "lineage.json", "rows.safetensors", "validation.json", "report.html"


def write_version_files(folder: Path, lineage: Lineage, rows: KnownRows, validation: Validation) -> None:
    (folder / LINEAGE).write_bytes(to_versioned_json(lineage, FORMAT_VERSION))
    (folder / VALIDATION).write_bytes(to_versioned_json(validation, FORMAT_VERSION))
    with (folder / ROWS).open("wb") as file:
        file.writelines(serialized(rows.arrays))


def replace_validation(registry: Registry, version: Version, validation: Validation) -> None:
    registry.add_file(version, VALIDATION, to_versioned_json(validation, FORMAT_VERSION))


def read_lineage(registry: Registry, version: Version) -> Lineage:
    return read_versioned(registry.fetch(version, LINEAGE), Lineage, FORMAT_VERSION)


def read_validation(registry: Registry, version: Version) -> Validation:
    return read_versioned(registry.fetch(version, VALIDATION, may_change=True), Validation, FORMAT_VERSION)


def read_known_rows(registry: Registry, version: Version) -> KnownRows:
    labels = read_lineage(registry, version).row_labels
    return KnownRows(safetensors.numpy.load_file(registry.fetch(version, ROWS)), labels)


def known_rows_of(models: Iterable[Classifier]) -> dict[str, KnownRows]:
    """The models must be registered ones. The result is keyed by NAME/VERSION."""
    registry = Registry()
    versions = [registry.find(f"{model.name}/{model.version}") for model in models]
    known = {str(version): (read_known_rows(registry, version), version.is_refit) for version in versions}
    return {name: rows.all_seen() if is_refit else rows for name, (rows, is_refit) in known.items()}


def load_tested(registry: Registry, version: Version, embedders: Mapping[str, Embedder]) -> Classifier:
    """Load the model that the gate goes by. That is the version's own, unless it has seen its test rows."""
    locate = registry.locator(version)
    return load_files(
        tested_twin(locate) if version.is_refit else locate, version.name, version.number, embedders
    )


def read_champion(registry: Registry, version: Version, embedders: Mapping[str, Embedder]) -> Champion:
    model, recall = (
        load_tested(registry, version, embedders),
        read_validation(registry, version).unseen_recall,
    )
    return Champion(version.number, model, read_known_rows(registry, version), recall)


def verdict_tags(verdict: Verdict) -> dict[str, str]:
    """`outcome` must come last, because that tag marks the registration as finished."""
    return {"reason": verdict.reason, "checks": json.dumps(verdict.checks), "outcome": verdict.outcome}


def recorded_verdict(version: Version) -> Verdict:
    return Verdict(version.tags["outcome"], version.tags["reason"], json.loads(version.tags["checks"]))
