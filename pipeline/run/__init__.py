"""What the steps of one run share, and what a training run returns."""

from contextlib import AbstractContextManager
from typing import Generic, Protocol, TypeVar

from msgspec import Struct

from chunkwise.pipeline.cluster.executor import Executor
from chunkwise.pipeline.core.intervals import Interval
from chunkwise.pipeline.core.setting_fields import SettingValue
from chunkwise.pipeline.data.rows.split import SideCounts
from chunkwise.pipeline.gate.assessment import BaselineSummary, ComparisonSummary, Slice
from chunkwise.pipeline.gate.verdict import FailedCheck
from chunkwise.pipeline.metrics.calibration import Routing, ScopeScores
from chunkwise.pipeline.metrics.standard import Metrics
from chunkwise.pipeline.models.averaging.stuck import Measured
from chunkwise.pipeline.registry.reading import registry_to_load_from
from chunkwise.pipeline.search.candidates import Refit, Tried
from chunkwise.pipeline.settings import FlowSettings
from chunkwise.pipeline.store.outputs import Store

S_co = TypeVar("S_co", bound=FlowSettings, covariant=True)


class Workers(Protocol):
    def step(self, name: str) -> AbstractContextManager[Executor]: ...


class Run(Generic[S_co]):
    """This is not a dataclass, because Prefect would search through a dataclass and copy it."""

    def __init__(self, settings: S_co, store: Store, workers: Workers) -> None:
        self.settings, self.store, self.workers = settings, store, workers
        self.name = settings.run_name
        self.registry = registry_to_load_from()
        self.seconds: dict[str, float] = {}


class RunResult(Struct, frozen=True):
    """As JSON, with its `seconds` added, this is what `--json` prints."""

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


class FeedbackCounts(Struct, frozen=True):
    rows: int  # that the run has used
    unmatched: int  # ids that match no logged row

    def __str__(self) -> str:
        return f"{self.rows:,} rows" + (f", and {self.unmatched:,} unmatched ids" if self.unmatched else "")


class RegisteredResult(RunResult, frozen=True):
    version: int
    weights_sha256: str
    report: str
    encoder: SettingValue
    unlabelled: int  # the rows without a label that the run could learn from
    feedback: FeedbackCounts | None


class UntestedResult(RegisteredResult, frozen=True):
    """The model had no test rows, so it claims no accuracy."""

    test: None = None
    comparison: None = None


class TrainResult(RegisteredResult, frozen=True):
    test: Metrics
    calibration_error: float
    routing: Routing | None
    baseline: BaselineSummary
    comparison: ComparisonSummary | None
    chunks: SettingValue
    vectors: SettingValue
    vector_coverage: float | None
    intervals: dict[str, Interval]  # of the test metrics
    candidates: list[Tried]
    refit: Refit | None
    test_copies: int  # the test rows that the scores leave out, as copies of another
    out_of_scope: ScopeScores | None
    findings: list[FailedCheck]  # for each of `checks`
    slices: dict[str, Slice]

    @property
    def scored_rows(self) -> int:
        return self.rows.test - self.test_copies
