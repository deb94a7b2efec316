"""A table's ensemble: the linear model and further ones, weighed by their logits for out-of-fold rows."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from chunkwise.pipeline.data.rows.views import FOLDS
from chunkwise.pipeline.features.vectors import NO_VECTORS
from chunkwise.pipeline.models.base import Model, Variant
from chunkwise.pipeline.models.held_out import HeldOut
from chunkwise.pipeline.models.sparse import SparseModel
from chunkwise.pipeline.models.weighing import Weighing, on_shared_rows, weighed
from chunkwise.pipeline.search.candidates import Tried, tried
from chunkwise.pipeline.search.fitting import Fitted
from chunkwise.pipeline.search.trials import Result, Search, recipe_of

log = logging.getLogger(__name__)

_MANY_ROWS = 20_000  # With more, two folds are enough to weigh the linear model.


def linear_variants(search: Search) -> list[Variant]:
    """Return those to build an ensemble on. Only a text gives the linear model any choices.

    With the other columns it is the better model, but without them it hands the trees a cleaner signal. So
    both are tried in an ensemble, unless that takes long.
    """
    if not search.base.rows.kind.has_text:
        return [Variant(search.base.model)]
    best = min(search.run(), key=lambda each: each.summary.cost).variant
    assert isinstance(best.model, SparseModel)
    text_alone = best._replace(model=best.model.without_fields())
    return [best, text_alone] if search.base.rows.counts.train <= _MANY_ROWS else [text_alone]


class Weighed(NamedTuple):
    linear: Result
    members: list[Fitted]
    weighing: Weighing  # of the linear model, and then of the members
    candidates: list[Tried]  # The last one is the whole.
    learns_test_rows: bool


@dataclass(frozen=True)
class Ensemble:
    search: Search
    variant: Variant  # of the linear model
    members: Sequence[Model[Any]]

    def weighed(self, learns_test_rows: bool = False, needs_all_rows: bool = False) -> Weighed:
        """A text reaches the members through the linear model's logits, so every row needs those then."""
        base, fitter = self.search.base, self.search.fitter
        has_text, loss = base.rows.kind.has_text, base.rows.target.loss
        folds = FOLDS if needs_all_rows or has_text or base.rows.counts.train <= _MANY_ROWS else 2
        linear = self.search.cross_validated(self.variant, learns_test_rows, folds)
        members = []
        for model in self.members:
            log.info("Training the %s.", model.title)
            recipe = recipe_of(Variant(model), replace(base, vectors=NO_VECTORS), "none", learns_test_rows)
            members.append(fitter.fit(recipe, earlier=linear.held_out.logits() if has_text else None))
        logits = on_shared_rows([linear.held_out.logits(), *(each.held_out.logits() for each in members)])
        weighing, models = weighed(logits, loss), [self.variant.model, *self.members]
        candidates = [
            tried(model.title, model.model, [], each.summary.best_epoch, HeldOut.of(own, loss).scores, folds)
            for model, each, own in zip(self.members, members, logits[1:], strict=True)
        ]
        shares = [(share, model) for share, model in zip(weighing.shares, models, strict=True) if share]
        name = " and ".join(f"{model.title} ({share:.0%})" for share, model in shares)
        kinds = " + ".join(dict.fromkeys(model.model for _, model in shares))
        own = linear.summary
        whole = tried(name, kinds, own.encoders, own.epochs, weighing.held_out.scores, folds)
        return Weighed(linear, members, weighing, [own, *candidates, whole], learns_test_rows)

    def fitted(self, found: Weighed) -> Fitted:
        """The linear model is trained on all rows now, unless nothing needs it."""
        base, (linear_factor, *factors) = self.search.base, found.weighing.factors
        used = [(each, factor) for each, factor in zip(found.members, factors, strict=True) if factor]
        if linear_factor or base.rows.kind.has_text:
            model = self.variant.model.with_best_epoch(found.linear.summary.epochs)
            recipe = recipe_of(self.variant._replace(model=model), base, "none", found.learns_test_rows)
            used.insert(0, (self.search.fitter.fit(recipe, found.linear.held_out), linear_factor))
        (first, factor), *members = used
        if not members:  # It is calibrated already.
            return first
        held_out = found.weighing.held_out
        confidence = held_out.confidence(base.rows.target, base.settings.target_precision)
        return replace(first, held_out=held_out, confidence=confidence, factor=factor, members=members)
