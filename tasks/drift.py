"""The one task of a look for drift."""

import logging

from chunkwise.pipeline.commands.drift import DriftResult, look_for_drift
from chunkwise.pipeline.run import Run
from chunkwise.pipeline.settings import DriftSettings
from chunkwise.tasks.step import step

log = logging.getLogger(__name__)


@step
def compare(run: Run[DriftSettings]) -> DriftResult:
    result = look_for_drift(run.settings)
    for change in result.changes:
        log.info("%s See %s.", change.description, "; ".join(each.place for each in change.examples))
    for warning in result.warnings:
        log.warning("%s", warning)
    return result
