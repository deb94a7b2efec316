"""`chunkwise evaluate`: scores a model on any labelled source, by slice and against another system."""

import heapq
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec import UNSET, structs

from chunkwise.pipeline.commands.evaluate_log import LogResult, evaluate_log
from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.errors import InputError, listed
from chunkwise.pipeline.core.intervals import Interval
from chunkwise.pipeline.core.setting_fields import absolute_place
from chunkwise.pipeline.data.fetch.local_files import LocalSource
from chunkwise.pipeline.data.fetch.opening import open_source
from chunkwise.pipeline.data.fetch.overwriting import refuse_inside, refuse_to_replace
from chunkwise.pipeline.data.fetch.urls import is_url
from chunkwise.pipeline.data.formats.writing import write_batches, writer_for
from chunkwise.pipeline.data.rows.given import Given
from chunkwise.pipeline.data.rows.label_cells import distinct_labels, read_as, target_for
from chunkwise.pipeline.data.rows.label_map import LabelMap, read_label_map
from chunkwise.pipeline.data.rows.labelled import LabelledBatch, LabelledReader
from chunkwise.pipeline.data.rows.labels import (
    MOST_LABELS,
    by_caseless,
    caseless,
    final_spellings,
    merger_warnings,
    require_real_labels,
    respellings,
)
from chunkwise.pipeline.data.rows.settings import DataSettings
from chunkwise.pipeline.data.rows.slices import Slices, slice_key
from chunkwise.pipeline.data.traffic.log_folder import LogFolder
from chunkwise.pipeline.gate.mapping import mapped_model
from chunkwise.pipeline.kinds.batches import Batch
from chunkwise.pipeline.metrics.calibration import (
    Routing,
    ScopeScores,
    calibration_of,
    routing_of,
    scope_scores,
)
from chunkwise.pipeline.metrics.other_predictions import OtherPredictions
from chunkwise.pipeline.metrics.scores import score
from chunkwise.pipeline.metrics.standard import (
    Confusion,
    Gain,
    LabelMetrics,
    Metrics,
    confusion_of,
    label_metrics,
    metrics_of,
)
from chunkwise.pipeline.metrics.uncertainty import intervals_of, paired_gain
from chunkwise.pipeline.monitor.known_rows import KnownRows
from chunkwise.pipeline.predict import model_folder
from chunkwise.pipeline.predict.categories import UnknownCategories
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.registry.loading import load_model
from chunkwise.pipeline.registry.reading import registry_to_load_from
from chunkwise.pipeline.registry.version_files import learned_rows
from chunkwise.pipeline.targets.known import scoring_target
from chunkwise.pipeline.targets.label_arrays import JOINER, Label, has_any, names_of, pairs_of, totals_of
from chunkwise.pipeline.targets.predictions import Scores
from chunkwise.pipeline.targets.target import Target

MOST_SUSPECTS = 1000


class SliceMetrics(Metrics, frozen=True):
    rows: int


class Against(Metrics, frozen=True):
    """The other system's metrics, and how the model compares with it."""

    gain: dict[str, Gain]  # for each metric
    only_model_right: int
    only_other_right: int
    matched_by: str | None  # how a file's predictions were matched to the rows


class EvaluationResult(Metrics, frozen=True, omit_defaults=True):
    """What `chunkwise evaluate --json` prints."""

    rows: int
    calibration_error: float
    routing: Routing | None
    per_label: dict[str, LabelMetrics]
    confusion: Confusion
    warnings: list[str]
    intervals: dict[str, Interval]
    against: Against | None = None
    slices: dict[str, SliceMetrics] | None = None
    out_of_scope: ScopeScores | None = None


