"""Commands that the standby of `chunkwise up` runs, and those that it must leave alone."""

import json
import os
import pty
import resource
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support.prefect_record import AUTH_STRING
from support.processes import BIN, FAST, chunkwise, suspended, wait_for
from support.runs import weights_of

from chunkwise.cli.main import _prepare_for_libraries
from chunkwise.pipeline.cluster.services import Service

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has a standby.")

WAITING = ("train", "-", "--name", "tickets")  # It waits for its standard input.
MISSING = ("train", "missing.csv")


class Standby:
    def __init__(self, home, environment):
        self.home, self.environment = home, environment
        self.service = Service("The standby", "chunkwise.cli.standby", [], home / "log", environment)
        self.service.wait_until_ready()
        self.process = psutil.Process(self.service._process.pid)

    def start(self, *arguments, environment=(), **options):
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(
            [BIN / "chunkwise", *map(str, arguments)],
            env=self.environment | dict(environment),
            text=True,
            **streams | options,
        )

    def waiting(self, **options):
        """Return a command that waits for its input, and the fork that runs it."""
        others = set(self.forks())
        command = self.start(*WAITING, **options)
        [fork] = wait_for(lambda: set(self.forks()) - others)
        # At first it has the standby's log open, and is not yet ready for a signal.
        wait_for(lambda: any(Path(each.path).name == "input" for each in fork.open_files()))
        wait_for(lambda: fork.status() == psutil.STATUS_SLEEPING)
        return command, fork

    def forks(self):
        return [each for each in self.process.children(True) if each.ppid() != self.process.pid]


@pytest.fixture(scope="module")
def standby(shared_prefect_api, tmp_path_factory):
    home = tmp_path_factory.mktemp("standby")
    ours = {
        "CHUNKWISE_HOME": str(home),
        "PREFECT_API_URL": shared_prefect_api,
        "PREFECT_API_AUTH_STRING": AUTH_STRING,
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "environ", os.environ | ours)
        _prepare_for_libraries()  # as `up` does
        standby = Standby(home, os.environ)
    yield standby
    standby.service.stop()


def has_ended(process):
    return not process.is_running()


def test_a_fork_trains_with_the_commands_folder_files_and_umask(standby, scheduler, source):
    flags = ("--name", "tickets", *FAST, "--scheduler", scheduler, "--json")
    reading, writing = os.pipe()  # as the shell's <(...) gives one
    os.write(writing, b"epochs = 2\nwork-dir = '%s'\n" % bytes(Path("work").absolute()))
    os.close(writing)
    flags += ("--config", f"/dev/fd/{reading}")
    command = standby.start("train", "-", *flags, pass_fds=[reading], umask=0o027)
    os.close(reading)
    [fork] = wait_for(standby.forks)
    wait_for(lambda: fork.cwd() == str(Path.cwd()))
    output, log = command.communicate(source.read_text())
    assert command.returncode == 0, log
    assert "Epoch 2" in log
    assert json.loads(output)["weights_sha256"] == weights_of(source, epochs=2, work_dir="undisturbed")
    assert {each.stat().st_mode & 0o777 for each in Path("work").glob("rows/*.json")} == {0o640}


def test_a_fork_has_the_commands_terminal_whatever_the_shells_variables(standby):
    ours, theirs = pty.openpty()
    command, fork = standby.waiting(stdout=theirs, environment={"SHLVL": "99"})
    assert Path(f"/proc/{fork.pid}/fd/1").resolve() == Path(os.ttyname(theirs))
    command.terminate()
    assert command.wait() == 130  # `communicate` would end its input, which could overtake the signal.
    assert command.stderr.read() == "Interrupted.\n"
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize(
    ("victim", "number", "status"),
    [
        ("command", signal.SIGINT, 130),
        ("command", signal.SIGKILL, -signal.SIGKILL),
        ("command", signal.SIGHUP, -signal.SIGHUP),
        ("fork", signal.SIGUSR1, -signal.SIGUSR1),
        ("watcher", signal.SIGKILL, -signal.SIGKILL),
    ],
)
def test_a_signal_ends_both_processes_and_spares_another_command(standby, victim, number, status):
    (other, others_fork), (command, fork) = standby.waiting(), standby.waiting()
    {"command": command, "fork": fork, "watcher": fork.parent()}[victim].send_signal(number)
    assert command.wait() == status
    assert command.stderr.read() == ("Interrupted.\n" if status == 130 else "")  # Nobody holds the pipe.
    assert other.poll() is None
    other.kill()
    wait_for(lambda: has_ended(others_fork))


def test_ctrl_z_pauses_the_fork(standby):
    command, fork = standby.waiting(process_group=0)
    command.send_signal(signal.SIGTSTP)
    both = (fork, psutil.Process(command.pid))
    wait_for(lambda: all(each.status() == psutil.STATUS_STOPPED for each in both))
    command.send_signal(signal.SIGCONT)
    # Python misses a signal that comes just before it blocks.
    wait_for(lambda: all(each.status() == psutil.STATUS_SLEEPING for each in both))
    command.terminate()
    assert command.wait() == 130


def _limit_files():
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 30, 1 << 30))


@pytest.mark.parametrize(
    ("options", "settings_file", "difference"),
    [
        ({"environment": {"DASK_ANYTHING": "1"}}, "", "DASK_ANYTHING"),
        ({"environment": {"DO_NOT_TRACK": "true"}}, "", "DO_NOT_TRACK"),  # An import asks for this one.
        ({"preexec_fn": _limit_files}, "", "the limits"),
        ({}, "PREFECT_API_URL=http://127.0.0.1:1/api", "the libraries' settings files"),
    ],
)
def test_a_command_in_other_surroundings_runs_by_itself(standby, options, settings_file, difference):
    Path(".env").write_text(settings_file)
    command = standby.start(*MISSING, **options)
    assert "missing.csv" in command.communicate()[1]
    assert command.returncode == 2
    assert standby.service.log.read_text().endswith(f"it differs from `up` in {difference}.\n")


def test_a_frozen_standby_holds_up_neither_the_command_nor_its_pipes(standby):
    usual = standby.start(*MISSING).communicate()
    with suspended([standby.process]):
        command = standby.start(*MISSING)
        assert command.communicate(timeout=120) == usual
        assert command.returncode == 2


@pytest.mark.soak
def test_up_runs_a_command_in_its_standby_and_a_killed_one_is_resumed(home, source):
    flags = (*FAST, "--json", "--average-every", 6, "--epochs", 2)
    with chunkwise("up", "--port", 0, "--workers", 1) as up:
        up.wait_for_log("The stack is up")
        with chunkwise("train", source, *flags) as command:
            command.wait_for_log("Epoch 1")
            assert not any("numpy" in each.path for each in psutil.Process(command.process.pid).memory_maps())
        wait_for(lambda: not up.member("standby").children())
        with chunkwise("train", source, *flags) as command:
            assert command.result()["outcome"] == "promoted"
            assert "Resuming: the last run of tickets was killed" in command.stderr
        up.interrupt()
        up.finish().assert_nothing_is_left()
    with chunkwise(*MISSING) as command:  # The socket is still there, and nobody listens.
        assert "missing.csv" in command.finish(2).stderr
