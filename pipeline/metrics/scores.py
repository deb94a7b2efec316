"""Scoring a model on labelled rows, a batch at a time."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from chunkwise.pipeline.cluster.executor import in_threads
from chunkwise.pipeline.core.arrays import Array, as_table
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.targets.known import scoring_target
from chunkwise.pipeline.targets.label_arrays import has_several, renumbered
from chunkwise.pipeline.targets.predictions import MOST_LOSS, Scores

_BATCH_BYTES, _MOST_LOGITS = 1 << 20, 1 << 18


def score(
    model: Classifier,
    inputs: Iterable[Inputs],
    true: Array,
    labels: Sequence[str],
    among: Collection[str] | None = None,
    weights: Array | None = None,
) -> Scores:
    """With `among`, the model has to choose among those labels only."""
    target = scoring_target(model.target, true)
    columns = [column for column, label in enumerate(model.labels) if among is None or label in among]
    position = {label: number for number, label in enumerate(labels)}
    label_of_column = np.array([position[model.labels[column]] for column in columns])
    column_of_label = np.full(len(labels), -1)
    column_of_label[label_of_column] = np.arange(len(columns))
    row_weights = np.ones(len(true)) if weights is None else weights.astype(float)

    def batches() -> Iterator[tuple[Inputs, slice]]:
        done = 0
        for part in inputs:
            size = max(
                min(_BATCH_BYTES * len(part) // max(len(part.content), 1), _MOST_LOGITS // len(labels)), 1
            )
            for batch in part.in_parts(size):
                yield batch, slice(done, done := done + len(batch))

    def scored(batch: Inputs, rows: slice) -> Scores:
        predictions, own = model.predictions(batch), renumbered(true[rows], column_of_label)
        answered = (predictions.given[:, columns], own, row_weights[rows])
        found = target.score(predictions.logs[:, columns], *answered)
        loss = found.loss
        if predictions.unweighted is not None:
            loss = target.score(predictions.unweighted[:, columns], *answered).loss
        if among is None:  # A label that the model lacks costs the most.
            unknown = (as_table(true[rows]) >= 0).sum(axis=1) - (as_table(own) >= 0).sum(axis=1)
            loss = np.minimum(loss + MOST_LOSS * unknown, target.most_loss)
        return replace(
            found,
            true=true[rows] if among is None else renumbered(own, label_of_column),
            predicted=renumbered(found.predicted, label_of_column),
            loss=loss,
            is_out_of_scope=predictions.is_out_of_scope,
        )

    scores = Scores.join(list(in_threads(lambda batch: scored(*batch), batches())))
    if not model.miss_costs or has_several(true):
        return scores
    return replace(scores, miss_cost=np.array([model.miss_costs.get(label, 1.0) for label in labels])[true])
