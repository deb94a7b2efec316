"""Whether the columns beside a text would help a model that reads the text alone."""

import logging
from dataclasses import replace

import numpy as np

from chunkwise.pipeline.core.arrays import is_among
from chunkwise.pipeline.core.errors import InputError, listed
from chunkwise.pipeline.data.rows.settings import DataSettings
from chunkwise.pipeline.data.rows.split import TEST
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.features.vectors import NO_VECTORS
from chunkwise.pipeline.kinds.table import joined_names
from chunkwise.pipeline.models.averaging.settings import TrainingSettings
from chunkwise.pipeline.models.base import SearchSpace, Variant, choose_model
from chunkwise.pipeline.models.held_out import HeldOut
from chunkwise.pipeline.models.settings import BALANCED, FAST, ModelSettings
from chunkwise.pipeline.models.weighing import weighed
from chunkwise.pipeline.search.fitting import Fitted, Fitter, Recipe
from chunkwise.pipeline.search.members import members_for
from chunkwise.pipeline.search.trials import Search, is_small, recipe_of
from chunkwise.pipeline.targets.predictions import HeldOutLogits

log = logging.getLogger(__name__)

_ENOUGH_ROWS, _MANY_ROWS = 1500, 50_000
_LEAST_GAIN, _STANDARD_ERRORS = 0.02, 2


def other_columns_settings(rows: Rows, settings: DataSettings, has_champion: bool) -> DataSettings | None:
    """Return how to read the other columns without the text, or None if that is not called for. The text
    groups the rows, which gives each the key that it has in the model of the text."""
    text = rows.columns.text
    if not (text and rows.kind.is_plain_text and rows.column_notes.beside_a_text):
        return None
    if settings.has_pile or rows.label_list or rows.feedback.total:  # Those rows have no other columns.
        return None
    if "," in text or settings.strip_mail or (has_champion and rows.counts.total > _MANY_ROWS):
        return None
    excluded = ",".join(filter(None, [settings.exclude_columns, joined_names([text])]))
    return replace(
        DataSettings.part_of(settings),
        label_column=settings.label_column or rows.columns.label,
        exclude_columns=",".join(filter(None, [excluded, settings.group_column])),
        group_column=text,
        all_columns=True,
    )


def advice_on(others: Rows, rows: Rows, text: Fitted, fitter: Fitter) -> list[str]:
    """Add a quick model of the other columns to the one that has learned the text of these `rows`."""
    loss = rows.target.loss
    if others.labels[: others.learned_labels] != rows.labels_as_read[: rows.learned_labels]:
        return []
    try:
        of_others = _out_of_fold(others, fitter)
    except InputError as refusal:  # The run does not need them, so it must not fail for their sake.
        log.info("The worth of the other columns is not known. %s", refusal)
        return []
    alone, *members = _row_by_row(_enough_held_out(text, rows, fitter), of_others, others)
    if len(alone.keys) < 2:
        return []
    before = HeldOut.of(alone, loss).row_losses(loss)
    after = weighed([alone, *members], loss).held_out.row_losses(loss)
    gain, error = float(np.mean(before - after)), float(np.std(before - after) / np.sqrt(len(before)))
    names = listed(rows.column_notes.beside_a_text)
    if gain <= max(_LEAST_GAIN * before.mean(), _STANDARD_ERRORS * error):
        log.info("The other columns, %s, would not clearly help.", names)
        return []
    return [
        f"The model reads only the text. The other columns, {names}, would lower its log loss on held-out "
        f"rows by about {gain / before.mean():.0%}, from {before.mean():.3f} to {after.mean():.3f}. To learn "
        "from them too, pass --all-columns. The model's callers must then send them."
    ]


def _enough_held_out(text: Fitted, rows: Rows, fitter: Fitter) -> HeldOutLogits:
    """A few hundred validation rows would hide even a large gain. Folds are cheap for a linear model."""
    model = text.recipe.model
    if model.model != "linear" or text.held_out.scores.rows > min(_ENOUGH_ROWS, rows.counts.train // 2):
        return text.held_out.logits()
    return _cross_validated(replace(text.recipe, rows=rows), fitter)


def _cross_validated(recipe: Recipe, fitter: Fitter) -> HeldOutLogits:
    search = Search(recipe, SearchSpace(recipe.rows, (), False, is_small(recipe.rows), FAST), fitter)
    return search.cross_validated(Variant(recipe.model), learns_test_rows=False).held_out.logits()


def _out_of_fold(rows: Rows, fitter: Fitter) -> list[HeldOutLogits]:
    """The linear model is needed only for a further text, or where trees cannot be had."""
    base = Recipe.of(rows, NO_VECTORS, choose_model(rows, ModelSettings(), "linear"), TrainingSettings())
    trees = members_for(rows, ModelSettings(), BALANCED).models
    found = [fitter.fit(recipe_of(Variant(each), base, "none")).held_out.logits() for each in trees]
    if rows.kind.has_text or not found:
        found.append(_cross_validated(base, fitter))
    return found


def _row_by_row(text: HeldOutLogits, members: list[HeldOutLogits], rows: Rows) -> list[HeldOutLogits]:
    """Give each row that all have held out the logits of its text, and those of its other cells."""
    index = rows.index()
    is_shared = is_among(index["groups"], text.keys) & (index["sides"] < TEST)
    numbers = np.flatnonzero(
        np.all([is_shared, *(is_among(index["keys"], each.keys) for each in members)], axis=0)
    )
    keys, labels = index["keys"][numbers], rows.target.learned(index["labels"][numbers])
    weights = index["weights"][numbers] if "weights" in index else np.ones(len(numbers), np.float32)
    first = HeldOutLogits(text.logits_for(index["groups"][numbers]), labels, weights, keys, text.priors)
    return [first, *(first._replace(logits=each.logits_for(keys)) for each in members)]
