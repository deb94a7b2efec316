"""All that a process on Linux takes from its surroundings at its start and during its imports.

A fork of the standby cannot take these in again. So it may run a command only if they are the same for both.
"""

import os
import re
import resource
import site
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from chunkwise.pipeline.core.environment import PACKAGES

# Python, C code or a library that searches the whole environment reads these. The standby notes the others.
_READ_EARLY = re.compile(
    r"(PYTHON|LD_|LC_|LANG|MALLOC_|GLIBC_|OMP_|OPENBLAS_|MKL_|NPY_|ARROW_|SSL_|OPENSSL_|SQLITE_).*"
    r"|(PREFECT|MLFLOW|DASK|NUMBA|FSSPEC|OTEL)_.*|.*_PROXY|HOME|TMPDIR|TZ|TZDIR",
    re.IGNORECASE,
)
_RIGHTS = ("Uid", "Gid", "Groups", "Cap", "NoNewPrivs", "Seccomp", "Cpus_allowed:", "Mems_allowed:")
_LIMITS = ("AS", "CORE", "CPU", "DATA", "FSIZE", "NOFILE", "NPROC", "STACK")


def surroundings() -> dict[str, str]:
    """The keys are for the log, which says what differed."""
    found = {
        "Python": (Path(sys.executable).parent, sys.version, sys.path[not sys.flags.safe_path :]),
        "Python's options": (sys.flags.optimize, sys.flags.utf8_mode, sys.warnoptions, sys._xoptions),
        "chunkwise's code": [*map(_stamp, _code_files())],
        "the installed libraries": sorted(_libraries()),
        "the libraries' settings files": [*_settings()],
        "the rights": [line for line in _lines("/proc/self/status") if line.startswith(_RIGHTS)],
        "the security label": _lines("/proc/self/attr/current"),
        "the namespaces": [each.stat().st_ino for each in sorted(Path("/proc/self/ns").iterdir())],
        "the root folder": Path("/").stat()[1:3],
        "the limits": [resource.getrlimit(getattr(resource, f"RLIMIT_{name}")) for name in _LIMITS],
        "the container's limits": [*_container_limits()],
        "the priority": os.nice(0),
    }
    return {name: repr(value) for name, value in found.items()}


def differing_variables(
    ours: Mapping[str, str], theirs: Mapping[str, str], read: Collection[str]
) -> list[str]:
    """`read` names the variables that our imports looked up."""
    differing = (name for name in {*ours, *theirs} if ours.get(name) != theirs.get(name))
    return sorted(name for name in differing if name in read or _READ_EARLY.fullmatch(name))


def _libraries() -> Iterator[str]:
    """The name of each one's record holds its version."""
    for folder in (*site.getsitepackages(), site.getusersitepackages()):
        yield from map(str, Path(folder).glob("*-info"))


def _code_files() -> Iterator[str]:
    for package in PACKAGES:
        for folder, _, names in sorted(os.walk(Path(__file__).parents[1] / package)):
            yield from (f"{folder}/{name}" for name in sorted(names) if name.endswith((".py", ".jinja")))


def _settings() -> Iterator[object]:
    prefect = os.environ.get("PREFECT_HOME", "~/.prefect")
    for place in (
        *(f"{prefect}/{name}" for name in ("profiles.toml", "prefect.toml", "logging.yml")),
        *("prefect.toml", ".numba_config.yaml", "/etc/localtime"),
        *("/etc/dask", f"{sys.prefix}/etc/dask", "~/.config/dask", "~/.config/fsspec"),
        *(os.environ.get(name) for name in ("PREFECT_PROFILES_PATH", "DASK_CONFIG", "FSSPEC_CONFIG_DIR")),
    ):
        with suppress(OSError, RuntimeError):
            if place:
                path = Path(place).expanduser().absolute()
                yield from filter(None, map(_stamp, sorted(path.iterdir()) if path.is_dir() else [path]))
    # Many folders have these two, and they matter only if they speak to Prefect.
    for name, sign in ((".env", "prefect_"), ("pyproject.toml", "tool.prefect")):
        if Path(name).is_file() and any(sign in line.lower() for line in _lines(name)):
            yield _stamp(Path(name).absolute())


def _container_limits() -> Iterator[object]:
    """Each terminal of a desktop has a control group of its own, so only the groups with limits count."""
    for _, controllers, group in (line.split(":", 2) for line in _lines("/proc/self/cgroup")):
        if {"memory", "cpu"} & set(controllers.split(",")):  # This is the first version of control groups.
            yield group
        for folder in [] if controllers else [Path(group), *Path(group).parents]:
            for name in ("memory.max", "memory.high", "cpu.max"):
                limits = _lines(f"/sys/fs/cgroup{folder}/{name}")
                yield from ((folder, name, limit) for limit in limits if not limit.startswith("max"))


def _stamp(path: str | Path) -> tuple[str, int, int] | None:
    with suppress(OSError):
        status = os.stat(path)  # noqa: PTH116 (pathlib would double the time)
        return str(path), status.st_size, status.st_mtime_ns
    return None


def _lines(path: str) -> list[str]:
    with suppress(OSError):
        return Path(path).read_text(errors="replace").splitlines()
    return []
