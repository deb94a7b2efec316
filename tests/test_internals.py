"""What chunkwise uses of its libraries beyond their documented interface. Each test names the file to mend.

A test is here if a change in the library would go unnoticed, or would show far from its cause.
"""

import inspect
import subprocess
import sys

import fsspec
import pytest
from support.homes import execute

from chunkwise.flows.stack import prefect_database
from chunkwise.pipeline.registry import database
from chunkwise.pipeline.store import files, ssh

MLFLOWS_UI = """
from chunkwise.flows.stack import mlflow_ui
from mlflow.store.artifact.host_policy import is_tracking_server_process
from starlette.testclient import TestClient

client = TestClient(mlflow_ui._mlflow_app(), "http://127.0.0.1")
answer = client.get("/api/2.0/mlflow/registered-models/search")
print(answer.json()["registered_models"][0]["name"], is_tracking_server_process())
"""


def test_numba_compiles_through_the_method_that_we_wrap():
    """core/jit.py"""
    import numba

    kernel, signatures = numba.njit(lambda number: 2 * number), []
    compile_it = kernel.compile
    kernel.compile = lambda signature: signatures.append(signature) or compile_it(signature)
    assert (kernel(2), signatures) == (4, [(numba.int64,)])


def test_dask_steals_no_task_whose_name_is_in_its_set():
    """cluster/worker_task.py"""
    from distributed import stealing

    assert isinstance(stealing.fast_tasks, set)
    assert "in fast_tasks" in inspect.getsource(stealing.WorkStealing.steal_time_ratio)


def test_prefect_can_be_told_to_send_its_logs_and_events_now():
    """stack/prefect_api.py, which ignores any error of these calls"""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    for worker in (APILogWorker, EventsWorker):
        assert "timeout" in inspect.signature(worker.drain_all).parameters


def test_prefects_newest_migration_is_that_of_a_new_database(empty_prefect_folder):
    """stack/prefect_database.py"""
    [(revision,)] = execute(empty_prefect_folder / "prefect.db", "SELECT * FROM alembic_version")
    assert prefect_database._known_revisions()[0] == revision


def test_mlflows_newest_migration_is_that_of_a_new_database(empty_registry):
    """registry/database.py"""
    [(revision,)] = execute(empty_registry, "SELECT * FROM alembic_version")
    assert database._known_revisions()[0] == revision


def test_mlflows_app_serves_our_registry_and_keeps_to_a_servers_rules(registry):
    """stack/mlflow_ui.py"""
    registry.client.create_registered_model("ours")
    assert subprocess.check_output([sys.executable, "-c", MLFLOWS_UI], text=True).split() == ["ours", "True"]


@pytest.mark.parametrize("url", ["memory://folder/file", "simplecache::memory://folder/file"])
def test_fsspec_names_a_file_as_its_file_system_does(url):
    """store/files.py"""
    files.write_bytes("memory://folder/file", b"content")
    assert files.path_in(fsspec.filesystem("memory"), "memory://folder/file") == "/folder/file"
    assert files.read_bytes(url) == b"content"
    files.remove("memory://folder")


def test_fsspec_connects_by_ssh_only_through_the_method_that_checks_the_host_key(monkeypatch):
    """store/ssh.py"""
    connections = []
    monkeypatch.delattr("paramiko.SSHClient.connect")
    monkeypatch.setattr(ssh.KnownHostsFileSystem, "_connect", lambda remote: connections.append(remote.host))
    ssh.KnownHostsFileSystem("127.0.0.1", skip_instance_cache=True)
    assert connections == ["127.0.0.1"]


def test_s3fs_uploads_through_the_call_that_we_give_a_deadline():
    """store/files.py"""
    import s3fs

    assert callable(s3fs.S3FileSystem.call_s3)
    assert "self.fs.call_s3(" in inspect.getsource(s3fs.S3File)


def test_pytorch_tells_of_bfloat16_and_of_each_use_of_an_embedding():
    """neural/fine_tuning.py and neural/optimizer.py. The public `indices` would merge repeated uses."""
    import torch

    table = torch.nn.Embedding(3, 2, sparse=True)
    table(torch.tensor([2, 2, 0])).sum().backward()
    assert table.weight.grad._indices().tolist() == [[2, 2, 0]]
    assert torch.cpu._is_avx512_bf16_supported() in (True, False)
