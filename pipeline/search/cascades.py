"""A cascade as one more candidate. It wins if it loses nothing, because it answers several times as fast."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from chunkwise.pipeline.search.candidates import Tried, tried
from chunkwise.pipeline.search.choices import Choice, choice_of
from chunkwise.pipeline.search.fitting import Fitted, Fitter
from chunkwise.pipeline.search.stages import Stages, cascade_of
from chunkwise.pipeline.search.trials import Result, Search
from chunkwise.pipeline.search.unsure_rows import UnsureRows, second_stage

log = logging.getLogger(__name__)

_MOST_SHARE = 0.75  # A larger one saves too little to be worth a second model of words.


@dataclass(frozen=True)
class Cascades:
    search: Search
    fitter: Fitter

    def with_words_first(self, whole: Choice, results: Sequence[Result]) -> Choice:
        """Put the search's best model of words alone in front of the choice, if that has an encoder."""
        base = self.search.base
        if not (base.rows.kind.is_plain_text and whole.fitted.fit.heads):
            return whole
        if base.settings.marks_scope:
            log.info("Every row goes through the encoder, because --out-of-scope needs its vector.")
            return whole
        alone = [each for each in results if not each.variant.model.encoders]
        result = min(alone or [self.search.tried_alone(self.fitter.executor)], key=lambda each: each.cost)
        stages = Stages.of(result.held_out, whole.fitted.held_out, base.rows.target)
        least_doubt = stages.least_doubt()
        if stages.share(least_doubt) > _MOST_SHARE:
            log.info(
                "Every row goes through the encoder, as the held-out rows do not show that fewer would do."
            )
            return whole
        words = choice_of(result, self.search, self.fitter)
        fitted = cascade_of(words.fitted, whole.fitted, least_doubt, is_partial=False)
        own = _summary(f"words, then {whole.chosen.name},", whole.chosen, fitted, stages.share(least_doubt))
        log.info("Chose %s.", own)

        def refitted() -> Fitted:
            return cascade_of(words.refitted(), whole.refitted(), least_doubt, is_partial=False)

        return Choice(fitted, refitted, [*whole.candidates, own], own)

    def for_unsure_rows(self, words: Choice, allowed: UnsureRows) -> Choice:
        """Add a second stage that learns from the unsure rows alone, if that is better than the words."""
        second = second_stage(words.fitted, self.search, allowed, self.fitter, learns_test_rows=False)
        stages = Stages.of(words.fitted.held_out, second.fitted.held_out, self.search.base.rows.target)
        least_doubt = max(stages.least_doubt(), second.least_doubt)
        fitted = cascade_of(words.fitted, second.fitted, least_doubt, is_partial=True)
        own = _summary(f"words, then {allowed.encoder.name}", words.chosen, fitted, stages.share(least_doubt))
        own = structs.replace(own, encoded_rows=second.rows)
        candidates = [*words.candidates, own]
        if own.loss >= words.chosen.loss:
            log.info("Tried %s. The words alone are no worse.", own)
            return replace(words, candidates=candidates)
        log.info("Chose %s.", own)

        def refitted() -> Fitted:
            first = words.refitted()
            then = second_stage(first, self.search, allowed, self.fitter, learns_test_rows=True)
            return cascade_of(first, then.fitted, least_doubt, is_partial=True)

        return Choice(fitted, refitted, candidates, own)


def _summary(name: str, basis: Tried, fitted: Fitted, share: float) -> Tried:
    encoders, folds = [head.name for head in fitted.fit.heads], basis.validation.folds
    name = f"{name} for the {share:.0%} least sure"
    own = tried(name, basis.model, encoders, basis.epochs, fitted.held_out.scores, folds)
    return structs.replace(own, encoded_share=share)
