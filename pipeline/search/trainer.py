"""Carrying out a plan: search, train the choice, perhaps blend, cascade and refit it, and write the model."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from msgspec import Struct, structs

from chunkwise.pipeline.core.records import to_plain
from chunkwise.pipeline.core.setting_fields import SettingValue
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.data.rows.views import grouping_key, view_of
from chunkwise.pipeline.features.encoders.embeddings import Embeddings
from chunkwise.pipeline.features.vectors import fitted_vectors
from chunkwise.pipeline.models.averaging.stuck import Diagnosis, StuckError
from chunkwise.pipeline.models.base import SearchSpace
from chunkwise.pipeline.models.history import TrainingSummary
from chunkwise.pipeline.models.settings import BEST, FAST
from chunkwise.pipeline.predict import TESTED
from chunkwise.pipeline.search.blending import SHARES, blend_of
from chunkwise.pipeline.search.candidates import Refit, Tried, tried
from chunkwise.pipeline.search.cascades import for_unsure_rows, with_words_first
from chunkwise.pipeline.search.choices import Choice, choice_of, from_names
from chunkwise.pipeline.search.ensemble import Ensemble, linear_variants
from chunkwise.pipeline.search.evidence import save_held_out
from chunkwise.pipeline.search.feedback import does_harm, without_feedback
from chunkwise.pipeline.search.fitting import Fitted, Fitter, Recipe
from chunkwise.pipeline.search.other_columns import advice_on
from chunkwise.pipeline.search.planner import Approach
from chunkwise.pipeline.search.scoping import Scoping
from chunkwise.pipeline.search.trials import Search, is_small
from chunkwise.pipeline.store.outputs import output_key

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    """Everything that decides a version's weights."""

    recipe: Recipe  # of the approach's model, before anything is added
    approach: Approach
    refits: bool

    @property
    def searches(self) -> bool:
        return self.approach.effort is not None

    @property
    def single_recipe(self) -> Recipe:
        """Return what is trained if there is no search. Folds would take an encoder too long to fine-tune on,
        so on small data it validates on one of them, which has rows of every label."""
        rows = self.recipe.rows
        takes_fold = self.approach.has_encoder and is_small(rows) and self.recipe.settings.train_on_validation
        if takes_fold or rows.label_list:
            return replace(self.recipe, rows=view_of(rows, 0 if takes_fold else "own"))
        return self.recipe

    @property
    def key(self) -> str:
        """The gate goes by the label map, so the same rows under another map make a new version."""
        rows = self.recipe.rows
        has_more = self.searches or self.approach.unsure or self.refits or self.recipe.settings.marks_scope
        if has_more or rows.label_map:
            return output_key(self, grouping_key(rows), sorted(rows.label_map.items()))
        return self.single_recipe.key


class Trained(Struct, frozen=True, tag=True):
    weights_sha256: str
    training: TrainingSummary
    settings: dict[str, SettingValue]  # of the chosen model
    features: Any
    vector_coverage: float | None
    candidates: list[Tried]
    refit: Refit | None
    warnings: list[str]
    held_out_rows: int


