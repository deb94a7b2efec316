"""Which of a table's columns matter to a model."""

import numpy as np

from chunkwise.pipeline.data.rows.split import TEST, mix
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.monitor.samples import sample_of
from chunkwise.pipeline.predict.classifier import Classifier

_MOST_COLUMNS = 300
_ANSWERS, _FEWEST_ROWS, _MOST_ROWS = 3000, 20, 300


def column_effects(model: Classifier, rows: Rows) -> dict[str, float]:
    """Measure how far the probabilities move when a test row gets another row's cell in one column.
    The largest effect comes first. Unlike a change in the loss, this needs few rows."""
    slots = rows.kind.slots
    if not 0 < rows.kind.fields <= _MOST_COLUMNS:
        return {}
    count = min(max(_ANSWERS // len(slots), _FEWEST_ROWS), _MOST_ROWS)
    sample = sample_of(rows, np.flatnonzero(rows.index()["sides"] == TEST), count)
    inputs = sample.inputs.take(np.argsort(mix(rows.index()["keys"][sample.numbers], 0)))
    columns = [list(cells) for _, _, cells in rows.kind.cells_by_column(inputs)]
    chances, effects = model.predict_proba(inputs), {}
    for at, (role, name) in enumerate(slots):
        moved = [*columns[:at], columns[at][1:] + columns[at][:1], *columns[at + 1 :]]
        changed = model.predict_proba(Inputs.of(map("\t".join, zip(*moved, strict=True))))
        effects[name or rows.columns.by_role()[role]] = round(
            float(np.abs(changed - chances).max(axis=1).mean()), 4
        )
    return dict(sorted(effects.items(), key=lambda each: -each[1]))
