"""From a recipe and its blocks to a model folder."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from msgspec import Struct

from chunkwise.pipeline.cluster.executor import Executor, run_each
from chunkwise.pipeline.core.arrays import Arrays, arrays_sha256
from chunkwise.pipeline.core.environment import release
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.core.records import to_json
from chunkwise.pipeline.core.setting_fields import SettingValue
from chunkwise.pipeline.data.rows.stored import Rows
from chunkwise.pipeline.features.chunks import BlockAddress, default_chunks
from chunkwise.pipeline.features.encoders.preparing import write_encoder
from chunkwise.pipeline.features.featurizer import BlockRequest, Blocks, located_blocks, stores_blocks
from chunkwise.pipeline.features.vectors import Vectors
from chunkwise.pipeline.kinds.text import MAIL_RULES_VERSION
from chunkwise.pipeline.models.averaging.checkpoints import StoredCheckpoints
from chunkwise.pipeline.models.averaging.display import follow
from chunkwise.pipeline.models.averaging.history import ROUNDS, TrainingSummary, epoch_scores
from chunkwise.pipeline.models.averaging.loop import Job, run_rounds
from chunkwise.pipeline.models.averaging.positions import Start, beginning, default_shards
from chunkwise.pipeline.models.averaging.rounds import Setup
from chunkwise.pipeline.models.averaging.settings import TrainingSettings
from chunkwise.pipeline.models.averaging.stopping import Progress
from chunkwise.pipeline.models.averaging.stuck import Diagnosis, Measured, explain
from chunkwise.pipeline.models.base import Head, Model
from chunkwise.pipeline.models.protocol import MayGetStuck, Symptoms
from chunkwise.pipeline.predict import DESCRIPTION, WEIGHTS, code_digest
from chunkwise.pipeline.predict.classifier import ModelDescription, UsedEncoder
from chunkwise.pipeline.predict.folder import description_json
from chunkwise.pipeline.predict.heads import head_arrays
from chunkwise.pipeline.predict.scope import Scope
from chunkwise.pipeline.search.confidence import (
    Confidence,
    HeldOutLogits,
    held_out_answers,
    measure_confidence,
)
from chunkwise.pipeline.store import cached
from chunkwise.pipeline.store.array_files import save_arrays
from chunkwise.pipeline.store.keys import output_key
from chunkwise.pipeline.store.outputs import Output

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Recipe:
    """Everything that decides the weights. Training gets nothing else, so equal keys mean equal weights."""

    rows: Rows
    vectors: Vectors
    model: Model[Any]
    settings: TrainingSettings
    code_digest: str | None  # of the user's own network
    confidence: Confidence | None = None  # It is given if there are no validation rows to measure it on.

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
        is_stored = stores_blocks(self.rows, featurizer, self.model.epochs)
        return BlockRequest(self.rows, self.vectors, featurizer, *dealing, is_stored)

    def job(self, blocks: Output[Blocks[Any]]) -> Job:
        model, features = self.model, blocks.facts.features
        learner = model.learner(features, blocks.folder, self.rows.learned_labels)
        chunks, load = located_blocks(self.block_request(), blocks)
        return Job.of(model, learner, chunks, model.pace(features), load, self.settings, features.is_sorted)


@dataclass(frozen=True)
class Fitted:
    """A trained model that is not yet written."""

    recipe: Recipe
    blocks: Blocks[Any]
    job: Job
    progress: Progress
    configuration: Struct
    arrays: Arrays
    heads: list[Head]
    confidence: Confidence
    scope: Scope | None = None

    @property
    def summary(self) -> TrainingSummary:
        best = self.progress.best_validation
        return TrainingSummary(best.epoch if best else self.job.epochs, epoch_scores(self.progress.records))

    @property
    def settings(self) -> dict[str, SettingValue]:
        own = {name: value for name, value in vars(self.recipe.model).items() if name != "encoders"}
        encoder = " + ".join(head.name for head in self.heads) or None
        return own | {"encoder": encoder, "chunks": len(self.blocks.chunks)}

    def answers(self, executor: Executor) -> HeldOutLogits:
        return held_out_answers(self.job, self.progress, executor)

    def save(self, folder: str, prefix: str = "") -> str:
        """Write the model's files, and return the digest of its weights."""
        rows, arrays, encoders = self.recipe.rows, dict(self.arrays), []
        for head in self.heads:
            encoders.append(UsedEncoder(head.name, write_encoder(folder, head.encoder)))
            arrays |= head_arrays(encoders[-1].digest, head.centre, head.weights)
        description = ModelDescription(
            written_by=f"chunkwise {release()}",
            kind=self.recipe.model.model,
            configuration=self.configuration,
            labels=rows.labels[: rows.learned_labels],
            temperature=self.confidence.temperature,
            routing=self.confidence.routing,
            columns=rows.columns,
            mail_rules=MAIL_RULES_VERSION if rows.strip_mail else None,
            weights_sha256=arrays_sha256(arrays),
            encoders=tuple(encoders),
            label_rules=self.confidence.rules,
            scope=self.scope,
        )
        save_arrays(f"{folder}/{prefix}{WEIGHTS}", arrays)
        cached.write_bytes(f"{folder}/{prefix}{DESCRIPTION}", description_json(description))
        return description.weights_sha256

    def save_rounds(self, folder: str) -> None:
        cached.write_bytes(
            f"{folder}/{ROUNDS}", b"".join(to_json(each) + b"\n" for each in self.progress.records)
        )


