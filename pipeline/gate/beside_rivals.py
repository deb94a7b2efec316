"""Judges a model beside the champion, in the light of what was accepted, rolled back or broken before."""

from dataclasses import replace

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.gate.assessment import Mending
from chunkwise.pipeline.gate.checks import CALLER_CHECKS, HARM_CHECKS
from chunkwise.pipeline.gate.checks.decided import brought_back
from chunkwise.pipeline.gate.checks.suspicions import Judgement, Night
from chunkwise.pipeline.gate.comparison import Tested
from chunkwise.pipeline.gate.findings import Quoter
from chunkwise.pipeline.gate.mapping import map_for, mapped_rivals
from chunkwise.pipeline.gate.rivals import Champion, Rivals, Trusted

_REWRITTEN_SHARE = 0.1


def comparable(rivals: Rivals, rows: Rows) -> Rivals:
    if not rows.kind.is_comparable_to(rivals.champion.model.kind):
        raise InputError(
            f"The champion of this name does not take {rows.kind.name}s. Give this model another --name."
        )
    return mapped_rivals(rivals, map_for(rivals.champion, rows))


def judged_beside_rivals(
    tested: Tested, rivals: Rivals, tolerance: float, quoter: Quoter
) -> tuple[Judgement, Mending | None]:
    judged = Night(tested, rivals.champion, rivals.last_sound, quoter).judgement(tolerance)
    judged, mending = _without_accepted(judged, rivals, tested.rows), None
    if (judged.failed or judged.drawback) and (trusted := rivals.trusted()):
        earlier = Night(tested, trusted.champion, None, quoter).judgement(tolerance)
        if mending := _mending(tested, judged, earlier, rivals.champion, trusted):
            judged = replace(earlier, comparison=judged.comparison, paired=judged.paired)
    for rejected in rivals.rejected:
        judged = replace(
            judged, failed=judged.failed | brought_back(rejected, rivals.champion, tested, quoter)
        )
    return judged, mending


def _without_accepted(judged: Judgement, rivals: Rivals, rows: Rows) -> Judgement:
    """The checks of the rows compare with the last sound version themselves. These others do not."""
    settled = rivals.accepted & (CALLER_CHECKS | HARM_CHECKS)
    if "group_vanished" in rivals.accepted:  # That group's old rows are no fair test any more.
        settled |= {"reference_worse"}
    if rivals.last_sound and set(rows.labels) <= set(rivals.last_sound.rows.labels):
        settled |= rivals.accepted & {"unreal_labels"}
    failed = {
        check: why
        for check, why in judged.failed.items()
        if check not in settled or not rivals.harmed.issuperset(why.subjects)
    }
    return replace(judged, failed=failed, drawback="" if "routing_collapsed" in settled else judged.drawback)


def _mending(
    tested: Tested, now: Judgement, earlier: Judgement, champion: Champion, trusted: Trusted
) -> Mending | None:
    """`now` is the judgement beside the champion, and `earlier` that beside the trusted one."""
    if earlier.failed:
        return None
    is_rewritten = trusted.champion.rows.has(tested.index) & ~champion.rows.has(tested.index)
    stands_in = bool(is_rewritten.mean() > _REWRITTEN_SHARE)
    # A stale export is like an earlier champion's too, and must not undo the sound nights since then.
    has_clearly_won = now.comparison.gain and now.comparison.gain.low > 0
    is_mended = "rows_shrank" not in now.failed if stands_in else trusted.is_just_before or has_clearly_won
    return Mending(earlier.comparison, stands_in) if is_mended else None
