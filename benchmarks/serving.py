"""`chunkwise serve` beside `mlflow models serve`, and the light install. It needs the command `wrk`."""

import argparse
import json
import os
import socket
import subprocess
import sys
import time
import venv
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import data
import httpx
import psutil
from measuring import CHUNKWISE, measure, print_row
from parts import run_parts

SECONDS, CROWD = 10, 32
WORDS = ("--effort", "fast", "--vectors", "none")
# Each request has one text, and the texts take turns.
_WRK_SCRIPT = """
local bodies, turn = {}, 0
for line in io.lines(os.getenv("BODIES")) do bodies[#bodies + 1] = line end
function request()
  turn = turn % #bodies + 1
  return wrk.format("POST", nil, {["Content-Type"] = "application/json"}, bodies[turn])
end
function done(all, latency)
  local failed = all.errors.status + all.errors.timeout + all.errors.read
  print(all.requests / all.duration * 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3, failed)
end
"""


class Load(NamedTuple):
    per_second: float
    median_ms: float
    p99_ms: float
    failed: float


class Server(NamedTuple):
    url: str
    ready_seconds: float
    processes: list[psutil.Process]


class Clients:
    """They send these texts in turn."""

    def __init__(self, folder: Path, texts: list[str]) -> None:
        self._script, self._bodies = folder / "script.lua", folder / "bodies"
        self._script.write_text(_WRK_SCRIPT)
        self._bodies.write_text("".join(json.dumps({"inputs": [text]}) + "\n" for text in texts))

    def load(self, server: Server, connections: int, seconds: int = SECONDS) -> Load:
        flags = ["-t1", f"-c{connections}", f"-d{seconds}", "-s", self._script]
        environment = os.environ | {"BODIES": str(self._bodies)}
        printed = subprocess.check_output(["wrk", *flags, f"{server.url}/invocations"], env=environment)
        return Load(*map(float, printed.splitlines()[-1].split()))


class Bench:
    def __init__(self, folder: Path, options: argparse.Namespace) -> None:
        self.folder, self.options = folder, options
        os.environ["CHUNKWISE_HOME"] = str(options.home or folder / "home")
        os.environ["PATH"] = f"{CHUNKWISE.parent}:{os.environ['PATH']}"
        self.texts = [text for text, _ in data.real_rows(options.data, "Banking77")[1]]
        self.load = Clients(folder, self.texts).load

    def run(self, *arguments: Any) -> None:
        measure([CHUNKWISE, *arguments], CHUNKWISE_HOME=os.environ["CHUNKWISE_HOME"], CHUNKWISE_OFFLINE="0")

    def exported(self, name: str, *flags: Any) -> Path:
        if not (folder := self.folder / name).exists():
            self.run("train", self.options.data / "banking77/train.csv", "--name", name, *flags)
            self.run("models", "export", name, folder)
        return folder


@contextmanager
def started(*command: Any) -> Iterator[Server]:
    """A server is ready once it has answered a prediction."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, began = f"http://127.0.0.1:{port}", time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = psutil.Popen([*map(str, command), "--port", str(port)], **quiet)
    try:
        with httpx.Client(timeout=60) as client:
            while process.poll() is None:
                with suppress(httpx.TransportError):
                    client.post(f"{url}/invocations", json={"inputs": ["hello"]}).raise_for_status()
                    break
                time.sleep(0.05)
        yield Server(url, time.perf_counter() - began, [process, *process.children(True)])
    finally:
        for each in [*process.children(True), process]:
            each.kill()


def speed(bench: Bench) -> None:
    titles = (
        "Ready",
        "One client",
        "Its median",
        "Its p99",
        f"{CROWD} clients",
        "Their p99",
        "Memory",
        "Failed",
    )
    print_row("Server", *titles, is_header=True)
    for name, flags in (("words", WORDS), ("encoder", ())):
        theirs = ("mlflow", "models", "serve", "--env-manager", "local", "-m", bench.exported(name, *flags))
        for title, command in (("chunkwise", (CHUNKWISE, "serve", name)), ("MLflow", theirs)):
            with started(*command) as server:
                bench.load(server, 1, seconds=1)
                alone, crowd = bench.load(server, 1), bench.load(server, CROWD)
                print_row(
                    f"{title}, {name}",
                    f"{server.ready_seconds:.1f} s",
                    f"{alone.per_second:,.0f}/s",
                    f"{alone.median_ms:.1f} ms",
                    f"{alone.p99_ms:.1f} ms",
                    f"{crowd.per_second:,.0f}/s",
                    f"{crowd.p99_ms:.0f} ms",
                    f"{sum(each.memory_info().rss for each in server.processes) / 1e6:.0f} MB",
                    int(alone.failed + crowd.failed),
                )


def following(bench: Bench) -> None:
    """The time counts from the end of the command, while a crowd keeps the server busy."""
    print_row("Model", "Follows a promotion in", "And a rollback in", "Failed requests", is_header=True)
    for name, flags in (("words", WORDS), ("encoder", ())):
        bench.exported(name, *flags)
        bench.run(
            "train",
            bench.options.data / "banking77/train.csv",
            "--name",
            name,
            "--seed",
            1,
            "--no-promote",
            *flags,
        )
        with started(CHUNKWISE, "serve", name) as server, ThreadPoolExecutor() as pool:
            crowd, seconds = pool.submit(bench.load, server, CROWD, 2 * SECONDS), []
            for command, version in ((("promote", f"{name}/2"), 2), (("rollback", name), 1)):
                bench.run("models", *command)
                began = time.perf_counter()
                while httpx.get(f"{server.url}/ready").json()["version"] != version:
                    time.sleep(0.02)
                seconds.append(f"{time.perf_counter() - began:.1f} s")
            print_row(name, *seconds, int(crowd.result().failed))


def install(bench: Bench) -> None:
    print_row("Model", "Environment, with pip", "First `chunkwise predict`", is_header=True)
    for name, flags in (("words", WORDS), ("encoder", ())):
        folder, own = bench.exported(name, *flags), bench.folder / f"{name}-environment"
        venv.create(own, with_pip=True)
        subprocess.run(
            [own / "bin/pip", "install", "-qr", "requirements.txt"], cwd=folder, check=True, stdout=sys.stderr
        )
        size = sum(path.lstat().st_size for path in own.rglob("*"))
        first = measure([own / "bin/chunkwise", "predict", folder, "--text", bench.texts[0]], PYTHONPATH="")
        print_row(name, f"{size / 1e6:.0f} MB", f"{first.seconds:.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--home", type=Path, help="keep the models here, and reuse them")
    run_parts(parser, Bench, [speed, following, install])
