"""How each model stands, from the registry and Prefect together. `status` and the front page show this."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from uuid import UUID

from msgspec import Struct, structs

from chunkwise.flows.stack.prefect_api import has_standing_server, prefect_api
from chunkwise.flows.stack.prefect_database import was_ever_made
from chunkwise.flows.stack.refused_runs import last_refusal
from chunkwise.flows.stack.run_history import (
    DRIFT,
    TRAIN,
    History,
    LastRun,
    MissedRuns,
    NextRun,
    read_history,
)
from chunkwise.pipeline.core.errors import InputError, describe
from chunkwise.pipeline.data.traffic.log_folder import noted_log
from chunkwise.pipeline.gate.reruns import recorded_findings
from chunkwise.pipeline.gate.verdict import (
    FIRM_CHECKS,
    IF_MEANT,
    NOT_PROMOTED,
    FailedCheck,
    Verdict,
    explained,
    failed_checks,
    paragraphs_of,
)
from chunkwise.pipeline.monitor.live import RECENT_DAYS, Live, LoggedAnswers
from chunkwise.pipeline.monitor.live_fall import fall_among
from chunkwise.pipeline.registry import CHAMPION, HELD, KEPT, Version, champions
from chunkwise.pipeline.registry.drift_files import recorded_drift
from chunkwise.pipeline.registry.history import waiting_hold
from chunkwise.pipeline.registry.listing import REPLACED, ROLLED_BACK, VersionSummary, summaries_of
from chunkwise.pipeline.registry.reading import quick_registry
from chunkwise.pipeline.registry.versions import Registry

_FORGOTTEN_AFTER = timedelta(days=7)  # for a name that has only failed runs, such as a typing error
_NO_WORKER = "Is a Prefect worker running?"
_LONGEST_RUN = timedelta(days=1)
_RUN_OF = {TRAIN: "training run", DRIFT: "look for drift", "score": "scoring run"}


class WaitingHold(Struct, frozen=True):
    version: int | None
    since: datetime
    findings: list[FailedCheck]
    can_be_accepted: bool
    mark: str  # It tells this hold from a later one.


class ModelStatus(Struct, frozen=True):
    name: str
    champion: VersionSummary | None
    last_run: LastRun | None  # of training
    next_run: NextRun | None  # likewise
    last_drift_run: LastRun | None
    next_drift_run: NextRun | None
    waiting: list[str]  # for a person. Any hold comes first.
    versions: list[VersionSummary]
    hold: WaitingHold | None
    rollback_to: int | None
    schedule: UUID | None  # the id of the deployment that retrains it
    live: Live | None  # of the last days, if it has a log

    @property
    def is_running(self) -> bool:
        """A run that is due will start within seconds."""
        is_due = self.next_run is not None and self.next_run.due <= datetime.now(UTC)
        return is_due or (self.last_run is not None and self.last_run.outcome == "running")

    def reason_of(self, run: LastRun) -> list[str]:
        """Return its paragraphs. A waiting hold is shown apart, and a decided one needs no advice."""
        if run.flow != TRAIN or run.outcome != HELD:
            return list(filter(None, paragraphs_of(run.reason)))
        if self.hold and self.hold.version == run.version:
            return []
        return [each for each in paragraphs_of(run.reason) if each and not each.startswith(IF_MEANT)]

    def outcome_of(self, run: LastRun) -> str:
        """Say how a run ended, and what people have done to its version since."""
        version = next((each for each in self.versions if each.version == run.version), None)
        outcome = (
            f"version {run.version}, {explained(run.outcome)}" if run.version else explained(run.outcome)
        )
        if run.flow != TRAIN or not run.version:
            return outcome
        if not (version and version.actions):
            return outcome if version else f"{outcome}; since removed"
        return "; ".join(
            [f"version {run.version}, {explained(version.standing)}", *map(str, version.actions)]
        )


class Status(Struct, frozen=True):
    """What `chunkwise status --json` prints. The models that wait for a person come first."""

    models: list[ModelStatus]
    warnings: list[str]


def read_status(name: str | None = None, may_ask_prefect: bool = True) -> Status:
    registry, history, warnings, is_served = quick_registry(), History({}, {}, {}, {}), [], True
    try:
        if may_ask_prefect and (was_ever_made() or has_standing_server()):
            with prefect_api():
                history = read_history()
            is_served = has_standing_server()
    except Exception as error:  # What the registry knows is worth showing all the same.
        warnings.append(f"Failed runs and schedules are not shown. {describe(error)}")
    recent = datetime.now(UTC) - _FORGOTTEN_AFTER
    tried = {each for each, runs in history.last.items() if TRAIN in runs and runs[TRAIN].started > recent}
    names = {*registry.names(), *history.next, *tried}
    if name and name not in names:
        registry.require_versions(name)
    models = []
    for each in [name] if name else names:
        try:
            models.append(_status_of(each, registry, history, is_served, _logged(each, warnings)))
        except InputError as error:  # One model of a newer release must not hide the others.
            warnings.append(str(error))
    return Status(sorted(models, key=lambda each: (not each.waiting, each.name)), warnings)


def when(moment: datetime) -> str:
    """Give the time in this machine's zone, and how far off it is."""
    seconds = (moment - datetime.now(UTC)).total_seconds()
    hours = abs(seconds) / 3600
    if hours >= 48:
        span = f"{hours / 24:.0f} days"
    elif hours >= 2:
        span = f"{hours:.0f} h"
    else:
        span = f"{hours * 60:.0f} min"
    return f"{moment.astimezone():%F %H:%M %Z} ({f'in {span}' if seconds > 0 else f'{span} ago'})"


