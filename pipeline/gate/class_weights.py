"""What the gate makes of a model that was trained with `--class-weight balanced`.

Its probabilities hold for a world in which all labels are equally common. The gate keeps its answers, since
callers get those, and takes the weights out of its probabilities.
"""

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.data.rows.split import TEST
from chunkwise.pipeline.features.chunks import block_targets, weighting_of
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.monitor.known_rows import KnownRows
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.registry.version_files import Lineage
from chunkwise.pipeline.targets.label_arrays import shares_of
from chunkwise.pipeline.targets.predictions import Predictions


def as_judged(model: Classifier, lineage: Lineage, rows: KnownRows) -> Classifier:
    """`rows` are those that the model was made from."""
    return _Unweighted(model, rows) if lineage.is_balanced else model


class _Unweighted(Classifier):
    """By Bayes' rule, a label's odds move as its share of the training weight did."""

    def __init__(self, model: Classifier, rows: KnownRows) -> None:
        vars(self).update(vars(model))
        self._model = model
        self._balanced, self._plain = self._shares(rows, True), self._shares(rows, False)

    def predictions(self, inputs: Inputs) -> Predictions:
        predictions = self._model.predictions(inputs)
        return predictions._replace(
            unweighted=self.target.reweighted(predictions, self._balanced, self._plain)
        )

    def _shares(self, rows: KnownRows, is_balanced: bool) -> Array:
        weighting = weighting_of(rows.arrays, self.target, len(self.labels), is_balanced)
        trained = block_targets(
            rows.arrays, np.flatnonzero(rows.arrays["sides"] < TEST), self.target, weighting
        )
        return shares_of(trained["labels"], len(self.labels), trained["weights"].astype(np.float64))
