"""Where test rows are few, a version keeps its logits for the rows that training held out. The gate then
judges by those rows too."""

import numpy as np

from chunkwise.pipeline.data.rows.split import TEST, mix
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.search.fitting import Fitted
from chunkwise.pipeline.store.array_files import save_arrays
from chunkwise.pipeline.targets.label_arrays import totals_of

HELD_OUT = "held-out.safetensors"
_ENOUGH_TEST_ROWS = 250  # besides those of the commonest label, which tell little of the others
_MOST_ROWS, _MOST_LOGITS = 50_000, 2_000_000


def save_held_out(tested: Fitted, rows: Rows, folder: str) -> int:
    """Return how many rows the file has. With 0, there is none."""
    if rows.starts_from_names:
        return 0
    index = rows.index()
    of_commonest = totals_of(index["labels"][index["sides"] == TEST]).max(initial=0)
    if rows.counts.test - of_commonest >= _ENOUGH_TEST_ROWS:
        return 0
    held, confidence = tested.held_out.logits(), tested.held_out.confidence(rows.target)
    most = min(_MOST_ROWS, _MOST_LOGITS // held.logits.shape[1])
    chosen = np.unique(mix(held.keys, 0), return_index=True)[1][:most]  # Each night chooses much the same.
    # The model's own target will read them, and it may have been calibrated further since.
    shift = np.subtract(confidence.target.offsets, tested.confidence.target.offsets)
    logits = held.logits[chosen] / confidence.temperature + shift
    save_arrays(f"{folder}/{HELD_OUT}", {"keys": held.keys[chosen], "logits": logits.astype(np.float32)})
    return len(chosen)
