"""The five tasks of a training run, and its result as a Prefect artifact."""

import logging
import re

from prefect.artifacts import create_markdown_artifact
from prefect.runtime import flow_run

from chunkwise.pipeline import steps
from chunkwise.pipeline.core.errors import absent_server, without_quotes
from chunkwise.pipeline.gate.assessment import Assessment
from chunkwise.pipeline.gate.judging import Candidate
from chunkwise.pipeline.gate.verdict import explained, paragraphs_of
from chunkwise.pipeline.metrics.calibration import confidence_line
from chunkwise.pipeline.metrics.standard import shown
from chunkwise.pipeline.predict.classifier import UNTESTED
from chunkwise.pipeline.run import Run, StuckResult, TrainResult, UntestedResult
from chunkwise.pipeline.settings import Settings
from chunkwise.pipeline.steps import Downloads, Tokenized
from chunkwise.tasks.locks import lock_across_machines
from chunkwise.tasks.step import attempt_number, step

log = logging.getLogger(__name__)


@step
def download(run: Run[Settings]) -> Downloads:
    return steps.download(run)


@step
def tokenize(run: Run[Settings], downloads: Downloads) -> Tokenized:
    return steps.tokenize(run, downloads, is_last_try=attempt_number() > run.settings.retries)


@step
def train(run: Run[Settings], data: Tokenized) -> Candidate | StuckResult:
    return steps.train(run, data)


@step
def validate(run: Run[Settings], candidate: Candidate) -> Assessment | None:
    return steps.validate(run, candidate)


@step
def register(
    run: Run[Settings], candidate: Candidate, assessment: Assessment | None
) -> TrainResult | UntestedResult:
    with lock_across_machines(run.name):
        result = steps.register(run, candidate, assessment, str(flow_run.get_id()))
    publish_summary(result)
    return result


def publish_summary(result: TrainResult | UntestedResult) -> None:
    title = f"{result.name}/{result.version}: {explained(result.outcome)}"
    parts = [
        f"# {_as_text(title)}",
        *map(_as_text, [*paragraphs_of(without_quotes(result.reason)), *result.warnings]),
        *(_scores(result) if isinstance(result, TrainResult) else [_as_text(f"It is {UNTESTED}.")]),
        _as_text(f"The full report is {result.report}."),
    ]
    key = "chunkwise-" + re.sub(r"[^a-z0-9]+", "-", result.name.lower())
    try:
        create_markdown_artifact("\n\n".join(parts), key, _as_text(title))
    except Exception as error:  # Prefect's client has retried already, and the version is safe.
        if not absent_server(error):
            raise
        log.warning("The version is registered (%s), but Prefect did not take its summary.", title)


def _scores(result: TrainResult) -> list[str]:
    baseline = result.baseline.by_name()
    rows = [
        f"| {result.test.name_of(metric)} | {shown(metric, value, result.intervals.get(metric))} "
        f"| {shown(metric, baseline.get(metric))} |"
        for metric, value in result.test.by_name().items()
    ]
    table = [f"| {result.scored_rows:,} test rows | model | baseline |", "|---|---|---|", *rows]
    return ["\n".join(table), _as_text(confidence_line(result.calibration_error, result.routing))]


def _as_text(text: str) -> str:
    """Labels are the user's text, and must not become links, images or markup."""
    return re.sub(r"([\\`*_\[\]<>|&#!~:])", r"\\\1", " ".join(text.split()))
