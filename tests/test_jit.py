"""Kernels, and their cache on disk."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from chunkwise.pipeline.core import jit

KERNEL = """
from chunkwise.pipeline.core import jit

@jit.compiled
def double(number):
    return 2 * number
"""
TWO_AT_ONCE = """
import os
from kernel import double
child = os.fork()
os.write(1, b"%d %d\\n" % (double(2), len(double.stats.cache_misses)))
child and os.wait()
"""


def test_of_two_processes_one_compiles_and_the_other_loads(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "kernels"))
    Path("kernel.py").write_text(KERNEL)
    answers_and_misses = subprocess.check_output([sys.executable, "-c", TWO_AT_ONCE], text=True)
    assert sorted(answers_and_misses.splitlines()) == ["4 0", "4 1"]


def test_a_kernel_runs_where_numba_is_turned_off(monkeypatch):
    monkeypatch.setattr("numba.config.DISABLE_JIT", True)
    assert jit.compiled(lambda number: 2 * number)(2) == 4


@pytest.mark.parametrize("error", [NotImplementedError, TimeoutError], ids=["no locks", "frozen holder"])
def test_a_kernel_is_compiled_where_no_turn_can_be_had(monkeypatch, error):
    def refuse(*arguments, **options):
        raise error

    monkeypatch.setattr(jit.FileLock, "acquire", refuse)
    Path("kernel.py").write_text(KERNEL)
    assert runpy.run_path("kernel.py", run_name=__name__)["double"](2) == 4
