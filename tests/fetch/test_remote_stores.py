"""What sets Azure and file servers apart. The soak has the same checks on the real servers."""

import gc
import importlib

import pytest
from fsspec.implementations.local import LocalFileSystem
from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

from chunkwise.pipeline.core.errors import redact
from chunkwise.pipeline.data.fetch.urls import has_credentials
from chunkwise.pipeline.store import files

REGISTRY = importlib.import_module("fsspec.registry")._registry


@pytest.mark.parametrize("scheme", ["abfs", "abfss", "wasb", "wasbs", "az"])
def test_an_azure_container_is_no_secret_but_a_key_or_a_signature_is(scheme):
    url = f"{scheme}://my-rows@account.dfs.core.windows.net/a.csv"
    assert (redact(f"Could not read {url}"), has_credentials(url)) == (f"Could not read {url}", False)
    for secret in (f"{url}?sv=1&sig=hush", url.replace("@", ":hush@"), url.replace("@", "@user:hush@")):
        assert has_credentials(secret)
        assert "hush" not in redact(secret)


def test_a_file_servers_user_may_be_scheduled_but_not_its_password():
    assert not has_credentials("sftp://user@host/a.csv")
    assert all(map(has_credentials, ("sftp://user:hush@host/a.csv", "https://token@host/a.csv")))


def fail_to_write(url):
    with pytest.raises(OSError, match="lost"), files.writing(url) as file:
        file.write(b"half")
        raise OSError("lost")


def test_a_failed_write_is_not_published_by_a_store_that_commits_on_closing(monkeypatch):
    published = []

    class Blob(AbstractBufferedFile):
        def _upload_chunk(self, final=False):
            published.append(self.buffer.getvalue())

    class Blobs(AbstractFileSystem):
        cachable = False

        def _open(self, path, mode, **options):
            return Blob(self, path, mode)

    monkeypatch.setitem(REGISTRY, "abfs", Blobs)
    files.write_bytes("abfs://container/file", b"whole")
    fail_to_write("abfs://container/file")
    gc.collect(1)
    assert published == [b"whole"]


def test_a_file_server_gets_its_folders_and_only_whole_files(monkeypatch, tmp_path):
    class Server(LocalFileSystem):
        @classmethod
        def _strip_protocol(cls, path):
            return path.removeprefix("ftp://host")

    monkeypatch.setitem(REGISTRY, "ftp", Server)
    url = f"ftp://host{tmp_path}/new/folder/file"
    files.write_bytes(url, b"whole")
    fail_to_write(url)
    assert (files.read_bytes(url), files.names(url.removesuffix("/file"))) == (b"whole", {"file"})
