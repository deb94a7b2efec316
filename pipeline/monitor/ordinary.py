"""Chooses the rows of a source that stand for its ordinary traffic, and profiles them.

A new input is one that the model has never seen, so test rows stand for those. But some inputs recur, as a
greeting or a table's commonest row does. The split puts all copies on one side, so the test rows have far too
many of those or none. They are drawn from all sides, at their true share.
"""

import warnings
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from scipy.cluster.vq import kmeans2

from chunkwise.pipeline.core.arrays import Array, is_among
from chunkwise.pipeline.data.rows.split import PILE, TRAIN, has_origin, mix
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.kinds.encoder import unit_length
from chunkwise.pipeline.kinds.kind import InputKind
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.monitor import measures as signals
from chunkwise.pipeline.monitor.known_rows import KnownRows
from chunkwise.pipeline.monitor.measures import Subject, model_measures, predictions_of, vectors_of
from chunkwise.pipeline.monitor.profiles import (
    RARE,
    TrafficProfile,
    gauges_of,
    hashed,
    marks_of,
    telling_rows,
)
from chunkwise.pipeline.monitor.samples import Sample, live_rows, rows_at, sample_of, test_rows
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.predict.scope import in_eight_bits

MOST_ROWS = 2000
_ENOUGH_TEST_ROWS = 400
_MOST_COUNTED = 200_000  # rows, in the search for recurring inputs
# A text with fewer copies may be an accident of the export, and the model is too sure of what it has learned.
_FEWEST_COPIES, _LEAST_SHARE = 10, 0.001
_TAILS = (0.5, 0.25, 0.1, 0.05, 0.02, 0)
_MOST_COMMON = 50  # categories of one column
_MOST_CENTRES = 256


class Ordinary(NamedTuple):
    """The anchors say what is common. The other rows are then measured as fairly as traffic will be."""

    inputs: Inputs
    weights: Array
    anchors: Inputs  # shuffled
    spare: Inputs | None = None  # more training rows, where the test rows are few
    weights_with_spare: Array | None = None


def ordinary_rows_of(model: Classifier, rows: Rows, known: KnownRows) -> Ordinary | None:
    index, kind = rows.index(), model.kind
    tested = sample_of(rows, test_rows(rows), MOST_ROWS)
    keys = index.get("texts", index["keys"])
    recurring, share, repeats = np.empty(0, np.uint64), 0.0, rows_at(rows, np.empty(0, int))
    if "events" not in index:  # The test rows of a log are a stretch of its traffic as it was.
        live = live_rows(rows)
        live = np.random.default_rng(0).choice(live, min(len(live), _MOST_COUNTED), replace=False)
        weights = index["weights"][live] if "weights" in index else np.ones(len(live))
        is_repeat = is_among(keys[live], recurring := recurring_keys(kind, keys[live]))
        share = float(weights[is_repeat].sum() / weights.sum())
        repeats = rows_at(rows, np.sort(live[is_repeat][: int(np.ceil(MOST_ROWS * is_repeat.mean()))]))
        is_seen = known.saw(index, tested.numbers)
        tested = tested.take(~(is_seen | is_among(keys[tested.numbers], recurring)))
    if not len(tested) + len(repeats):
        return None

    def mixed(*others: Sample) -> Array:
        parts = (repeats.weights, np.concatenate([each.weights for each in others]))
        return np.concatenate(
            [own * part / (own.sum() or 1) for own, part in zip(parts, (share, 1 - share), strict=True)]
        )

    ordinary = Ordinary(Inputs.concatenate([repeats.inputs, tested.inputs]), mixed(tested), Inputs.join([]))
    is_small = len(tested) < _ENOUGH_TEST_ROWS
    if not (is_small or model.has_vectors or kind.may_be_log):
        return ordinary
    is_learned = (index["sides"] == TRAIN) | has_origin(index, PILE)
    learned = sample_of(rows, np.flatnonzero(is_learned), MOST_ROWS * (1 + is_small))
    learned = learned.take(np.argsort(mix(index["keys"][learned.numbers], 2), kind="stable"))
    is_spare = is_small & (np.arange(len(learned)) % 2 == 1) & ~is_among(keys[learned.numbers], recurring)
    ordinary, spare = ordinary._replace(anchors=learned.take(~is_spare).inputs), learned.take(is_spare)
    if not len(spare):
        return ordinary
    return ordinary._replace(spare=spare.inputs, weights_with_spare=mixed(tested, spare))


