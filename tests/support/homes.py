"""Home folders that have moved or aged, and the processes that open them."""

import multiprocessing
import os
import shutil
import signal
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from support import release
from support.processes import BIN, Program

RELEASE = Path(__file__).parents[1] / "release/be5241e"


def released_home(home):
    """It has three versions of `tickets`. The first is the champion."""
    release.restore_registry(RELEASE / "registry.tar.xz", home)
    return home / "mlflow/mlflow.db"


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def dump(database):
    with closing(sqlite3.connect(database)) as opened:
        return "\n".join(opened.iterdump())


def execute(database, statement, *values):
    with closing(sqlite3.connect(database, timeout=0)) as opened, opened:
        return opened.execute(statement, values).fetchall()


def at_once(*functions):
    """Run each in a process of its own, and return their exit codes. Forking spares them the imports."""
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(len(functions))
    processes = [
        context.Process(target=lambda each=each: (barrier.wait(), each()), daemon=True) for each in functions
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join(240)
    return [process.exitcode for process in processes]


def die():
    os.kill(os.getpid(), signal.SIGKILL)


@contextmanager
def read_only(home):
    """Yield a function that starts a command which cannot write there. Root has to give up that right."""
    if os.geteuid() == 0 and not shutil.which("setpriv"):
        pytest.skip("Permissions do not bind root, and setpriv is not installed.")
    drop = [shutil.which("setpriv"), "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
    modes = {path: path.stat().st_mode for path in (home, *home.rglob("*"))}
    for path, mode in modes.items():
        path.chmod(mode & ~0o222)
    try:
        yield lambda *arguments: Program(*(drop if os.geteuid() == 0 else []), BIN / "chunkwise", *arguments)
    finally:
        for path, mode in modes.items():
            path.chmod(mode)
