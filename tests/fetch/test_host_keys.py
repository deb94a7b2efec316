"""SFTP goes only to known hosts. The soak reads and writes on a real OpenSSH."""

import socket
import threading
from contextlib import suppress
from pathlib import Path

import paramiko
import pytest

from chunkwise.pipeline import InputError
from chunkwise.pipeline.data.fetch.remote_files import copy_remote


class Server(paramiko.ServerInterface):
    """It has keys of two types, notes each password, and admits nobody."""

    def __init__(self, listener):
        self.port, self.passwords = listener.getsockname()[1], []
        self.keys = [paramiko.ECDSAKey.generate(), paramiko.RSAKey.generate(2048)]
        threading.Thread(target=self._serve, args=[listener], daemon=True).start()

    def _serve(self, listener):
        with suppress(OSError, EOFError, paramiko.SSHException):
            transport = paramiko.Transport(listener.accept()[0])
            for key in self.keys:
                transport.add_server_key(key)
            transport.start_server(server=self)

    def check_auth_password(self, username, password):
        self.passwords.append(password)
        return paramiko.AUTH_FAILED


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield Server(listener)


def know(server, key):
    Path(".ssh").mkdir()
    name, entry = (
        paramiko.HostKeys.hash_host(f"[127.0.0.1]:{server.port}"),
        f"{key.get_name()} {key.get_base64()}",
    )
    Path(".ssh/known_hosts").write_text(f"# ours\n\n@cert-authority *.example.org {entry}\n{name} {entry}\n")


def refusal(server, chain=""):
    with pytest.raises(InputError) as caught:
        copy_remote(f"{chain}sftp://user:hush@127.0.0.1:{server.port}/rows.csv", Path("copy"))
    assert "hush" not in str(caught.value)
    return str(caught.value)


def test_an_unknown_host_gets_no_password(server):
    message = refusal(server)
    assert f"ssh-keyscan -p {server.port} 127.0.0.1" in message and server.keys[0].fingerprint in message
    assert server.passwords == []


def test_a_host_with_another_key_gets_no_password(server):
    know(server, paramiko.ECDSAKey.generate())
    assert ("posing as it" in refusal(server), server.passwords) == (True, [])


def test_a_chain_of_urls_is_no_way_around(server, monkeypatch):
    monkeypatch.delenv("CHUNKWISE_OFFLINE")
    assert ("in a chain" in refusal(server, "simplecache::"), server.passwords) == (True, [])


@pytest.mark.parametrize("which", [0, 1])
def test_any_known_key_of_the_host_leads_to_its_login(server, which):
    know(server, server.keys[which])
    assert ("Check your credentials" in refusal(server), server.passwords) == (True, ["hush"])
