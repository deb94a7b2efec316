"""A second stage for texts that are too long, or too many, to encode them all.

It learns only from the rows that the words are unsure of, and adds a head to the words' own logits. For the
words to be as unsure of a training row as of a new one, its logits come from a fold that held it out.
"""

import logging
import math
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np
from threadpoolctl import threadpool_limits

from chunkwise.pipeline.cluster.executor import Executor, run_each
from chunkwise.pipeline.core.arrays import Array, is_among
from chunkwise.pipeline.data.rows.split import TEST, mix
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.data.rows.views import FOLDS
from chunkwise.pipeline.features.encoders.embeddings import Embeddings, embed_rows, estimated_tokens
from chunkwise.pipeline.features.encoders.preparing import EncoderFile
from chunkwise.pipeline.kinds.bags import KeyTable
from chunkwise.pipeline.models.base import Head, Variant
from chunkwise.pipeline.models.held_out import HeldOut
from chunkwise.pipeline.predict.folder import load_files, tested_twin
from chunkwise.pipeline.predict.heads import centred
from chunkwise.pipeline.predict.work_folder import in_work_folder
from chunkwise.pipeline.search.fitting import Fitted
from chunkwise.pipeline.search.trials import Search
from chunkwise.pipeline.store.outputs import Store
from chunkwise.pipeline.targets.label_arrays import indicator
from chunkwise.pipeline.targets.losses import Loss
from chunkwise.pipeline.targets.predictions import HeldOutLogits

log = logging.getLogger(__name__)

_MOST_ROWS = 20_000  # to learn from. A head has few weights.
_PENALTY = 1.0  # on the head's squared weights. It was chosen on the training rows of IMDB and 20 Newsgroups.
_STEPS = 100
_LEAST_TRUST = 0.1  # in the words' logits. The head is stored relative to them, so it must not be 0.


@dataclass(frozen=True)
class UnsureRows:
    """What the plan allows."""

    encoder: EncoderFile
    share: float  # of the rows, that may go on
    most_tokens: float  # to learn from


class SecondStage(NamedTuple):
    fitted: Fitted  # the words with the head. Held-out rows that did not go on keep the words' logits.
    least_doubt: float  # of the held-out rows that went on
    rows: int  # that it learned from


def second_stage(words: Fitted, search: Search, allowed: UnsureRows, learns_test_rows: bool) -> SecondStage:
    """The head learns from training rows, is tested on validation rows, and then learns from those too."""
    rows, target, fitter = search.base.rows, search.base.rows.target, search.fitter
    numbers_by_key, tokens = KeyTable(rows.index()["keys"]), estimated_tokens(rows, allowed.encoder.length)
    validation, doubts = words.held_out.calibrated(target), words.held_out.doubts(target)
    least_doubt = float(np.quantile(doubts, 1 - allowed.share))
    tested = validation.take(goes_on := np.flatnonzero(doubts >= least_doubt))

    room = allowed.most_tokens - tokens[numbers_by_key.find(tested.keys)].sum()
    wanted_rows = min(_MOST_ROWS, room / tokens.mean())
    learned = _unsure_training_rows(words, search, allowed.share, wanted_rows, learns_test_rows)
    fitting = np.searchsorted(np.cumsum(tokens[numbers_by_key.find(learned.keys)]), room)
    learned = learned.take(np.arange(min(int(fitting), _MOST_ROWS)))

    both = HeldOutLogits.join([learned, tested])
    numbers = numbers_by_key.find(both.keys).astype(np.int64)
    embeddings = embed_rows(allowed.encoder, rows, fitter.executor, fitter.store, numbers)
    task = (embeddings, both, len(learned.keys), target.loss)
    [(centre, layer, tested_logits)] = run_each(fitter.executor, "fit-head", _fit_head, [task])

    logits = validation.logits.copy()
    logits[goes_on] = tested_logits
    held_out = HeldOut.of(validation._replace(logits=logits), target.loss)
    fitted = _with_head(words, allowed.encoder, centre, layer, held_out)
    return SecondStage(fitted, least_doubt, len(numbers))


def embed_test_rows(
    folder: str, is_refit: bool, rows: Rows, encoder: EncoderFile, executor: Executor, store: Store
) -> tuple[Embeddings, ...]:
    """Encode the test rows that the trained model is unsure of. The gate asks for them again every night."""
    [numbers] = run_each(executor, "find-unsure-rows", _unsure_test_rows, [(folder, is_refit, rows)])
    if not len(numbers):
        return ()
    return (embed_rows(encoder, rows, executor, store, numbers),)


