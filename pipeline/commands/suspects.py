"""Finds the rows whose labels are likeliest to be wrong. Each row is judged by a model that never saw it."""

import logging
from typing import NamedTuple

import numpy as np

from chunkwise.pipeline.cluster.executor import ThreadExecutor
from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.data.rows.split import REPLACED
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.data.rows.survey import Survey
from chunkwise.pipeline.data.rows.views import FOLDS
from chunkwise.pipeline.features.encoders.embeddings import embed_rows
from chunkwise.pipeline.features.vectors import NO_VECTORS
from chunkwise.pipeline.kinds.batches import Batch
from chunkwise.pipeline.models.averaging.settings import TrainingSettings
from chunkwise.pipeline.models.base import SearchSpace
from chunkwise.pipeline.models.held_out import HeldOut
from chunkwise.pipeline.models.settings import FAST, ModelSettings
from chunkwise.pipeline.search.ensemble import Ensemble
from chunkwise.pipeline.search.fitting import Fitter, Recipe
from chunkwise.pipeline.search.planner import Planner
from chunkwise.pipeline.search.settings import EffortSettings
from chunkwise.pipeline.search.trials import Search, is_small, rows_to_embed
from chunkwise.pipeline.store.outputs import Store
from chunkwise.pipeline.targets.label_arrays import JOINER, joined, names_of

log = logging.getLogger(__name__)

MOST_SUSPECTS, MOST_SCORES = 10_000, 250_000_000
_LOGITS_AT_ONCE = 1 << 22
_ADDED = ("given_label", "suggested_label", "probability", "label_probability", "place")


class Suspects(NamedTuple):
    """The likeliest error comes first."""

    numbers: Array  # of the rows
    suggested: Array  # their labels, as `label_arrays.py` describes them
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
    found = suspects_among(rows, cross_validated(rows, effort))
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


def cross_validated(rows: Rows, effort: EffortSettings) -> HeldOut:
    """Cross-validate the default model on all rows. The encoder's vectors stay cached for training."""
    store = Store(claimant="(checking)")
    try:
        with ThreadExecutor() as executor:
            approach = Planner(
                rows, ModelSettings(), effort, None, store, True, needs_all_vectors=True
            ).approach()
            base = Recipe.of(rows, NO_VECTORS, approach.model, TrainingSettings(chunks=1))
            encoders = tuple(
                embed_rows(each, rows_to_embed(rows), executor, store) for each in approach.frozen
            )
            log.info("Training %d models, each on all rows but a part.", FOLDS)
            space = SearchSpace(rows, encoders, approach.needs_encoder, is_small(rows), FAST)
            search = Search(base, space, Fitter(executor, store))
            first = next(base.model.variants(space, []))[0]
            if approach.members:
                ensemble = Ensemble(search, first, approach.members)
                return ensemble.weighed(learns_test_rows=True, needs_all_rows=True).weighing.held_out
            return search.cross_validated(first, learns_test_rows=True).held_out
    finally:
        store.release()


def suspects_among(rows: Rows, held_out: HeldOut) -> Suspects:
    """Rank the rows by how far the odds of another answer exceed those of the given one."""
    index, answers, confidence = rows.index(), held_out.logits(), held_out.confidence(rows.target)
    live = np.flatnonzero(index["sides"] != REPLACED)
    parts = []
    for numbers in np.array_split(live, 1 + len(live) * len(rows.labels) // _LOGITS_AT_ONCE):
        logits = answers.logits_for(index["keys"][numbers])
        own = Suspects(
            numbers, *confidence.target.corrections(confidence.predictions(logits), index["labels"][numbers])
        )
        parts.append([each[own.probabilities > own.label_probabilities] for each in own])
    found = Suspects(*map(joined, zip(*parts, strict=True)))
    doubts = np.log(found.probabilities) - np.log(found.label_probabilities.clip(1e-300))
    order = np.lexsort((index["keys"][found.numbers], -doubts))[:MOST_SUSPECTS]
    return Suspects(*(each[order] for each in found))
