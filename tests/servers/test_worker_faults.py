"""The engine on real Dask processes, with faults injected into a chosen round."""

from contextlib import closing

import psutil
import pytest
from support.clusters import DaskProcesses
from support.faults import with_fault
from support.runs import job_for, job_of, new_run
from support.sparse import run

from chunkwise.pipeline import ChunkwiseError, steps
from chunkwise.pipeline.cluster.connection import Cluster
from chunkwise.pipeline.core.arrays import arrays_sha256
from chunkwise.pipeline.core.errors import TransientError, is_transient
from chunkwise.pipeline.models.averaging.checkpoints import StoredCheckpoints
from chunkwise.pipeline.models.averaging.loop import CHECKPOINT_ROUNDS, Progress, run_rounds
from chunkwise.pipeline.models.averaging.positions import Beginning, beginning
from chunkwise.pipeline.settings import Settings
from chunkwise.pipeline.store.outputs import Store

CHUNKS = 5
LATE = (2, 1, 28 * 3)  # a round near the end of the second epoch, well past its first checkpoint


@pytest.fixture
def job(source):
    prepared = new_run(
        source, chunks=CHUNKS, average_every=3, epochs=2, outer_momentum=0.3, train_on_validation=False
    )
    data = steps.tokenize(prepared, steps.download(prepared))
    return job_of(prepared, data)


def digest(progress):
    return arrays_sha256(progress.start.open().state)


def cluster_of(**settings):
    return closing(Cluster(Settings("unused", **settings), Store()))


def new_checkpoints():
    return StoredCheckpoints(Store().folder("checkpoints", "key"))


def run_on(cluster, job):
    with cluster.step("train") as executor:
        return run(job, executor, new_checkpoints())


@pytest.mark.parametrize(
    ("fault", "victims"),
    [
        ("kill", 1),
        pytest.param("kill all", 2, marks=pytest.mark.soak),
        pytest.param("freeze", 1, marks=pytest.mark.soak),
    ],
)
def test_a_fault_in_mid_round_changes_nothing_and_costs_few_rounds(job, tmp_path, logged, fault, victims):
    faulty_job, learner = with_fault(job, tmp_path, fault, LATE)
    with cluster_of(workers=2, worker_timeout=10 if fault == "freeze" else 60) as cluster:
        progress = run_on(cluster, faulty_job)
    assert len(learner.victims()) == victims
    assert ("Giving up on the worker" in logged.text) == (fault == "freeze")
    assert digest(progress) == digest(run(job))
    needed = sum(chunk.rows > 0 for record in progress.records for chunk in record.chunks)
    assert len(progress.records) > 3 * CHECKPOINT_ROUNDS
    assert 0 < len(learner.steps()) - needed <= CHUNKS * CHECKPOINT_ROUNDS


@pytest.mark.parametrize(("chunks", "shards"), [(3, 3), pytest.param(2, 1, marks=pytest.mark.soak)])
def test_a_killed_worker_changes_nothing_with_or_without_shards(source, tmp_path, chunks, shards):
    job = job_for(source, chunks=chunks, epochs=2, average_every=60, train_on_validation=False)
    faulty_job, learner = with_fault(job, tmp_path, "kill", (2, 1, 60))
    with cluster_of(workers=2) as cluster, cluster.step("train") as executor:
        progress = run(faulty_job, executor, new_checkpoints(), Progress(beginning(learner, shards)))
    assert (len(learner.victims()), digest(progress)) == (1, digest(run(job)))
    first = progress.records[0]
    assert (first.shards, len(first.worker_bytes)) == (shards, 2 if shards > 1 else 0)


@pytest.mark.soak
def test_workers_join_and_leave(job):
    progress = Progress(Beginning(job.setup.learner))
    with (
        DaskProcesses() as dask,
        cluster_of(scheduler=dask.address) as cluster,
        cluster.step("train") as executor,
    ):
        [first] = dask.add_workers(1)
        for number, _ in enumerate(run_rounds(job, progress, executor, new_checkpoints())):
            if number == 3:
                dask.add_workers(2)
            if number == 2 * CHECKPOINT_ROUNDS + 5:
                first.process.terminate()
                first.process.wait()
    workers = [{chunk.worker for chunk in record.chunks} for record in progress.records]
    assert (len(workers[0]), len(set.union(*workers))) == (1, 3)
    assert not workers[0] & workers[-1]
    assert digest(progress) == digest(run(job))


@pytest.mark.soak
def test_a_cluster_without_workers_or_with_paused_ones_times_out(job):
    with DaskProcesses() as dask, cluster_of(scheduler=dask.address, worker_timeout=3) as cluster:
        with pytest.raises(TransientError, match="has had no workers"):
            run_on(cluster, job)
        dask.add_workers(1, "--memory-limit", "4GB", DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE=0.001)
        dask.wait_until(lambda workers: [each["status"] for each in workers.values()] == ["paused"])
        with pytest.raises(TransientError, match="only paused workers"):
            run_on(cluster, job)


@pytest.mark.soak
def test_a_worker_that_stays_paused_does_not_hold_up_the_others(job):
    def pause(dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = 1e-9

    progress, checkpoints = Progress(Beginning(job.setup.learner)), new_checkpoints()
    with DaskProcesses() as dask, cluster_of(scheduler=dask.address, worker_timeout=5) as cluster:
        workers = dask.add_workers(2)
        with cluster.step("train") as executor, dask.client() as client:
            for number, record in enumerate(run_rounds(job, progress, executor, checkpoints)):
                if number == 1:
                    client.run(pause, workers=[record.chunks[0].worker])
        assert sum("Pausing worker" in worker.stderr for worker in workers) == 1
    assert digest(progress) == digest(run(job))


@pytest.mark.soak
def test_a_chunk_that_exhausts_memory_ends_the_run_with_its_remedy(job, tmp_path):
    faulty_job, learner = with_fault(job, tmp_path, "memory", (1, 0, 0))
    with DaskProcesses() as dask, cluster_of(scheduler=dask.address) as cluster:
        [worker] = dask.add_workers(1, "--memory-limit", "600MB")
        with pytest.raises(ChunkwiseError, match=r"ran out of memory.*--max-features") as caught:
            run_on(cluster, faulty_job)
        assert "exceeded 95% memory budget" in worker.stderr
    assert not is_transient(caught.value)
    assert 1 < len(learner.victims()) <= 4


@pytest.mark.soak
def test_a_frozen_scheduler_ends_the_attempt(job, monkeypatch):
    monkeypatch.setattr("chunkwise.pipeline.cluster.watch.SCHEDULER_SECONDS", 3)
    with DaskProcesses() as dask, cluster_of(scheduler=dask.address) as cluster:
        dask.add_workers(1)
        progress, checkpoints = (
            Progress(Beginning(job.setup.learner)),
            new_checkpoints(),
        )
        with pytest.raises(TransientError, match="does not answer"), cluster.step("train") as executor:
            for _ in run_rounds(job, progress, executor, checkpoints):
                psutil.Process(dask.scheduler.process.pid).suspend()
    assert progress.records
