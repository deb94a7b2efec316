"""Training as a person sees it: a live bar on a terminal, and one line an epoch in the log."""

import logging
import time
from collections.abc import Iterable

from chunkwise.pipeline.core.progress import progress_bar
from chunkwise.pipeline.models.averaging.loop import Job
from chunkwise.pipeline.models.averaging.stopping import Progress
from chunkwise.pipeline.models.history import RoundRecord

log = logging.getLogger(__name__)


def follow(records: Iterable[RoundRecord], job: Job, progress: Progress) -> None:
    """The time left assumes that every epoch is needed, so it drops when training stops early."""
    began, rows, most_epochs = time.perf_counter(), 0, job.epochs + job.schedule.finishing_epochs
    with progress_bar("Training", most_epochs) as update:
        for record in records:
            rows += record.rows
            speed = f"{rows / (time.perf_counter() - began):,.0f} rows/s"
            epoch, share = record.epoch, record.round / record.rounds
            skipped = job.epochs + 1 - (progress.finishing_from or 0) if record.finishing else 0
            place = f"epoch {epoch} round {record.round}/{record.rounds}"
            update(skipped + epoch - 1 + share, f"{place} loss {record.loss:.3f} {speed}")
            if share == 1:
                log.info("Epoch %d: %s, %s.", epoch, _summary(progress.records, epoch), speed)


def _summary(records: list[RoundRecord], epoch: int) -> str:
    rounds = [record for record in records if record.epoch == epoch]
    loss = sum(each.loss * each.rows for each in rounds) / sum(each.rows for each in rounds)
    if validation := rounds[-1].validation:
        scores = f"loss {validation.loss:.4f} and {validation.accuracy_name} {validation.accuracy:.2%}"
        return f"loss {loss:.4f}, validation {scores}"
    return (
        f"loss {loss:.4f}" + ", from the best epoch on, with the validation rows too" * rounds[-1].finishing
    )
