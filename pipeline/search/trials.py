"""A small search over the variants that a model lists. Each is scored on rows that it was not trained on."""

import logging
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, cast

from chunkwise.pipeline.cluster.executor import InProcess, run_each
from chunkwise.pipeline.core.environment import temporary_folder
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.data.rows.views import FOLDS, Fold, RowView, has_telling_names, view_of
from chunkwise.pipeline.models.base import SearchSpace, Trial, Variant
from chunkwise.pipeline.models.held_out import HeldOut
from chunkwise.pipeline.search.candidates import Tried, tried
from chunkwise.pipeline.search.fitting import Fitter, Recipe
from chunkwise.pipeline.search.guessing import guessed
from chunkwise.pipeline.store.outputs import Store
from chunkwise.pipeline.targets.predictions import HeldOutLogits

log = logging.getLogger(__name__)

_FEW_ROWS, _FEW_ROWS_A_LABEL, _MOST_SMALL_ROWS = 2500, 20, 10_000


def is_small(rows: Rows) -> bool:
    """Tell whether a tenth of the rows is too few to choose by, so that it takes cross-validation."""
    count = rows.counts.train + rows.counts.validation
    if rows.feedback_only_trains:
        count -= rows.feedback.train
    return count < max(_FEW_ROWS, min(_FEW_ROWS_A_LABEL * rows.learned_labels, _MOST_SMALL_ROWS))


def rows_to_embed(rows: Rows) -> Rows:
    """Return all rows that any trial may use."""
    return view_of(rows, "own", has_label_names=is_small(rows) and has_telling_names(rows))


def recipe_of(variant: Variant, base: Recipe, fold: Fold, learns_test_rows: bool = False) -> Recipe:
    rows = view_of(base.rows, fold, learns_test_rows, variant.has_label_names)
    return replace(base, rows=rows, model=variant.model)


class Result(NamedTuple):
    variant: Variant
    held_out: HeldOut
    summary: Tried


@dataclass(frozen=True)
class Search:
    base: Recipe
    space: SearchSpace
    fitter: Fitter

    def recipe(self, variant: Variant, fold: Fold, learns_test_rows: bool = False) -> Recipe:
        recipe = recipe_of(variant, self.base, fold, learns_test_rows)
        if not variant.has_guesses:
            return recipe
        return replace(recipe, rows=guessed(cast(RowView, recipe.rows), variant.model.encoders, self.fitter))

    def run(self) -> list[Result]:
        trials: list[Trial] = []
        results: list[Result] = []
        for variants in self.base.model.variants(self.space, trials):
            for result in self._tried(variants):
                results.append(result)
                trials.append(Trial(result.variant, result.summary.cost))
        return results

    def tried_alone(self) -> Result:
        """Try the model without any encoder."""
        [result] = self._tried([Variant(self.base.model)])
        return result

    def _tried(self, variants: list[Variant]) -> Iterator[Result]:
        executor = self.fitter.executor
        handles = [
            [executor.submit("try-recipe", try_recipe, self.recipe(each, fold)) for fold in self._folds]
            for each in variants
        ]
        for variant, own in zip(variants, handles, strict=True):
            result = self._result(variant, executor.gather(own))
            log.info("Tried %s.", result.summary)
            yield result

    def cross_validated(self, variant: Variant, learns_test_rows: bool, folds: int = FOLDS) -> Result:
        """Score the variant on so many of the folds, perhaps with the test rows among them."""
        recipes = [self.recipe(variant, fold, learns_test_rows) for fold in range(folds)]
        tasks = [
            (recipe,) for recipe in recipes if recipe.rows.counts.validation and recipe.rows.counts.train
        ]
        return self._result(variant, run_each(self.fitter.executor, "try-recipe", try_recipe, tasks))

    @cached_property
    def _folds(self) -> Sequence[Fold]:
        if not self.space.is_small:
            return ["own"]
        return [fold for fold in range(FOLDS) if view_of(self.base.rows, fold).counts.validation]

    def _result(self, variant: Variant, folds: list[tuple[HeldOutLogits, int]]) -> Result:
        held_out = HeldOut.of(HeldOutLogits.join([logits for logits, _ in folds]), self.base.rows.target.loss)
        model, epoch = variant.model, statistics.median_high(epoch for _, epoch in folds)
        name = f"{model.title}, label names as rows" if variant.has_label_names else model.title
        if variant.has_guesses:
            name += f", with guesses for {self.base.rows.pile_rows:,} unlabelled rows"
        encoders = [each.encoder.name for each in model.encoders]
        return Result(
            variant, held_out, tried(name, model.model, encoders, epoch, held_out.scores, len(folds))
        )


def try_recipe(recipe: Recipe) -> tuple[HeldOutLogits, int]:
    """Return the best epoch's logits and number. One worker does it all, so no round has to wait."""
    executor = InProcess()
    with temporary_folder() as folder:
        rows = recipe.training_rows(executor, Store(str(folder)))
        held_out = recipe.model.try_out(rows, executor, f"{folder}/checkpoints", is_small(recipe.rows))
        return held_out.logits(), held_out.scores.epoch