class Trainer:
    def __init__(
        self,
        plan: Plan,
        embeddings: tuple[Embeddings, ...],
        fitter: Fitter,
        other_columns: Rows | None = None,
    ) -> None:
        """`other_columns` has those that a model of the text alone leaves out."""
        self._plan, self._embeddings, self._other_columns = plan, embeddings, other_columns
        self._fitter = fitter
        self._warnings: list[str] = []

    def train(self, folder: str) -> Trained | Diagnosis:
        """Write the model into `folder`. A run that is stuck writes nothing."""
        plan, others = self._plan, self._other_columns
        try:
            tested, refitted, candidates = self._trained()
            if plan.refits:
                log.info("Training again, on the test rows too.")
            shipped = refitted() if plan.refits else tested
        except StuckError as stuck:
            return stuck.diagnosis
        if plan.recipe.settings.marks_scope:
            scoping = Scoping(plan.recipe.rows, plan.recipe.settings, self._embeddings)
            scope = scoping.scope(tested)
            tested = scoping.added_to(tested, scope, has_test_rows=False)
            shipped = scoping.added_to(shipped, scope, has_test_rows=True) if plan.refits else tested
        refit = self._refit_facts(shipped, tested.save(folder, TESTED)) if plan.refits else None
        tested.save_rounds(folder)
        return Trained(
            shipped.save(folder),
            tested.summary,
            tested.settings,
            to_plain(tested.rows.features),
            tested.rows.vector_coverage,
            candidates,
            refit,
            self._warnings + (advice_on(others, plan.recipe.rows, tested, self._fitter) if others else []),
            save_held_out(tested, plan.recipe.rows, folder),
        )

    def _trained(self) -> tuple[Fitted, Callable[[], Fitted], list[Tried]]:
        if self._plan.recipe.rows.starts_from_names:
            fit = partial(from_names, self._search())
            return fit(False), partial(fit, True), []
        choice = self._with_feedback_if_it_helps(self._chosen())
        candidates = [structs.replace(each, chosen=each is choice.chosen) for each in choice.candidates]
        return choice.fitted, choice.refitted, candidates

    def _with_feedback_if_it_helps(self, choice: Choice) -> Choice:
        if not (rows := without_feedback(self._plan.recipe.rows)):
            return choice
        log.info("Training without the feedback too, to see whether it helps.")
        plan = replace(self._plan, recipe=replace(self._plan.recipe, rows=rows))
        other = Trainer(plan, self._embeddings, self._fitter)._chosen()
        own = structs.replace(other.chosen, name=f"{other.chosen.name}, without the feedback")
        if not does_harm(choice.fitted, other.fitted):
            return replace(choice, candidates=[*choice.candidates, own])
        self._warnings.append(
            "The model does without the feedback, which made it worse on the source's held-out rows. That "
            "happens if people label only the wrong answers. Have them confirm right ones too."
        )
        return replace(other, candidates=[*choice.candidates, own], chosen=own)

    def _chosen(self) -> Choice:
        plan, approach = self._plan, self._plan.approach
        if not (plan.searches or approach.unsure):
            return self._single(plan.single_recipe)
        search = self._search()
        if approach.members:
            return self._ensemble(search)
        if approach.unsure and not plan.searches:
            return for_unsure_rows(self._single(plan.single_recipe), search, approach.unsure)
        results = search.run()
        best = min(results, key=lambda each: each.summary.cost)
        log.info("Chose %s.", best.summary.name)
        choice = replace(choice_of(best, search), candidates=[each.summary for each in results])
        if model := approach.fine_tuned:
            log.info("Fine-tuning %s.", model.encoders[0].name)
            choice = self._blended(choice, self._single(replace(plan.recipe, model=model)))
        if approach.unsure:
            return for_unsure_rows(choice, search, approach.unsure)
        if approach.effort == BEST:  # Such a cascade gives up a little accuracy for speed.
            return choice
        return with_words_first(choice, search, results)

    def _refit_facts(self, shipped: Fitted, tested_sha256: str) -> Refit:
        """The twin never meets a label that only the test rows have, so measure here what harm those do."""
        rows, lost = self._plan.recipe.rows, 0.0
        if added := rows.labels[rows.learned_labels :]:
            held, confidence = shipped.held_out.logits(), shipped.held_out.confidence(rows.target)
            logits = held.logits / confidence.temperature
            lost = confidence.target.lost_beyond(logits, held.labels, rows.learned_labels)
        return Refit(rows.counts.total, added, tested_sha256, lost)

    def _single(self, recipe: Recipe) -> Choice:
        fitted, model = self._fitter.fit(recipe), recipe.model.model
        scores, encoders = fitted.held_out.scores, [head.name for head in fitted.fit.heads]
        own = tried(" + ".join(encoders) or model, model, encoders, scores.epoch, scores)

        def refitted() -> Fitted:
            return self._fitter.refit(replace(recipe, rows=view_of(self._plan.recipe.rows, "tenth", True)))

        return Choice(fitted, refitted, [own], own)

    def _search(self) -> Search:
        base, approach, fitter = self._plan.recipe, self._plan.approach, self._fitter
        vectors = fitted_vectors(base.vectors, base.rows, base.model.seed, fitter.executor, fitter.store)
        base = replace(base, vectors=vectors)
        cross_validates = is_small(base.rows) and base.settings.train_on_validation
        space = SearchSpace(
            base.rows, self._embeddings, approach.needs_encoder, cross_validates, approach.effort or FAST
        )
        return Search(base, space, fitter)

    def _ensemble(self, search: Search) -> Choice:
        members = self._plan.approach.members
        ensembles = [Ensemble(search, each, members) for each in linear_variants(search)]
        ensemble, found = min(
            ((each, each.weighed()) for each in ensembles), key=lambda each: each[1].candidates[-1].loss
        )
        for each in found.candidates[:-1]:
            log.info("Tried %s.", each)
        log.info("Chose %s.", whole := found.candidates[-1])

        def refitted() -> Fitted:
            return ensemble.fitted(ensemble.weighed(learns_test_rows=True))

        return Choice(ensemble.fitted(found), refitted, found.candidates, whole)

    def _blended(self, linear: Choice, tuned: Choice) -> Choice:
        candidates, choices = linear.candidates + tuned.candidates, [linear, tuned]
        for share in SHARES:
            fitted = blend_of(linear.fitted, tuned.fitted, share)
            own = tried(
                f"a blend of the best linear model and {share:.0%} of the fine-tuned one",
                linear.chosen.model,
                linear.chosen.encoders + tuned.chosen.encoders,
                linear.chosen.epochs,
                fitted.held_out.scores,
            )
            candidates.append(own)
            choices.append(Choice(fitted, partial(_refitted_blend, linear, tuned, share), [], own))
        best = min(choices, key=lambda each: each.chosen.loss)
        log.info("Chose %s.", best.chosen)
        return replace(best, candidates=candidates)


def _refitted_blend(linear: Choice, tuned: Choice, share: float) -> Fitted:
    return blend_of(linear.refitted(), tuned.refitted(), share)
