"""What the Prefect server itself does for a schedule, since a run that is dead or never began cannot."""

from datetime import timedelta
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.objects import StateType
from prefect.events.actions import ActionTypes, ChangeFlowRunState, SendNotification
from prefect.events.schemas.automations import (
    AutomationCore,
    CompoundTrigger,
    EventTrigger,
    Posture,
    SequenceTrigger,
    TriggerTypes,
)
from prefect.events.schemas.events import Event

from chunkwise.flows.notifications import FAILED, MISSED, subject_of

# A live run sends a heartbeat every three minutes. Prefect holds the event of a new state back for a quarter
# of an hour if it has not seen the one before, as after a restart. It never holds a heartbeat back.
SILENT_FOR = timedelta(minutes=20)
LEAST_GRACE, _MOST_GRACE = timedelta(minutes=1), timedelta(hours=1)
_RUNNING, _HEARTBEAT = "prefect.flow-run.Running", "prefect.flow-run.heartbeat"
_GAVE_WAY = "Deployment concurrency limit reached*"  # in Prefect's words
_WATCHED = "chunkwise.schedule.watched"
_CRASHES, _LOST, _MISSES = "Report crashes of {}", "End lost runs of {}", "Report missed runs of {}"


class Automations:
    def __init__(self, deployment: str, deployment_id: UUID) -> None:
        self._deployment, self._id = deployment, deployment_id

    def remove(self) -> None:
        with get_client(sync_client=True) as client:
            for title in (_CRASHES, _LOST, _MISSES):
                for each in client.read_automations_by_name(title.format(self._deployment)):
                    client.delete_automation(each.id)

    def end_lost_runs(self) -> None:
        """A run that dies with its worker would count as running for ever, and might keep its slot."""
        trigger = self._trigger(
            posture=Posture.Proactive,
            after=[_HEARTBEAT],
            expect=["prefect.flow-run.*"],
            for_each=["prefect.resource.id"],
            within=SILENT_FOR,
        )
        message = "It fell silent. Its machine may be lost."
        crash = ChangeFlowRunState(name=None, force=False, state=StateType.CRASHED, message=message)
        self._create(_LOST, trigger, crash)

    def report_crashes(self, model: str, block: UUID) -> None:
        subject = subject_of(model, FAILED)
        body = (
            f"{subject}\nThe run crashed. {{{{ flow_run.state.message }}}}\n{{{{ flow_run | ui_url or '' }}}}"
        )
        send = SendNotification(block_document_id=block, subject=subject, body=body)
        trigger = self._trigger(expect=["prefect.flow-run.Crashed"])
        self._create(_CRASHES, trigger, send)

    def report_missed_runs(self, model: str, block: UUID, longest_gap: timedelta) -> None:
        """Report only the first sign of a missed run after each start."""
        grace = min(max(longest_gap / 10, LEAST_GRACE), _MOST_GRACE)
        signs = [
            self._trigger(expect=["prefect.flow-run.Cancelled"], match={"prefect.state-message": _GAVE_WAY}),
            self._no_start_after(["prefect.flow-run.Late"], grace),
            # Some causes, such as a pause, leave no trace.
            self._no_start_after([_RUNNING, _HEARTBEAT, _WATCHED], longest_gap + grace),
        ]
        started = self._trigger(expect=[_RUNNING, _WATCHED])
        any_sign = CompoundTrigger(require="any", triggers=list(signs), within=None)
        trigger = SequenceTrigger(triggers=[started, any_sign], within=None)
        subject = subject_of(model, MISSED)
        body = (
            f"{subject}\nA run of {self._deployment} was due, and did not start. `chunkwise status {model}` "
            "shows whether that has lasted, and why. This is said only once.\n"
            "{{ automation | ui_url or '' }}"
        )
        send = SendNotification(block_document_id=block, subject=subject, body=body)
        self._create(_MISSES, trigger, send)

    def _no_start_after(self, events: list[str], within: timedelta) -> EventTrigger:
        """Without `for_each`, Prefect would start the clock without waiting for one of the events."""
        return self._trigger(
            posture=Posture.Proactive,
            after=events,
            expect=[_RUNNING, _HEARTBEAT],
            for_each=["related:deployment:prefect.resource.id"],
            within=within,
        )

    def _trigger(self, **fields: object) -> EventTrigger:
        ours = {"prefect.resource.id": f"prefect.deployment.{self._id}"}
        return EventTrigger.model_validate({"match_related": ours, **fields})

    def _create(self, title: str, trigger: TriggerTypes, action: ActionTypes) -> None:
        automation = AutomationCore(name=title.format(self._deployment), trigger=trigger, actions=[action])
        with get_client(sync_client=True) as client:
            client.create_automation(automation)


def start_watching(deployment_id: UUID) -> None:
    """Start the clock for missed runs, unless it is running. A schedule may never have its first start."""
    related = {
        "prefect.resource.id": f"prefect.deployment.{deployment_id}",
        "prefect.resource.role": "deployment",
    }
    event = Event.model_validate(
        {
            "event": _WATCHED,
            "resource": {"prefect.resource.id": f"chunkwise.schedule.{deployment_id}"},
            "related": [related],
        }
    )
    with get_client(sync_client=True) as client:
        client.request("POST", "/events", json=[event.model_dump(mode="json")])
