"""A candidate that has been trained in full, and can be trained again on the test rows too."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

from chunkwise.pipeline.cluster.executor import run_each
from chunkwise.pipeline.data.rows.views import view_of
from chunkwise.pipeline.models.base import with_pile
from chunkwise.pipeline.models.held_out import HeldOut
from chunkwise.pipeline.search.candidates import Tried
from chunkwise.pipeline.search.fitting import Fitted
from chunkwise.pipeline.search.guessing import guessed
from chunkwise.pipeline.search.trials import Result, Search, try_recipe

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Choice:
    fitted: Fitted
    refitted: Callable[[], Fitted]  # It trains the same on all rows.
    candidates: list[Tried]
    chosen: Tried


def choice_of(result: Result, search: Search) -> Choice:
    """Train the variant that a search has tried."""
    base, fitter = search.base, search.fitter
    variant, held_out, summary = result
    if not search.space.is_small:
        tested = fitter.fit(search.recipe(variant, "own"))
        return Choice(tested, lambda: fitter.refit(search.recipe(variant, "tenth", True)), [summary], summary)

    # The folds choose the epochs and the calibration, so every row can train.
    final = variant._replace(model=variant.model.with_best_epoch(summary.epochs))

    def refitted() -> Fitted:
        folds = held_out
        if len(base.rows.labels) > base.rows.learned_labels:
            folds = search.cross_validated(variant, learns_test_rows=True).held_out
        return fitter.fit(search.recipe(final, "none", True), folds)

    return Choice(fitter.fit(search.recipe(final, "none"), held_out), refitted, [summary], summary)


def from_names(search: Search, learns_test_rows: bool) -> Fitted:
    """Train on guesses, where no labelled rows can be held out. Nothing can be compared then."""
    base, fitter = search.base, search.fitter
    variant = with_pile(next(base.model.variants(search.space, []))[0])
    log.info("Guessing the labels of %s rows, from the labels' names.", f"{base.rows.pile_rows:,}")
    view = guessed(
        view_of(base.rows, "none", learns_test_rows), variant.model.encoders, fitter, rehearses=True
    )
    rehearsal = replace(base, model=variant.model, rows=view)
    [(logits, _)] = run_each(fitter.executor, "try-recipe", try_recipe, [(rehearsal,)])
    held_out = HeldOut.of(logits, base.rows.target.loss)
    fitted = fitter.fit(search.recipe(variant, "none", learns_test_rows), held_out)
    return replace(fitted, is_untested=not base.rows.counts.test)
