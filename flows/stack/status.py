"""How each model stands, from the registry and Prefect together. `status` and the front page show this."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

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
from chunkwise.pipeline.gate.verdict import HELD, KEPT, NOT_PROMOTED
from chunkwise.pipeline.registry import CHAMPION, Version, champions
from chunkwise.pipeline.registry.drift_files import recorded_drift
from chunkwise.pipeline.registry.listing import VersionSummary, summary_of
from chunkwise.pipeline.registry.reading import quick_registry
from chunkwise.pipeline.registry.versions import Registry

_FORGOTTEN_AFTER = timedelta(days=7)  # for a name that has only failed runs, such as a typing error
_NO_WORKER = "Is a Prefect worker running?"
_LONGEST_RUN = timedelta(days=1)
_RUN_OF = {TRAIN: "training run", DRIFT: "look for drift", "score": "scoring run"}


class ModelStatus(Struct, frozen=True):
    name: str
    champion: VersionSummary | None
    last_run: LastRun | None  # of training
    next_run: NextRun | None  # likewise
    last_drift_run: LastRun | None
    next_drift_run: NextRun | None
    waiting: list[str]  # for a person
    versions: list[VersionSummary]


class Status(Struct, frozen=True):
    """What `chunkwise status --json` prints. The models that wait for a person come first."""

    models: list[ModelStatus]
    warnings: list[str]


def read_status(name: str | None = None, may_ask_prefect: bool = True) -> Status:
    registry, history, warnings, is_served = quick_registry(), History({}, {}, {}), [], True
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
            models.append(_status_of(each, registry, history, is_served))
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


def _status_of(name: str, registry: Registry, history: History, is_served: bool) -> ModelStatus:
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
        if (run := last.get(TRAIN)) and (run.version, run.outcome) == (each.number, each.outcome):
            last[TRAIN] = structs.replace(run, reason=each.tags.get("reason", ""))
    if TRAIN in last and (refused := last_refusal(name)) and refused.started > last[TRAIN].started:
        last[TRAIN] = LastRun(TRAIN, refused.started, "failed", refused.reason)
    return ModelStatus(
        name,
        summary_of(champion) if champion else None,
        last.get(TRAIN),
        next((each for each in coming if each.flow == TRAIN), None),
        last.get(DRIFT),
        next((each for each in coming if each.flow == DRIFT), None),
        [
            *_decisions(name, champion, last.get(TRAIN), _unpromoted(registry, versions)),
            *_failures(last),
            *_stoppages(coming, history.missed.get(name, []), is_served),
        ],
        list(map(summary_of, versions)),
    )


def _is_later(version: Version, run: LastRun | None) -> bool:
    return not run or (
        version.created > run.started.timestamp() and version.tags.get("judged_by") != run.flow_run_id
    )


def _unpromoted(registry: Registry, versions: list[Version]) -> Version | None:
    """Return the newest version that has passed the gate with --no-promote, unless that is outdated."""
    passed = [
        each for each in versions if each.outcome == KEPT and NOT_PROMOTED in each.tags.get("reason", "")
    ]
    if not passed:
        return None
    ruled = [change.version for change in champions.history(registry, passed[-1].name)]
    return passed[-1] if passed[-1].number > max(ruled, default=0) else None


def _decisions(
    name: str, champion: Version | None, last: LastRun | None, passed: Version | None
) -> Iterator[str]:
    if last and last.outcome == HELD:
        mend = "The last run was held. Mend what its reason names"
        if not last.version or (champion and last.version == champion.number and champion.outcome != HELD):
            yield f"{mend}."
        elif not (champion and last.version == champion.number):  # If it is, a person has promoted it.
            yield f"{mend}, or run `chunkwise models promote {name}/{last.version}`."
    if passed:
        yield f"{passed} has passed the gate. To use it, run `chunkwise models promote {passed}`."
    if champion and (drift := recorded_drift(champion)):
        yield f"Its traffic in {drift.source} has drifted, first seen {when(drift.since)}. {drift.reason}"


def _failures(last: dict[str, LastRun]) -> Iterator[str]:
    for flow, run in last.items():
        if run.outcome in ("failed", "crashed"):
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
