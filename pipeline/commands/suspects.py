"""Finds the rows whose labels are likeliest to be wrong. Each row is judged by a model that never saw it."""

import logging
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.cluster.executor import run_each
from chunkwise.pipeline.cluster.threads import ThreadExecutor
from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.rows.split import REPLACED
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.data.rows.survey import Survey
from chunkwise.pipeline.data.rows.views import FOLDS, has_telling_names, view_of
from chunkwise.pipeline.features.encoders.embeddings import embed_rows
from chunkwise.pipeline.features.vectors import NO_VECTORS
from chunkwise.pipeline.kinds.batches import Batch
from chunkwise.pipeline.models.averaging.settings import TrainingSettings
from chunkwise.pipeline.models.linear.model import Linear
from chunkwise.pipeline.models.settings import ModelSettings
from chunkwise.pipeline.predict.predictions import logs_of_not
from chunkwise.pipeline.search.confidence import HeldOutLogits
from chunkwise.pipeline.search.fitting import Recipe
from chunkwise.pipeline.search.planner import Planner
from chunkwise.pipeline.search.settings import EffortSettings
from chunkwise.pipeline.search.trials import Variant, is_small, rows_to_embed, try_recipe
from chunkwise.pipeline.store.outputs import Store
from chunkwise.pipeline.targets.label_arrays import (
    JOINER,
    from_indicator,
    has_several,
    indicator,
    joined,
    names_of,
)

log = logging.getLogger(__name__)

MOST_SUSPECTS, MOST_SCORES = 10_000, 250_000_000
_LOGITS_AT_ONCE = 1 << 22
_ADDED = ("given_label", "suggested_label", "probability", "label_probability", "place")


class Suspects(NamedTuple):
    """The likeliest error comes first."""

    numbers: Array  # of the rows
    suggested: Array  # their labels, as `targets.py` describes them
    probabilities: Array  # of what is suggested
    label_probabilities: Array  # of what was given


def suspect_rows(survey: Survey, effort: EffortSettings) -> list[Batch]:
    """Return each suspect as a batch with the source's columns, and ours after them."""
    rows = survey.stored_rows()
    if rows.counts.total * len(rows.labels) > MOST_SCORES:
        raise InputError(
            f"--suspects holds a score for each row and label, and can hold {MOST_SCORES:,}. With "
            f"{len(rows.labels):,} labels, check at most {MOST_SCORES // len(rows.labels):,} rows at a time."
        )
    found = suspects_among(rows, out_of_fold_answers(rows, effort))
    given = names_of(rows.index()["labels"][found.numbers], rows.labels)
    suggested, order = names_of(found.suggested, rows.labels), np.argsort(found.numbers)
    cells = (batch.take([row]) for batch in survey.rows_at(found.numbers[order]) for row in range(len(batch)))

    def with_findings(row: Batch, at: int) -> Batch:
        labels = (JOINER.join(each[at]) for each in (given, suggested))
        chances = (round(float(each[at]), 4) for each in (found.probabilities, found.label_probabilities))
        added = zip(_ADDED, (*labels, *chances, row.place(0)), strict=True)
        return row.with_columns({name: [cell] for name, cell in added})

    by_rank = dict(zip(order.tolist(), cells, strict=True))
    if not by_rank:  # The file still gets its header.
        return [next(survey.rows_at(order)).with_columns({name: [] for name in _ADDED})]
    return [with_findings(by_rank[at], at) for at in range(len(by_rank))]


def out_of_fold_answers(rows: Rows, effort: EffortSettings) -> HeldOutLogits:
    """Cross-validate the default model on all rows. The encoder's vectors stay cached for training."""
    store = Store(claimant="(checking)")
    try:
        with ThreadExecutor() as executor:
            approach = Planner(rows, ModelSettings(), effort, None, store, True).approach()
            base = Recipe.of(rows, NO_VECTORS, approach.model, TrainingSettings(chunks=1))
            encoders = tuple(
                embed_rows(each, rows_to_embed(rows), executor, store) for each in approach.frozen
            )
            log.info("Training %d models, each on all rows but a part.", FOLDS)
            variant = Variant(encoders, has_label_names=is_small(rows) and has_telling_names(rows))
            recipes = [
                variant.recipe(base, fold, learns_test_rows=True)
                if isinstance(base.model, Linear)
                else replace(base, rows=view_of(rows, fold, learns_test_rows=True))
                for fold in range(FOLDS)
            ]
            tasks = [(recipe,) for recipe in recipes if recipe.rows.counts.validation]
            return HeldOutLogits.joined(
                [answers for answers, _ in run_each(executor, "try-recipe", try_recipe, tasks)]
            )
    finally:
        store.release()


def suspects_among(rows: Rows, answers: HeldOutLogits) -> Suspects:
    """Rank the rows by how far the odds of another answer exceed those of the given one."""
    index, confidence = rows.index(), answers.confidence(None)
    live, by_key = np.flatnonzero(index["sides"] != REPLACED), np.argsort(answers.keys, kind="stable")
    parts = []
    for numbers in np.array_split(live, 1 + len(live) * len(rows.labels) // _LOGITS_AT_ONCE):
        logits = answers.logits[by_key[np.searchsorted(answers.keys, index["keys"][numbers], sorter=by_key)]]
        parts.append(_doubted(numbers, confidence.predictions(logits).logs, index["labels"][numbers]))
    found = Suspects(*map(joined, zip(*parts, strict=True)))
    doubts = np.log(found.probabilities) - np.log(found.label_probabilities.clip(1e-300))
    order = np.lexsort((index["keys"][found.numbers], -doubts))[:MOST_SUSPECTS]
    return Suspects(*(each[order] for each in found))


def _doubted(numbers: Array, logs: Array, labels: Array) -> Suspects:
    if has_several(labels):  # The one label that is most at odds with the row decides.
        has_label = indicator(labels, logs.shape[1])
        chances = np.exp(np.where(has_label, logs, logs_of_not(logs)))
        given, suggested = chances.min(axis=1), from_indicator(has_label ^ (chances < 0.5))
        best = 1 - given
    else:
        given, suggested = np.exp(logs[np.arange(len(labels)), labels]), logs.argmax(axis=1)
        best = np.exp(logs.max(axis=1))
    return Suspects(*(each[best > given] for each in (numbers, suggested, best, given)))
