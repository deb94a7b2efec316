"""A blend of the linear model and a fine-tuned encoder. It is the first, with the second as one more head."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.models.held_out import HeldOut
from chunkwise.pipeline.search.fitting import Fitted
from chunkwise.pipeline.targets.losses import Priors
from chunkwise.pipeline.targets.target import Confidence, Target

SHARES = (0.25, 0.5, 0.75)


class Blend(NamedTuple):
    share: float  # of the fine-tuned model's calibrated logits
    confidence: Confidence
    priors: Priors

    def of(self, linear: Fitted, tuned: Fitted) -> Fitted:
        first, second, own = linear.confidence, tuned.confidence, self.confidence
        scale = first.temperature / (1 - self.share)
        factor = scale * self.share / second.temperature
        heads = [head._replace(weights=factor * head.weights) for head in tuned.fit.heads]
        offsets = (1 - self.share) * first.target.offsets + self.share * second.target.offsets
        target = own.target.shifted((offsets - self.priors) / own.temperature)
        return replace(
            linear,
            fit=replace(linear.fit, heads=[*linear.fit.heads, *heads]),
            confidence=Confidence(target, scale * own.temperature, own.routing),
        )


def mixed(linear: HeldOut, tuned: HeldOut, share: float, target: Target) -> HeldOut:
    """Both hold the same rows in the same order, because the two were dealt the same chunks."""
    assert (linear.logits().labels == tuned.logits().labels).all()
    logits = (1 - share) * _calibrated(linear, target) + share * _calibrated(tuned, target)
    return HeldOut.of(linear.logits()._replace(logits=logits), target.loss)


def _calibrated(held_out: HeldOut, target: Target) -> Array:
    """Each member's offsets go into its logits. The priors stay apart."""
    held, confidence = held_out.logits(), held_out.confidence(target)
    return np.asarray(
        held.logits / confidence.temperature + (confidence.target.offsets - held.priors), np.float32
    )
