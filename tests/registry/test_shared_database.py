"""Machines that share a PostgreSQL registry, and no tracking server."""

import shutil
from pathlib import Path

import pytest
from support.homes import RELEASE
from support.postgres import PASSWORD, running_postgres

from chunkwise.pipeline import InputError, load_model
from chunkwise.pipeline.kinds.encoder import encoder_digest
from chunkwise.pipeline.predict import encoder_file_name
from chunkwise.pipeline.registry.encoder_files import fetch_encoder, store_encoder
from chunkwise.pipeline.registry.versions import ENTRY_FORMAT, Registry

ENCODER = encoder_file_name(encoder_digest(b"weights"))


@pytest.mark.parametrize("storage", ["folder", pytest.param("s3", marks=pytest.mark.soak)])
def test_files_go_to_shared_storage_or_the_user_is_told(storage, request, tmp_path, monkeypatch, logged):
    def move_to(machine):
        for other in tmp_path.glob("machine-*"):
            shutil.rmtree(other)
        monkeypatch.setenv("CHUNKWISE_HOME", str(tmp_path / f"machine-{machine}"))

    def register():
        logged.clear()
        store_encoder(registry, Path("encoder"), ENCODER)
        return registry.add_version("tickets", Path("version"), {}, {}, {})

    shutil.copytree(RELEASE / "text", "version/model")
    Path("encoder").write_bytes(b"weights")
    root = "s3://bucket/models" if storage == "s3" and request.getfixturevalue("s3") else tmp_path / "mounted"
    with running_postgres() as postgres:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", postgres.url)
        monkeypatch.setenv("PGPASSWORD", PASSWORD)
        registry = Registry()
        move_to("a")
        register()
        assert "set MLFLOW_DEFAULT_ARTIFACT_ROOT" in logged.text

        with monkeypatch.context() as patch:
            patch.setenv("MLFLOW_DEFAULT_ARTIFACT_ROOT", str(root))
            register()
        move_to("b")  # It need not be told where the storage is.
        last = register()
        assert not logged.text

        move_to("c")
        for name in ("tickets/2", "tickets/3"):
            assert load_model(name).predict(["my parcel is lost"]) == ["delivery"]
        assert fetch_encoder(registry, ENCODER).read_bytes() == b"weights"
        with pytest.raises(InputError, match=r"machine-a.*this machine lacks.*MLFLOW_DEFAULT_ARTIFACT_ROOT"):
            load_model("tickets/1")
        assert (
            registry.tagged_runs("chunkwise/tickets", "chunkwise.format_version", str(ENTRY_FORMAT))[0]
            == last.run_id
        )
