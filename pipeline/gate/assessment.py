"""What the validate step finds out about a model. The verdict and the report need nothing else."""

from typing import NamedTuple

from msgspec import Struct, field

from chunkwise.pipeline.core.intervals import Interval
from chunkwise.pipeline.gate.checks import Failed
from chunkwise.pipeline.gate.report.examples import Examples
from chunkwise.pipeline.metrics.calibration import Calibration, Routing, ScopeScores, routing_warnings
from chunkwise.pipeline.metrics.standard import Confusion, Gain, LabelMetrics, Metrics
from chunkwise.pipeline.monitor.profiles import ProfileByColumn, SourceProfile

ROUNDING = 1e-12


class Recall(NamedTuple):
    right: int
    rows: int


class ComparisonSummary(Struct, frozen=True, omit_defaults=True):
    version: int  # of the champion
    metric: str
    rows: int  # that allow a fair comparison
    lacking_columns: list[str]  # that only the champion reads
    rows_seen: int
    rows_of_other_labels: int
    new_labels: list[str]
    lost_labels: list[str]
    # The rest is there only if there were enough fair rows.
    model: Metrics | None = None
    champion: Metrics | None = None
    gain: Gain | None = None
    is_by_record: bool = False  # If so, `champion` holds the scores on its own test rows.
    mapped_labels: list[str] = field(default_factory=list)  # the champion's, that --label-map changes


class Comparison(ComparisonSummary, frozen=True):
    lacks_only_leaks: bool = False  # whether each of the `lacking_columns` gave the champion the label
    model_recall: dict[str, Recall] = field(default_factory=dict)
    champion_recall: dict[str, Recall] = field(default_factory=dict)
    champion_recorded_recall: dict[str, Recall] = field(default_factory=dict)

    def passes(self, tolerance: float) -> bool:
        return self.gain is not None and self.gain.value >= -tolerance - ROUNDING


class BaselineSummary(Metrics, frozen=True):
    label: str  # The baseline always answers this, the commonest training label.


class Baseline(BaselineSummary, frozen=True):
    gain: Gain  # of the model over the baseline
    error: float = 0.0  # the standard error of that gain


class Mending(Struct, frozen=True):
    """The champion was made from suspect data, and today's data is again like an earlier champion's."""

    comparison: Comparison  # with that one
    stands_in: bool  # It does if the champion has seen today's test rows in their broken form.


class Assessment(Struct, frozen=True):
    """The content of a version's `validation.json`."""

    metric: str  # that the gate goes by
    test: Metrics
    per_label: dict[str, LabelMetrics]
    confusion: Confusion
    unseen_recall: dict[str, Recall]  # on the test rows that it had not seen
    baseline: Baseline
    comparison: Comparison | None
    data_changes: Failed  # the checks that --accept-data-change turns off
    calibration: Calibration
    routing: Routing | None
    examples: Examples | None
    intervals: dict[str, Interval] = field(default_factory=dict)  # of the test metrics
    copies: int = 0  # the test rows that were left out as copies of another
    inputs: SourceProfile | None = None
    profile: ProfileByColumn | None = None  # Format 1 has this in place of `inputs`, or neither.
    mending: Mending | None = None
    drawback: str = ""  # a reason to keep the champion, though not to hold the run
    scope: ScopeScores | None = None
    column_effects: dict[str, float] = field(default_factory=dict)  # See `report/columns.py`.
    unweighted: Metrics | None = None  # `test` with any class weights taken out of the probabilities

    @property
    def judged(self) -> Metrics:
        return self.unweighted or self.test

    @property
    def unseen_rows(self) -> int:
        return max(sum(each.rows for each in self.unseen_recall.values()), 1)

    @property
    def confidence(self) -> float:
        """Return the mean probability of its answers."""
        bins = self.calibration.bins
        return sum(each.confidence * each.rows for each in bins) / sum(each.rows for each in bins)

    def warnings(self, test_rows: int) -> list[str]:
        copied = f"{self.copies:,} of the {test_rows:,} test rows are copies or near-copies of another. "
        copied += "The scores count each such row once."
        return ([copied] if self.copies else []) + routing_warnings(self.routing, test_rows - self.copies)
