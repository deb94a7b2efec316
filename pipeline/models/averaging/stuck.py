"""Tells a stuck run apart from a slow one, and explains why it is stuck."""

import itertools
import math
from collections.abc import Sequence
from statistics import fmean

from msgspec import Struct

from chunkwise.pipeline.models.averaging.protocol import Symptoms
from chunkwise.pipeline.models.history import EpochScores, RoundRecord, epoch_scores

EPOCHS_OF_GRACE = 3
_SAME_ANSWER_SPREAD = 1e-3  # of the log-probabilities, between a typical row and the typical answer

_FEW_UPDATES = 10
_MEMORISED = 0.9
_SLOW_START, _NO_START = 0.15, 0.02  # shares of the way from chance to perfect


class Measured(Symptoms, frozen=True):
    updates_an_epoch: int
    vector_coverage: float | None
    truncated_share: float | None


class Diagnosis(Struct, frozen=True, tag=True):
    reason: str
    measured: Measured


def _is_gaining(records: Sequence[RoundRecord]) -> bool:
    """Tell whether the validation loss falls steadily, however slowly. It must fall at least a third as far
    as the training loss, which falls even when the labels are noise."""
    losses = [each.plain_loss for each in epoch_scores(records)][-3:]
    first, last = records[-1].epoch - len(losses) + 1, records[-1].epoch
    if len(losses) < 2 or not all(before > after for before, after in itertools.pairwise(losses)):
        return False
    before, after = (fmean(each.loss for each in records if each.epoch == epoch) for epoch in (first, last))
    return bool(losses[0] - losses[-1] >= (before - after) / 3)


def _is_near_chance(records: Sequence[RoundRecord], share: float) -> bool:
    """Return True if no epoch has come further than this share of the way from chance to perfect."""
    epochs = epoch_scores(records)
    chance, chance_loss = epochs[-1].chance_accuracy, epochs[-1].chance_loss
    noise = 3 * math.sqrt(chance * (1 - chance) / epochs[-1].rows)
    return bool(
        chance_loss > 0
        and max(epoch.accuracy for epoch in epochs) - chance <= share * (1 - chance) + noise
        and min(epoch.loss for epoch in epochs) >= (1 - share) * chance_loss
    )


def is_starting_slowly(records: Sequence[RoundRecord]) -> bool:
    """Tell whether the run is still near chance, but learning. Early stopping must not end such a run."""
    return _is_near_chance(records, _SLOW_START) and _is_gaining(records)


def is_stuck(records: Sequence[RoundRecord]) -> bool:
    if records[-1].epoch < EPOCHS_OF_GRACE:
        return False
    if epoch_scores(records)[-1].spread < _SAME_ANSWER_SPREAD:
        # A network that reads the padding still learns the few texts that are long enough to have none.
        return _is_near_chance(records, _SLOW_START)
    return _is_near_chance(records, _NO_START) and not _is_gaining(records)


def explain(validation: EpochScores, epochs: int, measured: Measured) -> str:
    coverage, truncated = measured.vector_coverage, measured.truncated_share
    ignores_input, can_memorise = validation.spread < _SAME_ANSWER_SPREAD, measured.memorised >= _MEMORISED
    causes = []
    if ignores_input:
        causes.append(
            "the network answers alike whatever the input, as when it reads the last step of padded "
            "text (pool over the real steps) or its units have died (lower the rate)"
        )
    if measured.gradient < 1e-5:
        causes.append("the gradient vanishes")
    if not ignores_input and not can_memorise:
        causes.append("the network cannot even memorise a small batch: check its layers and --learning-rate")
    if not ignores_input and can_memorise:
        causes.append("the network can memorise a small batch, so the labels may not belong to these rows")
    if measured.updates_an_epoch < _FEW_UPDATES:
        causes.append("an epoch has few updates: lower --chunks or --batch-size")
    if coverage is not None and coverage < 0.5:
        causes.append("the vectors cover few tokens: try --vectors corpus")
    if truncated is not None and truncated > 0.5:
        causes.append("most texts are cut: raise --sequence-length")
    facts = [
        f"{measured.updates_an_epoch:,} updates an epoch",
        *([f"vector coverage {coverage:.0%}"] if coverage is not None else []),
        *([f"{truncated:.0%} of the texts truncated"] if truncated is not None else []),
        f"gradient size {measured.gradient:.2g}",
        f"{measured.memorised:.0%} of a small batch memorised",
    ]
    return (
        f"Training is stuck at chance after {epochs} epochs: validation accuracy "
        f"{validation.accuracy:.1%} against {validation.chance_accuracy:.1%}, and loss "
        f"{validation.loss:.3f} against {validation.chance_loss:.3f}. Likely: {'; '.join(causes)}. "
        f"Measured: {', '.join(facts)}."
    )


class StuckError(Exception):
    def __init__(self, diagnosis: Diagnosis) -> None:
        self.diagnosis = diagnosis
