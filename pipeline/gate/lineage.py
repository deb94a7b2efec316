"""Where a model came from. The report shows it, and the registry stores it."""

from typing import Any

from msgspec import Struct, field

from chunkwise.pipeline.core.setting_fields import SettingValue
from chunkwise.pipeline.data.rows.split import SideCounts, SplitRule
from chunkwise.pipeline.kinds.kind import Columns
from chunkwise.pipeline.models.history import TrainingSummary
from chunkwise.pipeline.search.candidates import Refit, Tried


class Lineage(Struct, frozen=True):
    """The content of a version's `lineage.json`."""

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
    # Older versions lack these two.
    given: dict[str, SettingValue] | None = None  # the settings that the user chose
    rows_digest: str | None = None  # Unlike the fingerprint, it covers the rows' sides and weights.

    @property
    def is_balanced(self) -> bool:
        return self.settings.get("class_weight") == "balanced"
