"""What people have decided on earlier nights: a rollback, or a change that they accepted."""

import math

import numpy as np
from msgspec import structs

from chunkwise.pipeline.core.arrays import Array, effective_rows, is_among
from chunkwise.pipeline.gate.assessment import AcceptedChange
from chunkwise.pipeline.gate.checks import ROLLED_BACK
from chunkwise.pipeline.gate.checks.agreement import Agreement, Answered
from chunkwise.pipeline.gate.comparison import Tested
from chunkwise.pipeline.gate.findings import Failed, Finding
from chunkwise.pipeline.gate.rivals import Contender, PastData
from chunkwise.pipeline.monitor.known_rows import KnownRows
from chunkwise.pipeline.monitor.samples import live_rows

_SHORTFALLS = {"new_rows_disagree", "champion_dropped"}
# These fail for as long as the new rows differ from the old ones. The others fail on one night only.
_ONGOING = {*_SHORTFALLS, "column_changed", "label_leak", "champion_flattered", "inputs_changed"}
_QUIET_NIGHTS = 7  # After so many, an accepted change is over.


def brought_back(rejected: PastData, tested: Tested, champion: Contender) -> Failed:
    """Tell whether today's data still has most of what a version brought that a person then rolled back."""
    before, then, now = champion.rows, rejected.rows, tested.known
    kind = next(
        each for each in ("events", "forms", "keys") if all(each in own.arrays for own in (before, then, now))
    )
    old, theirs, ours = (each.facts(kind) for each in (before, then, now))
    added = theirs[~is_among(_weighed(then, theirs), _weighed(before, old))]
    removed = old[~is_among(old, theirs)]
    subject = f"Version {rejected.version} was rolled back, and"
    if len(removed) > 2 * len(added):
        still = np.count_nonzero(~is_among(removed, ours))
        sentence = (
            f"{subject} today's data still lacks {still:,} of the {len(removed):,} rows that it lacked."
        )
        return {ROLLED_BACK: Finding(sentence)} if 2 * still > len(removed) else {}
    if len(added):
        is_brought = is_among(ours, added) & ~is_among(_weighed(now, ours), _weighed(before, old))
        still = np.count_nonzero(is_among(added, ours[is_brought]))
        sentence = (
            f"{subject} today's data still has {still:,} of the {len(added):,} rows that it added or changed."
        )
        numbers = live_rows(tested.rows)[is_brought]
        return {ROLLED_BACK: tested.quoter.finding(sentence, numbers)} if 2 * still > len(added) else {}
    if tested.lineage.given == rejected.lineage.given != champion.lineage.given:
        return {ROLLED_BACK: Finding(f"{subject} this run has the settings that it brought.")}
    return {}


def _weighed(rows: KnownRows, facts: Array) -> Array:
    weights = rows.arrays.get("weights", np.ones(len(facts), np.float32))
    return np.asarray(facts + weights.view(np.uint32))


def waived_by(change: AcceptedChange | None, answered: Answered | None) -> set[str]:
    """Return the checks that an accepted change explains. It explains none if the new rows fall short even of
    the accepted ones, since something else has broken then."""
    if not change:
        return set()
    if answered:
        actual = answered.agreement.actual
        middle, rows = (actual + change.agreement) / 2, effective_rows(answered.weights)
        error = math.sqrt(max(middle * (1 - middle), 0) * (1 / rows + 1 / change.rows))
        if Agreement(actual, change.agreement, error).falls_short():
            return set()
    return set(change.checks)


def change_after(
    earlier: AcceptedChange | None, answered: Answered | None, found: set[str], waived: set[str]
) -> AcceptedChange | None:
    """Return what later nights must know, if today's version is not held. Of the checks that were `found` to
    fail, a person has to accept all that are not `waived`."""
    if not answered:
        return earlier
    actual, expected, error = answered.agreement
    if (found - waived) & _ONGOING:
        # The profile of the inputs remembers in what those have changed.
        checks = (found & _ONGOING) - {"inputs_changed"}
        if expected - actual > error:
            checks |= _SHORTFALLS
        return AcceptedChange(sorted(checks), actual, effective_rows(answered.weights)) if checks else earlier
    if not earlier:
        return None
    is_lasting = found & waived or expected - actual > 2 * error
    quiet_nights = 0 if is_lasting else earlier.quiet_nights + 1
    # As champions learn the change, more is asked of the new rows again.
    lasting = structs.replace(
        earlier, agreement=max(earlier.agreement, actual - 2 * error), quiet_nights=quiet_nights
    )
    return lasting if quiet_nights < _QUIET_NIGHTS else None
