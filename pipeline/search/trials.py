"""A small search over recipes for the linear model. Each is scored on rows that it was not trained on."""

import logging
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from chunkwise.pipeline.cluster.executor import Executor, InProcess, run_each
from chunkwise.pipeline.core.environment import temporary_folder
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.data.rows.views import FOLDS, HeldOut, has_telling_names, view_of
from chunkwise.pipeline.features.encoders.embeddings import Embeddings
from chunkwise.pipeline.features.featurizer import write_blocks
from chunkwise.pipeline.models.averaging.loop import NoCheckpoints, run_rounds
from chunkwise.pipeline.models.averaging.positions import Beginning
from chunkwise.pipeline.models.averaging.stopping import Progress
from chunkwise.pipeline.models.linear.encoded import EncodedLinear
from chunkwise.pipeline.models.linear.model import Linear
from chunkwise.pipeline.search.candidates import Tried, tried
from chunkwise.pipeline.search.confidence import HeldOutLogits, held_out_answers
from chunkwise.pipeline.search.fitting import Recipe
from chunkwise.pipeline.search.settings import BEST, FAST
from chunkwise.pipeline.store.outputs import Store

log = logging.getLogger(__name__)

_FEW_ROWS, _FEW_ROWS_A_LABEL, _MOST_SMALL_ROWS = 2500, 20, 10_000
_CLEAR_GAIN = 0.8  # If an encoder cuts the loss to this share, a lower weight is not worth trying.
_CHAR_NGRAMS = 4


def is_small(rows: Rows) -> bool:
    """Tell whether a tenth of the rows is too few to choose by, so that it takes cross-validation."""
    count = rows.counts.train + rows.counts.validation
    return count < max(_FEW_ROWS, min(_FEW_ROWS_A_LABEL * rows.learned_labels, _MOST_SMALL_ROWS))


def rows_to_embed(rows: Rows) -> Rows:
    """Return all rows that any trial may use."""
    return view_of(rows, "own", has_label_names=is_small(rows) and has_telling_names(rows))


@dataclass(frozen=True)
class Variant:
    encoders: tuple[Embeddings, ...] = ()
    encoder_weight: float = 2.0
    has_label_names: bool = False
    char_ngrams: int | None = None

    def recipe(self, base: Recipe, held_out: HeldOut, learns_test_rows: bool = False) -> Recipe:
        assert isinstance(base.model, Linear)
        model = replace(base.model, char_ngrams=self.char_ngrams or base.model.char_ngrams)
        if self.encoders:
            own = model if isinstance(model, EncodedLinear) else EncodedLinear(**vars(model))
            model = replace(own, encoders=self.encoders, encoder_weight=self.encoder_weight)
        rows = view_of(base.rows, held_out, learns_test_rows, self.has_label_names)
        return replace(base, rows=rows, model=model)


class Trial(NamedTuple):
    variant: Variant
    answers: HeldOutLogits  # for every held-out row
    summary: Tried


@dataclass(frozen=True)
class Search:
    base: Recipe
    embeddings: tuple[Embeddings, ...]
    needs_encoder: bool
    effort: str

    @property
    def cross_validates(self) -> bool:
        return is_small(self.base.rows) and self.base.settings.train_on_validation

    @property
    def _folds(self) -> Sequence[HeldOut]:
        if not self.cross_validates:
            return ["own"]
        return [fold for fold in range(FOLDS) if view_of(self.base.rows, fold).counts.validation]

    def run(self, executor: Executor) -> list[Trial]:
        """Vary one thing at a time, starting each time from the best so far."""
        trials: list[Trial] = []
        for variants in self._stages(trials):
            recipes = [[each.recipe(self.base, fold) for fold in self._folds] for each in variants]
            handles = [
                [executor.submit("try-recipe", try_recipe, recipe) for recipe in own] for own in recipes
            ]
            for variant, own in zip(variants, handles, strict=True):
                trials.append(self._trial(variant, executor.gather(own)))
                log.info("Tried %s.", trials[-1].summary)
        return trials

    def answers_on_all_rows(self, variant: Variant, executor: Executor) -> HeldOutLogits:
        """Cross-validate the variant with the test rows among the folds."""
        recipes = [(variant.recipe(self.base, fold, learns_test_rows=True),) for fold in self._folds]
        return HeldOutLogits.joined(
            [answers for answers, _ in run_each(executor, "try-recipe", try_recipe, recipes)]
        )

    def _stages(self, trials: list[Trial]) -> Iterator[list[Variant]]:
        rows, is_cheap = self.base.rows, self.cross_validates
        sets = [self.embeddings] * (len(self.embeddings) > 1) + [(each,) for each in self.embeddings]
        first = [Variant(each) for each in sets + [()] * (not self.needs_encoder)]
        has_names = is_cheap and has_telling_names(rows)
        yield [replace(each, has_label_names=has_names) for each in first]
        if self.effort == FAST or not rows.kind.has_text:
            return
        if self.embeddings:
            best = best_of([each for each in trials if each.variant.encoders])
            is_clear = self.needs_encoder or best.summary.loss < _CLEAR_GAIN * trials[-1].summary.loss
            weights = [1.0, 4.0] * (is_cheap or self.effort == BEST) + [0.5] * (
                not is_clear or self.needs_encoder
            )
            yield [replace(best.variant, encoder_weight=weight) for weight in weights]
        if has_names:
            yield [replace(best_of(trials).variant, has_label_names=False)]
        if self.effort == BEST and not getattr(self.base.model, "char_ngrams", None):
            yield [replace(best_of(trials).variant, char_ngrams=_CHAR_NGRAMS)]

    def _trial(self, variant: Variant, results: list[tuple[HeldOutLogits, int]]) -> Trial:
        answers = HeldOutLogits.joined([answers for answers, _ in results])
        names = [each.encoder.name for each in variant.encoders]
        parts = ["words"] * self.base.rows.kind.has_text + names
        details = (
            [f"encoder weight {variant.encoder_weight:g}"] * bool(names and self.base.rows.kind.has_text)
            + ["label names as rows"] * variant.has_label_names
            + [f"runs of {variant.char_ngrams} letters"] * bool(variant.char_ngrams)
        )
        summary = tried(
            ", ".join([" + ".join(parts), *details]),
            self.base.model.model,
            names,
            statistics.median_high(epoch for _, epoch in results),
            answers.scores(),
            len(results),
        )
        return Trial(variant, answers, summary)


def best_of(trials: Sequence[Trial]) -> Trial:
    """Go by the calibrated log loss, which is less noisy than the accuracy."""
    return min(trials, key=lambda trial: trial.summary.loss)


def try_recipe(recipe: Recipe) -> tuple[HeldOutLogits, int]:
    """Return the best epoch's answers and number. One worker does it all, so no round has to wait."""
    executor = InProcess()
    with temporary_folder() as folder:
        job = recipe.job(write_blocks(recipe.block_request(), executor, Store(str(folder))))
        if is_small(recipe.rows):  # A fold's loss is too noisy to stop by, and the folds fill every core.
            job = replace(job, patience=job.epochs, borrows_cores=False)
        job = replace(job, pace=job.pace._replace(finishing_epochs=0))
        progress = Progress(Beginning(job.setup.learner))
        for _ in run_rounds(job, progress, executor, NoCheckpoints()):
            pass
        assert progress.best_validation
        return held_out_answers(job, progress, executor), progress.best_validation.epoch
