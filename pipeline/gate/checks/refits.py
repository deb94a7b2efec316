"""The checks for harm that comparing two tested twins cannot show."""

from collections.abc import Collection

from chunkwise.pipeline.core.errors import listed
from chunkwise.pipeline.gate.checks import Failed
from chunkwise.pipeline.search.candidates import Refit

MOST_ACCURACY_LOST = 0.05


def refit_changes(new: Refit | None, learned: Collection[str], champion: Refit | None) -> Failed:
    """`learned` are the labels of the new tested model."""
    changes, added, served = {}, new.added_labels if new else [], champion.added_labels if champion else []
    if new and new.accuracy_lost > MOST_ACCURACY_LOST and set(added) - set(served):
        changes["refit_harms"] = (
            f"With --refit, the labels that only the test rows have ({listed(added)}) take "
            f"{new.accuracy_lost:.0%} of the other labels' rows. Are they real labels?"
        )
    if not new and (lost := sorted(set(served) - set(learned))):
        changes["refit_dropped"] = (
            f"The champion learned {listed(lost)} through --refit. Without it, this model has not."
        )
    return changes
