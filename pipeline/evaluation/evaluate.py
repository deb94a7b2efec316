"""A model's scores on any labelled source."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.evaluation.known_rows import listed
from chunkwise.pipeline.evaluation.metrics import details, summary
from chunkwise.pipeline.evaluation.scores import Scores, score
from chunkwise.pipeline.models.classifier import Classifier
from chunkwise.pipeline.sources.batches import Batch
from chunkwise.pipeline.sources.columns import Wanted
from chunkwise.pipeline.sources.labelled import LabelledReader
from chunkwise.pipeline.sources.labels import MOST_LABELS, final_spellings
from chunkwise.pipeline.sources.texts import Texts


def evaluate(
    model: Classifier,
    batches: Iterable[Batch],
    source: str,
    text_column: str | None,
    label_column: str | None,
) -> dict[str, Any]:
    reader = LabelledReader(
        Wanted(text_column, model.columns["text"]), Wanted(label_column, model.columns["label"])
    )
    numbers = {label: number for number, label in enumerate(model.labels)}
    parts = []
    for batch in reader.read(batches, source):
        # A label that the model knows as it stands is never respelled.
        spelling = {
            each: each if each in numbers else final_spellings([each])[each] for each in set(batch.labels)
        }
        true = [numbers.setdefault(spelling[label], len(numbers)) for label in batch.labels]
        if len(numbers) > 2 * MOST_LABELS:
            break
        if true:
            parts.append(score(model, [Texts.of(batch.texts)], np.array(true), list(numbers)))
    scores, unknown = Scores.join(parts), list(numbers)[len(model.labels) :]
    unknown_rows = int((scores.true >= len(model.labels)).sum())
    if unknown_rows == len(scores.true) or len(numbers) > 2 * MOST_LABELS:
        raise InputError(
            f"{source} has labels such as {listed(unknown)}, and the model knows {listed(model.labels)}. "
            "Check the model and --label-column."
        )
    warnings = reader.warnings
    if unknown:
        warnings.append(
            f"{unknown_rows:,} rows count as wrong, as the model lacks their labels: {listed(unknown)}."
        )
    return {
        "rows": len(scores.true),
        **summary(scores, len(model.labels)),
        **details(scores, list(numbers)),
        "warnings": warnings,
    }
