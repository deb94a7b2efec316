"""A service ends with the process that started it, at any moment."""

from pathlib import Path

from support.processes import Program, wait_for

SLOW_TO_START = """
import pathlib, subprocess, time
subprocess.Popen(["sleep", "600"])
pathlib.Path("importing").touch()
time.sleep(600)
"""
PARENT = """
import os, pathlib
from chunkwise.pipeline.cluster.services import Service
Service("The service", "slow", [], pathlib.Path("log"), os.environ).wait_until_ready()
"""


def test_a_killed_parent_leaves_neither_a_starting_service_nor_its_child(tmp_path):
    Path("slow.py").write_text(SLOW_TO_START)
    with Program("python", "-c", PARENT, PYTHONPATH=tmp_path) as parent:
        wait_for(Path("importing").exists, 60)
        assert len(parent.family()) == 3
        parent.process.kill()
        parent.assert_nothing_is_left()
