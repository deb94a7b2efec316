"""The default numbers of workers and threads follow the limits of a container."""

import builtins
import os
import sys

import pytest

from chunkwise.pipeline.cluster.connection import default_workers
from chunkwise.pipeline.core.environment import usable_cores

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has cgroups")

GIB = 1 << 30
V1_QUOTA = {
    f"{folder}/cpu.cfs_{name}_us": value
    for folder in ("cpu", "cpu,cpuacct")  # The first is a link to the second.
    for name, value in (("quota", 50_000), ("period", 100_000))
}


@pytest.fixture
def limit(tmp_path, monkeypatch):
    """Show the libraries these files in place of the machine's cgroups."""

    def moved(function):
        def call(path, *arguments, **options):
            is_cgroup = str(path).startswith(("/sys/fs/cgroup", "/proc/self/cgroup"))
            return function(f"{tmp_path}{path}" if is_cgroup else path, *arguments, **options)

        return call

    def limit(files):
        for name, content in {"../../../proc/self/cgroup": "0::/", **files}.items():
            path = (tmp_path / "sys/fs/cgroup" / name).resolve()
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{content}\n")

    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("a limit shows only with two cores or more")
    monkeypatch.setattr(builtins, "open", moved(open))
    monkeypatch.setattr(os.path, "exists", moved(os.path.exists))
    return limit


@pytest.mark.parametrize("files", [V1_QUOTA, {"cpu.max": "50000 100000"}], ids=["v1", "v2"])
def test_a_quota_limits_workers_and_threads(limit, files):
    assert min(default_workers(), usable_cores()) > 1
    limit(files)
    assert (default_workers(), usable_cores()) == (1, 1)


@pytest.mark.parametrize("file", ["memory/memory.limit_in_bytes", "memory.max"], ids=["v1", "v2"])
def test_little_memory_gives_fewer_workers(limit, file):
    for memory, workers in ((3 * GIB, 2), (2 * GIB, 1), (GIB // 2, 1)):
        limit({file: memory})
        assert default_workers() == workers


def test_affinity_limits_workers_and_threads():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        assert (default_workers(), usable_cores()) == (1, 1)
    finally:
        os.sched_setaffinity(0, cores)