def _logged(name: str, warnings: list[str]) -> LoggedAnswers | None:
    try:
        return LoggedAnswers.read(log, name, days=RECENT_DAYS) if (log := noted_log(name)) else None
    except (InputError, OSError) as error:
        warnings.append(f"The live accuracy of {name} is not shown. {describe(error)}")
        return None


def _status_of(
    name: str, registry: Registry, history: History, is_served: bool, logged: LoggedAnswers | None
) -> ModelStatus:
    versions = registry.versions(name)
    champion = next((each for each in versions if CHAMPION in each.aliases), None)
    last = dict(history.last.get(name, {}))
    coming = sorted(history.next.get(name, []), key=lambda each: each.due)
    newest = next((each for each in reversed(versions) if each.outcome), None)
    # Another Prefect server may have run it, or this one's records may be gone.
    if newest and _is_later(newest, last.get(TRAIN)):
        made, reason = datetime.fromtimestamp(newest.created, UTC), newest.tags.get("reason", "")
        last[TRAIN] = LastRun(TRAIN, made, str(newest.outcome), reason, newest.number)
    for each in versions:  # Prefect's record leaves out all that the reason quotes.
        run = last.get(TRAIN)
        # An accepted hold has another outcome by now.
        if (
            run
            and run.version == each.number
            and (run.outcome == each.outcome or each.tags.get("judged_by") == run.flow_run_id)
        ):
            last[TRAIN] = structs.replace(run, reason=each.tags.get("reason", ""))
    if TRAIN in last and (refused := last_refusal(name)) and refused.started > last[TRAIN].started:
        last[TRAIN] = LastRun(TRAIN, refused.started, "failed", refused.reason)
    summaries, hold = summaries_of(registry, name), _hold_of(registry, name)
    rollback_to = None
    with suppress(InputError):
        rollback_to = champions.previous_champion(registry, name).number
    return ModelStatus(
        name,
        next((each for each in summaries if each.standing == CHAMPION), None),
        last.get(TRAIN),
        next((each for each in coming if each.flow == TRAIN), None),
        last.get(DRIFT),
        next((each for each in coming if each.flow == DRIFT), None),
        [
            *_decisions(name, champion, hold, _unpromoted(summaries)),
            *filter(None, [fall_among(logged.labelled) if logged else None]),
            *_failures(last, bool(versions)),
            *_stoppages(coming, history.missed.get(name, []), is_served),
        ],
        summaries,
        hold,
        rollback_to,
        history.schedules.get(name),
        logged.live() if logged else None,
    )


def _is_later(version: Version, run: LastRun | None) -> bool:
    return not run or (
        version.created > run.started.timestamp() and version.tags.get("judged_by") != run.flow_run_id
    )


def _hold_of(registry: Registry, name: str) -> WaitingHold | None:
    if not (hold := waiting_hold(registry, name)):
        return None
    if hold.reason:
        findings = failed_checks(Verdict(HELD, hold.reason, hold.checks), {})
    else:
        findings = recorded_findings(registry, registry.find(f"{name}/{hold.version}"))
    can_be_accepted = not FIRM_CHECKS.issuperset(hold.checks)
    return WaitingHold(hold.version, datetime.fromisoformat(hold.since), findings, can_be_accepted, hold.mark)


def _unpromoted(versions: list[VersionSummary]) -> VersionSummary | None:
    """Return the newest version that has passed the gate with --no-promote, unless that is outdated."""
    for each in reversed(versions):
        if each.standing == KEPT and NOT_PROMOTED in (each.reason or ""):
            return each
        if each.standing in (CHAMPION, REPLACED, ROLLED_BACK):
            break
    return None


def _decisions(
    name: str, champion: Version | None, hold: WaitingHold | None, passed: VersionSummary | None
) -> Iterator[str]:
    if hold:
        subject = f"Version {hold.version}" if hold.version else "A run"
        held = f"{subject} was held for {', '.join(each.check for each in hold.findings)}."
        accept = (
            f" If the change is meant, run `chunkwise models accept {name}`." if hold.can_be_accepted else ""
        )
        yield f"{held}{accept} To clear the alarm, mend the cause or run `chunkwise models dismiss {name}`."
    if passed:
        version = f"{name}/{passed.version}"
        yield f"{version} has passed the gate. To use it, run `chunkwise models promote {version}`."
    if champion and (drift := recorded_drift(champion)):
        yield f"Its traffic in {drift.source} has drifted, first seen {when(drift.since)}. {drift.reason}"


def _failures(last: dict[str, LastRun], has_versions: bool) -> Iterator[str]:
    for flow, run in last.items():
        if run.outcome == HELD and not (run.version or has_versions):  # The registry has no record of it.
            yield "The first training run was held. Mend what its reason names."
        elif run.outcome in ("failed", "crashed"):
            failure = f"The last {_RUN_OF[flow]} {run.outcome}."
            yield failure if flow in (TRAIN, DRIFT) else f"{failure} {run.reason}"  # Those show it elsewhere.
        elif run.outcome == "running" and datetime.now(UTC) - run.started > _LONGEST_RUN:
            yield f"The {_RUN_OF[flow]} of {when(run.started)} has not ended. It may have been killed."


def _stoppages(coming: list[NextRun], missed: list[MissedRuns], is_served: bool) -> Iterator[str]:
    if coming and not is_served:
        yield "Its schedule does not run, because `chunkwise up` is not running."
    elif not missed and (late := next((each for each in coming if each.is_late), None)):
        yield f"The {_RUN_OF[late.flow]} of {when(late.due)} has not started. {_NO_WORKER}"
    for each in missed:
        what = f"has missed its runs since {when(each.since)}" if each.since else "never fires"
        cause = each.cause or (_NO_WORKER if is_served else "")
        yield f"The schedule for its {_RUN_OF[each.flow]} {what}. {cause}".strip()
