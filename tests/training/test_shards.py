"""A sharded state gives the weights of a whole one, and no process has to handle all of it."""

import dataclasses
import itertools
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from dask.sizeof import sizeof
from support.data import tickets, write_csv
from support.runs import train
from support.sparse import job_of, problem, run

from chunkwise.pipeline.cluster.executor import InProcess
from chunkwise.pipeline.core.arrays import arrays_sha256
from chunkwise.pipeline.features.chunks import BlockAddress, Chunk
from chunkwise.pipeline.models.averaging import positions
from chunkwise.pipeline.models.averaging.checkpoints import StoredCheckpoints
from chunkwise.pipeline.models.averaging.loop import Progress, run_rounds
from chunkwise.pipeline.models.averaging.positions import Sharded, beginning, default_shards
from chunkwise.pipeline.models.averaging.protocol import Schedule
from chunkwise.pipeline.models.history import epoch_scores
from chunkwise.pipeline.models.linear.learner import FullBatchLearner, LinearLearner

FEATURES = 301


def job_for(learner, chunks=6, delay=0, **options):
    """The chunks differ in length, so that the last rounds have chunks without rows, and then one alone."""
    inputs, labels = problem(rows=200, features=FEATURES, labels=learner.labels)
    inputs *= np.random.default_rng(0).random(inputs.shape) < 3 / (3 + np.arange(FEATURES))
    edges = [0, *np.linspace(80, 200, chunks).astype(int)]
    parts = [(inputs[start:stop], labels[start:stop]) for start, stop in itertools.pairwise(edges)]
    return dataclasses.replace(
        job_of(learner, parts, 2, **options), schedule=Schedule(finishing_epochs=1, max_delay=delay)
    )


def started(job, shards):
    return Progress(beginning(job.setup.learner, shards))


def outcome(progress):
    losses = [record.loss for record in progress.records]
    return arrays_sha256(progress.start.open().state), losses, epoch_scores(progress.records)


@pytest.mark.parametrize(
    ("learner", "options"),
    [
        (LinearLearner(FEATURES, 2, 0.5), {}),
        (LinearLearner(FEATURES, 2, 0.5, "ftrl", l1=0.1, l2=0.1), {"delay": 2}),
        (LinearLearner(FEATURES, 3, 0.5), {"outer_momentum": 0.5, "rule": "mean", "chunks": 18}),
        (LinearLearner(FEATURES, 3, 0.1, "adam", momentum=0.9), {"batch_size": 4, "reset_optimizer": True}),
        (LinearLearner(FEATURES, 3, 0.5), {"chunks": 2}),
        (FullBatchLearner(FEATURES, 3, 0.5, l1=0.01), {"batch_size": None}),
    ],
)
def test_the_number_of_shards_changes_no_bit(learner, options):
    job = job_for(learner, **options)
    whole, *sharded = (run(job, progress=started(job, shards)) for shards in (1, 2, 7))
    assert whole.start.open().state["weights"].any()
    assert [each.records[-1].shards for each in (whole, *sharded)] == [1, 2, 7]
    assert [outcome(each) for each in sharded] == [outcome(whole)] * 2


@pytest.mark.parametrize(("is_torn", "resumed_at"), [(False, 8), (True, 4)])
def test_a_sharded_run_resumes_and_passes_over_a_torn_shard(tmp_path, is_torn, resumed_at):
    job, folder = job_for(LinearLearner(FEATURES, 3, 0.5), outer_momentum=0.5), str(tmp_path / "checkpoints")
    killed = started(job, 3)
    list(itertools.islice(run_rounds(job, killed, InProcess(), StoredCheckpoints(folder)), 9))
    if is_torn:
        Path(killed.start.shards[2].url).write_bytes(b"torn")
    progress = (checkpoints := StoredCheckpoints(folder)).resume(InProcess(), job.setup.learner)
    assert (len(progress.records), len(progress.start.shards)) == (resumed_at, 3)
    assert outcome(run(job, checkpoints=checkpoints, progress=progress)) == outcome(run(job))


def test_only_a_large_state_is_sharded():
    small, large = LinearLearner(2_000_000, 2, 1), LinearLearner(2**26, 2, 1)
    assert default_shards(small, 64) == 1
    assert [default_shards(large, chunks) for chunks in (1, 8, 32, 128, 4096)] == [1, 8, 32, 8, 4]


@pytest.mark.parametrize("several", [False, True])
def test_a_sharded_run_makes_the_same_version_and_assembles_only_to_export(
    registry, tmp_path, monkeypatch, several
):
    source = write_csv(tmp_path / "tickets.csv", tickets(600, noise=0.4))
    settings = {"chunks": 3, "epochs": 2, "target_precision": 0.8, "multi_label": several}
    whole, assembled, assemble = train(source, **settings), [], Sharded.open
    monkeypatch.setattr(positions, "SHARDED_BYTES", 0)
    monkeypatch.setattr(Sharded, "open", lambda self: assembled.append(self) or assemble(self))
    sharded = train(source, name="sharded", work_dir=str(tmp_path / "other"), **settings)
    assert len(assembled) == 1
    for key in ("weights_sha256", "test", "routing"):
        assert sharded[key] == whole[key]


class Placed(NamedTuple):
    value: object
    workers: list  # those that hold it, and first the one that made it


class Counting(InProcess):
    """Runs each task on its preferred worker, or else beside its largest input, and counts what moves."""

    def __init__(self, workers):
        self.workers, self.traffic = workers, Counter()

    def submit(self, name, function, *arguments, near=None):
        inputs = [each for each in arguments if isinstance(each, Placed)]
        largest = max(inputs, key=lambda each: sizeof(each.value), default=Placed(None, [0]))
        worker = largest.workers[0] if near is None else int(near * self.workers)
        for value, workers in inputs:
            if worker not in workers:
                self.traffic.update({worker: sizeof(value), workers[0]: sizeof(value)})
                workers.append(worker)
        return Placed(function(*self.gather(arguments)), [worker])

    def gather(self, handles):
        return [each.value if isinstance(each, Placed) else each for each in handles]


def test_the_bytes_through_the_busiest_worker_stay_flat_from_4_to_32_workers(tmp_path):
    features, rows, width = 1 << 19, 2000, 30
    random = np.random.default_rng(0)

    def address():
        block = {
            "offsets": np.arange(rows + 1) * width,
            "columns": (features ** random.random(rows * width)).astype(np.int32),  # commonest first
            "values": np.empty(0, np.float32),
            "labels": random.integers(2, size=rows, dtype=np.int32),
            "weights": np.ones(rows, np.float32),
        }
        return BlockAddress(block, rows)

    def busiest(workers, shards):
        job = job_of(LinearLearner(features, 2, 0.1), [problem(labels=2)], average_every=rows // 2)
        job = dataclasses.replace(job, chunks=[Chunk([address()], []) for _ in range(workers)])
        executor = Counting(workers)
        run(job, executor, StoredCheckpoints(str(tmp_path / "checkpoints")), started(job, shards))
        return max(executor.traffic.values())

    few, many, whole = busiest(4, 4), busiest(32, 32), busiest(32, 1)
    # A worker keeps 1/W of its bytes to itself, so the ratio cannot be below 31/32 to 3/4, which is 1.29.
    assert many < 1.45 * few
    assert many < features * 8 < whole / 4
