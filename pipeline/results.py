"""What a training run returns. As JSON, with its `seconds` added, this is what `--json` prints."""

from msgspec import Struct

from chunkwise.pipeline.evaluation.calibration import Routing
from chunkwise.pipeline.evaluation.comparison import ComparisonSummary
from chunkwise.pipeline.evaluation.metrics import Metrics
from chunkwise.pipeline.evaluation.scope_scores import ScopeScores
from chunkwise.pipeline.evaluation.validation import BaselineSummary
from chunkwise.pipeline.intervals import Interval
from chunkwise.pipeline.rows.split import SideCounts
from chunkwise.pipeline.search.candidates import Refit, Tried
from chunkwise.pipeline.setting_fields import SettingValue
from chunkwise.pipeline.training.stuck import Measured


class RunResult(Struct, frozen=True):
    name: str
    outcome: str
    reason: str
    checks: list[str]  # the checks that held the run
    labels: list[str]
    rows: SideCounts
    fingerprint: str
    warnings: list[str]


class StuckResult(RunResult, frozen=True):
    """The run stayed at chance, so it has no model."""

    measured: Measured
    version: None = None
    test: None = None
    weights_sha256: None = None
    report: None = None


class TrainResult(RunResult, frozen=True):
    version: int
    test: Metrics
    calibration_error: float
    routing: Routing | None
    baseline: BaselineSummary
    comparison: ComparisonSummary | None
    chunks: SettingValue
    vectors: SettingValue
    vector_coverage: float | None
    weights_sha256: str
    report: str
    intervals: dict[str, Interval]  # of the test metrics
    encoder: SettingValue
    candidates: list[Tried]
    refit: Refit | None
    test_copies: int  # the test rows that the scores leave out, as copies of another
    out_of_scope: ScopeScores | None

    @property
    def scored_rows(self) -> int:
        return self.rows.test - self.test_copies