@dataclass
class Evaluation:
    """Call `run` with a source. Only a few numbers a row stay in memory, and the suspect rows in full."""

    model: Classifier
    against: Classifier | OtherPredictions | None = None
    known_rows: dict[str, KnownRows] = field(default_factory=dict)  # of the registered models, by name
    label_map: LabelMap = field(default_factory=LabelMap)  # It applies to the rows and to all answers.

    def __post_init__(self) -> None:
        self.model = mapped_model(self.model, self.label_map)
        if isinstance(self.against, Classifier):
            self.against = mapped_model(self.against, self.label_map)
            if not self.model.kind.is_comparable_to(self.against.kind):
                raise InputError("Only one of these models takes images, so they cannot be compared.")
            if lacking := self.model.kind.lacks(self.against.kind):
                raise InputError(
                    f"Only the other model reads {listed(lacking)}. Give the two the other way round."
                )
        theirs = self.against.labels if isinstance(self.against, Classifier) else []
        labels = dict.fromkeys(self.model.labels + theirs)
        self._numbers = {label: number for number, label in enumerate(labels)}
        self._by_caseless = by_caseless(self._numbers)
        self._respelled: dict[str, str] = {}
        self._slices = Slices()
        self._suspects: list[tuple[float, int, Batch]] = []
        self._rows = 0

    def run(self, source: LocalSource, settings: DataSettings) -> EvaluationResult:
        reader = LabelledReader(settings, self.model.columns, Given(self.label_map))
        target = target_for(settings)
        reader.cells.known = set(self._numbers)
        ours, theirs, slices, keys = [], [], [], []
        categories = UnknownCategories()
        for rows in reader.read(source, prefer_test=True):
            others = self.against.labels_for(rows) if isinstance(self.against, OtherPredictions) else []
            if not rows.kept:
                continue
            inputs, true = rows.inputs, self._numbered(rows.labels, target)
            weights = np.array(rows.weights) if rows.weights else None
            ours.append(score(self.model, [inputs], true, list(self._numbers), weights=weights))
            if isinstance(self.against, Classifier):
                narrowed = self.model.kind.narrowed(inputs, self.against.kind.slots)
                theirs.append(score(self.against, [narrowed], true, list(self._numbers), weights=weights))
            elif self.against:
                theirs.append(replace(ours[-1], predicted=self._numbered(others, target)))
            categories.add(UnknownCategories.of(self.model, inputs))
            slices.append(self._slices.keys_of(rows.slices))
            keys.append(self.model.kind.keys(inputs) if self.known_rows else np.empty(0, np.uint64))
            self._note_suspects(rows, ours[-1])

        scores, labels = Scores.join(ours), list(self._numbers)
        warnings = reader.reading.warnings + self._warnings(scores, np.concatenate(keys), source.name)
        warnings += categories.warnings()
        confusion = confusion_of(scores, labels)
        per_label = label_metrics(scores, labels)
        shown = [label for label, each in per_label.items() if each.rows or label in self.model.labels]
        return EvaluationResult(
            **structs.asdict(metrics := metrics_of(scores, len(self.model.labels))),
            intervals=intervals_of(scores, metrics),
            rows=len(scores.true),
            calibration_error=calibration_of(scores).error,
            routing=routing_of(self.model, scores),
            per_label={label: per_label[label] for label in shown},
            confusion={label: confusion[label] for label in shown},
            warnings=warnings,
            against=self._compared(scores, Scores.join(theirs)) if self.against else None,
            slices=self._by_slice(scores, np.concatenate(slices)) if settings.slice_column else None,
            out_of_scope=scope_scores(self.model, scores, labels),
        )

    def suspects(self) -> list[Batch]:
        """Return the rows whose labels the model doubts most, with all columns, likeliest error first."""
        return [row for _, _, row in sorted(self._suspects, reverse=True)]

    def _numbered(self, labels: list[Label], target: Target) -> Array:
        numbers = self._numbers
        own = {
            each: numbers.setdefault(self._spelled(each), len(numbers))
            for each in sorted(distinct_labels(labels))
        }
        if len(numbers) > 3 * MOST_LABELS:
            raise InputError(f"There are over {MOST_LABELS:,} labels. Check --label-column and --against.")
        found = target.parse(labels, own)
        is_mapped = self.model.labels != self.model.description.labels
        return found if is_mapped else scoring_target(self.model.target, found).implied(found)

    def _spelled(self, label: str) -> str:
        """A label that the model knows as it stands is never respelled."""
        if label in self._numbers:
            return label
        if label not in self._respelled:
            whole = respellings([label], self.model.labels).get(label) or final_spellings([label])[label]
            self._respelled[label] = self._by_caseless.setdefault(caseless(whole), whole)
        return self._respelled[label]

    def _by_slice(self, scores: Scores, slices: Array) -> dict[str, SliceMetrics]:
        parts = {name: scores.take(slices == slice_key(name)) for name in self._slices.names}
        return {
            value: SliceMetrics(len(part.true), **structs.asdict(metrics_of(part)))
            for value, part in parts.items()
        }

    def _note_suspects(self, rows: LabelledBatch, scores: Scores) -> None:
        labels = list(self._numbers)
        # A doubt is the log-odds of the model's label against the file's.
        doubts = scores.loss + np.log(scores.confidence)
        for at in np.flatnonzero(~scores.correct & ~self._is_unknown(scores)).tolist():
            if len(self._suspects) == MOST_SUSPECTS and doubts[at] <= self._suspects[0][0]:
                continue
            added: dict[str, list[object]] = {
                "place": [rows.cells.place(at)],
                "predicted": [JOINER.join(names_of(scores.predicted[[at]], labels)[0])],
                "probability": [float(scores.confidence[at])],
                "label_probability": [float(np.exp(-scores.loss[at]))],
            }
            push = heapq.heappushpop if len(self._suspects) == MOST_SUSPECTS else heapq.heappush
            row = rows.cells.take([at]).with_columns(added)
            push(self._suspects, (float(doubts[at]), -self._rows - at, row))
        self._rows += len(rows.kept)

    def _is_unknown(self, scores: Scores) -> Array:
        """Tell for each row whether it has a label that the model lacks."""
        return has_any(scores.true, range(len(self.model.labels), len(self._numbers)))

    def _warnings(self, scores: Scores, keys: Array, source: str) -> list[str]:
        warnings, labels = merger_warnings(self._respelled), list(self._numbers)
        if not self.model.description.scope:  # For such a model, `unknown` may well name the foreign rows.
            totals = zip(labels, totals_of(scores.true, len(labels)).tolist(), strict=True)
            advice = "To get answers for rows without labels, use `chunkwise predict`."
            require_real_labels(
                {label: rows for label, rows in totals if rows}, set(self.model.labels), source, advice
            )
        is_unknown, present = self._is_unknown(scores), np.unique(scores.true[scores.true >= 0])
        unknown = listed([labels[number] for number in present[present >= len(self.model.labels)]])
        # A file of foreign rows alone still shows how many of them are marked.
        if unknown and present[0] >= len(self.model.labels) and not self.model.description.scope:
            raise InputError(
                f"{source} has labels such as {unknown}, and the model knows {listed(self.model.labels)}. "
                "Check the model and --label-column."
            )
        if is_unknown.any():
            warnings.append(
                f"{is_unknown.sum():,} rows count as wrong, as the model lacks their labels: {unknown}."
            )
        for name, known in self.known_rows.items():
            if seen := int(known.saw({"keys": keys}).sum()):
                warnings.append(
                    f"{name} was trained on {seen:,} of these {len(keys):,} rows, which flatters it. "
                    "`chunkwise split` writes out the test rows alone."
                )
        return warnings

    def _compared(self, ours: Scores, theirs: Scores) -> Against:
        theirs = theirs.priced_as(ours)
        metrics = metrics_of(theirs)
        if isinstance(self.against, OtherPredictions):
            self.against.require_all_used()
            predicted, labels = np.unique(pairs_of(theirs.predicted)[1]), list(self._numbers)
            if not np.isin(predicted, ours.true).any():
                said = listed([labels[number] for number in predicted])
                raise InputError(
                    f"{self.against.name} predicts {said}, none of which is a label of these rows."
                )
            # A file gives no probabilities.
            metrics = structs.replace(metrics, log_loss=UNSET, precision_at_1=UNSET)
        return Against(
            **structs.asdict(metrics),
            gain={metric: paired_gain(metric, ours, theirs) for metric in metrics.by_name()},
            only_model_right=int((ours.correct & ~theirs.correct).sum()),
            only_other_right=int((~ours.correct & theirs.correct).sum()),
            matched_by=self.against.matched_by if isinstance(self.against, OtherPredictions) else None,
        )


