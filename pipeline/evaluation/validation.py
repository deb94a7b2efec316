"""The validate step: everything that the gate and the report need to know of a model, as JSON values."""

from typing import Any

import numpy as np

from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.evaluation.calibration import calibration, routing
from chunkwise.pipeline.evaluation.comparison import Champion, compare, recall_counts, test_rows
from chunkwise.pipeline.evaluation.known_rows import KnownRows, data_changes
from chunkwise.pipeline.evaluation.metrics import details, paired_gain, summary
from chunkwise.pipeline.evaluation.report.examples import confident_mistakes, telling_words
from chunkwise.pipeline.evaluation.scores import baseline_scores, score
from chunkwise.pipeline.inputs.kind import IMAGE, TABLE
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.rows.split import TRAIN
from chunkwise.pipeline.rows.stored import Rows
from chunkwise.pipeline.settings import Settings

Validation = dict[str, Any]


def validate(
    model: Classifier,
    rows: Rows,
    settings: Settings,
    champion: Champion | None = None,
    last_sound: tuple[int, KnownRows] | None = None,
) -> Validation:
    """`last_sound` is the newest version after the champion that was not held, with its rows.

    Data is suspect only if it differs from both. So small corrections do not add up against an old
    champion, and a change that a person has accepted is not questioned again.
    """
    known = KnownRows.of(rows)
    metric = settings.gate_metric or ("log_loss" if rows.kind == TABLE else "accuracy")
    if champion and (rows.kind == IMAGE) != (champion.model.kind == IMAGE):
        raise InputError(
            f"The champion of this name does not take {rows.kind}s. Give this model another --name."
        )
    numbers, test = test_rows(rows)
    scores = score(model, rows.inputs_of(numbers), test["labels"], rows.labels, weights=test.get("weights"))
    index = rows.index()
    totals = np.bincount(
        index["labels"].clip(0), (index["sides"] == TRAIN) * index.get("weights", 1.0), len(rows.labels)
    )
    baseline = baseline_scores(test["labels"], scores.weight, totals)

    changes = data_changes(champion.rows, known, champion.version) if champion else {}
    if changes and last_sound:
        also = data_changes(last_sound[1], known, last_sound[0])
        changes = {check: message for check, message in changes.items() if check in also}
    examples = None
    if settings.report_examples:
        examples = {
            "words": telling_words(model, rows),
            "mistakes": confident_mistakes(scores, numbers, rows),
        }
    return {
        "metric": metric,
        "test": summary(scores, len(model.labels)),
        **details(scores, rows.labels),
        "unseen_recall": recall_counts(scores.take(~known.saw(test)), rows.labels),
        "baseline": {
            "label": rows.labels[baseline.predicted[0]],
            **summary(baseline),
            "gain": paired_gain(metric, scores, baseline)._asdict(),
        },
        "comparison": compare(model, scores, rows, champion, metric) if champion else None,
        "data_changes": changes,
        "calibration": calibration(scores),
        "routing": routing(model, scores),
        "examples": examples,
    }
