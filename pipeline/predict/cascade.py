"""A cascade: words answer first, and only the rows that they are unsure of go on to the encoders."""

from typing import cast

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.predict.classifier import Cascade, Encoding, Predictor
from chunkwise.pipeline.targets.target import Confidence

FIRST_STAGE = "first"  # The names of its arrays start with this, as in `first/weights`.


class WordsFirst:
    """The choice depends on the row alone, so a row's answer is the same in any batch."""

    def __init__(self, words: Predictor, second: Predictor, cascade: Cascade) -> None:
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

    def logits_and_all_vectors(self, inputs: Inputs, texts: Inputs) -> tuple[Array, Array]:
        """`texts` are what the encoder reads of the inputs. Each is encoded once."""
        logits, goes_on = self.first_stage(inputs)
        sure, unsure = np.flatnonzero(~goes_on), np.flatnonzero(goes_on)
        parts = [self.vectors(texts.take(sure))] if len(sure) else []
        if len(unsure):
            logits[unsure], vectors = cast(Encoding, self._second).logits_and_vectors(inputs.take(unsure))
            assert vectors is not None
            parts.append(vectors)
        return logits, np.concatenate(parts)[np.argsort(np.append(sure, unsure))]

    def vectors(self, texts: Inputs) -> Array:
        return cast(Encoding, self._second).vectors(texts)

    def first_stage(self, inputs: Inputs) -> tuple[Array, Array]:
        """Return the words' logits, and for each row whether it goes on."""
        logits = self._words.logits(inputs)
        goes_on = self._confidence.doubts(logits) >= self._cascade.least_doubt
        return self._cascade.factor * logits + self._shifts, goes_on
