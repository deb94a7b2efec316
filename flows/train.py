"""The training flow."""

from typing import Any

from chunkwise.flows.settings_flow import final_state, open_run, settings_flow
from chunkwise.tasks import training as tasks


@settings_flow("chunkwise-train")
def train(source: str, **settings: Any) -> Any:
    """Train, validate and register a classifier.

    Returns the object that `chunkwise train --json` prints. Raises `HeldError` if the gate holds the model.
    """
    with open_run(source, settings) as run:
        downloads = tasks.download(run)
        data = tasks.tokenize(run, downloads)
        candidate = tasks.train(run, data)
        validation = tasks.validate(run, candidate)
        result = tasks.register(run, candidate, validation)
    return final_state(run, result)
