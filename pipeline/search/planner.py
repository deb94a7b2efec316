"""From the settings and the size of the data to a plan. No choice here depends on the clock."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from chunkwise.pipeline.core.errors import ChunkwiseError, InputError, is_transient
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.features.encoders import catalog
from chunkwise.pipeline.features.encoders.catalog import Known
from chunkwise.pipeline.features.encoders.embeddings import estimated_tokens
from chunkwise.pipeline.features.encoders.language import is_english
from chunkwise.pipeline.features.encoders.preparing import EncoderFile, prepare, prepare_for_training
from chunkwise.pipeline.kinds.image import decode
from chunkwise.pipeline.models.base import Model, choose_model
from chunkwise.pipeline.models.linear.encoded import ImageLinear
from chunkwise.pipeline.models.linear.model import Linear
from chunkwise.pipeline.models.neural.transformer import Transformer
from chunkwise.pipeline.models.settings import ModelSettings
from chunkwise.pipeline.search.settings import AUTO, BALANCED, BEST, FAST, NONE, EffortSettings
from chunkwise.pipeline.search.trials import is_small
from chunkwise.pipeline.store.outputs import Store

log = logging.getLogger(__name__)

T = TypeVar("T")

# Two slow cores encode this many tokens with the English default in three minutes, and in most of an hour.
MOST_TOKENS = {BALANCED: 2_000_000, BEST: 30_000_000}
MOST_FINE_TUNED_TOKENS = 600_000  # in the data. Each epoch costs about as much as encoding them three times.
# The default network was trained on these two sides. On training rows, 84 and 112 pixels did far worse.
_SMALL_SIDE, _LARGE_SIDE, _PATCH = 98, 224, 14
_IMAGE_SAMPLE_BYTES = 50_000


@dataclass(frozen=True)
class Approach:
    """The model that a run starts from, and what it may add to it."""

    model: Model[Any]
    effort: str | None = None  # of the search, if there is one
    frozen: tuple[EncoderFile, ...] = ()
    needs_encoder: bool = False  # If so, validation may not drop them all.
    fine_tuned: Transformer | None = None  # to blend in

    @property
    def has_encoder(self) -> bool:
        return bool(self.frozen) or isinstance(self.model, Transformer)


class Precedent(NamedTuple):
    """What a run takes over from the champion."""

    labels: list[str]  # Its callers know them by these spellings.
    encoders: list[str]  # Data that grows past the limit keeps these, and the size of its images.
    image_side: int | None


@dataclass
class Planner:
    rows: Rows
    model_settings: ModelSettings
    settings: EffortSettings
    champion: Precedent | None
    store: Store
    is_last_try: bool
    warnings: list[str] = field(default_factory=list)

    def approach(self) -> Approach:
        rows, given = self.rows, self.model_settings
        if not (rows.kind.has_text or rows.kind.has_image):
            self._refuse_named("a table without a text")
            return Approach(choose_model(rows, given))
        model = choose_model(rows, given) if given.model or rows.kind.has_text else None
        if isinstance(model, Transformer):
            return Approach(self._with_trainable(model, self._needed(model)))
        if isinstance(model, ImageLinear):
            return self._with_frozen(self._with_side(model), self._needed(model))
        if model and not isinstance(model, Linear):
            self._refuse_named(f"the model {model.model}")
            return Approach(model)
        if self._named or self._wants_search():
            linear = model or choose_model(rows, replace(ModelSettings.part_of(given), model="linear"))
            linear = self._with_side(linear)
            if found := self._with_frozen(linear, self._named) if self._named else self._automatic(linear):
                return found
        return Approach(model or choose_model(rows, given))

    @property
    def _effort(self) -> str:
        return self.settings.effort or BALANCED

    @property
    def _named(self) -> str | None:
        return None if self.settings.encoder in (AUTO, NONE) else self.settings.encoder

    def _refuse_named(self, what: str) -> None:
        if self._named:
            raise InputError(f"--encoder does not apply to {what}. Leave it out.")

    def _wants_search(self) -> bool:
        effort = self.settings.effort
        return effort != FAST if effort else self.settings.encoder != NONE

    def _needed(self, model: Model[Any]) -> str:
        if self.settings.encoder == NONE:
            raise InputError(f"--model {model.model} needs an encoder here. Leave out --encoder none.")
        return self._named or self._default().name

    @property
    def _small_default(self) -> Known:
        return catalog.IMAGES if self.rows.kind.has_image else catalog.ENGLISH

    def _default(self) -> Known:
        if self.rows.kind.has_text and not is_english(self.rows, self.store):
            return catalog.MULTILINGUAL
        return self._small_default

    def _with_side(self, model: Model[Any]) -> Model[Any]:
        """The version records its model's settings, so later runs can keep to this size."""
        return replace(model, image_size=self._image_side()) if isinstance(model, ImageLinear) else model

    def _with_trainable(self, model: Transformer, name: str) -> Transformer:
        return replace(model, encoders=(prepare_for_training(name, self.store),))

    def _with_frozen(self, model: Model[Any], name: str) -> Approach:
        approach = Approach(model, self._effort, (self._prepared(name),), needs_encoder=True)
        return replace(approach, fine_tuned=self._fine_tuned(name))

    def _automatic(self, model: Model[Any]) -> Approach | None:
        """Return None if there is nothing to search."""
        rows = self.rows
        has_choices = rows.kind.has_text and (self._effort == BEST or is_small(rows))
        without = Approach(model, self._effort) if has_choices else None
        has_precedent = self.champion and self.champion.encoders  # It may be of the multilingual one.
        if self.settings.encoder == NONE or not (has_precedent or self._fits(self._small_default)):
            return without
        if not (default := self._optional("an encoder", self._default)):
            return None
        if not self._fits(default):
            return without
        wanted = self._for_best(default) if self._effort == BEST else [default]
        if not (frozen := self._available(wanted) or self._available({default} - set(wanted))):
            return None
        return Approach(model, self._effort, frozen, rows.kind.has_image, self._fine_tuned(default.name))

    def _available(self, encoders: Iterable[Known]) -> tuple[EncoderFile, ...]:
        found = [
            self._optional(f"the encoder {name}", partial(self._prepared, name)) for name, *_ in encoders
        ]
        return tuple(filter(None, found))

    def _fits(self, encoder: Known) -> bool:
        """A champion's encoder stays when the data outgrows the limit, since only new rows are encoded."""
        is_in_use = self.champion and encoder.name in self.champion.encoders
        if is_in_use or self._tokens(encoder) <= MOST_TOKENS[self._effort]:
            return True
        remedy = "pass --effort best, or name one" if self._effort == BALANCED else "name one"
        log.info("This much data would take an encoder long. To use one, %s with --encoder.", remedy)
        return False

    def _for_best(self, default: Known) -> list[Known]:
        """Take encoders in the order of their worth, for as long as they fit."""
        if default is not catalog.ENGLISH:
            return [default]
        taken: list[Known] = []
        for each in (catalog.SECOND_ENGLISH, default, catalog.LARGE_ENGLISH):
            if sum(map(self._tokens, [*taken, each])) <= MOST_TOKENS[BEST]:
                taken.append(each)
        return taken or [default]

    def _fine_tuned(self, name: str) -> Transformer | None:
        """Small data has no validation part to weigh a fine-tuned model on, and folds take too long."""
        rows, given = self.rows, self.model_settings
        if self._effort != BEST or given.model or not rows.kind.is_plain_text or is_small(rows):
            return None
        if self._tokens(catalog.KNOWN.get(name, catalog.ENGLISH)) > MOST_FINE_TUNED_TOKENS:
            return None
        model = replace(Transformer.for_rows(rows, given), model="transformer", seed=given.seed)
        return self._optional("fine-tuning", lambda: self._with_trainable(model, name))

    def _optional(self, what: str, get: Callable[[], T]) -> T | None:
        try:
            return get()
        except ChunkwiseError as error:
            if is_transient(error) and not self.is_last_try:
                raise
            self.warnings.append(f"Training without {what}. {error}")
            log.warning("%s", self.warnings[-1])
            return None

    def _prepared(self, name: str) -> EncoderFile:
        return prepare(name, self.store, self._image_side() if self.rows.kind.has_image else None)

    def _tokens(self, encoder: Known) -> float:
        """Return the cost of encoding all rows, in tokens of the English default."""
        if self.rows.kind.has_image:
            return encoder.cost * self._patches(self.model_settings.image_size or _SMALL_SIDE)
        return encoder.cost * float(estimated_tokens(self.rows, encoder.length).sum())

    def _patches(self, side: int) -> float:
        return self.rows.counts.total * (side / _PATCH) ** 2

    def _image_side(self) -> int:
        """Small images gain little from the full size, which costs five times as much."""
        if side := self.model_settings.image_size:
            return side
        if self.champion and self.champion.encoders and self.champion.image_side and self._effort != BEST:
            return self.champion.image_side
        sides = [min(decode(each).size) for each in self.rows.sample(_IMAGE_SAMPLE_BYTES).views()]
        is_wanted = self._effort == BEST or np.median(sides) > _SMALL_SIDE
        fits = catalog.IMAGES.cost * self._patches(_LARGE_SIDE) <= MOST_TOKENS.get(self._effort, 0)
        return _LARGE_SIDE if is_wanted and fits else _SMALL_SIDE
