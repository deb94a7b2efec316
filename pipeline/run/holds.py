"""What a run makes of people's decisions, and what it leaves for them to decide."""

from msgspec import structs

from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.gate.checks import CALLER_CHECKS, HARM_CHECKS
from chunkwise.pipeline.gate.verdict import FIRM_CHECKS, Verdict
from chunkwise.pipeline.registry import HELD, KEPT, UNCHANGED, Version
from chunkwise.pipeline.registry.champions import current_user, record_decision, record_hold
from chunkwise.pipeline.registry.history import (
    Decision,
    Hold,
    as_time,
    decisions,
    history,
    own_hold,
    waiting_hold,
)
from chunkwise.pipeline.registry.versions import Registry


def decision_on(registry: Registry, name: str, rows: Rows) -> Decision | None:
    """Return the last decision on this very data. An acceptance ends with the next promotion."""
    # A version of an earlier release has only the fingerprint.
    own = [each for each in decisions(registry, name) if each.rows in (rows.content_key, rows.fingerprint)]
    newest_champion = max((each.version for each in history(registry, name)), default=0)
    if not own or (own[-1].action == "accepted" and (own[-1].version or 0) <= newest_champion):
        return None
    return own[-1]


def is_bad_export(decision: Decision | None) -> bool:
    """If only the model or its settings were at fault, another run may well pass on the same data."""
    return bool(
        decision
        and decision.action == "dismissed"
        and set(decision.checks) - FIRM_CHECKS - CALLER_CHECKS - HARM_CHECKS
    )


def record_acceptance(
    registry: Registry, version: Version, checks: list[str], rows: str, who: str | None = None
) -> None:
    decision = Decision("accepted", version.number, checks, rows, who or current_user(), as_time())
    record_decision(registry, version.name, decision)


def concluded(
    registry: Registry, name: str, rows: Rows, version: Version | None, verdict: Verdict, is_rerun: bool
) -> Verdict:
    """Return what the run reports. A hold waits from now on, unless a person has dismissed it already."""
    if verdict.outcome != HELD:
        record_hold(registry, name, None)
        return verdict
    version = version and registry.version(name, version.number)  # Its tags may be new.
    is_own = version is not None and (version.outcome, version.checks) == (HELD, verdict.checks)
    decision = decision_on(registry, name, rows)
    if decision and decision.action == "dismissed" and set(verdict.checks) <= set(decision.checks):
        if version and is_own and version.number != decision.version:
            record_decision(registry, name, structs.replace(decision, version=version.number))
        if version and (hold := waiting_hold(registry, name)) and hold.version == version.number:
            record_hold(registry, name, None)
        reason = (
            f"This data was held for {', '.join(verdict.checks)}, and {decision.who} dismissed that on "
            f"{decision.when[:10]}."
        )
        if not FIRM_CHECKS.issuperset(verdict.checks):
            reason += " To take that back, train once with --accept-data-change."
        return Verdict(UNCHANGED if is_rerun else KEPT, reason)
    if version and is_own:
        record_hold(registry, name, own_hold(version))
    else:
        number = version.number if version else None
        record_hold(registry, name, Hold(number, verdict.checks, as_time(), verdict.reason, rows.content_key))
    return verdict
