"""The short cuts that let a run start sooner change nothing else."""

import importlib
import re
import runpy
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from numba.core.caching import IndexDataCacheFile
from support.processes import BIN, Program, start_training

from chunkwise.flows.stack.prefect_database import create_quickly, has_automations
from chunkwise.pipeline.core import jit

KERNEL = """
from chunkwise.pipeline.core import jit

@jit.compiled
def double(number):
    return 2 * number
"""


def statements(database):
    """Alembic writes a table's constraints in any order."""
    with closing(sqlite3.connect(database)) as opened:
        return sorted(sorted(line.strip(" \t,") for line in each.splitlines()) for each in opened.iterdump())


@pytest.mark.soak
def test_a_new_prefect_database_is_the_one_that_prefect_would_make(tmp_path):
    create_quickly(tmp_path / "ours.db")
    with Program("prefect", "server", "database", "upgrade", "--yes", PREFECT_HOME=tmp_path) as upgrade:
        upgrade.finish()
    assert statements(tmp_path / "ours.db") == statements(tmp_path / "prefect.db")


def test_automations_are_left_out_only_if_there_is_none(prefect_database):
    assert not has_automations()
    with closing(sqlite3.connect(prefect_database)) as opened, opened:
        opened.execute(
            "INSERT INTO automation (name, description, trigger, actions) VALUES ('a', '', '{}', '[]')"
        )
    assert has_automations()


def test_a_kernel_is_compiled_by_one_of_several_processes_and_then_loads_ahead(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "kernels"))
    Path("kernel.py").write_text(KERNEL)
    program = """
import os
from kernel import double, jit
jit.load_compiled_kernels()
print(jit.has_empty_cache(), len(double.signatures), flush=True)
child = os.fork()
os.write(1, b"%d %d\\n" % (double(2), len(double.stats.cache_misses)))
child and os.wait()
"""
    first, second = (subprocess.check_output([sys.executable, "-c", program], text=True) for _ in range(2))
    assert sorted(first.splitlines()) == ["4 0", "4 1", "True 0"]
    assert second.splitlines() == ["False 1", "4 0", "4 0"]


def test_a_kernel_runs_where_numba_is_turned_off(monkeypatch):
    monkeypatch.setattr("numba.config.DISABLE_JIT", True)
    assert jit.compiled(lambda number: 2 * number)(2) == 4


def test_a_kernel_is_compiled_where_files_have_no_locks(monkeypatch):
    def refuse(*_):
        raise NotImplementedError  # This is what filelock 3.16 does there.

    monkeypatch.setattr(jit, "FileLock", refuse)
    Path("kernel.py").write_text(KERNEL)
    assert runpy.run_path("kernel.py", run_name=__name__)["double"](2) == 4


def test_a_dask_that_lacks_its_set_of_unstolen_tasks_fails_no_run():
    program = """
import distributed.stealing
del distributed.stealing.fast_tasks
from chunkwise.pipeline.cluster.on_scheduler import forbid_stealing
forbid_stealing("shard-")
"""
    assert subprocess.call([sys.executable, "-c", program]) == 0


def test_a_kill_while_an_edited_kernel_is_stored_does_not_bring_back_the_old_code(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)

    def answer():
        monkeypatch.delitem(sys.modules, "kernel", raising=False)
        return importlib.import_module("kernel").double(2)

    def die(*_):
        raise KeyboardInterrupt

    Path("kernel.py").write_text(KERNEL)
    assert answer() == 4
    Path("kernel.py").write_text(KERNEL.replace("2 *", "20 *"))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(IndexDataCacheFile, "_save_data", die)
        answer()
    assert answer() == 40


@pytest.mark.soak
def test_the_very_first_run_and_then_a_prediction_without_mlflow(source, tmp_path):
    with start_training(source, "--workers", 2, NUMBA_CACHE_DIR=tmp_path / "kernels") as command:
        assert command.result()["outcome"] == "promoted"
        command.assert_nothing_is_left()
    predict = [
        sys.executable,
        "-X",
        "importtime",
        BIN / "chunkwise",
        "predict",
        "tickets",
        "--text",
        "my parcel",
    ]
    done = subprocess.run(predict, capture_output=True, text=True, check=True)
    assert done.stdout.startswith("delivery")
    assert not re.search(r"\| +mlflow$", done.stderr, re.MULTILINE)
