"""Giving a trained model its scope: the rows that it compares new ones with, and how familiar ordinary rows
look to it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from chunkwise.pipeline.core.arrays import Array
from chunkwise.pipeline.core.environment import usable_cores
from chunkwise.pipeline.core.errors import InputError, listed
from chunkwise.pipeline.data.rows.labels import plain_label
from chunkwise.pipeline.data.rows.split import REPLACED, TEST, mix, units_of
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.features.encoders.embeddings import Embeddings
from chunkwise.pipeline.kinds.encoder import Encoder, encoder_digest
from chunkwise.pipeline.models.averaging.settings import FALSE_ALARMS, TrainingSettings
from chunkwise.pipeline.models.base import Head
from chunkwise.pipeline.predict.heads import centred
from chunkwise.pipeline.predict.scope import SCOPE_VECTORS, Neighbours, Scope, in_eight_bits, leads_of
from chunkwise.pipeline.search.fitting import Fitted
from chunkwise.pipeline.targets.label_arrays import has_any, strata_of

MOST_STORED_ROWS = 20_000  # They take 8 MB with the default encoder.
_MOST_HELD_OUT_ROWS, _QUANTILES = 5000, 999
_LIKENESS_SHARE = 0.5  # Once both have the same spread, the likeness counts half as much as the lead.


def other_label_of(rows: Rows, settings: TrainingSettings) -> str | None:
    if settings.other_label is None:
        return None
    labels = rows.labels[: rows.learned_labels]
    if (label := rows.label_named(settings.other_label)) not in labels:
        close = [each for each in labels if plain_label(each) == plain_label(label)] or labels
        raise InputError(
            f"--other-label {settings.other_label!r} is the label of no training row. Give one such as "
            f"{listed(close)}, or pass --out-of-scope, which needs no examples."
        )
    return label


def spread_sample(rows: Rows, numbers: Array, most: int) -> Array:
    """Choose distinct rows from each label in turn. Their order does not depend on the source's."""
    index = rows.index()
    strata, ranks = strata_of(index["labels"][numbers]), mix(index["keys"][numbers], 0)
    order = np.lexsort((ranks, strata))
    order = order[np.sort(np.unique(ranks[order], return_index=True)[1])]
    turns = np.arange(len(order)) - np.searchsorted(strata[order], strata[order])
    return np.asarray(numbers[order[np.lexsort((ranks[order], turns))[:most]]])


class Scoping:
    def __init__(self, rows: Rows, settings: TrainingSettings, embeddings: Sequence[Embeddings]) -> None:
        self._rows, self._embeddings, self._other = rows, embeddings, other_label_of(rows, settings)
        self._false_alarms = FALSE_ALARMS if settings.false_alarms is None else settings.false_alarms
        self._others = [rows.labels.index(self._other)] if self._other else []

    def scope(self, tested: Fitted) -> Scope:
        """The held-out rows stand for the ordinary rows still to come."""
        answers, confidence = tested.held_out.logits(), tested.held_out.confidence(self._rows.target)
        ordinary = np.flatnonzero(~has_any(answers.labels, self._others))
        if not len(ordinary):
            raise InputError(f"Every validation row has the label {self._other!r}. Add rows of the others.")
        own = ordinary[np.argsort(mix(answers.keys[ordinary], 0), kind="stable")[:_MOST_HELD_OUT_ROWS]]
        predictions = confidence.predictions(answers.logits[own])
        familiarity = leads_of(confidence.target, predictions, self._others[0] if self._other else None)
        weight = 0.0
        if tested.fit.heads:
            likeness = self._likeness(tested.fit.heads[0], answers.keys[own])
            weight = float(_LIKENESS_SHARE * familiarity.std() / max(likeness.std(), 0.01))
            familiarity = familiarity + weight * likeness
        quantiles = np.quantile(familiarity, np.linspace(0, 1, min(len(own), _QUANTILES)))
        return Scope(self._false_alarms, np.sort(quantiles).tolist(), self._other, weight)

    def added_to(self, fitted: Fitted, scope: Scope, has_test_rows: bool) -> Fitted:
        arrays = dict(fitted.fit.arrays)
        if fitted.fit.heads:
            arrays[SCOPE_VECTORS] = in_eight_bits(
                self._vectors(fitted.fit.heads[0], self._stored(has_test_rows))
            )
        return replace(fitted, fit=replace(fitted.fit, arrays=arrays), scope=scope)

    def _stored(self, has_test_rows: bool) -> Array:
        index = self._rows.index()
        is_learned = index["sides"] < (REPLACED if has_test_rows else TEST)
        numbers = np.flatnonzero(is_learned & ~has_any(index["labels"], self._others))
        return spread_sample(self._rows, numbers, MOST_STORED_ROWS)

    def _likeness(self, head: Head, keys: Array) -> Array:
        """A held-out row is among the stored ones too, so it must not count itself or its own group."""
        index, stored = self._rows.index(), self._stored(False)
        units = units_of(index)
        used = np.flatnonzero(index["sides"] < TEST)
        used = used[np.lexsort((units[used], index["keys"][used]))]
        numbers = used[np.searchsorted(index["keys"][used], keys)]
        neighbours, found, done = Neighbours(in_eight_bits(self._vectors(head, stored))), [], 0
        for cosines in neighbours.cosines(self._vectors(head, numbers)):
            own = numbers[done : (done := done + len(cosines)), None]
            is_itself = (units[own] == units[stored]) | (index["keys"][own] == index["keys"][stored])
            found.append(np.where(is_itself, -1, cosines).max(axis=1))
        return np.concatenate(found)

    def _vectors(self, head: Head, numbers: Array) -> Array:
        frozen = [each for each in self._embeddings if each.content_key == encoder_digest(head.encoder)]
        if frozen:
            return centred(frozen[0].of(numbers), head.centre)
        inputs = self._rows.gather(numbers, as_read=False)
        return centred(Encoder(head.encoder).embed(inputs, usable_cores()), head.centre)
