"""The training flow."""

from contextlib import suppress
from typing import Any

from chunkwise.flows import HELD_STATE
from chunkwise.flows.erasing import erase_removed_holds
from chunkwise.flows.notifications import notify, notify_of_fall
from chunkwise.flows.settings_flow import ended, open_run, settings_flow
from chunkwise.pipeline.core.errors import without_quotes
from chunkwise.pipeline.gate.verdict import explained
from chunkwise.pipeline.registry import HELD
from chunkwise.pipeline.run import StuckResult, TrainResult, UntestedResult
from chunkwise.pipeline.settings import Settings
from chunkwise.tasks import training as tasks


@settings_flow("train", Settings)
def train(source: str, **settings: Any) -> Any:
    """Train, validate and register a classifier.

    Returns the object that `chunkwise train --json` prints. Raises `HeldError` if the gate holds the model.
    """
    with open_run(Settings, source=source, **settings) as run:
        notify_of_fall(run.settings.notify, run.name, run.settings.feedback)
        downloads = tasks.download(run)
        data = tasks.tokenize(run, downloads)
        candidate = tasks.train(run, data)
        if isinstance(candidate, StuckResult):
            result: StuckResult | TrainResult | UntestedResult = candidate
        else:
            validation = tasks.validate(run, candidate)
            result = tasks.register(run, candidate, validation)
        if run.settings.keep_versions:
            with suppress(Exception):  # The version is safe, and the next run tries again.
                erase_removed_holds(run.registry, run.name)
    # Prefect's record outlasts the version, and its automations pass the message on.
    reason = without_quotes(result.reason)
    message = f"{result.name}/{result.version or '-'} {explained(result.outcome)}: {reason}"
    if result.outcome == HELD:
        notify(run.settings.notify, result.name, HELD, message)
        return ended(run, result, message, held_as=HELD_STATE)
    return ended(run, result, message)
