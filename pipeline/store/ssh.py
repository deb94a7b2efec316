"""SFTP to known hosts alone. fsspec's own file system would trust any server that answers."""

from pathlib import Path

import paramiko
from fsspec.implementations.sftp import SFTPFileSystem
from paramiko.hostkeys import HostKeyEntry

from chunkwise.pipeline.core.errors import InputError

_KNOWN_HOSTS = ("/etc/ssh/ssh_known_hosts", "~/.ssh/known_hosts")
_SILENCE_SECONDS = 60  # paramiko sets no time-outs.


class KnownHostsFileSystem(SFTPFileSystem):  # type: ignore[misc]
    def reconnect_if_closed(self) -> None:
        """paramiko never connects again by itself."""
        if self.ftp.get_channel().closed:
            self.client.close()
            self._connect()

    def _connect(self) -> None:
        self.client = paramiko.SSHClient()
        _add_known_hosts(self.client.get_host_keys())
        self.client.set_missing_host_key_policy(_Refusal(self.host, self.ssh_kwargs.get("port", 22)))
        try:
            self.client.connect(self.host, **{"timeout": _SILENCE_SECONDS, **self.ssh_kwargs})
        except paramiko.BadHostKeyException as error:
            raise InputError(
                f"{self.host} shows the host key {error.key.fingerprint}, and known_hosts has another. "
                "Someone may be posing as it. If its key has really changed, remove the old one with "
                "`ssh-keygen -R`, and add the host again."
            ) from None
        self.ftp = self.client.open_sftp()
        self.ftp.get_channel().settimeout(_SILENCE_SECONDS)


class _Refusal(paramiko.MissingHostKeyPolicy):  # type: ignore[misc]
    def __init__(self, host: str, port: int) -> None:
        self._host, self._port = host, port

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        raise InputError(
            f"{hostname} is not a known host. Ask its administrator whether its key is {key.fingerprint}. "
            f"If so, run `ssh-keyscan -p {self._port} {self._host} >> ~/.ssh/known_hosts`."
        )


def _add_known_hosts(keys: paramiko.HostKeys) -> None:
    """paramiko's own loader fails on a line with a marker, such as @cert-authority."""
    for path in (Path(each).expanduser() for each in _KNOWN_HOSTS):
        for line in path.read_text(errors="replace").splitlines() if path.exists() else []:
            if not line.lstrip().startswith(("@", "#")) and (entry := HostKeyEntry.from_line(line.strip())):
                for name in entry.hostnames:
                    keys.add(name, entry.key.get_name(), entry.key)
