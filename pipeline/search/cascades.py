"""A cascade as one more candidate. It wins if it loses nothing, because it answers several times as fast."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
from msgspec import structs

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.intervals import Z_95
from chunkwise.pipeline.models.held_out import HeldOut
from chunkwise.pipeline.models.weighing import on_shared_rows
from chunkwise.pipeline.predict.cascade import FIRST_STAGE
from chunkwise.pipeline.predict.classifier import Cascade
from chunkwise.pipeline.predict.stored_arrays import put_under
from chunkwise.pipeline.search.candidates import Tried, tried
from chunkwise.pipeline.search.choices import Choice, choice_of
from chunkwise.pipeline.search.fitting import Fitted
from chunkwise.pipeline.search.trials import Result, Search
from chunkwise.pipeline.search.unsure_rows import UnsureRows, second_stage
from chunkwise.pipeline.targets.known import AnyTarget
from chunkwise.pipeline.targets.label_arrays import codes_of
from chunkwise.pipeline.targets.predictions import HeldOutLogits
from chunkwise.pipeline.targets.target import Target

log = logging.getLogger(__name__)

_MOST_SHARE = 0.75  # A larger one saves too little to be worth a second model of words.
_SHARES = np.arange(10, 100) / 100  # of the rows that go on. Fewer would hardly be faster.
# The words may answer otherwise than the second stage on this share of all rows. Half of those are no loss.
_MOST_CHANGED_ROWS = 0.003
# And on this share of the rows where the two differ. With a rare label, those few are what matters.
_MOST_LOST_CHANGES = 0.05
_MOST_LOST_GAIN = 0.2  # in log loss. With few rows, even the whole gain may lie within chance.
_TRIFLE = 0.02  # of the loss, or of the gain. With many rows, any difference is beyond chance.


def with_words_first(whole: Choice, search: Search, results: Sequence[Result]) -> Choice:
    """Put the search's best model of words alone in front of the choice, if that has an encoder."""
    base = search.base
    if not (base.rows.kind.is_plain_text and whole.fitted.fit.heads):
        return whole
    if base.settings.marks_scope:
        log.info("Every row goes through the encoder, because --out-of-scope needs its vector.")
        return whole
    alone = [each for each in results if not each.variant.model.encoders]
    result = min(alone or [search.tried_alone()], key=lambda each: each.summary.cost)
    stages = Stages.of(result.held_out, whole.fitted.held_out, base.rows.target)
    least_doubt = stages.least_doubt()
    if stages.share(least_doubt) > _MOST_SHARE:
        log.info("Every row goes through the encoder, as the held-out rows do not show that fewer would do.")
        return whole
    words = choice_of(result, search)
    fitted = _cascade_of(words.fitted, whole.fitted, least_doubt, is_partial=False)
    own = _summary(f"words, then {whole.chosen.name},", whole.chosen, fitted, stages.share(least_doubt))
    log.info("Chose %s.", own)

    def refitted() -> Fitted:
        return _cascade_of(words.refitted(), whole.refitted(), least_doubt, is_partial=False)

    return Choice(fitted, refitted, [*whole.candidates, own], own)


def for_unsure_rows(words: Choice, search: Search, allowed: Sequence[UnsureRows]) -> Choice:
    """Add the best second stage that learns from the unsure rows alone, if it is better than the words."""
    cascades = [_with_second_stage(words, search, each) for each in allowed]
    best = min([words, *cascades], key=lambda each: each.chosen.cost)
    log.info("Chose %s.", best.chosen)
    return replace(best, candidates=[*words.candidates, *(each.chosen for each in cascades)])


def _with_second_stage(words: Choice, search: Search, allowed: UnsureRows) -> Choice:
    second = second_stage(words.fitted, search, allowed, learns_test_rows=False)
    stages = Stages.of(words.fitted.held_out, second.fitted.held_out, search.base.rows.target)
    least_doubt = max(stages.least_doubt(), second.least_doubt)
    fitted = _cascade_of(words.fitted, second.fitted, least_doubt, is_partial=True)
    own = _summary(f"words, then {allowed.encoder.name}", words.chosen, fitted, stages.share(least_doubt))
    own = structs.replace(own, encoded_rows=second.rows)
    log.info("Tried %s.", own)

    def refitted() -> Fitted:
        first = words.refitted()
        then = second_stage(first, search, allowed, learns_test_rows=True)
        return _cascade_of(first, then.fitted, least_doubt, is_partial=True)

    return Choice(fitted, refitted, [own], own)


