"""The registry's files reach the disk in time, and a damaged copy of a remote one is fetched again."""

import os
import shutil
from pathlib import Path

import pytest
from support.homes import RELEASE, at_once, contents, execute

from chunkwise.pipeline import load_model
from chunkwise.pipeline.core.errors import TransientError
from chunkwise.pipeline.kinds.encoder import encoder_digest
from chunkwise.pipeline.predict import encoder_file_name
from chunkwise.pipeline.registry.encoder_files import fetch_encoder, store_encoder


@pytest.fixture
def version_folder():
    shutil.copytree(RELEASE / "text", "version/model")
    return Path("version")


@pytest.fixture
def remote(registry, version_folder, tmp_path, monkeypatch):
    """The folder behind a store that MLflow has to download from. It holds tickets/1."""
    from mlflow.store.artifact.artifact_repository_registry import _artifact_repository_registry as stores
    from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository

    def store(uri, **options):
        return LocalArtifactRepository(uri.replace("remote:", "file:"), **options)

    monkeypatch.setitem(stores._registry, "remote", store)
    for title in ("chunkwise/tickets", "chunkwise-encoders"):
        registry.client.create_experiment(title, f"remote://{tmp_path}/remote")
    registry.add_version("tickets", version_folder, {}, {}, {})
    return tmp_path / "remote"


@pytest.fixture
def synced(home, monkeypatch):
    """For each file or folder that was synced, how many versions there were at that moment."""
    fsync, versions = os.fsync, {}

    def watched(descriptor):
        fsync(descriptor)
        [(count,)] = execute(home / "mlflow/mlflow.db", "SELECT count(*) FROM model_versions")
        versions[os.fstat(descriptor).st_ino] = count

    monkeypatch.setattr(os, "fsync", watched)
    return versions


def answer():
    return load_model("tickets/1").predict(["my parcel is lost"])[0]


def flip_last_bit(path):
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


def test_a_versions_files_are_on_disk_before_it_exists(registry, version_folder, home, synced):
    store_encoder(registry, version_folder / "model/MLmodel", "encoder-1.onnx")
    version = registry.add_version("tickets", version_folder, {}, {}, {})
    stored = [home / "mlflow/artifacts", *home.glob("mlflow/artifacts/**/*")]
    assert contents(registry.fetch(version, "model")) == contents(version_folder / "model")
    assert {path: synced.get(path.stat().st_ino) for path in stored} == dict.fromkeys(stored, 0)


@pytest.mark.parametrize("damage", [flip_last_bit, Path.unlink, lambda path: path.write_bytes(b"")])
def test_a_damaged_copy_is_fetched_again(remote, home, synced, damage):
    assert answer() == "delivery"
    [weights] = home.glob("fetched/*/weights.safetensors")
    assert weights.stat().st_ino in synced
    damage(weights)
    assert answer() == "delivery"
    shutil.rmtree(remote)
    assert answer() == "delivery"


def test_several_processes_mend_a_copy_at_once(remote, home):
    answer()
    flip_last_bit(next(home.glob("fetched/*/model.json")))
    assert at_once(answer, answer, answer) == [0, 0, 0]
    assert len(list(home.glob("fetched/*"))) == 1


def test_a_damaged_download_is_not_kept(remote, registry, home):
    Path("encoder").write_bytes(b"weights")
    store_encoder(registry, Path("encoder"), name := encoder_file_name(encoder_digest(b"weights")))
    for file, use in (("weights.safetensors", answer), (name, lambda: fetch_encoder(registry, name))):
        flip_last_bit(stored := next(remote.rglob(file)))
        with pytest.raises(TransientError, match="arrived damaged"):
            use()
        flip_last_bit(stored)
        use()
    flip_last_bit(fetch_encoder(registry, name))
    assert fetch_encoder(registry, name).read_bytes() == b"weights"


def test_a_file_that_may_change_is_fetched_each_time(remote, registry):
    version = registry.find("tickets/1")
    for content in (b"first", b"second", b"first"):
        registry.add_file(version, "report.html", content)
        assert registry.fetch(version, "report.html", may_change=True).read_bytes() == content
