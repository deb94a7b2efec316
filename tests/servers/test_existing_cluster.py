"""Clusters that the user started, whose workers share no folder with the client."""

import json
import shutil
import time
from contextlib import closing
from pathlib import Path

import pytest
from distributed import Client, LocalCluster, Security
from support.clusters import DaskProcesses
from support.processes import start_training, wait_for
from support.runs import weights_of

import chunkwise.pipeline
from chunkwise.flows.train import train
from chunkwise.pipeline import InputError, load_model
from chunkwise.pipeline.cluster.connection import Cluster
from chunkwise.pipeline.cluster.watch import LOOK_SECONDS
from chunkwise.pipeline.settings import Settings
from chunkwise.pipeline.store.outputs import Store


@pytest.mark.soak
def test_training_through_s3_survives_a_restart_of_the_scheduler(prefect, registry, source, s3, home):
    arguments = ("--work-dir", "s3://bucket/work", "--average-every", 16, "--epochs", 2)
    with DaskProcesses() as dask:
        dask.add_workers(2)
        with start_training(source, "--scheduler", dask.address, *arguments) as command:
            command.wait_for_log("Epoch 1")
            dask.scheduler.process.kill()
            command.wait_for_log("will be retried")
            dask.start_scheduler()
            dask.add_workers(1)
            result = command.result()
            assert "Resuming from the checkpoint" in command.stderr
    assert not (home / "work").exists()
    assert s3.glob("bucket/work/trained/*.json")
    assert result["weights_sha256"] == weights_of(source, average_every=16, epochs=2)
    assert load_model("tickets").predict(["parcel lost"]) == ["delivery"]


def test_a_worker_that_cannot_see_the_work_folder_or_runs_other_code_is_named(tmp_path):
    def submit(root):
        with closing(Cluster(Settings("unused", scheduler=dask.address), Store(root))) as cluster:
            return cluster.gather([cluster.submit("absolute", abs, -1)])

    other = Path(shutil.copytree(chunkwise.pipeline.__path__[0], tmp_path / "other/chunkwise/pipeline"))
    (other / "core/errors.py").write_text((other / "core/errors.py").read_text() + "# another release\n")
    with DaskProcesses() as dask:
        dask.add_workers(1)
        assert submit(str(tmp_path / "shared")) == [1]
        with pytest.raises(InputError, match=r"worker tcp://127.0.0.1:\d+ cannot read.*--work-dir"):
            submit("memory://only-in-this-process")
        dask.add_workers(1, PYTHONPATH=tmp_path / "other")
        with pytest.raises(InputError, match=r"worker tcp://127.0.0.1:\d+ has chunkwise .*Install the same"):
            submit(str(tmp_path / "shared"))


def test_an_adaptive_cluster_scales_up_from_no_workers_again_and_again():
    place = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with LocalCluster(n_workers=0, processes=False, threads_per_worker=1, **place) as dask:
        dask.adapt(minimum=0, maximum=1, interval="50ms")
        with closing(Cluster(Settings("unused", scheduler=dask.scheduler_address), Store())) as cluster:
            # Without a pause, the run still lists the worker that is gone. After one, it knows of none.
            for pause in (0, LOOK_SECONDS, 0):
                assert cluster.gather([cluster.submit("absolute", abs, -1, near=0)]) == [1]
                wait_for(lambda: not dask.scheduler.workers)
                time.sleep(pause)


@pytest.mark.soak
def test_training_on_an_adaptive_cluster_gives_the_same_weights(prefect, registry, source):
    with LocalCluster(n_workers=0, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as dask:
        dask.adapt(minimum=0, maximum=2, interval="20ms", wait_count=1, target_duration="50ms")
        result = train(
            source, scheduler=dask.scheduler_address, effort="fast", vectors="none", chunks=4, retries=0
        )
    assert result["weights_sha256"] == weights_of(source, chunks=4, work_dir="elsewhere")


@pytest.mark.soak
def test_dasks_own_tls_settings_are_used(prefect, registry, source, tmp_path):
    security = Security.temporary()
    (tmp_path / "cert.pem").write_text(security.tls_ca_file)
    (tmp_path / "key.pem").write_text(security.tls_client_key)
    prefix = "DASK_DISTRIBUTED__COMM__"
    tls = {f"{prefix}REQUIRE_ENCRYPTION": True, f"{prefix}TLS__CA_FILE": tmp_path / "cert.pem"}
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        tls |= {f"{prefix}TLS__{role}__{part.upper()}": tmp_path / f"{part}.pem" for part in ("cert", "key")}
    with DaskProcesses("tls", **tls) as dask:
        dask.add_workers(1)
        with start_training(source, "--scheduler", dask.address, **tls) as command:
            assert command.result()["outcome"] == "promoted"


def test_a_client_from_python_gives_the_same_weights_on_1_2_and_4_workers(
    prefect, registry, source, tmp_path
):
    settings = {"effort": "fast", "vectors": "corpus", "chunks": 6, "epochs": 2}
    results = []
    with DaskProcesses() as dask, Client(dask.address) as client:
        dask.add_warm_workers(4, ["chunkwise.pipeline.steps"])
        for workers, given in ((4, {"scheduler": client}), (2, {}), (1, {"scheduler": client})):
            client.retire_workers(sorted(client.nthreads())[workers:])
            assert len(client.nthreads()) == workers
            name = f"run{workers}"
            results.append(train(source, name=name, work_dir=tmp_path / name, **settings, **given))
        spans = client.run_on_scheduler(
            lambda dask_scheduler: list(dask_scheduler.extensions["spans"].spans_search_by_name)
        )
        tasks = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.task_prefixes))
    assert {result["weights_sha256"] for result in results} == {weights_of(source, **settings)}
    assert {("tokenize",), ("train",), ("train", "epoch 1"), ("train", "epoch 2")} <= set(map(tuple, spans))
    assert {"deal-rows", "tokenize", "local-step", "sum-changes", "outer-step", "checkpoint"} <= set(tasks)

    stored = registry.fetch(registry.aliased("run4"), "rounds.jsonl")
    rounds = [json.loads(line) for line in stored.read_text().splitlines()]
    assert len(rounds) == 16
    assert all(
        each["bytes_moved"] > 0 and each["averaging_seconds"] > 0 and each["loss"] > 0 for each in rounds
    )
    chunks = [chunk for each in rounds for chunk in each["chunks"]]
    assert len({chunk["worker"] for chunk in chunks}) == 4
    assert all(min(chunk[f"{part}_seconds"] for part in ("fetch", "load", "fit")) > 0 for chunk in chunks)
