"""From a recipe and its blocks to a model folder."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

from chunkwise.pipeline.cluster.executor import Executor
from chunkwise.pipeline.core.arrays import arrays_sha256
from chunkwise.pipeline.core.environment import release
from chunkwise.pipeline.core.records import to_json
from chunkwise.pipeline.core.setting_fields import SettingValue
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.features.chunks import default_chunks
from chunkwise.pipeline.features.encoders.preparing import write_encoder
from chunkwise.pipeline.features.featurizer import (
    BlockRequest,
    located_blocks,
    stores_blocks,
    write_blocks,
)
from chunkwise.pipeline.features.typical_cells import typical_cells
from chunkwise.pipeline.features.vectors import Vectors
from chunkwise.pipeline.kinds.text import MAIL_RULES_VERSION
from chunkwise.pipeline.models.averaging.settings import TrainingSettings
from chunkwise.pipeline.models.base import Fit, Model
from chunkwise.pipeline.models.blocks import TrainingRows
from chunkwise.pipeline.models.held_out import HeldOut
from chunkwise.pipeline.models.history import ROUNDS, TrainingSummary, epoch_scores
from chunkwise.pipeline.predict import DESCRIPTION, WEIGHTS, code_digest
from chunkwise.pipeline.predict.classifier import Cascade, Member, ModelDescription, UsedEncoder
from chunkwise.pipeline.predict.folder import description_json
from chunkwise.pipeline.predict.heads import head_arrays
from chunkwise.pipeline.predict.scope import Scope
from chunkwise.pipeline.predict.stored_arrays import put_under
from chunkwise.pipeline.store import cached, files
from chunkwise.pipeline.store.array_files import save_arrays
from chunkwise.pipeline.store.outputs import Store, output_key
from chunkwise.pipeline.targets.known import AnyTarget
from chunkwise.pipeline.targets.losses import Priors
from chunkwise.pipeline.targets.predictions import HeldOutLogits
from chunkwise.pipeline.targets.target import Confidence


@dataclass(frozen=True)
class Recipe:
    """Everything that decides the weights. Training gets nothing else, so equal keys mean equal weights."""

    rows: Rows
    vectors: Vectors
    model: Model[Any]
    settings: TrainingSettings
    code_digest: str | None  # of the user's own network

    @classmethod
    def of(cls, rows: Rows, vectors: Vectors, model: Model[Any], settings: TrainingSettings) -> "Recipe":
        chunks = settings.chunks or default_chunks(rows.counts.train)
        own = replace(TrainingSettings.part_of(settings), chunks=chunks)
        return cls(rows, vectors, model, own, code_digest(model.model))

    @property
    def key(self) -> str:
        return output_key(self)

    def block_request(self) -> BlockRequest[Any]:
        assert self.settings.chunks
        featurizer, settings = self.model.featurizer(self.rows), self.settings
        dealing = (self.settings.chunks, self.model.seed, settings.class_weight)
        is_stored = stores_blocks(self.rows, featurizer, self.model.passes)
        return BlockRequest(self.rows, self.vectors, featurizer, *dealing, is_stored)

    def training_rows(self, executor: Executor, store: Store) -> TrainingRows[Any]:
        """Write the blocks, unless an earlier step has done so."""
        blocks = write_blocks(request := self.block_request(), executor, store)
        return TrainingRows(
            blocks.facts.features,
            blocks.folder,
            *located_blocks(request, blocks),
            self.rows.learned_labels,
            self.rows.target.loss,
            self.settings,
            blocks.facts.vector_coverage,
        )

    def fit(
        self,
        executor: Executor,
        store: Store,
        checkpoints: str,
        folds: HeldOut | None = None,
        earlier: HeldOutLogits | None = None,
    ) -> "Fitted":
        """A recipe without validation rows is calibrated on the `folds` of a cross-validation. `earlier` has
        the out-of-fold logits of a model that this one may build on."""
        rows = replace(self.training_rows(executor, store), earlier=earlier)
        fit = self.model.fit(rows, executor, checkpoints)
        held_out = folds or fit.held_out
        assert held_out
        confidence = held_out.confidence(self.rows.target, self.settings.target_precision)
        return Fitted(self, rows, fit, held_out, confidence if folds else fit.carry_over(confidence))


@dataclass(frozen=True)
class Fitted:
    """A trained model that is not yet written."""

    recipe: Recipe
    rows: TrainingRows[Any]
    fit: Fit
    held_out: HeldOut
    confidence: Confidence
    scope: Scope | None = None
    # In an ensemble, this model's logits are multiplied by `factor`, and those of further ones are added.
    factor: float | None = None
    members: Sequence[tuple["Fitted", float]] = ()
    cascade: Cascade | None = None
    is_untested: bool = False

    @property
    def summary(self) -> TrainingSummary:
        history, held_out = self.fit.history, self.fit.held_out
        last_epoch = history[-1].epoch if history else 0
        return TrainingSummary(held_out.scores.epoch if held_out else last_epoch, epoch_scores(history))

    @property
    def settings(self) -> dict[str, SettingValue]:
        encoder = " + ".join(head.name for head in self.fit.heads) or None
        names = [each.recipe.model.model for each in (self, *(member for member, _ in self.members))]
        return self.recipe.model.recorded(self.rows.loss) | {
            "model": " + ".join(dict.fromkeys(names)),
            "encoder": encoder,
            "chunks": len(self.rows.chunks),
        }

    def recalibrated(self, held_out: HeldOut, temperature: float, offsets: Priors) -> Confidence:
        """Return the confidence for logits that this temperature and these offsets turn into such logits as
        `held_out` has."""
        own = held_out.confidence(self.recipe.rows.target, self.recipe.settings.target_precision)
        target = own.target.shifted((offsets - held_out.logits().priors) / own.temperature)
        return Confidence(target, temperature * own.temperature, own.routing)

    def save(self, folder: str, prefix: str = "") -> str:
        """Write the model's files, and return the digest of its weights."""
        rows, arrays, encoders = self.recipe.rows, dict(self.fit.arrays), []
        for head in self.fit.heads:
            encoders.append(UsedEncoder(head.name, write_encoder(folder, head.encoder)))
            arrays |= head_arrays(encoders[-1].digest, head.centre, head.weights)
        members = []
        for number, (member, factor) in enumerate(self.members, 1):
            members.append(Member(member.recipe.model.model, member.fit.configuration, factor))
            arrays |= put_under(number, member.fit.arrays)
        description = ModelDescription(
            written_by=f"chunkwise {release()}",
            kind=self.recipe.model.model,
            configuration=self.fit.configuration,
            labels=rows.labels[: rows.learned_labels],
            temperature=self.confidence.temperature,
            routing=self.confidence.routing,
            columns=rows.columns,
            mail_rules=MAIL_RULES_VERSION if rows.strip_mail else None,
            weights_sha256=arrays_sha256(arrays),
            encoders=tuple(encoders),
            target=cast(AnyTarget, self.confidence.target),
            scope=self.scope,
            factor=self.factor,
            members=tuple(members),
            typical_cells=typical_cells(rows, self.fit.arrays),
            cascade=self.cascade,
            is_untested=self.is_untested,
        )
        save_arrays(f"{folder}/{prefix}{WEIGHTS}", arrays)
        cached.write_bytes(f"{folder}/{prefix}{DESCRIPTION}", description_json(description))
        return description.weights_sha256

    def save_rounds(self, folder: str) -> None:
        cached.write_bytes(f"{folder}/{ROUNDS}", b"".join(to_json(each) + b"\n" for each in self.fit.history))


@dataclass
class Fitter:
    """Trains recipes, each with checkpoints of its own."""

    executor: Executor
    store: Store
    _checkpoints: list[str] = field(default_factory=list)

    def fit(
        self, recipe: Recipe, folds: HeldOut | None = None, earlier: HeldOutLogits | None = None
    ) -> Fitted:
        folder = f"{self.store.folder('checkpoints', recipe.key)}/{uuid.uuid4().hex}"
        self._checkpoints.append(folder)
        return recipe.fit(self.executor, self.store, folder, folds, earlier)

    def refit(self, recipe: Recipe) -> Fitted:
        """Finish on the validation rows, whatever the settings say."""
        return self.fit(replace(recipe, settings=replace(recipe.settings, train_on_validation=True)))

    def remove_checkpoints(self) -> None:
        for each in self._checkpoints:
            files.remove(each)
