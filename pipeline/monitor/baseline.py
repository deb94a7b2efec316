"""What a model's ordinary rows look like, in figures that hold no text. Traffic is compared with this."""

from collections import Counter
from collections.abc import Collection, Iterable

import numpy as np
from msgspec import Struct

from chunkwise.pipeline.core.arrays import Array, effective_rows
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.monitor.measures import (
    CONFIDENCE,
    FIELD,
    UNKNOWN_WORDS,
    Subject,
    centres_of,
    field_measures,
    measures_of,
    predictions_of,
    shared_words,
    unknown_shares,
)
from chunkwise.pipeline.monitor.ordinary import Ordinary
from chunkwise.pipeline.monitor.profiles import hashed, shares_of
from chunkwise.pipeline.predict.classifier import Classifier

FORMAT_VERSION = 1
RARE = "rare"  # It stands for every category that is not a common one. No hash is spelled so.
_TAILS = (0.5, 0.25, 0.1, 0.05, 0.02, 0)
_MOST_COMMON = 50  # categories of one column
_MOST_SAY = 0.02  # In telling chance from change, an input counts as at most this share of the rows.


class Gauge(Struct, frozen=True):
    signal: str
    column: str | None
    rows: float  # that have a value
    mean: float
    below: list[tuple[float, float]]  # a value, and the share of the rows below it
    above: list[tuple[float, float]]


class Marks(Struct, frozen=True):
    signal: str
    column: str | None
    shares: dict[str, float]  # of the rows with each mark. A category is known by its hash.


class Baseline(Struct, frozen=True):
    """The content of `drift.json`."""

    rows: float  # With weights, this is the number of unweighted rows that would tell as much.
    confidence: float  # the mean probability of an answer
    gauges: list[Gauge]
    marks: list[Marks]
    centres: bytes  # of the training rows' vectors, in 8 bits

    def centre_vectors(self, dimensions: int) -> Array:
        return np.frombuffer(self.centres, np.int8).reshape(-1, dimensions)


def baseline_of(
    model: Classifier, ordinary: Ordinary, twin: Classifier | None = None, is_tuned: bool = False
) -> Baseline:
    """If the model was refitted on all rows, its tested `twin` answers in its place.

    `is_tuned` tells whether its encoder has learned from the training rows.
    """
    inputs, weights, centres = ordinary.inputs, ordinary.weights / ordinary.weights.sum(), None
    predictions = predictions_of(twin or model, inputs)
    if model.description.encoders:
        vectors = predictions_of(model, ordinary.anchors).vectors
        assert vectors is not None
        centres = centres_of(vectors)
        if twin:  # Vectors compare only within one encoder.
            predictions = predictions._replace(vectors=predictions_of(model, inputs).vectors)
    measures = measures_of(twin or model, inputs, predictions, centres)
    common = field_measures(model, ordinary.anchors).marks
    marks = []
    for subject, own in measures.marks.items():
        names = [*_common(common[subject]), RARE] if subject.signal == FIELD else []
        shares = shares_of(as_common(own, names) if names else own, weights)
        marks.append(Marks(*subject, {name: shares.get(name, 0) for name in names or sorted(shares)}))
    gauges = {subject: _gauge(subject, values, weights) for subject, values in measures.gauges.items()}
    if ordinary.spare and (both := ordinary.weights_with_spare) is not None:
        more = _spare_gauges(model, ordinary.anchors, ordinary.spare, centres, is_tuned)
        for subject, values in more.items():
            gauges[subject] = _gauge(subject, np.append(measures.gauges[subject], values), both)
    return Baseline(
        telling_rows(weights),
        float(predictions.confidence @ weights),
        list(filter(None, gauges.values())),
        marks,
        b"" if centres is None else centres.tobytes(),
    )


def _spare_gauges(
    model: Classifier, anchors: Inputs, spare: Inputs, centres: Array | None, is_tuned: bool
) -> dict[Subject, Array]:
    """Measure training rows in those ways that do not show that the model has learned them."""
    gauges = measures_of(model, spare, predictions_of(model, spare), None if is_tuned else centres).gauges
    del gauges[Subject(CONFIDENCE)]
    if gauges.pop(Subject(UNKNOWN_WORDS), None) is not None and model.description.kind == "linear":
        assert model.vocabulary is not None
        # Without the row itself, the model would know just those of its words that another row has.
        anchors, spare = (model.kind.texts(model.cleaned(each)) for each in (anchors, spare))
        known = shared_words(model.vocabulary, Inputs.concatenate([anchors, spare]))
        gauges[Subject(UNKNOWN_WORDS)] = unknown_shares(known, spare)
    return gauges


def as_common(marks: Iterable[set[str]], common: Collection[str]) -> list[set[str]]:
    known = set(common)
    return [{key if (key := hashed(value)) in known else RARE for value in own} for own in marks]


def telling_rows(weights: Array) -> float:
    """Repeats of a row tell less than new rows do, but a flood of one row must not hide itself."""
    return effective_rows(weights.clip(max=max(_MOST_SAY * weights.sum(), np.median(weights))))


def _common(marks: list[set[str]]) -> list[str]:
    counts = Counter(value for own in marks for value in sorted(own))
    return [hashed(value) for value, _ in counts.most_common(_MOST_COMMON)]


def _gauge(subject: Subject, values: Array, weights: Array) -> Gauge | None:
    if not (is_given := ~np.isnan(values)).any():
        return None
    values, weights = values[is_given].astype(float), weights[is_given] / weights[is_given].sum()

    def tails(sign: int) -> list[tuple[float, float]]:
        limits = np.unique(np.quantile(sign * values, _TAILS, weights=weights, method="inverted_cdf"))
        return [(sign * float(limit), float(weights[sign * values < limit].sum())) for limit in limits]

    return Gauge(*subject, telling_rows(weights), float(values @ weights), tails(1), tails(-1))
