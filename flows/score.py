"""The scoring flow."""

from typing import Any

from chunkwise.flows.settings_flow import ended, open_run, settings_flow
from chunkwise.pipeline.settings import ScoringSettings
from chunkwise.tasks import scoring as tasks


@settings_flow("score", ScoringSettings)
def score(model: str, source: str, output: str, **settings: Any) -> Any:
    """Label every row of a source on the Dask cluster, and write the file that `predict` would.

    Returns the object that `chunkwise score --json` prints.
    """
    with open_run(ScoringSettings, model=model, source=source, output=output, **settings) as run:
        pinned = tasks.resolve(run)
        snapshot = tasks.download(run)
        result = tasks.score(run, pinned, snapshot)
    message = f"{result.name}/{result.version} labelled {result.rows:,} rows: {result.output}"
    return ended(run, result, message)
