"""How far a run has come, and when it stops. A checkpoint holds this beside the arrays."""

from dataclasses import dataclass, field

from msgspec import structs

from chunkwise.pipeline.models.averaging.positions import Start
from chunkwise.pipeline.models.history import EpochScores, RoundRecord


@dataclass
class Progress:
    start: Start  # of the next round
    epoch: int = 1
    rounds_done: int = 0  # of this epoch
    best: Start | None = None
    best_validation: EpochScores | None = None
    stale_epochs: int = 0
    finishing_from: int | None = None  # the first epoch that trains on the validation rows too
    is_done: bool = False
    is_stuck: bool = False
    records: list[RoundRecord] = field(default_factory=list)

    def note_validation(self, validation: EpochScores, real_gain: float) -> None:
        best_loss = self.best_validation.loss if self.best_validation else float("inf")
        self.stale_epochs = 0 if validation.loss < best_loss * (1 - real_gain) else self.stale_epochs + 1
        if validation.loss < best_loss:
            self.best, self.best_validation = self.start, structs.replace(validation, epoch=self.epoch)

    def end_epoch(self, most_epochs: int, finishing_epochs: int, patience: int) -> None:
        is_last = self.epoch >= most_epochs or self.stale_epochs >= patience
        self.epoch, self.rounds_done = self.epoch + 1, 0
        if self.finishing_from is None and is_last:
            self.start, self.finishing_from = self.best or self.start, self.epoch
        self.is_done = (
            self.finishing_from is not None and self.epoch >= self.finishing_from + finishing_epochs
        )
