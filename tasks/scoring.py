"""The three tasks of a scoring run."""

from chunkwise.pipeline.commands import score as steps
from chunkwise.pipeline.commands.score import PinnedModel, ScoreResult
from chunkwise.pipeline.data.fetch.snapshots import Snapshot
from chunkwise.pipeline.run import Run
from chunkwise.pipeline.settings import ScoringSettings
from chunkwise.tasks.step import step


@step
def resolve(run: Run[ScoringSettings]) -> PinnedModel:
    return steps.resolve(run)


@step
def download(run: Run[ScoringSettings]) -> Snapshot:
    return steps.download(run)


@step
def score(run: Run[ScoringSettings], model: PinnedModel, source: Snapshot) -> ScoreResult:
    return steps.score(run, model, source)