def recurring_keys(kind: InputKind, keys: Array) -> Array:
    distinct, counts = np.unique(keys, return_counts=True)
    is_memorable = bool(kind.encoder_input)
    fewest = max(_FEWEST_COPIES, _LEAST_SHARE * len(keys)) if is_memorable else 2
    return np.asarray(distinct[counts >= fewest])


def traffic_profile_of(
    model: Classifier,
    ordinary: Ordinary,
    twin: Classifier | None = None,
    is_tuned: bool = False,
    unsteady: Collection[Subject] = (),
) -> TrafficProfile:
    """If the model was refitted on all rows, its tested `twin` answers in its place.

    `is_tuned` tells whether its encoder has learned from the training rows. `unsteady` is where the source's
    own newest rows differed. Such a column moves by its nature, as the month does, and is left out.
    """
    inputs, weights, centres = ordinary.inputs, ordinary.weights / ordinary.weights.sum(), None
    predictions = predictions_of(twin or model, inputs)
    if model.has_vectors:
        centres = _centres_of(vectors_of(model, ordinary.anchors))
        if twin:  # Vectors compare only within one encoder.
            predictions = predictions._replace(vectors=vectors_of(model, inputs))
    gauged, marked = model_measures(twin or model, inputs, predictions, centres)
    moving = {each.column for each in unsteady if each.column}
    anchored = signals.as_the_model_reads(model, ordinary.anchors).marks if len(ordinary.anchors) else {}
    marks = [
        marks_of(subject, own, weights, _common(anchored[subject]) if subject.signal == signals.FIELD else [])
        for subject, own in marked.items()
        if subject.column not in moving or subject.signal == signals.MISSING
    ]
    gauges = []
    if ordinary.spare and (both := ordinary.weights_with_spare) is not None:
        more = _spare_gauges(model, ordinary.anchors, ordinary.spare, centres, is_tuned)
        gauges = gauges_of({each: np.append(gauged.pop(each), more[each]) for each in more}, both, _TAILS)
    gauges = [each for each in gauges + gauges_of(gauged, weights, _TAILS) if each.column not in moving]
    stored = b"" if centres is None else centres.tobytes()
    confidence = float(predictions.confidence @ weights)
    return TrafficProfile(telling_rows(weights), gauges, marks, confidence, stored)


def _spare_gauges(
    model: Classifier, anchors: Inputs, spare: Inputs, centres: Array | None, is_tuned: bool
) -> dict[Subject, Array]:
    """Measure training rows in those ways that do not show that the model has learned them."""
    gauges = model_measures(model, spare, predictions_of(model, spare), None if is_tuned else centres).gauges
    del gauges[Subject(signals.CONFIDENCE)]
    if gauges.pop(Subject(signals.UNKNOWN_WORDS), None) is not None and model.description.kind == "linear":
        assert model.vocabulary is not None
        # Without the row itself, the model would know just those of its words that another row has.
        anchors, spare = (model.kind.texts(model.cleaned(each)) for each in (anchors, spare))
        known = signals.shared_words(model.vocabulary, Inputs.concatenate([anchors, spare]))
        gauges[Subject(signals.UNKNOWN_WORDS)] = signals.unknown_shares(known, spare)
    return gauges


def _common(marks: list[set[str]]) -> list[str]:
    counts = Counter(value for own in marks for value in sorted(own))
    return [*(hashed(value) for value, _ in counts.most_common(_MOST_COMMON)), RARE]


def _centres_of(vectors: Array) -> Array:
    """Sum many rows up in a few vectors of 8 bits. The rows come shuffled, so the first are the start."""
    with warnings.catch_warnings(action="ignore"):  # A cluster that ends up empty does no harm.
        found = kmeans2(vectors, vectors[:_MOST_CENTRES], iter=4, minit="matrix")[0]
    return in_eight_bits(unit_length(found))