def _unsure_test_rows(folder: str, is_refit: bool, rows: Rows) -> Array:
    locate, numbers = in_work_folder(folder), np.flatnonzero(rows.index()["sides"] == TEST)
    model = load_files(tested_twin(locate) if is_refit else locate)
    goes_on = [model.first_stage(part).goes_on for part in rows.inputs_of(numbers)]
    return np.asarray(numbers[np.concatenate(cast(list[Array], goes_on))])


def _unsure_training_rows(
    words: Fitted, search: Search, share: float, wanted_rows: float, learns_test_rows: bool
) -> HeldOutLogits:
    """Return their calibrated logits, in an order that stays much the same from night to night."""
    rows, target = words.recipe.rows, words.recipe.rows.target
    folds = min(max(math.ceil(FOLDS * wanted_rows / (share * rows.counts.train)), 1), FOLDS)
    log.info("Training the words on %d folds, to find the rows that they are unsure of.", folds)
    variant = Variant(words.recipe.model.with_best_epoch(words.summary.best_epoch))
    held_out = search.cross_validated(variant, learns_test_rows, folds).held_out
    held, doubts = held_out.calibrated(target), held_out.doubts(target)
    is_unsure = doubts >= np.quantile(doubts, 1 - share)
    unsure = np.flatnonzero(is_unsure & ~is_among(held.keys, words.held_out.logits().keys))
    return held.take(unsure[np.argsort(mix(held.keys[unsure], 0), kind="stable")])


class _Layer(NamedTuple):
    """Its logits are `trust` times the words' calibrated ones, plus the vectors times `weights`."""

    trust: float
    weights: Array

    def logits(self, words: Array, vectors: Array) -> Array:
        return np.asarray(self.trust * words + vectors @ self.weights)


def _fit_head(
    embeddings: Embeddings, held: HeldOutLogits, learned: int, loss: Loss
) -> tuple[Array, _Layer, Array]:
    """Return the centre, the layer of all rows, and the logits that a layer of the first `learned` rows
    gives to the others."""
    raw = embeddings.part(0)["vectors"]
    centre = raw.mean(axis=0, dtype=np.float64).astype(np.float32)
    vectors = centred(raw, centre)
    with threadpool_limits(1):  # The number of threads would change the rounding.
        trial = _fitted_layer(held.take(np.arange(learned)), vectors[:learned], loss)
        tested_logits = trial.logits(held.logits[learned:], vectors[learned:])
        return centre, _fitted_layer(held, vectors, loss), tested_logits


def _fitted_layer(held: HeldOutLogits, vectors: Array, loss: Loss) -> _Layer:
    from scipy.optimize import minimize  # It is slow to import, and most runs do not need it.

    labels = held.logits.shape[1]
    has_label = indicator(held.labels, labels)

    def layer_of(values: Array) -> _Layer:
        return _Layer(float(values[0]), values[1:].reshape(-1, labels).astype(np.float32))

    def loss_and_slopes(values: Array) -> tuple[float, Array]:
        logits = layer_of(values).logits(held.logits, vectors) + held.priors
        losses, chances = loss.losses_and_chances(logits, has_label)
        errors = ((chances - has_label) * held.weights[:, None]).astype(np.float32)
        slopes = np.append((errors * held.logits).sum(dtype=np.float64), vectors.T @ errors)
        away = values - start
        total = (losses * held.weights).sum(dtype=np.float64) + _PENALTY / 2 * (away**2).sum()
        return float(total), slopes + _PENALTY * away

    start = np.append(1.0, np.zeros(vectors.shape[1] * labels))  # These give the words' own logits.
    found = minimize(loss_and_slopes, start, jac=True, method="L-BFGS-B", options={"maxiter": _STEPS})
    layer = layer_of(found.x)
    return layer._replace(trust=max(layer.trust, _LEAST_TRUST))


def _with_head(
    words: Fitted, encoder: EncoderFile, centre: Array, layer: _Layer, held_out: HeldOut
) -> Fitted:
    """The words keep their weights, so the head is put on their scale."""
    first, priors = words.confidence, held_out.logits().priors
    temperature = first.temperature / layer.trust
    weights = temperature * layer.weights
    if words.rows.loss.columns(words.rows.labels) < weights.shape[1]:  # The first logit is held at 0.
        weights = weights[:, 1:] - weights[:, :1]
    heads = [Head(encoder.name, encoder.content(), centre, weights)]
    offsets = layer.trust * (first.target.offsets - priors) + priors
    confidence = words.recalibrated(held_out, temperature, offsets)
    return replace(words, fit=replace(words.fit, heads=heads), held_out=held_out, confidence=confidence)
