"""A model as the gate judges it.

It answers as if it had not learned the rows that its training held out, in folds or for validation. With
`--class-weight balanced`, its probabilities hold for a world in which all labels are equally common. The gate
keeps its answers, since callers get those, and takes the weights out of its probabilities.
"""

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.data.rows.split import TEST
from chunkwise.pipeline.features.chunks import block_targets, weighting_of
from chunkwise.pipeline.kinds.bags import KeyTable
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.monitor.known_rows import KnownRows
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.predict.folder import Locator
from chunkwise.pipeline.registry.version_files import Lineage, read_arrays
from chunkwise.pipeline.search.evidence import HELD_OUT
from chunkwise.pipeline.targets.label_arrays import shares_of
from chunkwise.pipeline.targets.predictions import Predictions


def as_judged(
    model: Classifier, lineage: Lineage, rows: KnownRows, locate: Locator
) -> tuple[Classifier, Array]:
    """`rows` are those that the model was made from. Also return the keys of the held-out ones."""
    keys: Array = np.empty(0, np.uint64)
    if lineage.held_out_rows:
        stored = read_arrays(locate(HELD_OUT))
        model, keys = _WithHeldOut(model, stored["keys"], stored["logits"]), stored["keys"]
    if lineage.is_balanced:
        model = _Unweighted(model, rows)
    return model, keys


class _WithHeldOut(Classifier):
    def __init__(self, model: Classifier, keys: Array, logits: Array) -> None:
        vars(self).update(vars(model))
        self._model, self._keys, self._logits = model, KeyTable(keys), logits

    def predictions(self, inputs: Inputs) -> Predictions:
        places = self._keys.find(self.kind.keys(inputs))
        stored, others = np.flatnonzero(places >= 0), np.flatnonzero(places < 0)
        parts = []
        if len(stored):
            parts.append(self.target.predictions(self._logits[places[stored]].astype(np.float64)))
        if len(others):
            own = self._model.predictions(inputs.take(others))
            parts.append(Predictions(own.logs, own.answers, own.confidence, own.ranking))
        return Predictions.join(parts).take(np.argsort(np.append(stored, others)))


class _Unweighted(Classifier):
    """By Bayes' rule, a label's odds move as its share of the training weight did."""

    def __init__(self, model: Classifier, rows: KnownRows) -> None:
        vars(self).update(vars(model))
        self._model = model
        self._balanced, self._plain = self._shares(rows, True), self._shares(rows, False)

    def predictions(self, inputs: Inputs) -> Predictions:
        predictions = self._model.predictions(inputs)
        unweighted = self.target.reweighted(predictions, self._balanced, self._plain)
        return predictions._replace(unweighted=unweighted)

    def _shares(self, rows: KnownRows, is_balanced: bool) -> Array:
        weighting = weighting_of(rows.arrays, self.target, len(self.labels), is_balanced)
        numbers = np.flatnonzero(rows.arrays["sides"] < TEST)
        trained = block_targets(rows.arrays, numbers, self.target, weighting)
        return shares_of(trained["labels"], len(self.labels), trained["weights"].astype(np.float64))
