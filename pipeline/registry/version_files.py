"""Writes and reads the files that a version stores beside its model."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import safetensors.numpy

from chunkwise.pipeline.core.arrays import Arrays
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.core.records import read_versioned, require_known, to_versioned_json
from chunkwise.pipeline.data.rows.label_map import LabelMap
from chunkwise.pipeline.data.rows.leaks import LEAK_WARNING
from chunkwise.pipeline.data.rows.split import KEY_VERSION
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.gate.assessment import Validation
from chunkwise.pipeline.gate.champion import Champion, PastData
from chunkwise.pipeline.gate.class_weights import as_judged
from chunkwise.pipeline.gate.lineage import Lineage
from chunkwise.pipeline.gate.verdict import Verdict
from chunkwise.pipeline.kinds.encoder import Embedder
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.monitor.known_rows import KnownRows
from chunkwise.pipeline.monitor.samples import Sample
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.predict.folder import load_files, tested_twin
from chunkwise.pipeline.registry.versions import FORMAT_VERSION, Registry, Version
from chunkwise.pipeline.store.array_files import serialized
from chunkwise.pipeline.targets.label_arrays import names_of

LINEAGE, ROWS, VALIDATION, REPORT = "lineage.json", "rows.safetensors", "validation.json", "report.html"
REFERENCE, HAS_REFERENCE = "reference.safetensors", "reference_rows"  # the file, and the tag that promises it


def write_version_files(folder: Path, lineage: Lineage, rows: KnownRows, validation: Validation) -> None:
    (folder / LINEAGE).write_bytes(to_versioned_json(lineage, FORMAT_VERSION))
    (folder / VALIDATION).write_bytes(to_versioned_json(validation, FORMAT_VERSION))
    write_arrays(folder / ROWS, rows.arrays)


def write_reference(folder: Path, sample: Sample, rows: Rows) -> dict[str, str]:
    """Return the tag that the version needs."""
    numbers = rows.target.shaped(sample.numbered(rows.labels))
    write_arrays(folder / REFERENCE, {**vars(sample.inputs), "labels": numbers, "weights": sample.weights})
    return {HAS_REFERENCE: str(len(sample))}


def write_arrays(path: Path, arrays: Arrays) -> None:
    with path.open("wb") as file:
        file.writelines(serialized(arrays))


def replace_validation(registry: Registry, version: Version, validation: Validation) -> None:
    registry.add_file(version, VALIDATION, to_versioned_json(validation, FORMAT_VERSION))


def read_lineage(registry: Registry, version: Version) -> Lineage:
    return read_versioned(registry.fetch(version, LINEAGE), Lineage, FORMAT_VERSION)


def read_validation(registry: Registry, version: Version) -> Validation:
    return read_versioned(registry.fetch(version, VALIDATION, may_change=True), Validation, FORMAT_VERSION)


def read_known_rows(registry: Registry, version: Version) -> KnownRows:
    lineage = read_lineage(registry, version)
    # Keys of another kind would match no row, so every row would pass for unseen.
    require_known(lineage.split_rule.key_version, KEY_VERSION, f"The row key of {version}")
    return KnownRows(read_arrays(registry.fetch(version, ROWS)), lineage.row_labels)


def version_of(registry: Registry, model: Classifier) -> Version:
    """The model must be a registered one."""
    return registry.find(f"{model.name}/{model.version}")


def known_rows_of(models: Iterable[Classifier]) -> dict[str, KnownRows]:
    """The models must be registered ones. The result is keyed by NAME/VERSION."""
    registry = Registry()
    versions = [version_of(registry, model) for model in models]
    known = {str(version): (read_known_rows(registry, version), version.is_refit) for version in versions}
    return {name: rows.all_seen() if is_refit else rows for name, (rows, is_refit) in known.items()}


def load_tested(registry: Registry, version: Version, embedders: Mapping[str, Embedder]) -> Classifier:
    """Load the model that the gate goes by. That is the version's own, unless it has seen its test rows."""
    locate = registry.locator(version)
    return load_files(
        tested_twin(locate) if version.is_refit else locate, version.name, version.number, embedders
    )


def read_past_data(registry: Registry, version: Version) -> PastData:
    lineage = read_lineage(registry, version)
    has_leak = any(each.startswith(LEAK_WARNING) for each in lineage.warnings)
    profile = read_validation(registry, version).profile
    return PastData(
        version.number, read_known_rows(registry, version), profile, has_leak, LabelMap(lineage.label_map)
    )


def read_champion(registry: Registry, version: Version, embedders: Mapping[str, Embedder]) -> Champion:
    lineage, reference = read_lineage(registry, version), None
    if HAS_REFERENCE in version.tags:
        arrays = read_arrays(registry.fetch(version, REFERENCE))
        labels = names_of(arrays["labels"], lineage.row_labels)
        inputs = Inputs(arrays["content"], arrays["offsets"])
        reference = Sample.of(np.arange(len(labels)), inputs, labels, arrays["weights"])
    past = read_past_data(registry, version)
    return Champion(
        **vars(past),
        model=as_judged(load_tested(registry, version, embedders), lineage, past.rows),
        record=read_validation(registry, version).record,
        reference=reference,
        refit=lineage.refit,
    )


def read_arrays(path: Path) -> Arrays:
    try:
        return safetensors.numpy.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} is missing or damaged ({error}). Restore it from a backup.") from error


def verdict_tags(verdict: Verdict) -> dict[str, str]:
    """`outcome` must come last, because that tag marks the registration as finished."""
    return {"reason": verdict.reason, "checks": json.dumps(verdict.checks), "outcome": verdict.outcome}


def recorded_verdict(version: Version) -> Verdict:
    return Verdict(version.tags["outcome"], version.tags["reason"], json.loads(version.tags["checks"]))
