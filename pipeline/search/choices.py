"""A candidate that has been trained in full, and can be trained again on the test rows too."""

from collections.abc import Callable
from dataclasses import dataclass

from chunkwise.pipeline.search.candidates import Tried
from chunkwise.pipeline.search.fitting import Fitted, Fitter
from chunkwise.pipeline.search.trials import Result, Search, recipe_of


@dataclass(frozen=True)
class Choice:
    fitted: Fitted
    refitted: Callable[[], Fitted]  # It trains the same on all rows.
    candidates: list[Tried]
    chosen: Tried


def choice_of(result: Result, search: Search, fitter: Fitter) -> Choice:
    """Train the variant that a search has tried."""
    base, (variant, held_out, summary) = search.base, result
    if not search.space.is_small:
        tested = fitter.fit(recipe_of(variant, base, "own"))
        return Choice(
            tested, lambda: fitter.refit(recipe_of(variant, base, "tenth", True)), [summary], summary
        )

    # The folds choose the epochs and the calibration, so every row can train.
    final = variant._replace(model=variant.model.with_best_epoch(summary.epochs))

    def refitted() -> Fitted:
        folds = held_out
        if len(base.rows.labels) > base.rows.learned_labels:
            folds = search.cross_validated(variant, fitter.executor, learns_test_rows=True).held_out
        return fitter.fit(recipe_of(final, base, "none", True), folds)

    return Choice(fitter.fit(recipe_of(final, base, "none"), held_out), refitted, [summary], summary)
