"""What Prefect knows of each model: its last runs and its next ones."""

import re
from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from uuid import UUID

from msgspec import Struct
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import filters
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.sorting import FlowRunSort

from chunkwise.flows import DRIFTED_STATE, FLOW_PREFIX, HELD_STATE
from chunkwise.flows.cron import dates_of, in_utc
from chunkwise.pipeline.core.errors import PublicJson
from chunkwise.pipeline.settings import DriftSettings, FlowSettings, ScoringSettings, Settings

TRAIN, DRIFT = "train", "drift"
_FLOWS: dict[str, type[FlowSettings]] = {TRAIN: Settings, DRIFT: DriftSettings, "score": ScoringSettings}
_MOST_RUNS = 200  # Prefect gives no more at once.
_SECONDS = 10
_TIME_TO_START = timedelta(minutes=2)  # Prefect may take a minute to plan a new schedule's first run.
_VERDICT = re.compile(
    r".*?/(?:(?P<version>\d+)|-|None) (?P<outcome>[a-z ]+?)(?: \(.*?\))?: (?P<reason>.*)", re.S
)
_PREAMBLE = re.compile(r"^(?:\w+ run encountered an exception:? *)?(?:(?:Input|Transient|Chunkwise)Error: )?")


class LastRun(Struct, frozen=True):
    flow: str
    started: datetime
    outcome: str  # that of the flow, or else failed, crashed, cancelled or running
    reason: str
    version: int | None = None
    flow_run_id: str | None = None


class NextRun(Struct, frozen=True):
    flow: str
    due: datetime
    is_late: bool = False


class MissedRuns(NamedTuple):
    flow: str
    since: datetime | None  # None if the schedule never fires
    cause: str | None  # None if Prefect shows none, so no worker seems to have taken the runs


class History(NamedTuple):
    last: dict[str, dict[str, LastRun]]  # by model, and then by flow
    next: dict[str, list[NextRun]]
    missed: dict[str, list[MissedRuns]]
    schedules: dict[str, UUID]  # the deployment that retrains each model


def read_history() -> History:
    """Ask the Prefect server that the current settings name."""
    history = History({}, {}, {}, {})
    with get_client(sync_client=True, httpx_settings={"timeout": _SECONDS}) as client:
        for flow in _FLOWS:
            _read_flow(client, flow, history)
    return history


def _read_flow(client: SyncPrefectClient, flow: str, history: History) -> None:
    ours = filters.FlowFilter(name=filters.FlowFilterName(any_=[FLOW_PREFIX + flow]))

    def runs(types: Collection[StateType], deployment: UUID | None = None) -> list[FlowRun]:
        """Planned runs come soonest first, and others newest first. Of a deployment, only the first comes."""
        is_planned = StateType.SCHEDULED in types
        return client.read_flow_runs(
            flow_filter=ours,
            flow_run_filter=filters.FlowRunFilter(
                state=filters.FlowRunFilterState(type=filters.FlowRunFilterStateType(any_=list(types))),
                deployment_id=filters.FlowRunFilterDeploymentId(any_=[deployment]) if deployment else None,
            ),
            sort=FlowRunSort.EXPECTED_START_TIME_ASC if is_planned else FlowRunSort.START_TIME_DESC,
            limit=1 if deployment else _MOST_RUNS,
        )

    kind, deployments = _FLOWS[flow], client.read_deployments(flow_filter=ours)
    defaults: dict[UUID | None, PublicJson] = {each.id: each.parameters for each in deployments}
    scheduled = [each for each in deployments if each.schedules]
    # A schedule that is stuck cancels run after run, and those must not crowd out the last real one.
    begun = set(StateType) - {StateType.SCHEDULED, StateType.CANCELLED}
    past = (
        runs(begun)
        + runs([StateType.CANCELLED])
        + [run for each in scheduled for run in runs(begun, each.id)]
    )
    past.sort(key=_start_of, reverse=True)
    planned = runs([StateType.SCHEDULED])
    for run in past:
        if not _gave_way(run):
            name = kind.model_name_in(defaults.get(run.deployment_id, {}) | run.parameters)
            history.last.setdefault(name, {}).setdefault(flow, _last_run(flow, run))
    for run in planned:
        if run.deployment_id in defaults and run.expected_start_time:
            name = kind.model_name_in(defaults[run.deployment_id] | run.parameters)
            due = NextRun(flow, in_utc(run.expected_start_time), run.state_name == "Late")
            history.next.setdefault(name, []).append(due)
    for deployment in scheduled:
        name = kind.model_name_in(deployment.parameters)
        if flow == TRAIN:
            history.schedules[name] = deployment.id
        history.next.setdefault(name, []).extend(NextRun(flow, due) for due in _next_times(deployment))
        if missed := _missed(flow, deployment, [run for run in past if run.deployment_id == deployment.id]):
            history.missed.setdefault(name, []).append(missed)


def _gave_way(run: FlowRun) -> bool:
    """Tell whether it was cancelled before it began. Prefect gives even such a run a start time."""
    return bool(run.state and run.state.is_cancelled() and not run.run_count)


def _start_of(run: FlowRun) -> datetime:
    assert run.state
    return in_utc(run.start_time or run.state.timestamp)


def _last_run(flow: str, run: FlowRun) -> LastRun:
    assert run.state
    state, started, message = run.state, _start_of(run), run.state.message or ""
    has_verdict = state.is_completed() or state.name in (HELD_STATE, DRIFTED_STATE)
    if has_verdict and (found := _VERDICT.fullmatch(message)):
        version = int(found["version"]) if found["version"] else None
        return LastRun(flow, started, found["outcome"], found["reason"], version, str(run.id))
    outcome = state.type.value.lower() if state.is_final() else "running"
    return LastRun(flow, started, outcome, _PREAMBLE.sub("", message), None, str(run.id))


def _next_times(deployment: DeploymentResponse) -> list[datetime]:
    """Prefect plans runs only while its scheduler is up, and up to a minute after a schedule is made."""
    active = [] if deployment.paused else [each.schedule for each in deployment.schedules if each.active]
    return [due for each in active if each for due in dates_of(each, 1, datetime.now(UTC))]


def _missed(flow: str, deployment: DeploymentResponse, past: list[FlowRun]) -> MissedRuns | None:
    """Go by the schedule's dates, because Prefect plans no runs for some causes."""
    starts = [
        max(_start_of(run), run.expected_start_time or _start_of(run)) for run in past if not _gave_way(run)
    ]
    dates = []
    for each in deployment.schedules:
        assert each.schedule and each.updated
        dates += dates_of(each.schedule, 1, max([in_utc(each.updated), *starts]) + timedelta(seconds=1))
    if not dates:
        return MissedRuns(flow, None, "Run `chunkwise schedule` again, with another --cron.")
    since = min(dates)
    is_paused = deployment.paused or not any(each.active for each in deployment.schedules)
    cancelled = [run.expected_start_time for run in past if _gave_way(run) and run.expected_start_time]
    if not is_paused and any(due >= since for due in cancelled):
        cause = (
            "Prefect cancels them while an earlier run counts as under way. If none is, run "
            f"`prefect gcl update deployment:{deployment.id} --active-slots 0`."
        )
        return MissedRuns(flow, since, cause)
    if datetime.now(UTC) <= since + _TIME_TO_START:
        return None
    return MissedRuns(flow, since, "It is paused in Prefect." if is_paused else None)
