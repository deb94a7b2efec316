"""What the gate knows of earlier versions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from chunkwise.pipeline.evaluation.calibration import Routing
from chunkwise.pipeline.evaluation.known_rows import KnownRows
from chunkwise.pipeline.evaluation.metrics import Metrics
from chunkwise.pipeline.evaluation.profiles import Profile
from chunkwise.pipeline.evaluation.samples import Sample
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.search.candidates import Refit


class Recall(NamedTuple):
    right: int
    rows: int


@dataclass(frozen=True)
class PastData:
    """The data that a version was made from."""

    version: int
    rows: KnownRows
    profile: Profile | None  # The first release stored none.
    has_leak: bool


@dataclass(frozen=True)
class Record:
    """How a version did on its own test rows."""

    test: Metrics
    baseline_loss: float
    recall: dict[str, Recall]  # on those that it had not seen
    confidence: float  # the mean probability of its answers
    routing: Routing | None

    @property
    def rows(self) -> int:
        return max(sum(each.rows for each in self.recall.values()), 1)


@dataclass(frozen=True)
class Champion(PastData):
    model: Classifier
    record: Record
    reference: Sample | None  # its test rows as they were, if it was allowed to store texts
    refit: Refit | None


class Trusted(NamedTuple):
    """The last champion before the data became suspect."""

    champion: Champion
    is_just_before: bool  # If not, champions have since been promoted as usual.


@dataclass(frozen=True)
class Rivals:
    champion: Champion
    last_sound: PastData | None  # the newest version that lost to it without being held
    accepted: frozenset[str]  # the checks that a person waived for versions that then lost to it
    trusted: Callable[[], Trusted | None]  # It loads a model, so it is called only if something is wrong.