def fit_recipe(
    recipe: Recipe, blocks: Output[Blocks[Any]], executor: Executor, checkpoints: StoredCheckpoints
) -> Fitted | Diagnosis:
    job, model = recipe.job(blocks), recipe.model
    state, progress = fit(job, executor, checkpoints)
    if progress.is_stuck:
        return _diagnose(job, progress, blocks.facts, executor)
    confidence = recipe.confidence or measure_confidence(
        job, progress, recipe.settings.target_precision, executor, recipe.rows.learned_labels
    )
    exported = model.export(blocks.facts.features, blocks.folder, job.setup.learner, state)
    heads = model.heads(blocks.folder, job.setup.learner, state)
    return Fitted(recipe, blocks.facts, job, progress, *exported, heads, confidence)


def fit(job: Job, executor: Executor, checkpoints: StoredCheckpoints) -> tuple[Arrays, Progress]:
    """Train to the end and return the final state. Resume from a checkpoint if there is one."""
    learner = job.setup.learner
    progress = checkpoints.resume(executor, learner)
    if progress:
        last = progress.records[-1]
        log.info("Resuming from the checkpoint after epoch %d, round %d.", last.epoch, last.round)
    progress = progress or Progress(beginning(learner, default_shards(learner, len(job.chunks))))
    follow(run_rounds(job, progress, executor, checkpoints), job, progress)
    state = progress.start.open().state
    learned = [state[name] for name, role in learner.roles.items() if not role.is_statistic]
    if not all(np.isfinite(array).all() for array in learned):
        raise InputError("Training diverged in its last round. Lower --learning-rate.")
    return state, progress


def _diagnose(job: Job, progress: Progress, facts: Blocks[Any], executor: Executor) -> Diagnosis:
    """Find out why a run is stuck."""
    blocks = job.chunks[0].train
    [symptoms] = run_each(executor, "diagnose", _symptoms, [(job.setup, progress.start, blocks[0])])
    measured = Measured(
        symptoms.gradient,
        symptoms.memorised,
        job.setup.schedule.minibatches(blocks),
        facts.vector_coverage,
        facts.features.truncated_share,
    )
    reason = explain(epoch_scores(progress.records)[-1], progress.records[-1].epoch, measured)
    return Diagnosis(reason, measured)


def _symptoms(setup: Setup, start: Start, block: BlockAddress) -> Symptoms:
    assert isinstance(setup.learner, MayGetStuck)
    return setup.learner.symptoms(start.open().state, setup.load_block(block.location))