class Request(NamedTuple):
    """Each field is the flag of that name."""

    model: str
    source: str
    against: str | None
    suspects: str | None
    false_alarms: float | None
    trust_code: bool
    disagreements: str | None = None


def evaluate_model(request: Request, settings: DataSettings) -> EvaluationResult | LogResult:
    if (log := LogFolder(request.source)).takes_feedback:
        return _evaluate_log(request, log)
    if request.disagreements:
        raise InputError("--disagreements is for the log of `serve --shadow`. Leave it out.")
    other = request.against
    if suspects := request.suspects and absolute_place(request.suspects, Path.cwd()):
        writer_for(suspects)
        refuse_to_replace(suspects, [request.source, other, settings.label_map, model_folder(request.model)])
    with open_source(request.source, selection=settings) as source:
        model = load_model(request.model, trust_code=request.trust_code)
        model, label_map = model.with_false_alarms(request.false_alarms), read_label_map(settings.label_map)
        settings, models = read_as(model.target, settings), [model]
        against: Classifier | OtherPredictions | None = None
        if other and (is_url(other) or Path(other).is_file()):
            with open_source(other, [request.source]) as file:
                against = OtherPredictions(file, model.columns, settings, label_map)
        elif other:
            models.append(against := load_model(other, trust_code=request.trust_code))
        known = {each.title: _learned_by(each) for each in models if not each.folder}
        evaluation = Evaluation(model, against, known, label_map)
        result = evaluation.run(source, settings)
    if suspects:
        write_batches(evaluation.suspects(), suspects)
    return result


def _learned_by(model: Classifier) -> KnownRows:
    registry = registry_to_load_from()
    return learned_rows(registry, registry.version_of(model))


def _evaluate_log(request: Request, log: LogFolder) -> LogResult:
    if request.suspects or request.false_alarms is not None:
        raise InputError("A log has its answers already, so leave out --suspects and --false-alarms.")
    if output := request.disagreements and absolute_place(request.disagreements, Path.cwd()):
        writer_for(output)
        refuse_inside(output, [request.source])
    model = load_model(request.model, trust_code=request.trust_code)
    shadow = load_model(request.against, trust_code=request.trust_code).title if request.against else None
    return evaluate_log(model, request.model == model.name, log, shadow, output)
