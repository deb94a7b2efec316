"""The five tasks of a training run."""

from prefect.runtime import flow_run

from chunkwise.pipeline import steps
from chunkwise.pipeline.gate.assessment import Assessment
from chunkwise.pipeline.gate.judging import Candidate
from chunkwise.pipeline.run import Run, StuckResult, TrainResult
from chunkwise.pipeline.settings import Settings
from chunkwise.pipeline.steps import Downloads, Tokenized
from chunkwise.tasks.locks import lock_across_machines
from chunkwise.tasks.step import attempt_number, step
from chunkwise.tasks.summary import publish_summary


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
def validate(run: Run[Settings], candidate: Candidate) -> Assessment:
    return steps.validate(run, candidate)


@step
def register(run: Run[Settings], candidate: Candidate, assessment: Assessment) -> TrainResult:
    with lock_across_machines(run.name):
        result = steps.register(run, candidate, assessment, str(flow_run.get_id()))
    publish_summary(result)
    return result
