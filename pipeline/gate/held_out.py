"""A model as if it had not learned the rows that its training held out, in folds or for validation."""

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.kinds.bags import KeyTable
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.predict.folder import Locator
from chunkwise.pipeline.registry.version_files import Lineage, read_arrays
from chunkwise.pipeline.search.evidence import HELD_OUT
from chunkwise.pipeline.targets.predictions import Predictions


def with_held_out(model: Classifier, lineage: Lineage, locate: Locator) -> tuple[Classifier, Array]:
    """Also return the keys of those rows."""
    if not lineage.held_out_rows:
        return model, np.empty(0, np.uint64)
    stored = read_arrays(locate(HELD_OUT))
    return _WithHeldOut(model, stored["keys"], stored["logits"]), stored["keys"]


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
