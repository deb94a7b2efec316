"""Training on small arrays, where the right answer can be worked out directly."""

import numpy as np

from chunkwise.pipeline.cluster.executor import InProcess
from chunkwise.pipeline.features.chunks import BlockAddress, Chunk
from chunkwise.pipeline.models.averaging.loop import Job, NoCheckpoints, Progress, run_rounds
from chunkwise.pipeline.models.averaging.outer_step import Averaging
from chunkwise.pipeline.models.averaging.positions import Beginning
from chunkwise.pipeline.models.averaging.protocol import Schedule
from chunkwise.pipeline.models.averaging.rounds import Setup
from chunkwise.pipeline.models.averaging.sampler import Sampler


def problem(rows=60, features=12, labels=3, seed=0):
    random = np.random.default_rng(seed)
    inputs = random.normal(size=(rows, features)) * (random.random((rows, features)) < 0.4)
    return inputs.astype(np.float32), (inputs @ random.normal(size=(features, labels))).argmax(axis=1)


def block_of(inputs, labels, weights=None):
    rows, columns = np.nonzero(inputs)
    return {
        "offsets": np.searchsorted(rows, np.arange(len(inputs) + 1)),
        "columns": columns.astype(np.int32),
        "values": inputs[rows, columns],
        "labels": labels.astype(np.int32),
        "weights": np.ones(len(labels), np.float32) if weights is None else weights.astype(np.float32),
    }


def address_of(inputs, labels):
    return BlockAddress(block_of(inputs, labels), len(labels))


def job_of(learner, parts, epochs=1, batch_size=1, average_every=None, rate_decay=0.0, **averaging):
    """Each of `parts` is one chunk's (inputs, labels). The first also serves for validation."""
    chunks = [Chunk([address_of(*part)] if len(part[1]) else [], []) for part in parts]
    chunks[0].validation.append(address_of(*parts[0]))
    setup = Setup(learner, dict, Sampler(0, batch_size, average_every), Averaging(**averaging))
    return Job(setup, chunks, epochs, 2, rate_decay, Schedule(finishing_epochs=0))


def run(job, executor=None, checkpoints=None, progress=None):
    progress = progress or Progress(Beginning(job.setup.learner))
    list(run_rounds(job, progress, executor or InProcess(), checkpoints or NoCheckpoints()))
    return progress


def final_weights(job):
    return run(job).start.open().state["weights"]


def all_logits(inputs, weights):
    logits = inputs @ weights
    return np.hstack([np.zeros_like(logits), logits]) if weights.shape[1] == 1 else logits


def mean_gradient(inputs, labels, weights, l2=0.0):
    exponentials = np.exp(all_logits(inputs, weights))
    residuals = exponentials / exponentials.sum(axis=1, keepdims=True) - np.eye(exponentials.shape[1])[labels]
    penalty = l2 * (inputs != 0).sum(axis=0)[:, None] * weights
    return (inputs.T @ residuals[:, -weights.shape[1] :] + penalty) / len(labels)
