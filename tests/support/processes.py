"""Real processes for tests, and waiting on what they do."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

BIN = Path(sys.executable).parent
FAST = ("--effort", "fast", "--vectors", "none")  # for a test that is about something else than the model


def wait_for(condition, seconds=240, what=None):
    deadline = time.monotonic() + seconds
    while True:
        began = time.monotonic()
        if result := condition():
            return result
        assert time.monotonic() < deadline, f"gave up waiting for {what() if what else condition}"
        time.sleep(min(0.02 + 20 * (time.monotonic() - began), 1))  # asking must not starve what we wait for


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def suspended(processes):
    for process in processes:
        process.suspend()
    try:
        yield
    finally:
        for process in processes:
            process.resume()


class Program:
    """A running program. A mark in its environment finds all that it starts, even after it is gone."""

    def __init__(self, name, *arguments, cwd=None, preexec_fn=None, **environment):
        self._mark = uuid.uuid4().hex
        self._folder = tempfile.TemporaryDirectory()
        self.output_file, self._err = (Path(self._folder.name) / stream for stream in ("out", "err"))
        with self.output_file.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                [BIN / name, *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                cwd=cwd,
                env={**os.environ, "PATH": f"{BIN}:{os.environ['PATH']}", "TEST_MARK": self._mark}
                | {name: str(value) for name, value in environment.items()},
                start_new_session=True,
                preexec_fn=preexec_fn,
            )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill_all()

    @property
    def stdout(self):
        return self.output_file.read_text()

    @property
    def stderr(self):
        return self._err.read_text()

    def wait_for_log(self, text):
        def is_logged():
            has_ended = self.process.poll() is not None
            found = text in self.stderr + self.stdout
            assert found or not has_ended, f"ended without {text!r}:\n{self.stderr}"
            return found

        wait_for(is_logged, what=lambda: f"{text!r} in:\n{self.stderr}")

    def finish(self, status=0):
        assert self.process.wait(240) == status, self.stderr
        assert "Traceback" not in self.stderr, self.stderr
        return self

    def result(self, status=0):
        return json.loads(self.finish(status).stdout)

    def interrupt(self):
        os.killpg(self.process.pid, signal.SIGINT)  # as a terminal does

    def family(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("TEST_MARK") == self._mark:
                    found.append(process)
        return found

    def members(self, command_part):
        found = []
        for process in self.family():
            with suppress(psutil.Error):
                if command_part in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def member(self, command_part):
        return wait_for(lambda: self.members(command_part))[0]

    def listening_hosts(self):
        return {each.ip for each in self._listening()}

    def listening_ports(self):
        return {each.port for each in self._listening()}

    def _listening(self):
        sockets = []
        for process in self.family():
            with suppress(psutil.NoSuchProcess):  # A run's process may be on its way out.
                sockets += process.net_connections()
        return {each.laddr for each in sockets if each.status == psutil.CONN_LISTEN}

    def assert_nothing_is_left(self):
        wait_for(lambda: not self.family(), 10, lambda: [each.cmdline() for each in self.family()])

    def kill_all(self):
        for process in self.family():
            with suppress(psutil.Error):
                process.kill()
        self.process.kill()
        self.process.wait()


def chunkwise(*arguments, **options):
    return Program("chunkwise", *arguments, **options)


def start_training(source, *arguments, **options):
    return chunkwise("train", source, *FAST, "--json", *arguments, **options)
