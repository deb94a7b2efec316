"""Chooses the rows of a source that stand for its ordinary traffic.

A new input is one that the model has never seen, so test rows stand for those. But some inputs recur, as a
greeting or a table's commonest row does. The split puts all copies on one side, so the test rows have far too
many of those or none. They are drawn from all sides, at their true share.
"""

from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.core.arrays import Array, is_among
from chunkwise.pipeline.data.rows.split import REPLACED, TEST, TRAIN, mix
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.kinds.kind import InputKind
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.monitor.known_rows import KnownRows
from chunkwise.pipeline.monitor.samples import Sample, rows_at, sample_of
from chunkwise.pipeline.predict.classifier import Classifier

MOST_ROWS = 2000
_ENOUGH_TEST_ROWS = 400
_MOST_COUNTED = 200_000  # rows, in the search for recurring inputs
# A text with fewer copies may be an accident of the export, and the model is too sure of what it has learned.
_FEWEST_COPIES, _LEAST_SHARE = 10, 0.001


class Ordinary(NamedTuple):
    """The anchors say what is common. The other rows are then measured as fairly as traffic will be."""

    inputs: Inputs
    weights: Array
    anchors: Inputs  # shuffled
    spare: Inputs | None = None  # more training rows, where the test rows are few
    weights_with_spare: Array | None = None


def ordinary_rows_of(model: Classifier, rows: Rows, known: KnownRows) -> Ordinary | None:
    index, kind = rows.index(), model.kind
    tested = sample_of(rows, np.flatnonzero(index["sides"] == TEST), MOST_ROWS)
    keys = index.get("texts", index["keys"])
    recurring, share, repeats = np.empty(0, np.uint64), 0.0, rows_at(rows, np.empty(0, int))
    if "events" not in index:  # The test rows of a log are a stretch of its traffic as it was.
        live = np.flatnonzero(index["sides"] != REPLACED)
        live = np.random.default_rng(0).choice(live, min(len(live), _MOST_COUNTED), replace=False)
        weights = index["weights"][live] if "weights" in index else np.ones(len(live))
        is_repeat = is_among(keys[live], recurring := recurring_keys(kind, keys[live]))
        share = float(weights[is_repeat].sum() / weights.sum())
        repeats = rows_at(rows, np.sort(live[is_repeat][: int(np.ceil(MOST_ROWS * is_repeat.mean()))]))
        is_seen = known.saw({name: array[tested.numbers] for name, array in index.items()})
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
    if not (is_small or model.description.encoders or kind.may_be_log):
        return ordinary
    learned = sample_of(rows, np.flatnonzero(index["sides"] == TRAIN), MOST_ROWS * (1 + is_small))
    learned = learned.take(np.argsort(mix(index["keys"][learned.numbers], 2), kind="stable"))
    is_spare = is_small & (np.arange(len(learned)) % 2 == 1) & ~is_among(keys[learned.numbers], recurring)
    ordinary, spare = ordinary._replace(anchors=learned.take(~is_spare).inputs), learned.take(is_spare)
    if not len(spare):
        return ordinary
    return ordinary._replace(spare=spare.inputs, weights_with_spare=mixed(tested, spare))


def recurring_keys(kind: InputKind, keys: Array) -> Array:
    distinct, counts = np.unique(keys, return_counts=True)
    is_memorable = bool(kind.encoder_input)
    return np.asarray(
        distinct[counts >= (max(_FEWEST_COPIES, _LEAST_SHARE * len(keys)) if is_memorable else 2)]
    )
