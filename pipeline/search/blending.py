"""A blend of the linear model and a fine-tuned encoder. It is the first, with the second as one more head."""

from dataclasses import replace
from typing import NamedTuple

from chunkwise.pipeline.training.confidence import Answers, Confidence
from chunkwise.pipeline.training.fitting import Fitted

SHARES = (0.25, 0.5, 0.75)


class Blend(NamedTuple):
    share: float  # of the fine-tuned model's calibrated logits
    confidence: Confidence

    def of(self, linear: Fitted, tuned: Fitted) -> Fitted:
        scale = linear.confidence.temperature / (1 - self.share)
        factor = scale * self.share / tuned.confidence.temperature
        heads = [head._replace(weights=factor * head.weights) for head in tuned.heads]
        confidence = replace(self.confidence, temperature=scale * self.confidence.temperature)
        return replace(linear, heads=linear.heads + heads, confidence=confidence)


def mixed(linear: Answers, tuned: Answers, share: float) -> Answers:
    """Both hold the same rows in the same order, because the two were dealt the same chunks."""
    assert (linear.labels == tuned.labels).all()
    first, second = (each.logits / each.scores().temperature for each in (linear, tuned))
    return linear._replace(logits=(1 - share) * first + share * second)
