"""A cascade: words answer first, and only the rows that they are unsure of go on to the encoders."""

import math
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from msgspec import Struct

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.targets.known import AnyTarget
from chunkwise.pipeline.targets.target import Confidence

if TYPE_CHECKING:
    from chunkwise.pipeline.predict.classifier import Encoding, Predictor

FIRST_STAGE = "first"  # The names of its arrays start with this, as in `first/weights`.


class Cascade(Struct, frozen=True):
    least_doubt: float  # of a row that goes on. See `Target.doubts`.
    target: AnyTarget  # These two calibrate the words.
    temperature: float
    factor: float  # These two put the words' logits on the scale of the second stage's.
    shifts: tuple[float, ...]
    # Of a linear model that is the first stage. With None, both stages have the same weights for the words.
    configuration: Any

    @property
    def is_partial(self) -> bool:
        """Tell whether the texts were so long, or so many, that training encoded only the unsure ones."""
        return self.configuration is None

    def check(self, labels: int) -> None:
        self.target.check(labels)
        is_scaled = 0 < self.temperature < math.inf and 0 < self.factor < math.inf
        if not (is_scaled and len(self.shifts) == labels):
            raise ValueError("its cascade does not fit it")


class WordsFirst:
    """The choice depends on the row alone, so a row's answer is the same in any batch."""

    def __init__(self, words: "Predictor", second: "Predictor", cascade: Cascade) -> None:
        self._words, self._second, self._cascade = words, second, cascade
        self._confidence = Confidence(cascade.target, cascade.temperature)
        self._shifts = np.array(cascade.shifts, np.float32)

    def logits(self, inputs: Inputs) -> Array:
        logits, goes_on = self.first_stage(inputs)
        if len(unsure := np.flatnonzero(goes_on)):
            logits[unsure] = self._second.logits(inputs.take(unsure))
        return logits

    def logits_and_vectors(self, inputs: Inputs) -> tuple[Array, None]:
        return self.logits(inputs), None

    def vectors(self, texts: Inputs) -> Array:
        return cast("Encoding", self._second).vectors(texts)

    def first_stage(self, inputs: Inputs) -> tuple[Array, Array]:
        """Return the words' logits, and for each row whether it goes on."""
        logits = self._words.logits(inputs)
        goes_on = self._confidence.doubts(logits) >= self._cascade.least_doubt
        return self._cascade.factor * logits + self._shifts, goes_on
