"""What the gate knows of earlier versions."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.data.rows.label_map import LabelMap
from chunkwise.pipeline.metrics.calibration import Routing
from chunkwise.pipeline.metrics.standard import Confusion, Metrics
from chunkwise.pipeline.monitor.known_rows import KnownRows
from chunkwise.pipeline.monitor.profiles import Profile
from chunkwise.pipeline.monitor.samples import Sample
from chunkwise.pipeline.predict.classifier import Classifier
from chunkwise.pipeline.search.candidates import Refit

_PRIOR_ROWS = 2  # A label's recorded recall is drawn towards the overall one by this many rows.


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
    label_map: LabelMap  # that it was trained under


@dataclass(frozen=True)
class Record:
    """How a version did on its own test rows."""

    test: Metrics
    baseline_loss: float
    recall: dict[str, Recall]  # on those that it had not seen
    confidence: float  # the mean probability of its answers
    routing: Routing | None
    confusion: Confusion

    @property
    def rows(self) -> int:
        return max(sum(each.rows for each in self.recall.values()), 1)


@dataclass(frozen=True)
class Champion(PastData):
    model: Classifier
    record: Record
    reference: Sample | None  # its test rows as they were, if it was allowed to store texts
    refit: Refit | None
    mapped_labels: list[str] = field(default_factory=list)  # those of its labels that today's map changes

    def expected_recall(self, shares: Array, actual: float, rows: float) -> tuple[float, float]:
        """Return the recall that its record predicts where its labels have these shares. Also return the
        standard error between that and the `actual` recall on so many rows."""
        recall = self.record.recall
        overall = sum(each.right for each in recall.values()) / self.record.rows
        right, tested = np.array([recall.get(label, Recall(0, 0)) for label in self.model.labels]).T
        expected = float(shares @ ((right + _PRIOR_ROWS * overall) / (tested + _PRIOR_ROWS)))
        middle = (actual + expected) / 2
        variance = middle * (1 - middle) * (1 / rows + shares**2 @ (1 / (tested + 1)))
        return expected, math.sqrt(max(variance, 0))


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
    picked: Array  # the keys of the rows that `suggest` has picked, with any version of this name
