"""What the validate step finds out about a model. The verdict and the report need nothing else."""

from typing import NamedTuple

from msgspec import Struct, field, structs

from chunkwise.pipeline.core.intervals import Interval
from chunkwise.pipeline.gate.findings import Table
from chunkwise.pipeline.metrics.calibration import Calibration, Routing, ScopeScores, routing_warnings
from chunkwise.pipeline.metrics.ranking import Cuts
from chunkwise.pipeline.metrics.standard import METRIC_NAMES, Confusion, Gain, LabelMetrics, Metrics, shown
from chunkwise.pipeline.monitor.profiles import ProfileByColumn, SourceProfile

ROUNDING = 1e-12
_MARGINS_FOR_ALL_LOSSES = 1.5  # Over many nights, chance reaches further than on one.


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
    held_out_rows: int = 0  # those of `rows` that are no test rows


class Comparison(ComparisonSummary, frozen=True):
    lacks_only_leaks: bool = False  # whether each of the `lacking_columns` gave the champion the label
    model_recall: dict[str, Recall] = field(default_factory=dict)
    champion_recall: dict[str, Recall] = field(default_factory=dict)
    champion_recorded_recall: dict[str, Recall] = field(default_factory=dict)

    newer_rows: int = 0  # that only the model has, if it has about as many rows and the same settings
    has_less_data: bool = False  # whether it has far fewer rows, and hardly any that are newer
    earlier_losses: float = 0.0  # what promotions up to the champion's have lost, and not won back

    @property
    def losses(self) -> float:
        """Return the `earlier_losses` of the next night, if this model is promoted. Part of a gain is luck,
        so it leaves a small credit for the night on which that luck ends."""
        if not self.gain:
            return 0.0
        return max(self.earlier_losses - self.gain.value, (self.gain.low - self.gain.value) / 2)

    def passes(self, tolerance: float) -> bool:
        """A model of newer data is likelier to be better than worse. So it may lose within chance, for as
        long as all such losses together are within chance too. One of less data must win clearly."""
        if not self.gain:
            return False
        if self.has_less_data and not tolerance:
            return self.gain.low > 0
        margin = self.gain.high - self.gain.value
        is_within_chance = self.gain.high >= 0 and self.losses <= _MARGINS_FOR_ALL_LOSSES * margin
        return (self.newer_rows > 0 and is_within_chance) or self.gain.value >= -tolerance - ROUNDING


class BaselineSummary(Metrics, frozen=True):
    label: str  # The baseline always answers this: the commonest label, or the cheapest answer.


class Baseline(BaselineSummary, frozen=True):
    gain: Gain  # of the model over the baseline
    error: float = 0.0  # the standard error of that gain
    metric: str = ""  # of that gain, if it is not the gate's
    has_held_out: bool = False  # whether that gain is on more than the test rows


class Mending(Struct, frozen=True):
    """The champion was made from suspect data, and today's data is again like an earlier champion's."""

    comparison: Comparison  # with that one
    stands_in: bool  # It does if the champion has seen today's test rows in their broken form.


class AcceptedChange(Struct, frozen=True):
    """A change in the new rows that a person has accepted. Each version hands it on while it lasts."""

    checks: list[str]  # that it makes fail
    agreement: float  # the share of such rows' labels that the champion finds
    rows: float  # on which that was measured
    quiet_nights: int = 0  # in a row, on which it has not shown


class Slice(Struct, frozen=True):
    rows: int  # on all sides
    scored_rows: int
    model: Metrics | None
    champion: Metrics | None

    @property
    def shown(self) -> list[str]:
        """Return the main score of the model, and that of the champion."""
        metric = next(
            (each for each in ("cost", "micro_f1") if self.model and each in self.model.by_name()), "accuracy"
        )
        return [
            f"{METRIC_NAMES[metric]} {shown(metric, each.of(metric))}" if each else ""
            for each in (self.model, self.champion)
        ]


class MustPassScores(Struct, frozen=True):
    rows: int
    wrong: int
    sentence: str  # It names the wrong ones that the champion has right, if there are any.


class Mistake(Struct, frozen=True, omit_defaults=True):
    label: str
    predicted: str
    probability: float
    row: int | None = None  # its number in the source, counted from 1
    id: str | None = None
    text: str | None = None
    image: str | None = None  # a PNG file in base 64
    cells: dict[str, str] | None = None  # of a table's row, in the columns that matter most


class Examples(Struct, frozen=True):
    words: dict[str, list[str]]  # for each label
    mistakes: list[Mistake]


class Confused(Struct, frozen=True):
    label: str
    predicted: str
    table: Table


class WrongRows(Struct, frozen=True):
    confused: list[Confused]  # the commonest first
    confusions: int  # with those that are not listed
    newly_wrong: Table | None = None
    newly_right: Table | None = None


class Assessment(Struct, frozen=True):
    """The content of a version's `validation.json`."""

    metric: str  # that the gate goes by
    test: Metrics
    per_label: dict[str, LabelMetrics]
    confusion: Confusion
    unseen_recall: dict[str, Recall]  # on the rows that it had not learned
    baseline: Baseline
    comparison: Comparison | None
    data_changes: dict[str, str]  # the sentence of each failed check that a person can accept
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
    column_effects: dict[str, float] = field(default_factory=dict)  # See `report/details.py`.
    # On all the rows that the gate goes by, with any class weights taken out of the probabilities.
    gate_scores: Metrics | None = None
    gate_rows: int = 0
    tables: dict[str, Table] = field(default_factory=dict)  # the rows behind each failed check
    harmed: list[str] = field(default_factory=list)  # the `subjects` of those checks
    doubt: str = ""  # a reason why the model must win beyond chance
    accepted_change: AcceptedChange | None = None
    must_pass: MustPassScores | None = None
    slices: dict[str, Slice] = field(default_factory=dict)
    cuts: Cuts | None = None
    wrong_rows: WrongRows | None = None

    @property
    def judged(self) -> Metrics:
        return self.gate_scores or self.test

    def to_store(self) -> "Assessment":
        """Each night reads this record, so the whole tables have a file of their own."""
        return structs.replace(self, tables={check: table.first() for check, table in self.tables.items()})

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
        warnings = [copied] if self.copies else []
        if (golden := self.must_pass) and golden.wrong and not golden.sentence:
            warnings.append(
                f"The model gets {golden.wrong:,} of the {golden.rows:,} rows of --must-pass wrong."
            )
        return warnings + routing_warnings(self.routing, test_rows - self.copies)
