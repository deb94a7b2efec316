"""A blend of the linear model and a fine-tuned encoder. It is the first, with the second as one more head."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec import structs

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.search.confidence import Confidence, HeldOutLogits
from chunkwise.pipeline.search.fitting import Fitted

SHARES = (0.25, 0.5, 0.75)


class Blend(NamedTuple):
    share: float  # of the fine-tuned model's calibrated logits
    confidence: Confidence
    priors: Array | None = None  # with several labels a row

    def of(self, linear: Fitted, tuned: Fitted) -> Fitted:
        scale = linear.confidence.temperature / (1 - self.share)
        factor = scale * self.share / tuned.confidence.temperature
        heads = [head._replace(weights=factor * head.weights) for head in tuned.heads]
        confidence = replace(self.confidence, temperature=scale * self.confidence.temperature)
        if (own := confidence.rules) and linear.confidence.rules and tuned.confidence.rules:
            first, second = (
                np.array(each.biases) for each in (linear.confidence.rules, tuned.confidence.rules)
            )
            biases = (
                own.biases
                + ((1 - self.share) * first + self.share * second - self.priors) / self.confidence.temperature
            )
            confidence = replace(confidence, rules=structs.replace(own, biases=biases.tolist()))
        return replace(linear, heads=linear.heads + heads, confidence=confidence)


def mixed(linear: HeldOutLogits, tuned: HeldOutLogits, share: float) -> HeldOutLogits:
    """Both hold the same rows in the same order, because the two were dealt the same chunks."""
    assert (linear.labels == tuned.labels).all()
    first, second = map(_calibrated, (linear, tuned))
    return linear._replace(logits=(1 - share) * first + share * second)


def _calibrated(answers: HeldOutLogits) -> Array:
    """With several labels, each member's biases go into its logits. The priors stay apart."""
    confidence = answers.confidence(None)
    logits = answers.logits / confidence.temperature
    if not confidence.rules:
        return logits
    return np.asarray(logits + (np.array(confidence.rules.biases) - answers.priors), np.float32)
