"""The three tasks of a scoring run."""

from chunkwise.pipeline.commands import score as steps
from chunkwise.tasks.step import step

resolve = step(steps.resolve)
download = step(steps.download)
score = step(steps.score)
