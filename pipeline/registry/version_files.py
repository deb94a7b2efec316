"""Writes and reads the files that a version stores beside its model."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy
from msgspec import Struct, field

from chunkwise.pipeline.core.arrays import Array, Arrays
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.core.records import read_versioned, require_known, to_versioned_json
from chunkwise.pipeline.core.setting_fields import SettingValue
from chunkwise.pipeline.data.rows.split import KEY_VERSION, SideCounts, SplitRule
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.data.rows.table_roles import ColumnNotes
from chunkwise.pipeline.kinds.kind import Columns
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.models.history import TrainingSummary
from chunkwise.pipeline.monitor.known_rows import KnownRows
from chunkwise.pipeline.monitor.samples import Sample
from chunkwise.pipeline.registry import Version, Versions
from chunkwise.pipeline.search.candidates import Refit, Tried
from chunkwise.pipeline.store.array_files import serialized
from chunkwise.pipeline.targets.label_arrays import names_of

T = TypeVar("T")

LINEAGE, ROWS, VALIDATION, REPORT = "lineage.json", "rows.safetensors", "validation.json", "report.html"
HOLD_ROWS = "hold.csv"  # A held version has it if its validation has tables.
REFERENCE, HAS_REFERENCE = "reference.safetensors", "reference_rows"  # the file, and the tag that promises it
PICKED = "picked-"  # It starts the name of a file, and of the tag that promises it.
LINEAGE_FORMAT, VALIDATION_FORMAT = 1, 2  # 2 has the profile of the inputs in the form of `drift.json`.


class Lineage(Struct, frozen=True):
    """Where a model came from. It is the content of a version's `lineage.json`."""

    code_version: str
    training_key: str
    settings: dict[str, SettingValue]  # by name, with the model's defaults filled in
    fingerprint: str
    split_rule: SplitRule
    columns: Columns
    rows: SideCounts
    row_labels: list[str]  # The stored rows give their labels as positions in this list.
    label_counts: dict[str, int]
    features: Any  # the featurizer's own record
    vector_coverage: float | None
    warnings: list[str]
    weights_sha256: str
    training: TrainingSummary
    prefect_flow_run_id: str = ""  # Registering fills this in.
    candidates: list[Tried] = field(default_factory=list)
    refit: Refit | None = None
    label_map: dict[str, str] = field(default_factory=dict)
    # Older versions lack the rest.
    column_notes: ColumnNotes | None = None
    given: dict[str, SettingValue] | None = None  # the settings that the user chose
    rows_digest: str | None = None  # Unlike the fingerprint, it covers the rows' sides and weights.
    held_out_rows: int = 0  # See `search/evidence.py`.
    label_list: dict[str, str] = field(default_factory=dict)  # of --labels, with the descriptions
    pile_rows: int = 0

    @property
    def starts_from_names(self) -> bool:
        """Tell whether it had too few labelled rows to hold any out. It then has no record of such rows."""
        return not self.rows.validation

    @property
    def is_balanced(self) -> bool:
        return self.settings.get("class_weight") == "balanced"


def write_version_files(folder: Path, lineage: Lineage, rows: KnownRows, assessment: Struct | None) -> None:
    (folder / LINEAGE).write_bytes(to_versioned_json(lineage, LINEAGE_FORMAT))
    if assessment:
        (folder / VALIDATION).write_bytes(to_versioned_json(assessment, VALIDATION_FORMAT))
    write_arrays(folder / ROWS, rows.arrays)


def write_reference(folder: Path, sample: Sample, rows: Rows) -> dict[str, str]:
    """Return the tag that the version needs."""
    numbers = rows.target.shaped(sample.numbered(rows.labels))
    write_arrays(folder / REFERENCE, {**vars(sample.inputs), "labels": numbers, "weights": sample.weights})
    return {HAS_REFERENCE: str(len(sample))}


def write_arrays(path: Path, arrays: Arrays) -> None:
    with path.open("wb") as file:
        file.writelines(serialized(arrays))


def read_lineage(registry: Versions, version: Version) -> Lineage:
    return read_versioned(registry.fetch(version, LINEAGE), Lineage, LINEAGE_FORMAT)


def read_validation(registry: Versions, version: Version, kind: type[T]) -> T:
    """The gate knows what the file holds. It is replaced when a version faces the gate again."""
    return read_versioned(registry.fetch(version, VALIDATION, may_change=True), kind, VALIDATION_FORMAT)


def read_known_rows(registry: Versions, version: Version) -> KnownRows:
    lineage = read_lineage(registry, version)
    # Keys of another kind would match no row, so every row would pass for unseen.
    require_known(lineage.split_rule.key_version, KEY_VERSION, f"The row key of {version}")
    return KnownRows(read_arrays(registry.fetch(version, ROWS)), lineage.row_labels)


def learned_rows(registry: Versions, version: Version) -> KnownRows:
    """A version that was refitted has learned from its test rows too."""
    rows = read_known_rows(registry, version)
    return rows.all_seen() if version.is_refit else rows


def read_reference(registry: Versions, version: Version, labels: list[str]) -> Sample | None:
    if HAS_REFERENCE not in version.tags:
        return None
    arrays = read_arrays(registry.fetch(version, REFERENCE))
    inputs = Inputs(arrays["content"], arrays["offsets"])
    return Sample.of(np.arange(len(inputs)), inputs, names_of(arrays["labels"], labels), arrays["weights"])


def picked_keys(registry: Versions, versions: Iterable[Version]) -> Array:
    found = [
        read_arrays(registry.fetch(version, f"{tag}.safetensors"))["keys"]
        for version in versions
        for tag in version.tags
        if tag.startswith(PICKED)
    ]
    return np.concatenate([np.empty(0, np.uint64), *found])


def read_arrays(path: Path) -> Arrays:
    try:
        return safetensors.numpy.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} is missing or damaged ({error}). Restore it from a backup.") from error
