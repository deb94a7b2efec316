"""Sources, outputs and the work folder on real servers other than S3."""

import gc
import random

import psutil
import pytest
from support import remote_stores
from support.processes import suspended
from support.runs import release_stores, weights_of

from chunkwise.pipeline import InputError
from chunkwise.pipeline.core.errors import TransientError
from chunkwise.pipeline.data.fetch.opening import open_source
from chunkwise.pipeline.data.fetch.overwriting import refuse_to_replace
from chunkwise.pipeline.data.fetch.remote_files import copy_remote
from chunkwise.pipeline.store import files
from chunkwise.pipeline.store.pruning import prune, usage

pytestmark = pytest.mark.soak


@pytest.fixture(params=["azure", "sftp", "ftp"])
def folder(request, monkeypatch):
    with getattr(remote_stores, request.param)(monkeypatch) as url:
        yield url
        release_stores()  # They write to the server.


@pytest.mark.parametrize("size", [0, 10, 60_000_000])  # The last is more than one of Azure's blocks.
def test_a_file_is_written_whole_or_not_at_all(folder, size):
    url, content = f"{folder}/new/file", random.Random(0).randbytes(size)
    files.write_bytes(url, b"first")
    with pytest.raises(OSError, match="lost"), files.writing(url) as file:
        file.write(content)
        raise OSError("lost")
    del file
    gc.collect()
    assert (files.read_bytes(url), files.names(f"{folder}/new")) == (b"first", {"file"})
    files.write_bytes(url, content)
    assert files.read_bytes(url) == content


def test_a_file_a_folder_and_a_glob_are_sources(folder, tmp_path):
    for name in ("a.csv", "b.txt", "more/c.csv"):
        files.write_bytes(f"{folder}/{name}", name.encode())
    with open_source(f"{folder}/a.csv") as source:
        assert source.path.read_bytes() == b"a.csv"
    for target, url, count in (("all", folder, 3), ("some", f"{folder}/*.csv", 1)):
        copy_remote(url, tmp_path / target)
        assert len(list((tmp_path / target).rglob("*.*"))) == count
    for missing in ("gone.csv", "*.json", "gone/*.csv"):
        with pytest.raises(InputError, match="no such file"):
            copy_remote(f"{folder}/{missing}", tmp_path / "gone")
    with pytest.raises(InputError, match="would replace"):
        refuse_to_replace(f"{folder}/a.csv", [folder])


def test_it_serves_as_the_work_folder(folder, source):
    assert weights_of(source, work_dir=folder) == weights_of(source, work_dir=folder) == weights_of(source)
    assert usage(folder)["rows"]
    release_stores()
    prune(folder, everything=True)
    assert not usage(folder)["rows"]


@pytest.mark.parametrize("folder", ["sftp", "ftp"], indirect=True)
def test_a_refused_login_is_bad_input(folder, tmp_path):
    scheme, place = folder.partition("://")[0], folder.partition("@")[2]
    with pytest.raises(InputError, match="Check your credentials") as caught:
        copy_remote(f"{scheme}://stranger:hush@{place}", tmp_path / "copy")
    assert "hush" not in str(caught.value)


@pytest.mark.parametrize("folder", ["sftp"], indirect=True)
def test_a_silent_server_is_a_transient_fault_and_a_lost_connection_is_made_again(
    folder, monkeypatch, tmp_path
):
    monkeypatch.setattr("chunkwise.pipeline.store.ssh._SILENCE_SECONDS", 2)
    files.write_bytes(f"{folder}/file", b"content")
    servers = [each for each in psutil.Process().children(recursive=True) if each.name().startswith("sshd")]
    with suspended(servers), pytest.raises(TransientError):
        copy_remote(folder, tmp_path / "copy")
    files.filesystem(folder).client.close()
    assert files.read_bytes(f"{folder}/file") == b"content"
