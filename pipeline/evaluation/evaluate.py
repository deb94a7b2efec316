"""A model's scores on any labelled source: in all, by slice, and beside another system's."""

import heapq
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from chunkwise.pipeline.arrays import Array
from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.evaluation.calibration import calibration, routing
from chunkwise.pipeline.evaluation.known_rows import KnownRows
from chunkwise.pipeline.evaluation.metrics import details, paired_gain, summary
from chunkwise.pipeline.evaluation.other_predictions import OtherPredictions
from chunkwise.pipeline.evaluation.scores import Scores, score
from chunkwise.pipeline.fetch.local_files import LocalSource
from chunkwise.pipeline.inputs.batches import Batch
from chunkwise.pipeline.inputs.column_roles import named_column
from chunkwise.pipeline.inputs.kind import IMAGE, Inputs
from chunkwise.pipeline.inputs.table import Fields
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.rows.labelled import LabelledBatch, LabelledReader
from chunkwise.pipeline.rows.labels import MOST_LABELS, final_spellings, listed
from chunkwise.pipeline.rows.split import input_keys
from chunkwise.pipeline.settings import DataSettings

MOST_SLICES = 1000
MOST_SUSPECTS = 1000


@dataclass
class Evaluation:
    """Give it a source with `run`. It keeps a few numbers a row, and the rows of the suspects."""

    model: Classifier
    against: Classifier | OtherPredictions | None = None
    slice_column: str | None = None
    known_rows: dict[str, KnownRows] = field(default_factory=dict)  # of the registered models, by name

    def __post_init__(self) -> None:
        self._fields = Fields.of(self.model.columns)
        if isinstance(self.against, Classifier):
            if (self.against.kind == IMAGE) != (self.model.kind == IMAGE):
                raise InputError("Only one of these models takes images, so they cannot be compared.")
            if lacking := self._fields.lacks(Fields.of(self.against.columns)):
                raise InputError(
                    f"Only the other model reads {listed(lacking)}. Give the two the other way round."
                )
        theirs = self.against.labels if isinstance(self.against, Classifier) else []
        self._numbers = {
            label: number for number, label in enumerate(dict.fromkeys(self.model.labels + theirs))
        }
        self._slice_numbers: dict[str, int] = {}
        self._suspects: list[tuple[float, int, Batch]] = []
        self._rows = 0

    def run(self, source: LocalSource, settings: DataSettings) -> dict[str, Any]:
        reader = LabelledReader(settings, self.model.columns)
        ours, theirs, slices, keys = [], [], [], []
        for rows in reader.read(source, prefer_test=True):
            others = self.against.labels_for(rows) if isinstance(self.against, OtherPredictions) else []
            if not rows.kept:
                continue
            inputs, true = Inputs.of(rows.inputs), self._numbered(rows.labels)
            weights = np.array(rows.weights) if rows.weights else None
            ours.append(score(self.model, [inputs], true, list(self._numbers), weights=weights))
            if isinstance(self.against, Classifier):
                narrowed = self._fields.narrowed(inputs, Fields.of(self.against.columns))
                theirs.append(score(self.against, [narrowed], true, list(self._numbers), weights=weights))
            elif self.against:
                theirs.append(replace(ours[-1], predicted=self._numbered(others)))
            slices.append(self._slices_of(rows))
            keys.append(input_keys(rows.inputs if self.known_rows else [], self.model.kind))
            self._note_suspects(rows, ours[-1])

        scores = Scores.join(ours)
        warnings = reader.reading.warnings + self._warnings(scores, np.concatenate(keys), source.name)
        result = {
            "rows": len(scores.true),
            **summary(scores, len(self.model.labels)),
            "calibration_error": calibration(scores)["error"],
            "routing": routing(self.model, scores),
            **details(scores, list(self._numbers)),
            "warnings": warnings,
        }
        result["per_label"] = {
            label: each
            for label, each in result["per_label"].items()
            if each["rows"] or label in self.model.labels
        }
        result["confusion"] = {label: result["confusion"][label] for label in result["per_label"]}
        if self.against:
            result["against"] = self._compared(scores, Scores.join(theirs))
        if self.slice_column:
            of_row = np.concatenate(slices)
            result["slices"] = {
                value: {"rows": int((of_row == number).sum()), **summary(scores.take(of_row == number))}
                for value, number in sorted(self._slice_numbers.items())
            }
        return result

    def suspects(self) -> list[Batch]:
        """The rows whose labels the model doubts most, with all their columns, likeliest error first."""
        return [row for _, _, row in sorted(self._suspects, reverse=True)]

    def _numbered(self, labels: list[str]) -> Array:
        numbers = self._numbers
        # A label that the model knows as it stands is never respelled.
        spelling = {each: each if each in numbers else final_spellings([each])[each] for each in set(labels)}
        found = np.array([numbers.setdefault(spelling[label], len(numbers)) for label in labels])
        if len(numbers) > 3 * MOST_LABELS:
            raise InputError(f"There are over {MOST_LABELS:,} labels. Check --label-column and --against.")
        return found

    def _slices_of(self, rows: LabelledBatch) -> Array:
        if not self.slice_column:
            return np.empty(0, int)
        cells = rows.source.strings(named_column(rows.source, self.slice_column, "--slice-column"))
        numbers = self._slice_numbers
        found = np.array([numbers.setdefault(cells[row].strip(), len(numbers)) for row in rows.kept])
        if len(numbers) > MOST_SLICES:
            raise InputError(
                f"--slice-column {self.slice_column} has over {MOST_SLICES:,} values. Choose a coarser one."
            )
        return found

    def _note_suspects(self, rows: LabelledBatch, scores: Scores) -> None:
        labels = list(self._numbers)
        doubts = scores.loss + np.log(
            scores.confidence
        )  # the log-odds of the model's label against the file's
        for at in np.flatnonzero(~scores.correct & (scores.true < len(self.model.labels))).tolist():
            if len(self._suspects) == MOST_SUSPECTS and doubts[at] <= self._suspects[0][0]:
                continue
            added: dict[str, list[Any]] = {
                "place": [rows.source.place(rows.kept[at])],
                "predicted": [labels[scores.predicted[at]]],
                "probability": [float(scores.confidence[at])],
                "label_probability": [float(np.exp(-scores.loss[at]))],
            }
            entry = (
                float(doubts[at]),
                -self._rows - at,
                rows.source.take([rows.kept[at]]).with_columns(added),
            )
            (heapq.heappushpop if len(self._suspects) == MOST_SUSPECTS else heapq.heappush)(
                self._suspects, entry
            )
        self._rows += len(rows.kept)

    def _warnings(self, scores: Scores, keys: Array, source: str) -> list[str]:
        warnings, labels = [], list(self._numbers)
        is_unknown = scores.true >= len(self.model.labels)
        unknown = listed([labels[number] for number in np.unique(scores.true[is_unknown])])
        if is_unknown.all():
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

    def _compared(self, ours: Scores, theirs: Scores) -> dict[str, Any]:
        result = summary(theirs)
        if isinstance(self.against, OtherPredictions):
            self.against.require_all_used()
            if not np.isin(theirs.predicted, ours.true).any():
                said = listed([list(self._numbers)[number] for number in np.unique(theirs.predicted)])
                raise InputError(
                    f"{self.against.name} predicts {said}, none of which is a label of these rows."
                )
            del result["log_loss"]  # a file gives no probabilities
        return result | {
            "gain": {metric: paired_gain(metric, ours, theirs)._asdict() for metric in result},
            "only_model_right": int((ours.correct & ~theirs.correct).sum()),
            "only_other_right": int((~ours.correct & theirs.correct).sum()),
            "matched_by": self.against.matched_by if isinstance(self.against, OtherPredictions) else None,
        }
