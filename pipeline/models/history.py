"""What training records of each round."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

ROUNDS = "rounds.jsonl"  # It has one RoundRecord a line.


class ChunkRecord(Struct, frozen=True):
    chunk: int
    worker: str
    rows: int
    loss: float | None  # None if the chunk had no rows left
    started: float
    fetch_seconds: float
    load_seconds: float
    fit_seconds: float
    change_bytes: int
    state_bytes: int = 0  # of the state that it held


class OuterStepRecord(Struct, frozen=True):
    worker: str
    started: float
    seconds: float


class ShardReport(NamedTuple):
    """What a shard's owner knows of a round. Only the first is told of the chunks."""

    chunks: list[ChunkRecord]
    outer_step: OuterStepRecord
    averaging_seconds: float
    traffic: Counter[str]  # the bytes that each worker sent and received


class EpochScores(Struct, frozen=True, omit_defaults=True):
    """How the model did on the validation rows after an epoch."""

    rows: int
    spread: float  # how far a typical row's answer is from the typical answer
    chance_accuracy: float  # what the labels' shares alone would score
    chance_loss: float
    accuracy: float
    loss: float  # at the best temperature
    plain_loss: float  # at temperature 1, as training measures it
    temperature: float
    epoch: int = 0  # It is set only for the best epoch.
    accuracy_name: str = "accuracy"


class RoundRecord(Struct, frozen=True, omit_defaults=True):
    epoch: int
    round: int
    rounds: int  # in this epoch
    finishing: bool
    rows: int
    delay: int
    loss: float
    averaging_seconds: float
    bytes_moved: int
    chunks: list[ChunkRecord]
    outer_step: OuterStepRecord
    validation: EpochScores | None = None  # on the last round of an epoch
    shards: int = 1
    worker_bytes: dict[str, int] = {}  # what each worker sent and received


class TrainingSummary(Struct, frozen=True):
    best_epoch: int
    epochs: list[EpochScores]


def epoch_scores(records: Iterable[RoundRecord]) -> list[EpochScores]:
    return [record.validation for record in records if record.validation]
