"""What Prefect knows of each model: its last runs and its next ones."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from msgspec import Struct

from chunkwise.flows import DRIFTED_STATE, FLOW_PREFIX, HELD_STATE
from chunkwise.pipeline.errors import PublicJson
from chunkwise.pipeline.settings import DriftSettings, FlowSettings, ScoringSettings, Settings

if TYPE_CHECKING:
    from prefect.client.schemas.objects import FlowRun
    from prefect.client.schemas.responses import DeploymentResponse

TRAIN, DRIFT = "train", "drift"
_FLOWS: dict[str, type[FlowSettings]] = {TRAIN: Settings, DRIFT: DriftSettings, "score": ScoringSettings}
_MOST_RUNS = 200  # Prefect gives no more at once.
_SECONDS = 10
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


class History(NamedTuple):
    last: dict[str, dict[str, LastRun]]  # by model, and then by flow
    next: dict[str, list[NextRun]]


def read_history() -> History:
    """Ask the Prefect server that the current settings name."""
    from prefect import get_client
    from prefect.client.schemas import filters
    from prefect.client.schemas.objects import StateType
    from prefect.client.schemas.sorting import FlowRunSort

    def runs(ours: filters.FlowFilter, types: set[StateType], order: FlowRunSort) -> list["FlowRun"]:
        state = filters.FlowRunFilterState(type=filters.FlowRunFilterStateType(any_=list(types)))
        wanted = filters.FlowRunFilter(state=state)
        return client.read_flow_runs(flow_filter=ours, flow_run_filter=wanted, sort=order, limit=_MOST_RUNS)

    history, planned = History({}, {}), {StateType.SCHEDULED}
    with get_client(sync_client=True, httpx_settings={"timeout": _SECONDS}) as client:
        for flow, kind in _FLOWS.items():
            ours = filters.FlowFilter(name=filters.FlowFilterName(any_=[FLOW_PREFIX + flow]))
            deployments = client.read_deployments(flow_filter=ours)
            defaults: dict[UUID | None, PublicJson] = {each.id: each.parameters for each in deployments}
            for run in runs(ours, set(StateType) - planned, FlowRunSort.START_TIME_DESC):
                if last := _last_run(flow, run):
                    name = kind.model_name_in(defaults.get(run.deployment_id, {}) | run.parameters)
                    history.last.setdefault(name, {}).setdefault(flow, last)
            for run in runs(ours, planned, FlowRunSort.EXPECTED_START_TIME_ASC):
                if run.deployment_id in defaults and run.expected_start_time:
                    name = kind.model_name_in(defaults[run.deployment_id] | run.parameters)
                    due = NextRun(flow, _in_utc(run.expected_start_time), run.state_name == "Late")
                    history.next.setdefault(name, []).append(due)
            for deployment in deployments:
                for due_time in _next_times(deployment):
                    name = kind.model_name_in(deployment.parameters)
                    history.next.setdefault(name, []).append(NextRun(flow, due_time))
    return history


def _last_run(flow: str, run: "FlowRun") -> LastRun | None:
    """Return None for a run that gave way to another before it began."""
    if not (state := run.state) or (state.is_cancelled() and not run.start_time):
        return None
    started, message = _in_utc(run.start_time or state.timestamp), state.message or ""
    has_verdict = state.is_completed() or state.name in (HELD_STATE, DRIFTED_STATE)
    if has_verdict and (found := _VERDICT.fullmatch(message)):
        version = int(found["version"]) if found["version"] else None
        return LastRun(flow, started, found["outcome"], found["reason"], version, str(run.id))
    outcome = state.type.value.lower() if state.is_final() else "running"
    return LastRun(flow, started, outcome, _PREAMBLE.sub("", message), None, str(run.id))


def _next_times(deployment: "DeploymentResponse") -> Iterator[datetime]:
    """Prefect plans runs only while its scheduler is up, and up to a minute after a schedule is made."""
    from prefect.client.schemas.schedules import CronSchedule

    for each in [] if deployment.paused else deployment.schedules:
        if each.active and isinstance(each.schedule, CronSchedule):
            with suppress(CronSimError, StopIteration):
                yield _in_utc(
                    next(CronSim(each.schedule.cron, datetime.now(ZoneInfo(each.schedule.timezone or "UTC"))))
                )


def _in_utc(moment: datetime) -> datetime:
    return datetime.fromtimestamp(moment.timestamp(), UTC)