class Stages(NamedTuple):
    """Both stages' calibrated logits for the same held-out rows."""

    words: HeldOutLogits
    second: HeldOutLogits
    doubts: Array  # of the words
    differs: Array  # whether the two give different answers
    target: Target

    @classmethod
    def of(cls, words: HeldOut, second: HeldOut, target: Target) -> "Stages":
        held = on_shared_rows([words.calibrated(target), second.calibrated(target)])
        first, then = (
            each.confidence(target).predictions(each.logits().logits_for(held[0].keys))
            for each in (words, second)
        )
        doubts = words.confidence(target).target.doubts(first)
        return cls(held[0], held[1], doubts, codes_of(first.answers) != codes_of(then.answers), target)

    def mixed(self, least_doubt: float) -> HeldOut:
        logits = np.where((self.doubts >= least_doubt)[:, None], self.second.logits, self.words.logits)
        return HeldOut.of(self.words._replace(logits=logits), self.target.loss)

    def share(self, least_doubt: float) -> float:
        return float(np.mean(self.doubts >= least_doubt))

    def least_doubt(self) -> float:
        """Return the doubt that sends on the fewest rows, and loses nothing against sending them all.

        A count of changed answers is far steadier than a difference of accuracies, of which it is the upper
        limit. The log loss guards the probabilities.
        """
        loss, weights = self.target.loss, self.words.weights / self.words.weights.mean()
        first, then = (HeldOut.of(each, loss).row_losses(loss) for each in (self.words, self.second))
        changes, extra = self.differs * weights, first - then
        # The 1 keeps a few rows, of which none happens to change, from passing for proof.
        most_changed = min(_MOST_CHANGED_ROWS * len(changes) - 1, _MOST_LOST_CHANGES * changes.sum())
        trifle = _TRIFLE * max(then.sum(), extra.sum())
        for doubt in np.quantile(self.doubts, 1 - _SHARES).tolist():
            stays = self.doubts < doubt
            chance = Z_95 * np.sqrt(np.square(extra[stays]).sum())
            most_extra = max(min(chance, _MOST_LOST_GAIN * extra.sum()), trifle)
            if changes[stays].sum() <= most_changed and extra[stays].sum() <= most_extra:
                return float(doubt)
        return 0.0


def _cascade_of(words: Fitted, second: Fitted, least_doubt: float, is_partial: bool) -> Fitted:
    """Each stage keeps its own calibration. The two together are then calibrated once more, which also gives
    the thresholds of `--target-precision` and of several labels a row."""
    rows, first, then = second.recipe.rows, words.confidence, second.confidence
    held_out = Stages.of(words.held_out, second.held_out, rows.target).mixed(least_doubt)
    shifts = then.temperature * np.subtract(first.target.offsets, then.target.offsets)
    cascade = Cascade(
        least_doubt,
        cast(AnyTarget, first.target),
        first.temperature,
        then.temperature / first.temperature,
        tuple(np.broadcast_to(shifts, rows.learned_labels).tolist()),
        None if is_partial else words.fit.configuration,
    )
    arrays = dict(second.fit.arrays) | ({} if is_partial else put_under(FIRST_STAGE, words.fit.arrays))
    return replace(
        second,
        fit=replace(second.fit, arrays=arrays),
        held_out=held_out,
        confidence=second.recalibrated(held_out, then.temperature, then.target.offsets),
        cascade=cascade,
    )


def _summary(name: str, basis: Tried, fitted: Fitted, share: float) -> Tried:
    encoders, folds = [head.name for head in fitted.fit.heads], basis.validation.folds
    name = f"{name} for the {share:.0%} least sure"
    own = tried(name, basis.model, encoders, basis.epochs, fitted.held_out.scores, folds)
    return structs.replace(own, encoded_share=share)
