"""Telling a run that will never learn from a slow one, and saying why it is stuck."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from chunkwise.pipeline.training.rounds import Record

EPOCHS_OF_GRACE = 3
# Of the way from chance to perfect. Not 0, because a network that reads the padding still learns the few
# texts that are long enough to have none.
MOST_ACCURACY_GAIN, MOST_LOSS_GAIN = 0.1, 0.05
LEAST_HEALTHY_PROGRESS = 0.01  # of the loss at chance, in the last epoch

_FEW_UPDATES = 10
_MEMORISED = 0.9


def is_stuck(records: Sequence[Record]) -> bool:
    epochs = [record["validation"] for record in records if "validation" in record]
    if len(epochs) < EPOCHS_OF_GRACE or not (chance_loss := epochs[-1]["chance_loss"]):
        return False
    chance, losses = epochs[-1]["chance_accuracy"], [epoch["loss"] for epoch in epochs]
    noise = 2 * math.sqrt(chance * (1 - chance) / epochs[-1]["rows"])
    return bool(
        max(epoch["accuracy"] for epoch in epochs) - chance <= max(MOST_ACCURACY_GAIN * (1 - chance), noise)
        and min(losses) >= (1 - MOST_LOSS_GAIN) * chance_loss
        and min(*losses[:-1], chance_loss) - losses[-1] < LEAST_HEALTHY_PROGRESS * chance_loss
    )


def explain(validation: Record, epochs: int, measured: Mapping[str, Any]) -> str:
    """`measured` has a learner's symptoms, `updates_an_epoch`, `vector_coverage` and `truncated_share`."""
    coverage, truncated = measured["vector_coverage"], measured["truncated_share"]
    is_deaf, can_memorise = measured["spread"] < 0.01, measured["memorised"] >= _MEMORISED
    causes = [
        cause
        for applies, cause in (
            (
                is_deaf and not can_memorise,
                "the network answers alike whatever the input, as when it reads the last step of padded "
                "text (pool over the real steps) or its units have died (lower the rate)",
            ),
            (measured["gradient"] < 1e-5, "the gradient vanishes"),
            (
                not is_deaf and not can_memorise,
                "the network cannot even memorise a small batch: check its layers and --learning-rate",
            ),
            (
                can_memorise,
                "the network can memorise a small batch, so the labels may not belong to these rows",
            ),
            (
                measured["updates_an_epoch"] < _FEW_UPDATES,
                "an epoch has few updates: lower --chunks or --batch-size",
            ),
            (coverage is not None and coverage < 0.5, "the vectors cover few tokens: try --vectors corpus"),
            (truncated is not None and truncated > 0.5, "most texts are cut: raise --sequence-length"),
        )
        if applies
    ]
    facts = [
        f"{measured['updates_an_epoch']:,} updates an epoch",
        *([f"vector coverage {coverage:.0%}"] if coverage is not None else []),
        *([f"{truncated:.0%} of the texts truncated"] if truncated is not None else []),
        f"gradient size {measured['gradient']:.2g}",
        f"{measured['memorised']:.0%} of a small batch memorised",
    ]
    return (
        f"Training is stuck at chance after {epochs} epochs: validation accuracy {validation['accuracy']:.1%} "
        f"against {validation['chance_accuracy']:.1%}, and loss {validation['loss']:.3f} against "
        f"{validation['chance_loss']:.3f}. Likely: {'; '.join(causes)}. Measured: {', '.join(facts)}."
    )
