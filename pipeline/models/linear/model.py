"""`linear`: softmax regression over a text's words, pairs and mean word vector, a table's fields, and
the vectors of frozen encoders.

The defaults were chosen on folds of the training rows of 20 Newsgroups, IMDB and Banking77.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from msgspec import Struct

from chunkwise.pipeline.core.arrays import Array, Arrays
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.data.rows.views import has_telling_names
from chunkwise.pipeline.features.embedded import CENTRES, EmbeddedFeaturizer
from chunkwise.pipeline.features.encoders.embeddings import Embeddings
from chunkwise.pipeline.features.featurizer import Featurizer
from chunkwise.pipeline.features.words import SparseFeatures
from chunkwise.pipeline.kinds.tokens import TOKENIZER_VERSION
from chunkwise.pipeline.models.averaging.model import AveragedModel
from chunkwise.pipeline.models.averaging.protocol import Schedule, State
from chunkwise.pipeline.models.base import EncoderUse, Head, SearchSpace, Trial, Variant, with_pile
from chunkwise.pipeline.models.blocks import TrainingRows
from chunkwise.pipeline.models.linear.learner import FullBatchLearner, LinearLearner
from chunkwise.pipeline.models.settings import ALL, BEST, FAST, ModelSettings
from chunkwise.pipeline.models.sparse import SparseModel
from chunkwise.pipeline.predict.sparse import SparseConfiguration
from chunkwise.pipeline.store.array_files import map_arrays

_TEXTS_TO_SEE, _TABLE_ROWS_TO_SEE = 600_000, 5_000_000  # A large set learns as much in fewer epochs.
_TABLE_ROWS_A_STEP, _FEW_TABLE_ROWS = 60_000, 5000
STEP_GROWTH = 6250  # With 64 chunks, training then takes three quarters of a round.
_ENCODER_WEIGHT, _CHAR_NGRAMS = 2.0, 4
_CLEAR_GAIN = 0.8  # If an encoder cuts the loss to this share, a lower weight is not worth trying.


def text_epochs(rows: int) -> int:
    return min(max(_TEXTS_TO_SEE // max(rows, 1), 2), 10)


def table_epochs(rows: int) -> int:
    return min(max(_TABLE_ROWS_TO_SEE // rows, 1), 30)


@dataclass(frozen=True, kw_only=True)
class Linear(SparseModel, AveragedModel[SparseFeatures]):
    """With frozen encoders, the last rows of its weights belong to them, and are exported as their heads."""

    optimizer: str = "adagrad"
    l1: float = 0.0
    max_delay: int = 0
    momentum: float = ModelSettings.momentum
    l2: float = ModelSettings.l2
    encoders: tuple[Embeddings, ...] = ()
    encoder_weight: float | None = None

    encoder_use = EncoderUse.OPTIONAL

    @classmethod
    def for_rows(cls, rows: Rows, settings: ModelSettings) -> Self:
        epochs = (text_epochs if rows.kind.has_text else table_epochs)(rows.counts.train)
        return super().for_rows(rows, settings).with_epochs(epochs, settings)

    def with_epochs(self, epochs: int, settings: ModelSettings) -> Self:
        """Full-batch descent takes one step an epoch, so it needs far more of them."""
        if settings.batch_size == ALL:
            return replace(self, epochs=200, patience=10)
        return replace(self, epochs=epochs)

    def has_variants(self, rows: Rows, effort: str, is_small: bool) -> bool:
        return rows.kind.has_text and (effort == BEST or is_small)

    def variants(self, space: SearchSpace, trials: Sequence[Trial]) -> Iterator[list[Variant]]:
        """Vary one thing at a time, starting each time from the best so far."""
        sets: list[tuple[Embeddings, ...]] = [(each,) for each in space.encoders]
        if len(sets) > 1:
            sets.insert(0, space.encoders)
        models = [replace(self, encoders=each, encoder_weight=_ENCODER_WEIGHT) for each in sets]
        has_names = space.is_small and has_telling_names(space.rows) and not space.rows.label_list
        yield [Variant(each, has_names) for each in (models if space.needs_encoder else [*models, self])]
        if space.effort == FAST or not space.rows.kind.has_text:
            return
        if space.encoders:
            best = _best(each for each in trials if each.variant.model.encoders)
            weights = [1.0, 4.0] if space.is_small or space.effort == BEST else []
            if space.needs_encoder or best.loss >= _CLEAR_GAIN * trials[-1].loss:
                weights.append(0.5)
            yield [_changed(best, encoder_weight=weight) for weight in weights]
        if has_names:
            yield [_best(trials).variant._replace(has_label_names=False)]
        if space.effort == BEST and not self.char_ngrams:
            yield [_changed(_best(trials), char_ngrams=_CHAR_NGRAMS)]
        if space.rows.pile_rows and space.encoders:
            yield [with_pile(_best(each for each in trials if each.variant.model.encoders).variant)]

    @property
    def title(self) -> str:
        own = "linear model" if self.hash_bits else "words"
        parts = [" + ".join([own, *(each.encoder.name for each in self.encoders)])]
        if self.encoders:
            parts.append(f"encoder weight {self.encoder_weight:g}")
        if self.char_ngrams:
            parts.append(f"runs of {self.char_ngrams} letters")
        return ", ".join(parts)

    def featurizer(self, rows: Rows) -> Featurizer[SparseFeatures]:
        own = super().featurizer(rows)
        return self._embedded(own) if self.encoders else own

    def _embedded(self, own: Featurizer[SparseFeatures] | None) -> EmbeddedFeaturizer:
        return EmbeddedFeaturizer(own, self.encoders, self.encoder_weight or _ENCODER_WEIGHT)

    def learner(self, rows: TrainingRows[SparseFeatures]) -> LinearLearner:
        """The default rate suits the rows. Without a `typical_value`, they are texts scaled to length 1.

        AdaGrad and Adam move every weight by about the rate, so they move a row's logit by the rate times the
        sum of its values. More labels need larger logits. Epsilon scales with a feature's typical value.

        A text's rate is high enough to learn rare words by heart. If the text is weak, that drowns a table's
        other columns. So the rate falls, and epsilon grows to hold back the rare features most.
        """
        features, labels, batch_size = rows.features, rows.labels, self.minibatch_rows
        reach = math.sqrt(math.log(labels)) * (math.sqrt(2) if labels == 2 else 1)
        reach *= rows.loss.rate_factor
        reach *= 1 - 0.75 * features.text_weakness
        value = features.typical_value or 1 / math.sqrt(features.features_a_row)
        unit = reach / (features.features_a_row * value)
        adagrad = unit * (5 if features.typical_value else 7)
        plain = unit / value * (1 - self.momentum) * min(batch_size or 32, 32)
        rates = {
            "adagrad": adagrad,
            "ftrl": adagrad,
            "adam": 0.15 * unit * (1 if batch_size else 10),
            "sgd": plain / (8 if features.typical_value else 1),
        }
        rate = self.learning_rate or rates[self.optimizer]
        epsilon = 2 * value * (1 + 31 * features.text_weakness**2) / min(batch_size or 1000, 1000)
        kind = LinearLearner if batch_size else FullBatchLearner
        stepping = (rate, self.optimizer, epsilon, self.momentum, self.l2, self.l1)
        return kind(features.columns, labels, *stepping, rows.loss)

    def table_schedule(self) -> Schedule:
        """No model can remove most of the loss on clicks, so a gain of 0.1% counts. A second epoch memorises
        rare categories, so the finishing epoch skips the training rows, except in full-batch descent."""
        is_full_batch = self.batch_size == ALL
        return Schedule(
            _TABLE_ROWS_A_STEP,
            0.001,
            10 if is_full_batch else 1,
            is_full_batch,
            max_delay=self.max_delay,
            step_growth=STEP_GROWTH,
        )

    def schedule(self, features: SparseFeatures) -> Schedule:
        if self.batch_size == ALL:
            return self.table_schedule()
        if not features.text_columns:
            # A few validation rows alone would pull the weights their way. Dense rows have nothing rare.
            is_dense = (
                features.training_rows < _FEW_TABLE_ROWS and features.columns <= 4 * features.features_a_row
            )
            schedule = self.table_schedule()
            return schedule._replace(finishing_epochs=3, finishes_on_all=True) if is_dense else schedule
        is_small = features.training_rows < _TEXTS_TO_SEE / 6
        # A text's rate is high, so rounds that all start from no weights overshoot for good. But each of its
        # features has a small value, and takes far longer to settle than a category does.
        return Schedule(
            finishing_epochs=2 if is_small else 1,
            max_delay=self.max_delay,
            first_delay=0,
            swinging_uses=3000,
            step_growth=STEP_GROWTH,
        )

    def heads(self, rows: TrainingRows[SparseFeatures], learner: Any, state: State) -> list[Head]:
        if not self.encoders:
            return []
        centres, sizes = map_arrays(f"{rows.folder}/{CENTRES}"), [each.dimensions for each in self.encoders]
        parts = np.split(self._embedded(None).factor * state["weights"][-sum(sizes) :], np.cumsum(sizes)[:-1])
        return [
            Head(each.encoder.name, each.encoder.content(), centres[each.content_key], weights)
            for each, weights in zip(self.encoders, parts, strict=True)
        ]

    def export(self, rows: TrainingRows[SparseFeatures], learner: Any, state: State) -> tuple[Struct, Arrays]:
        configuration, arrays = self.export_features(rows)
        weights = state["weights"][: len(state["weights"]) - sum(each.dimensions for each in self.encoders)]
        if self.hash_bits:
            weights, arrays = _without_unused_fields(weights, arrays)
        if not self.l1:
            return configuration, arrays | {"weights": weights}
        # With L1, most weights are 0. Only the others are stored, with a bit for each that says which.
        is_kept = weights.reshape(-1) != 0
        arrays |= {"is_kept": np.packbits(is_kept), "weights": weights.reshape(-1)[is_kept]}
        return configuration, arrays


@dataclass(frozen=True, kw_only=True)
class ImageLinear(Linear):
    """Only its encoders read the image."""

    image_size: int | None = None

    encoder_use = EncoderUse.FROZEN

    @classmethod
    def for_rows(cls, rows: Rows, settings: ModelSettings) -> Self:
        return cls().with_epochs(text_epochs(rows.counts.train), settings)

    @property
    def title(self) -> str:
        return " + ".join(each.encoder.name for each in self.encoders)

    def takes(self, setting: str) -> bool:
        return setting not in ("max_features", "char_ngrams") and super().takes(setting)

    def featurizer(self, rows: Rows) -> EmbeddedFeaturizer:
        return self._embedded(None)

    def export(self, rows: TrainingRows[SparseFeatures], learner: Any, state: State) -> tuple[Struct, Arrays]:
        return SparseConfiguration(TOKENIZER_VERSION, is_constant=True), {"weights": state["weights"][:1]}


def _best(trials: Iterable[Trial]) -> Trial:
    return min(trials, key=lambda trial: trial.loss)


def _changed(trial: Trial, **settings: Any) -> Variant:
    return trial.variant._replace(model=replace(trial.variant.model, **settings))


def _without_unused_fields(weights: Array, arrays: dict[str, Array]) -> tuple[Array, dict[str, Array]]:
    """Drop the hashed features whose weights are all 0."""
    others, hashed = np.split(weights, [len(weights) - len(arrays["field_places"])])
    is_used = np.asarray(hashed.any(axis=1))
    kept = {name: arrays[name][is_used] for name in ("field_places", "field_scales") if len(arrays[name])}
    if "field_centres" in arrays:
        kept["field_centres"] = arrays["field_centres"][is_used[: len(arrays["field_centres"])]]
    return np.concatenate([others, hashed[is_used]]), arrays | kept
