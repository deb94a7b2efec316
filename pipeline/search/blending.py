"""A blend of the linear model and a fine-tuned encoder. It is the first, with the second as one more head."""

from dataclasses import replace

from chunkwise.pipeline.models.held_out import HeldOut
from chunkwise.pipeline.search.fitting import Fitted
from chunkwise.pipeline.targets.target import Target

SHARES = (0.25, 0.5, 0.75)


def blend_of(linear: Fitted, tuned: Fitted, share: float) -> Fitted:
    """`share` is that of the fine-tuned model's calibrated logits."""
    first, second = linear.confidence, tuned.confidence
    scale = first.temperature / (1 - share)
    heads = [
        each._replace(weights=scale * share / second.temperature * each.weights) for each in tuned.fit.heads
    ]
    offsets = (1 - share) * first.target.offsets + share * second.target.offsets
    held_out = _mixed(linear.held_out, tuned.held_out, share, linear.recipe.rows.target)
    return replace(
        linear,
        fit=replace(linear.fit, heads=[*linear.fit.heads, *heads]),
        held_out=held_out,
        confidence=linear.recalibrated(held_out, scale, offsets),
    )


def _mixed(linear: HeldOut, tuned: HeldOut, share: float, target: Target) -> HeldOut:
    """Both hold the same rows in the same order, because the two were dealt the same chunks."""
    first, second = linear.calibrated(target), tuned.calibrated(target)
    assert (first.labels == second.labels).all()
    return HeldOut.of(first._replace(logits=(1 - share) * first.logits + share * second.logits), target.loss)
