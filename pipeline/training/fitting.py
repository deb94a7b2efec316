"""From rows to a classifier: write the chunks, then run the rounds on them.

The settings here have their model's defaults filled in.
"""

import logging
from typing import Any

import numpy as np

from chunkwise.pipeline.arrays import Arrays
from chunkwise.pipeline.cluster.executor import Executor, run_each
from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.features.chunks import (
    BlockAddress,
    BlockOrder,
    Chunk,
    Weighting,
    deal,
    deal_stretches,
    default_chunks,
)
from chunkwise.pipeline.features.vectors import Vectors, fit_corpus_vectors
from chunkwise.pipeline.inputs.kind import TABLE
from chunkwise.pipeline.models import model_kind
from chunkwise.pipeline.models.protocol import MayGetStuck, ModelKind, Symptoms
from chunkwise.pipeline.rows.stored import Rows
from chunkwise.pipeline.setting_fields import RECIPE
from chunkwise.pipeline.settings import Settings
from chunkwise.pipeline.store import files
from chunkwise.pipeline.store.array_files import map_arrays
from chunkwise.pipeline.store.outputs import Facts, Output, Store, output_key
from chunkwise.pipeline.training.averaging import Averaging
from chunkwise.pipeline.training.checkpoints import StoredCheckpoints
from chunkwise.pipeline.training.display import follow
from chunkwise.pipeline.training.history import epoch_scores
from chunkwise.pipeline.training.loop import Job, run_rounds
from chunkwise.pipeline.training.rounds import Beginning, Setup, Start
from chunkwise.pipeline.training.schedule import Schedule
from chunkwise.pipeline.training.stopping import Progress
from chunkwise.pipeline.training.stuck import Diagnosis, Measured, explain

log = logging.getLogger(__name__)


def kind_of(settings: Settings) -> ModelKind:
    assert settings.model
    return model_kind(settings.model)


def chunks_for(rows: Rows, settings: Settings) -> int:
    return settings.chunks or default_chunks(rows.counts["train"])


def training_key(rows: Rows, vectors: Vectors, settings: Settings) -> str:
    """Equal keys mean equal weights."""
    recipe = settings.group(RECIPE) | {"vectors": vectors.identity, "chunks": chunks_for(rows, settings)}
    return output_key(rows.content_key, recipe, kind_of(settings).code_digest())


def write_chunks(
    rows: Rows, vectors: Vectors, settings: Settings, executor: Executor, store: Store
) -> Output:
    chunks = chunks_for(rows, settings)

    def write(folder: str) -> Facts:
        is_corpus = vectors.choice == "corpus"
        ready = fit_corpus_vectors(rows, settings.seed, executor, store) if is_corpus else vectors
        index, blocks = rows.index(), {}
        layout: list[dict[str, list[tuple[str, int]]]] = [
            {"train": [], "validation": []} for _ in range(chunks)
        ]
        is_log = rows.split_rule["by"] == "order" and rows.kind == TABLE
        for chunk, sides in enumerate(
            deal_stretches(index, chunks) if is_log else deal(index, chunks, settings.seed)
        ):
            for side, side_blocks in sides.items():
                for number, block_rows in enumerate(side_blocks):
                    name = f"{side}-{chunk}-{number}.safetensors"
                    blocks[f"{folder}/{name}"] = block_rows
                    layout[chunk][side].append((name, len(block_rows)))
        weighting = Weighting.of(index, rows.learned_labels, settings.class_weight)
        with store.attempt("scratch") as scratch:
            order = BlockOrder(rows, ready.url, blocks, weighting, folder, scratch)
            facts = kind_of(settings).write_blocks(order, settings, executor)
            files.remove(scratch)
        facts["training_rows"] = rows.counts["train"]
        return {"chunks": layout, "features": facts, "vector_coverage": ready.coverage}

    shaping = (
        "model",
        "max_features",
        "char_ngrams",
        "sequence_length",
        "image_size",
        "hash_bits",
        "min_count",
        "numbers",
        "class_weight",
        "seed",
    )
    recipe = (chunks, *(getattr(settings, name) for name in shaping))
    return store.make("features", output_key(rows.content_key, vectors.identity, recipe), write)


def job_of(chunks: Output, labels: int, settings: Settings) -> Job:
    def addresses(blocks: list[list[Any]]) -> list[BlockAddress]:
        return [BlockAddress(chunks.url(name), rows) for name, rows in blocks]

    assert settings.epochs and settings.batch_size and settings.patience
    facts = chunks.facts["features"]
    pace = kind_of(settings).pace(facts, settings)
    recipe = Setup(
        kind_of(settings).learner(chunks.folder, facts, labels, settings),
        map_arrays,
        Schedule(
            settings.seed,
            settings.minibatch_rows,
            settings.average_every,
            facts.get("is_sorted", False),
            pace.rows_a_step,
        ),
        Averaging(settings.averaging, settings.outer_momentum or 0.0, settings.optimizer_state == "reset"),
    )
    return Job(
        recipe,
        [Chunk(addresses(each["train"]), addresses(each["validation"])) for each in chunks.facts["chunks"]],
        settings.epochs,
        settings.patience,
        settings.learning_rate_decay or 0.0,
        pace if settings.train_on_validation else pace._replace(finishing_epochs=0),
        settings.max_delay or 0,
    )


def fit(job: Job, executor: Executor, checkpoints: StoredCheckpoints) -> tuple[Arrays, Progress]:
    """The final state, from the last whole checkpoint on if there is one."""
    progress = checkpoints.resume(executor, job.setup.learner)
    if progress:
        last = progress.records[-1]
        log.info("Resuming from the checkpoint after epoch %d, round %d.", last.epoch, last.round)
    progress = progress or Progress(Beginning(job.setup.learner))
    follow(run_rounds(job, progress, executor, checkpoints), job, progress)
    state = progress.start.open().state
    learned = [state[name] for name, role in job.setup.learner.roles.items() if not role.is_statistic]
    if not all(np.isfinite(array).all() for array in learned):
        raise InputError("Training diverged in its last round. Lower --learning-rate.")
    return state, progress


def diagnose(job: Job, progress: Progress, chunks: Output, executor: Executor) -> Diagnosis:
    """Find out why a run is stuck."""
    blocks = job.chunks[0].train
    [symptoms] = run_each(executor, "diagnose", _symptoms, [(job.setup, progress.start, blocks[0])])
    measured = Measured(
        symptoms.gradient,
        symptoms.memorised,
        job.setup.schedule.minibatches(blocks),
        chunks.facts["vector_coverage"],
        chunks.facts["features"].get("truncated_share"),
    )
    reason = explain(epoch_scores(progress.records)[-1], progress.records[-1].epoch, measured)
    return Diagnosis(reason, measured)


def _symptoms(setup: Setup, start: Start, block: BlockAddress) -> Symptoms:
    assert isinstance(setup.learner, MayGetStuck)
    return setup.learner.symptoms(start.open().state, setup.load_block(block.location))
