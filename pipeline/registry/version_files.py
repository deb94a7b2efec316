"""What a version stores beside its model, and reading it back."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import safetensors.numpy

from chunkwise.pipeline.evaluation.comparison import Champion
from chunkwise.pipeline.evaluation.gate import Verdict
from chunkwise.pipeline.evaluation.known_rows import KnownRows
from chunkwise.pipeline.evaluation.validation import Validation
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.records import as_json, read_versioned
from chunkwise.pipeline.registry.loading import load_version
from chunkwise.pipeline.registry.naming import find_version
from chunkwise.pipeline.registry.versions import FORMAT_VERSION, Registry, Version
from chunkwise.pipeline.store.array_files import save_arrays

LINEAGE, ROWS, VALIDATION, ROUNDS, REPORT = (
    "lineage.json",
    "rows.safetensors",
    "validation.json",
    "rounds.jsonl",
    "report.html",
)


def write_records(folder: Path, lineage: dict[str, Any], rows: KnownRows, validation: Validation) -> None:
    (folder / LINEAGE).write_bytes(versioned(lineage | {"row_labels": rows.labels}))
    (folder / VALIDATION).write_bytes(versioned(validation))
    save_arrays(str(folder / ROWS), rows.arrays)


def versioned(content: dict[str, Any]) -> bytes:
    return as_json({"format_version": FORMAT_VERSION, **content})


def read_lineage(registry: Registry, version: Version) -> dict[str, Any]:
    return read_versioned(registry.fetch(version, LINEAGE), dict, FORMAT_VERSION)


def read_validation(registry: Registry, version: Version) -> Validation:
    return read_versioned(registry.fetch(version, VALIDATION, may_change=True), dict, FORMAT_VERSION)


def read_known_rows(registry: Registry, version: Version) -> KnownRows:
    labels = read_lineage(registry, version)["row_labels"]
    return KnownRows(safetensors.numpy.load_file(registry.fetch(version, ROWS)), labels)


def known_rows_of(models: Iterable[Classifier]) -> dict[str, KnownRows]:
    """Of registered models, by NAME/VERSION."""
    registry = Registry()
    versions = [find_version(registry, f"{model.name}/{model.version}") for model in models]
    return {str(version): read_known_rows(registry, version) for version in versions}


def read_champion(registry: Registry, version: Version) -> Champion:
    recall = read_validation(registry, version)["unseen_recall"]
    return Champion(
        version.number, load_version(registry, version), read_known_rows(registry, version), recall
    )


def verdict_tags(verdict: Verdict) -> dict[str, str]:
    """`outcome` is last: once it is there, the registration is finished."""
    return {"reason": verdict.reason, "checks": json.dumps(verdict.checks), "outcome": verdict.outcome}


def recorded_verdict(version: Version) -> Verdict:
    return Verdict(version.tags["outcome"], version.tags["reason"], json.loads(version.tags["checks"]))
