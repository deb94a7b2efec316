"""Whether feedback helps. The source's own held-out rows decide.

Where the labels follow from the inputs, corrections are the best rows to learn from. Where chance has a part,
as in churn, they are mostly the exceptions, and a model that takes them for the rule gets worse.
"""

import numpy as np

from chunkwise.pipeline.core.intervals import Z_95
from chunkwise.pipeline.data.rows.split import SOURCE, TEST, TRAINING_FEEDBACK, has_origin
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.models.held_out import HeldOut
from chunkwise.pipeline.models.weighing import on_shared_rows
from chunkwise.pipeline.search.fitting import Fitted
from chunkwise.pipeline.targets.label_arrays import has_any, totals_of

_LEAST_SHARE = 0.03  # of the training rows. Less feedback is not worth a second training.


def without_feedback(rows: Rows) -> Rows | None:
    """Return the rows to try in place of these, if any. A label that only feedback has keeps its rows."""
    if not rows.feedback_only_trains or rows.feedback.train < _LEAST_SHARE * rows.counts.train:
        return None
    index = rows.index()
    own_rows = totals_of(
        index["labels"][has_origin(index, SOURCE) & (index["sides"] < TEST)], len(rows.labels)
    )
    is_new = has_any(index["labels"], np.flatnonzero(own_rows == 0))
    numbers = np.flatnonzero(has_origin(index, TRAINING_FEEDBACK) & ~is_new)
    return rows.without(numbers) if len(numbers) else None


def does_harm(with_it: Fitted, without_it: Fitted) -> bool:
    """The feedback has the benefit of the doubt, because it is newer than the source."""
    target = with_it.recipe.rows.target
    shared = on_shared_rows([each.held_out.calibrated(target) for each in (with_it, without_it)])
    first, second = (HeldOut.of(each, target.loss).row_losses(target.loss) for each in shared)
    return bool(np.mean(first - second) > Z_95 * np.std(first - second) / np.sqrt(len(first)))
