"""Machines made of Linux namespaces, on a network that has no way out.

No namespace has a name, and nothing changes on the real machine. All of a machine ends with its first
process, which waits on a pipe from the test. So even a killed test leaves nothing behind.
"""

import ctypes
import os
import shlex
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from support.processes import Program

_UNSHARE = ("unshare", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc")


def why_not():
    """Return why this machine cannot make others, or None if it can."""
    if missing := [name for name in ("ip", "nsenter", "unshare") if not shutil.which(name)]:
        return f"{' and '.join(missing)} must be on the path"
    script = "ip link add name switch type bridge && ip link add name near type veth peer name far"
    tried = subprocess.run([*_UNSHARE, "--net", "sh", "-c", script], capture_output=True, text=True)
    return f"namespaces need root, and bridges and veth: {tried.stderr.strip()}" if tried.returncode else None


class Machine:
    """It has its own processes, network and /tmp. It can write nowhere but in /tmp and `mounts`."""

    def __init__(self, name, folder, mounts=(), has_own_network=True):
        self.name, self.tmp = name, folder / name
        self.tmp.mkdir()
        self.tmp.chmod(0o1777)
        self._programs = ExitStack()
        # /tmp is covered last, because the other folders may lie in it.
        script = [shlex.join(["mount", "--bind", *map(str, each)]) for each in (*mounts, (self.tmp, "/tmp"))]
        script += ["mount -t tmpfs shm /dev/shm", "mount -o remount,bind,ro /"]
        script += [f"echo {name} > /proc/sys/kernel/hostname"]
        script += ["ip link set lo up"] * has_own_network
        self._holder = subprocess.Popen(
            [*_UNSHARE, *["--net"] * has_own_network, "sh", "-ec", "; ".join([*script, "echo; exec cat"])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline(), f"{name} did not start"
        [self._first] = psutil.Process(self._holder.pid).children()
        self.pid = self._first.pid

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill()
        self._programs.close()

    def kill(self):
        """The kernel sends SIGKILL to all of the machine's processes."""
        if self._holder.returncode is None:
            self._holder.communicate()

    def start(self, command, variables, user="0:0", folder="/tmp"):
        uid, gid = user.split(":")
        enter = ["--target", self.pid, "--mount", "--uts", "--pid", "--net", "--setuid", uid, "--setgid", gid]
        clean = ["env", "-i", "--chdir", folder, *(f"{name}={value}" for name, value in variables.items())]
        return self._programs.enter_context(Program(shutil.which("nsenter"), *enter, *clean, *command))

    def ip(self, command):
        subprocess.run(["nsenter", "--target", str(self.pid), "--net", "ip", *command.split()], check=True)

    @contextmanager
    def lending_its_network(self):
        """The sockets and processes that this thread makes meanwhile are on this machine's network."""
        with Path("/proc/thread-self/ns/net").open() as ours, Path(f"/proc/{self.pid}/ns/net").open() as its:
            _join(its)
            try:
                yield
            finally:
                _join(ours)


def _join(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
        raise OSError(os.strerror(ctypes.get_errno()))


class Network(ExitStack):
    """Machines on one switch, which find each other by name."""

    def __init__(self, folder):
        super().__init__()
        self._folder, self._hosts, self.addresses = folder, folder / "hosts", {}
        self._hosts.write_text("127.0.0.1 localhost\n")
        self._hosts.chmod(0o644)
        self._switch = self.enter_context(Machine("switch", folder))
        self._switch.ip("link add name switch up type bridge")

    def add(self, name, aliases=(), mounts=()):
        machine = self.enter_context(Machine(name, self._folder, [*mounts, (self._hosts, "/etc/hosts")]))
        address = self.addresses[name] = f"10.0.0.{len(self.addresses) + 1}"
        cable = f"cable{len(self.addresses)}"
        self._switch.ip(
            f"link add name {cable} up master switch type veth peer name eth0 netns {machine.pid}"
        )
        machine.ip(f"address add {address}/24 dev eth0")
        machine.ip("link set eth0 up")
        with self._hosts.open("a") as file:
            print(address, name, *aliases, file=file)
        return machine

    def forget(self, name):
        """Its service's name is then free for another machine."""
        lines = self._hosts.read_text().splitlines(keepends=True)
        self._hosts.write_text("".join(line for line in lines if line.split()[1] != name))
