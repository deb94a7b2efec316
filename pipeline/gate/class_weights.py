"""What the gate makes of a model that was trained with `--class-weight balanced`.

Its probabilities hold for a world in which all labels are equally common. The gate keeps its answers, since
callers get those, and takes the weights out of its probabilities.
"""

import numpy as np

from chunkwise.pipeline.core.arrays import Array, log_sigmoid, log_softmax
from chunkwise.pipeline.data.rows.split import TEST
from chunkwise.pipeline.features.chunks import Weighting
from chunkwise.pipeline.gate.lineage import Lineage
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.monitor.known_rows import KnownRows
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.predict.predictions import Predictions, logs_of_not
from chunkwise.pipeline.targets.label_arrays import totals_of


def as_judged(model: Classifier, lineage: Lineage, rows: KnownRows) -> Classifier:
    """`rows` are those that the model was made from."""
    return _Unweighted(model, rows) if lineage.is_balanced else model


class _Unweighted(Classifier):
    """By Bayes' rule, a label's odds move as its share of the training weight did."""

    def __init__(self, model: Classifier, rows: KnownRows) -> None:
        vars(self).update(vars(model))
        self._model = model
        self._shifts = self._log_odds(rows, "none") - self._log_odds(rows, "balanced")

    def predictions(self, inputs: Inputs) -> Predictions:
        predictions = self._model.predictions(inputs)
        if self.multi_label:
            unweighted = log_sigmoid(predictions.logs - logs_of_not(predictions.logs) + self._shifts)
        else:
            unweighted = log_softmax(predictions.logs + self._shifts)
        return predictions._replace(unweighted=unweighted)

    def _log_odds(self, rows: KnownRows, class_weight: str) -> Array:
        weighting = Weighting.of(rows.arrays, len(self.labels), class_weight)
        trained = weighting.targets(rows.arrays, np.flatnonzero(rows.arrays["sides"] < TEST))
        weights = trained["weights"].astype(np.float64)
        logs = np.log(totals_of(trained["labels"], len(self.labels), weights) / weights.sum())
        return np.asarray(logs - logs_of_not(logs) if self.multi_label else logs)
