"""A person's answer to the hold that waits. The caller holds the promotion lock."""

from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.gate import reruns
from chunkwise.pipeline.gate.assessment import Assessment
from chunkwise.pipeline.gate.verdict import DATA_TOO_OLD, FIRM_CHECKS, Verdict, decide, failed_checks, held
from chunkwise.pipeline.registry import HELD
from chunkwise.pipeline.registry.champions import record_decision, record_hold
from chunkwise.pipeline.registry.history import Decision, Hold, as_time, decisions, own_hold
from chunkwise.pipeline.registry.version_files import read_lineage, read_validation
from chunkwise.pipeline.registry.versions import Registry
from chunkwise.pipeline.run import registration
from chunkwise.pipeline.run.holds import record_acceptance


def accept(registry: Registry, name: str, hold: Hold, who: str) -> Verdict | None:
    """Let the held version face the comparison that its run made. Return None if the champion has changed
    since. The next run then compares, and does not question the change."""
    version = registry.version(name, hold.version) if hold.version else None
    checks = [each for each in hold.checks if each not in FIRM_CHECKS]
    if not (version and checks):
        overrule = ""
        if version and not hold.reason:
            overrule = f" `chunkwise models promote {version}` overrules the gate."
        raise InputError(
            f"{name} is held for {', '.join(hold.checks)}, which is no change in the data. Mend the cause, "
            f"or run `chunkwise models dismiss {name}`.{overrule}"
        )
    assessment, verdict = read_validation(registry, version, Assessment), None
    record_acceptance(registry, version, checks, _rows_of(registry, name, hold), who)
    if reruns.is_beside_champion(registry, name, assessment):
        sentences = {
            each.check: each.sentence for each in failed_checks(reruns.recorded_verdict(version), {})
        }
        if DATA_TOO_OLD in sentences:  # Only a run can tell the age of the data.
            verdict = held({DATA_TOO_OLD: sentences[DATA_TOO_OLD]})
        else:
            verdict = decide(name, assessment, reruns.recorded_settings(version), accepted=checks)
        registration.carry_out(registry, version, verdict, assessment)
    is_still_held = verdict is not None and verdict.outcome == HELD
    record_hold(registry, name, own_hold(registry.find(str(version))) if is_still_held else None)
    return verdict


def dismiss(registry: Registry, name: str, hold: Hold, who: str) -> None:
    rows = _rows_of(registry, name, hold)
    earlier = [each for each in decisions(registry, name) if each.rows == rows][-1:]
    # Dismissed data may then grow too old, and stays dismissed if that hold is dismissed too.
    checks = {check for each in earlier if each.action == "dismissed" for check in each.checks}
    checks.update(hold.checks)
    record_decision(registry, name, Decision("dismissed", hold.version, sorted(checks), rows, who, as_time()))
    record_hold(registry, name, None)


def _rows_of(registry: Registry, name: str, hold: Hold) -> str:
    if hold.rows:
        return hold.rows
    lineage = read_lineage(registry, registry.find(f"{name}/{hold.version}"))
    return lineage.rows_digest or lineage.fingerprint
