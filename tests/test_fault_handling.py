"""Damage to a file while it is in use, and servers that are away. The soak meets these only by chance."""

import os
from pathlib import Path

import fsspec
import pytest
from s3fs import S3File
from support.processes import free_port
from support.runs import candidate_of, new_run
from support.soak.relay import Relay

from chunkwise.pipeline import InputError, steps
from chunkwise.pipeline.cluster.watch import _read_and_write
from chunkwise.pipeline.core.errors import TransientError, describe
from chunkwise.pipeline.registry.versions import Registry
from chunkwise.pipeline.store import cached, files
from chunkwise.pipeline.store.outputs import Store


@pytest.mark.parametrize("is_refused", [False, True])
def test_nothing_is_published_from_a_file_that_was_damaged_after_its_check(home, is_refused):
    def write(folder):
        cached.local_path(source).write_bytes(b"other")
        if is_refused:
            raise InputError("The label is empty.")

    cached.write_bytes(source := str(home / "source"), b"sound")
    with pytest.raises(cached.DamagedError), cached.rechecking():
        Store().make("rows", "key", object, write)
    assert not Store().find("rows", "key", object)


def test_an_output_that_has_lost_a_file_is_not_published():
    def write(folder):
        cached.write_bytes(f"{folder}/part.0", b"rows")
        Path(folder, "part.0").unlink()

    with pytest.raises(cached.DamagedError, match=r"part\.0 in"):
        Store().make("rows", "key", object, write)


def test_a_model_that_has_lost_its_weights_is_not_registered(registry, source):
    run = new_run(source, epochs=1)
    candidate = candidate_of(run)
    validation = steps.validate(run, candidate)
    Path(candidate.folder, "weights.safetensors").unlink()
    with pytest.raises(cached.DamagedError):
        steps.register(run, candidate, validation, "run")
    assert not registry.versions("tickets")


def test_an_mlflow_server_that_is_away_is_named(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with pytest.raises(Exception, match="refused") as caught:
        Registry().names()
    assert describe(caught.value).startswith("The MLflow server does not answer.")


def test_a_worker_that_finds_s3_away_does_not_blame_the_settings(monkeypatch):
    away = {"endpoint_url": f"http://127.0.0.1:{free_port()}", "key": "test", "secret": "test"}
    monkeypatch.setitem(fsspec.config.conf, "s3", away | {"config_kwargs": {"retries": {"max_attempts": 0}}})
    with pytest.raises(TransientError, match="S3 does not answer"):
        _read_and_write("s3://bucket/work", "tcp://127.0.0.1:1")


def test_an_upload_ends_if_s3_falls_silent_in_the_middle(s3, monkeypatch):
    with Relay(os.environ["AWS_ENDPOINT_URL"]) as relay:
        monkeypatch.setenv("AWS_ENDPOINT_URL", relay.url)
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        monkeypatch.setattr(type(s3), "retries", 1)
        monkeypatch.setattr(type(s3), "read_timeout", 2)
        monkeypatch.setattr(files, "_READ_TIMEOUTS", 1)
        upload_part = S3File._upload_chunk

        def in_silence(*arguments, **options):
            relay.fall_silent()
            return upload_part(*arguments, **options)

        monkeypatch.setattr(S3File, "_upload_chunk", in_silence)
        with pytest.raises(TimeoutError) as raised:
            files.write_bytes("s3://bucket/file", b"content")
    assert describe(raised.value).startswith("S3 does not answer")
    assert s3.ls("bucket") == []
