"""The flow that looks for drift."""

from typing import Any

from chunkwise.flows import DRIFTED_STATE
from chunkwise.flows.notifications import notify, notify_of_fall
from chunkwise.flows.settings_flow import ended, open_run, settings_flow
from chunkwise.pipeline.settings import DriftSettings
from chunkwise.tasks import drift as tasks


@settings_flow("drift", DriftSettings)
def drift(model: str, source: str, **settings: Any) -> Any:
    """Compare unlabelled traffic with the rows that a model was made from.

    Returns the object that `chunkwise drift --json` prints. Raises `HeldError` if the traffic has drifted.
    """
    with open_run(DriftSettings, model=model, source=source, **settings) as run:
        notify_of_fall(run.settings.notify, run.settings.model_name, run.settings.source)
        result = tasks.compare(run)
    message = f"{result.name}/{result.version} {result.outcome.replace('_', ' ')}: {result.reason}"
    if result.drifted:
        details = "\n".join(each.description for each in result.changes)
        notify(run.settings.notify, run.settings.model_name, result.outcome, details, headline=message)
        return ended(run, result, message, held_as=DRIFTED_STATE)
    return ended(run, result, message)
