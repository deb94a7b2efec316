"""From the settings and the size of the data to a plan. No choice here depends on the clock."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from chunkwise.pipeline.core.errors import ChunkwiseError, InputError, is_transient, listed
from chunkwise.pipeline.data.rows.label_list import LabelList
from chunkwise.pipeline.data.rows.split import PILE, SPARE, has_origin
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.data.rows.views import has_telling_names
from chunkwise.pipeline.features.encoders import catalog
from chunkwise.pipeline.features.encoders.catalog import ON_PAIRS, Known
from chunkwise.pipeline.features.encoders.embeddings import estimated_tokens
from chunkwise.pipeline.features.encoders.language import is_english
from chunkwise.pipeline.features.encoders.preparing import (
    EncoderFile,
    for_pairs,
    prepare,
    prepare_for_training,
)
from chunkwise.pipeline.features.words import overlap_tells
from chunkwise.pipeline.kinds.batches import IMAGE
from chunkwise.pipeline.kinds.image import decode
from chunkwise.pipeline.kinds.kind import Columns
from chunkwise.pipeline.models.base import EncoderUse, Model, choose_model
from chunkwise.pipeline.models.settings import BALANCED, BEST, FAST, ModelSettings
from chunkwise.pipeline.search.candidates import Tried
from chunkwise.pipeline.search.members import members_for
from chunkwise.pipeline.search.settings import AUTO, NONE, EffortSettings
from chunkwise.pipeline.search.trials import is_small
from chunkwise.pipeline.search.unsure_rows import UnsureRows
from chunkwise.pipeline.store.outputs import Store

log = logging.getLogger(__name__)

T = TypeVar("T")

# Two slow cores encode this many tokens with the English default in three minutes, and in most of an hour.
MOST_TOKENS = {BALANCED: 2_000_000, BEST: 30_000_000}
MOST_FINE_TUNED_TOKENS = 600_000  # in the data. Each epoch costs about as much as encoding them three times.
_FEWEST_UNSURE, _MOST_UNSURE = 0.05, 0.3  # the share of such rows that a second stage may read
_MOST_UNSURE_PAIRS = 1.0  # Words say little of a relation, so even their surest answers may be wrong.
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
    fine_tuned: Model[Any] | None = None  # to blend in
    members: tuple[Model[Any], ...] = ()  # to weigh beside it, on a table
    unsure: tuple[UnsureRows, ...] = ()  # second stages to try, where `frozen` would take too long

    @property
    def has_encoder(self) -> bool:
        return bool(self.encoder_files) or self.model.encoder_use is EncoderUse.FINE_TUNED

    @property
    def encoder_files(self) -> tuple[EncoderFile, ...]:
        return (*self.frozen, *(each.encoder for each in self.unsure))

    def second_stage_in(self, candidates: Iterable[Tried]) -> EncoderFile | None:
        """Return the encoder of the one of `unsure` that training chose, if it chose any."""
        names = {name for each in candidates if each.chosen for name in each.encoders}
        return next((each.encoder for each in self.unsure if each.encoder.name in names), None)


class Precedent(NamedTuple):
    """What a run takes over from the champion."""

    labels: list[str]  # Its callers know them by these spellings.
    encoders: list[str]  # Data that grows past the limit keeps these, and the size of its images.
    image_side: int | None
    columns: Columns
    encodes_unsure_rows: bool  # Data that grows keeps such a second stage too.
    label_list: LabelList  # It stays for as long as the rows may lack some of its labels.


@dataclass
class Planner:
    rows: Rows
    model_settings: ModelSettings
    settings: EffortSettings
    champion: Precedent | None
    store: Store
    is_last_try: bool
    trains_on_validation: bool = True  # An ensemble needs all rows for its folds.
    needs_all_vectors: bool = False  # If so, an encoder must read every row or none.
    warnings: list[str] = field(default_factory=list)

    def approach(self) -> Approach:
        if self.rows.starts_from_names:
            return self._from_names()
        approach = self._for_labelled_rows()
        if self.rows.kind.is_pair and approach.frozen:
            approach = replace(approach, frozen=(*approach.frozen, for_pairs(approach.frozen[0], self.store)))
        if self.rows.pile_rows and not (
            approach.frozen and approach.model.encoder_use is EncoderUse.OPTIONAL
        ):
            self.warnings.append(
                f"The {self.rows.pile_rows:,} rows without a label are not used. That takes the linear "
                "model, with an encoder that reads every row."
            )
            log.warning("%s", self.warnings[-1])
        return approach

    def _from_names(self) -> Approach:
        given = self.model_settings
        model = choose_model(self.rows, given, given.model or "linear")
        if (
            model.encoder_use is not EncoderUse.OPTIONAL
            or not self._wants_search()
            or self.settings.encoder == NONE
        ):
            raise InputError(
                "Without labelled rows, only the linear model with an encoder can learn. Leave out --model, "
                "--effort fast and --encoder none."
            )
        if not has_telling_names(self.rows):
            raise InputError(
                f"Labels such as {listed(self.rows.labels[:3])} say nothing of their rows. Give --labels a "
                "column named description, or label some rows."
            )
        return Approach(model, self._effort, (self._prepared(self._needed(model)),), needs_encoder=True)

    def _for_labelled_rows(self) -> Approach:
        if not (members := self._members()):
            return self._alone()
        linear = replace(self, model_settings=ModelSettings(seed=self.model_settings.seed))._alone()
        return replace(linear, effort=self._effort, members=tuple(members))

    def _members(self) -> Sequence[Model[Any]]:
        rows, given = self.rows, self.model_settings
        if given.model:
            model = choose_model(rows, given, given.model)
            if objection := model.objection(rows):
                raise InputError(f"--model {given.model} cannot be used, as {objection}. Leave it out.")
            return [model] if rows.kind.has_text and not model.reads_text else []
        if not self.trains_on_validation:
            return []
        members, objections = members_for(rows, given, self._effort)
        for objection in objections:
            comfort = "" if members else " The linear model streams its rows, and takes any size."
            log.info("%s%s", objection, comfort)
        if members:  # It could have been a better model, and nobody may be watching.
            self.warnings += objections
        return members

    def _alone(self) -> Approach:
        kind, given = self.rows.kind, self.model_settings
        *preferred, last = [given.model] if given.model else kind.default_models
        for name in preferred if self._wants_search() else []:
            if found := self._searched(choose_model(self.rows, given, name)):
                return found
        model = choose_model(self.rows, given, last)
        use = model.encoder_use if kind.encoder_input else EncoderUse.NONE
        if use is EncoderUse.FINE_TUNED:
            return Approach(self._with_trainable(model, self._needed(model)))
        if use is EncoderUse.FROZEN:
            return self._with_frozen(self._with_side(model), self._needed(model))
        if use is EncoderUse.NONE and self._named:
            what = f"the model {last}" if kind.encoder_input else "a table without a text"
            raise InputError(f"--encoder does not apply to {what}. Leave it out.")
        if not self._wants_search():
            return Approach(model)
        found = self._without_encoder(model) if use is EncoderUse.NONE else self._searched(model)
        return found or Approach(model)

    @property
    def _effort(self) -> str:
        return self.settings.effort or BALANCED

    @property
    def _named(self) -> str | None:
        return None if self.settings.encoder in (AUTO, NONE) else self.settings.encoder

    @property
    def _reads_images(self) -> bool:
        return self.rows.kind.encoder_input == IMAGE

    def _wants_search(self) -> bool:
        effort = self.settings.effort
        return bool(self._named) or (effort != FAST if effort else self.settings.encoder != NONE)

    def _needed(self, model: Model[Any]) -> str:
        if self.settings.encoder == NONE:
            raise InputError(f"--model {model.model} needs an encoder here. Leave out --encoder none.")
        return self._named or self._default().name

    @property
    def _small_default(self) -> Known:
        return catalog.IMAGES if self._reads_images else catalog.ENGLISH

    def _default(self) -> Known:
        if not self._reads_images and not is_english(self.rows, self.store):
            return catalog.MULTILINGUAL
        return self._small_default

    def _with_side(self, model: Model[Any]) -> Model[Any]:
        """The version records its model's settings, so later runs can keep to this size."""
        side: dict[str, Any] = {"image_size": self._image_side()} if self._reads_images else {}
        return replace(model, **side)

    def _with_trainable(self, model: Model[Any], name: str) -> Model[Any]:
        return replace(model, encoders=(prepare_for_training(name, self.store),))

    def _with_frozen(self, model: Model[Any], name: str) -> Approach:
        approach = Approach(model, self._effort, (self._prepared(name),), needs_encoder=True)
        return replace(approach, fine_tuned=self._fine_tuned(name))

    def _without_encoder(self, model: Model[Any]) -> Approach | None:
        has_variants = model.has_variants(self.rows, self._effort, is_small(self.rows))
        return Approach(model, self._effort) if has_variants else None

    def _searched(self, model: Model[Any]) -> Approach | None:
        """Return None if there is nothing to search."""
        model = self._with_side(model)
        if self._named:
            return self._with_frozen(model, self._named)
        without = self._without_encoder(model)
        if self.settings.encoder == NONE:
            return without
        has_precedent = self.champion and self.champion.encoders  # It may be of the multilingual one.
        if not (has_precedent or self._fits(self._small_default)):
            return self._for_unsure_rows(model, without)
        if not (default := self._optional("an encoder", self._default)):
            return None
        if not self._fits(default):
            return self._for_unsure_rows(model, without)
        wanted = self._for_best(default) if self._effort == BEST else [default]
        if not (frozen := self._available(wanted) or self._available({default} - set(wanted))):
            return None
        # On images, a comparison with convnet would take minutes more.
        needs_encoder = model.encoder_use is EncoderUse.FROZEN
        return Approach(model, self._effort, frozen, needs_encoder, self._fine_tuned(default.name))

    def _available(self, encoders: Iterable[Known]) -> tuple[EncoderFile, ...]:
        found = [
            self._optional(f"the encoder {name}", partial(self._prepared, name)) for name, *_ in encoders
        ]
        return tuple(filter(None, found))

    def _fits(self, encoder: Known) -> bool:
        """A champion's encoder stays when the data outgrows the limit, since only new rows are encoded."""
        used = self.champion.encoders if self.champion else []
        is_in_use = encoder.name in used or encoder.name + ON_PAIRS in used
        return is_in_use or self._tokens(encoder) <= MOST_TOKENS[self._effort]

    def _for_unsure_rows(self, model: Model[Any], without: Approach | None) -> Approach | None:
        """Plan a second stage that reads only the rows that the words are unsure of."""
        rows = self.rows
        may_have_one = rows.kind.is_plain_text and not (self.needs_all_vectors or is_small(rows))
        # Every encoder costs at least as much as the small one, so this spares a download.
        if not may_have_one or self._unsure_share(self._small_default) < _FEWEST_UNSURE:
            return self._too_much(without)
        if not (default := self._optional("an encoder", self._default)):
            return without
        known = catalog.SECOND_ENGLISH if default is catalog.ENGLISH else default
        if self._unsure_share(known) < _FEWEST_UNSURE:
            return self._too_much(without)
        stages = self._second_stages(known, _MOST_UNSURE)
        if rows.kind.is_pair and overlap_tells(rows):
            on_pairs = self._second_stages(default, _MOST_UNSURE_PAIRS)
            stages += [replace(each, encoder=for_pairs(each.encoder, self.store)) for each in on_pairs]
        if not stages:
            return without
        log.info("This much text would take an encoder long, so it reads only the unsure rows.")
        return replace(without or Approach(model), unsure=tuple(stages))

    def _second_stages(self, known: Known, most_share: float) -> list[UnsureRows]:
        """Return none if the encoder is not available."""
        share, tokens = min(self._unsure_share(known), most_share), MOST_TOKENS[self._effort] / known.cost
        return [UnsureRows(each, share, tokens) for each in self._available([known])]

    def _too_much(self, without: Approach | None) -> Approach | None:
        """Say why the run does without an encoder."""
        if self.needs_all_vectors and self.rows.kind.is_plain_text:
            log.info("--out-of-scope and --suspects need a vector for every row, and so rule out a cascade.")
        remedy = "pass --effort best, or name one" if self._effort == BALANCED else "name one"
        log.info("This much data would take an encoder long. To use one, %s with --encoder.", remedy)
        return without

    def _unsure_share(self, encoder: Known) -> float:
        """The unsure ones among the validation and test rows must fit into the limit too. Those of validation
        may take only half of it, because the stage learns from what they leave."""
        counts = self.rows.counts
        judged_rows = counts.validation + max(counts.test, counts.validation)
        judged = self._tokens(encoder) * judged_rows / counts.total
        least = _FEWEST_UNSURE if self.champion and self.champion.encodes_unsure_rows else 0
        return max(round(MOST_TOKENS[self._effort] / judged, 2), least)

    def _for_best(self, default: Known) -> list[Known]:
        """Take encoders in the order of their worth, for as long as they fit."""
        if default is not catalog.ENGLISH:
            return [default]
        taken: list[Known] = []
        for each in (catalog.SECOND_ENGLISH, catalog.LARGE_ENGLISH, default):
            if sum(map(self._tokens, [*taken, each])) <= MOST_TOKENS[BEST]:
                taken.append(each)
        return taken or [default]

    def _fine_tuned(self, name: str) -> Model[Any] | None:
        """Small data has no validation part to weigh a fine-tuned model on, and folds take too long."""
        rows, given = self.rows, self.model_settings
        if self._effort != BEST or given.model or not rows.kind.is_plain_text or is_small(rows):
            return None
        if self._tokens(catalog.KNOWN.get(name, catalog.ENGLISH)) > MOST_FINE_TUNED_TOKENS:
            return None
        model = choose_model(rows, ModelSettings(seed=given.seed), "transformer")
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
        return prepare(name, self.store, self._image_side() if self._reads_images else None)

    def _tokens(self, encoder: Known) -> float:
        """Return the cost of encoding all rows, in tokens of the English default."""
        if self._reads_images:
            return encoder.cost * self._patches(self.model_settings.image_size or _SMALL_SIDE)
        is_counted = ~has_origin(self.rows.index(), PILE, SPARE)  # The pile has a limit of its own.
        return encoder.cost * float(estimated_tokens(self.rows, encoder.length)[is_counted].sum())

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
