"""Whether a table's columns still fit their roles, and whether one has begun to give the label away."""

from chunkwise.pipeline.core.errors import listed
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.gate.findings import Failed, Finding
from chunkwise.pipeline.gate.rivals import PastData
from chunkwise.pipeline.kinds.batches import first_match

_NAMED_MISFITS = 3


def column_changes(past: PastData, rows: Rows) -> Failed:
    failed, now, then = {}, rows.column_notes, past.lineage.column_notes
    # A person has accepted these, if that version read them in the same way.
    accepted = then.misfits if then and past.lineage.columns == rows.columns else {}
    if misfits := [message for name, message in now.misfits.items() if name not in accepted]:
        failed["column_misfit"] = " ".join(misfits[:_NAMED_MISFITS])
    # A version that read a text alone, or one of an older release, has not looked for leaks.
    has_looked = then and past.lineage.columns.kind.fields
    known = list(then.mistakes_left) if then else []
    leaks = [name for name in now.leaks if not first_match(known, [name])]
    if has_looked and leaks:
        failed["label_leak"] = (
            f"Since version {past.version}, {listed(leaks)} alone gives the label away. Is it filled in "
            "after the label is known? Then leave it out with --exclude-columns."
        )
    return {check: Finding(sentence) for check, sentence in failed.items()}
