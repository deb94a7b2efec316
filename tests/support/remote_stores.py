"""Real Azure, SFTP and FTP servers on loopback. Each yields a folder's URL, or skips the test."""

import base64
import getpass
import os
import shutil
import socket
import tempfile
from contextlib import contextmanager
from pathlib import Path

import fsspec
import pytest

from support.processes import Program, free_port, wait_for


def _program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on the path")


def _wait_for_port(port, server):
    def is_open():
        assert server.process.poll() is None, server.stderr
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_for(is_open)


@contextmanager
def azure(monkeypatch):
    pytest.importorskip("adlfs")
    port, key = free_port(), base64.b64encode(b"test").decode()
    flags = ("--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent")
    place = ("--blobHost", "127.0.0.1", "--blobPort", port)
    with Program(_program("azurite-blob"), *place, *flags, AZURITE_ACCOUNTS=f"account:{key}") as server:
        _wait_for_port(port, server)
        monkeypatch.setenv(
            "AZURE_STORAGE_CONNECTION_STRING",
            f"AccountName=account;AccountKey={key};BlobEndpoint=http://127.0.0.1:{port}/account",
        )
        monkeypatch.delenv("CHUNKWISE_OFFLINE")  # It cannot tell that this Azure is on loopback.
        fsspec.get_filesystem_class("abfs").clear_instance_cache()  # They remember an earlier server.
        fsspec.filesystem("abfs").mkdir("container")
        yield "abfss://container@account.dfs.core.windows.net/folder"


@contextmanager
def sftp(monkeypatch):
    paramiko, sshd, port = pytest.importorskip("paramiko"), _program("sshd"), free_port()
    if os.getuid() == 0 and not Path("/run/sshd").is_dir():
        pytest.skip("under root, sshd needs the folder /run/sshd")
    with tempfile.TemporaryDirectory() as folder:
        key = paramiko.ECDSAKey.generate()
        key.write_private_key_file(f"{folder}/key")
        Path(folder, "known").write_text(f"{key.get_name()} {key.get_base64()}\n")
        settings = [f"ListenAddress 127.0.0.1:{port}", f"HostKey {folder}/key", "PidFile none"]
        settings += ["PasswordAuthentication no", "KbdInteractiveAuthentication no", "DisableForwarding yes"]
        settings += [f"AuthorizedKeysFile {folder}/known", "StrictModes no", "Subsystem sftp internal-sftp"]
        Path(folder, "config").write_text("\n".join(settings))
        login = {"key_filename": f"{folder}/key", "allow_agent": False, "look_for_keys": False}
        monkeypatch.setitem(fsspec.config.conf, "sftp", login)
        monkeypatch.setenv("HOME", folder)
        Path(folder, ".ssh").mkdir()
        Path(folder, ".ssh/known_hosts").write_text(f"[127.0.0.1]:{port} {key.get_name()} {key.get_base64()}")
        with Program(sshd, "-De", "-f", f"{folder}/config") as server:
            _wait_for_port(port, server)
            yield f"sftp://{getpass.getuser()}@127.0.0.1:{port}{folder}/folder"


@contextmanager
def ftp(monkeypatch):
    pytest.importorskip("pyftpdlib")
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        flags = ("-i", "127.0.0.1", "-p", port, "-d", folder, "-u", "user", "-P", "hush", "--write")
        with Program("python", "-m", "pyftpdlib", *flags) as server:
            _wait_for_port(port, server)
            yield f"ftp://user:hush@127.0.0.1:{port}/folder"
