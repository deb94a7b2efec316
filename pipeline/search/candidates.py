"""What a run tried, as `candidates` in the JSON and the report shows it."""

from msgspec import Struct

from chunkwise.pipeline.core.errors import listed
from chunkwise.pipeline.core.intervals import Interval, share_interval
from chunkwise.pipeline.features.encoders.catalog import ON_PAIRS
from chunkwise.pipeline.models.history import EpochScores

_HANDICAP_OF_PAIRS = 1.05


class HeldOutScores(Struct, frozen=True, omit_defaults=True):
    accuracy: float
    log_loss: float  # at the best temperature
    rows: int
    folds: int  # It is 1 for the validation part.
    interval: Interval  # of the accuracy
    accuracy_name: str = "accuracy"


class Tried(Struct, frozen=True):
    name: str
    model: str
    encoders: list[str]
    epochs: int
    validation: HeldOutScores
    chosen: bool = False
    encoded_share: float | None = None  # of a cascade: the held-out rows that went on to its encoders
    encoded_rows: int | None = None  # that its second stage learned from, if that was not all of them

    @property
    def loss(self) -> float:
        return self.validation.log_loss

    @property
    def cost(self) -> float:
        """The search goes by this. A title and its body must not be read as a pair on a gain by chance."""
        reads_pairs = any(name.endswith(ON_PAIRS) for name in self.encoders)
        return self.loss * (_HANDICAP_OF_PAIRS if reads_pairs else 1)

    def __str__(self) -> str:
        own = self.validation
        how = f"over {own.folds} folds" if own.folds > 1 else "in validation"
        within = f"{own.interval.low:.1%} to {own.interval.high:.1%}"
        accuracy = f"{own.accuracy_name} {own.accuracy:.2%} ({within})"
        return f"{self.name}: {accuracy} and loss {own.log_loss:.4f} {how}"


def tried(
    name: str, model: str, encoders: list[str], epochs: int, scores: EpochScores, folds: int = 1
) -> Tried:
    interval = share_interval(scores.accuracy, scores.rows)
    return Tried(
        name,
        model,
        encoders,
        epochs,
        HeldOutScores(scores.accuracy, scores.loss, scores.rows, folds, interval, scores.accuracy_name),
    )


class Refit(Struct, frozen=True):
    """How the shipped model differs from its tested twin."""

    rows: int  # that it was trained on
    added_labels: list[str]  # that only the test rows have
    tested_weights_sha256: str
    accuracy_lost: float = 0.0  # to the added labels, on held-out rows of the others

    def __str__(self) -> str:
        added = f" Only the shipped one knows {listed(self.added_labels)}." if self.added_labels else ""
        return (
            f"The shipped model learned from all {self.rows:,} rows. The scores are those of its twin, "
            f"which did not see the test rows.{added}"
        )
