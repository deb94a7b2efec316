"""From rows to a classifier: write the chunks, then run the rounds on them."""

import logging
from typing import Any

import numpy as np

from chunkwise.pipeline import files
from chunkwise.pipeline.arrays import Arrays, map_arrays
from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.executor import Executor
from chunkwise.pipeline.features.chunks import (
    BlockAddress,
    BlockOrder,
    Chunk,
    deal,
    default_chunks,
    label_weights,
)
from chunkwise.pipeline.features.vectors import Vectors, fit_corpus_vectors
from chunkwise.pipeline.models import model_kind
from chunkwise.pipeline.setting_fields import RECIPE
from chunkwise.pipeline.settings import Settings
from chunkwise.pipeline.sources.rows import Rows
from chunkwise.pipeline.store import Facts, Output, Store, output_key
from chunkwise.pipeline.training.averaging import Averaging
from chunkwise.pipeline.training.checkpoints import StoredCheckpoints
from chunkwise.pipeline.training.display import follow
from chunkwise.pipeline.training.loop import FINISHING_EPOCHS, Job, run_rounds
from chunkwise.pipeline.training.rounds import Beginning, Recipe
from chunkwise.pipeline.training.schedule import Schedule
from chunkwise.pipeline.training.stopping import Progress

log = logging.getLogger(__name__)


def chunks_for(rows: Rows, settings: Settings) -> int:
    return settings.chunks or default_chunks(rows.counts["train"])


def training_key(rows: Rows, vectors: Vectors, settings: Settings) -> str:
    """Equal keys mean equal weights."""
    recipe = settings.group(RECIPE) | {"vectors": vectors.identity, "chunks": chunks_for(rows, settings)}
    return output_key(rows.content_key, recipe)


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
        for chunk, sides in enumerate(deal(index, chunks, settings.seed)):
            for side, side_blocks in sides.items():
                for number, block_rows in enumerate(side_blocks):
                    name = f"{side}-{chunk}-{number}.safetensors"
                    blocks[f"{folder}/{name}"] = block_rows
                    layout[chunk][side].append((name, len(block_rows)))
        weights = label_weights(index, rows.learned_labels, settings.class_weight)
        with store.attempt("scratch") as scratch:
            order = BlockOrder(rows, ready.url, blocks, weights, folder, scratch)
            facts = model_kind(settings.model).write_blocks(order, settings, executor)
            files.remove(scratch)
        return {"chunks": layout, "features": facts, "vector_coverage": ready.coverage}

    recipe = (
        settings.model,
        settings.max_features,
        settings.char_ngrams,
        settings.class_weight,
        settings.seed,
        chunks,
    )
    return store.make("features", output_key(rows.content_key, vectors.identity, recipe), write)


def job_of(chunks: Output, labels: int, settings: Settings) -> Job:
    def addresses(blocks: list[list[Any]]) -> list[BlockAddress]:
        return [BlockAddress(chunks.url(name), rows) for name, rows in blocks]

    recipe = Recipe(
        model_kind(settings.model).learner(chunks.facts["features"], labels, settings),
        map_arrays,
        Schedule(settings.seed, settings.batch_size, settings.average_every),
        Averaging(settings.averaging, settings.outer_momentum, settings.optimizer_state == "reset"),
    )
    return Job(
        recipe,
        [Chunk(addresses(each["train"]), addresses(each["validation"])) for each in chunks.facts["chunks"]],
        settings.epochs,
        settings.learning_rate_decay,
        FINISHING_EPOCHS if settings.train_on_validation else 0,
    )


def fit(job: Job, executor: Executor, checkpoints: StoredCheckpoints) -> tuple[Arrays, Progress]:
    """The final state, from the last whole checkpoint on if there is one."""
    progress = checkpoints.resume(executor, job.recipe.learner)
    if progress:
        last = progress.records[-1]
        log.info("Resuming from the checkpoint after epoch %d, round %d.", last["epoch"], last["round"])
    progress = progress or Progress(Beginning(job.recipe.learner))
    follow(run_rounds(job, progress, executor, checkpoints), job, progress)
    state = progress.start.open().state
    if not all(np.isfinite(array).all() for array in state.values()):
        raise InputError("Training diverged in its last round. Lower --learning-rate.")
    return state, progress
