"""The built package, away from the checkout."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from numba.core.caching import _CacheLocator
from support.processes import Program


def lend_compiled_kernels(checkout, installed, lent):
    """Saves a minute. Numba trusts a kernel whose source file has the size and the time that it noted."""
    cache = Path(os.environ["NUMBA_CACHE_DIR"])
    for source in checkout.glob("pipeline/**/*.py"):
        copy = installed / source.relative_to(checkout)
        ours, theirs = (_CacheLocator.get_suitable_cache_subpath(str(each)) for each in (source, copy))
        shutil.copystat(source, copy)
        if (cache / ours).is_dir() and not (lent / theirs).exists():
            shutil.copytree(cache / ours, lent / theirs)


def test_the_wheel_trains_the_demo_in_a_new_home_beside_a_users_tasks_py(pytestconfig, tmp_path, monkeypatch):
    for part in ("cli", "flows", "tasks", "pipeline"):
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(
            pytestconfig.rootpath / part, tmp_path / "source" / part, symlinks=True, ignore=ignored
        )
    for name in ("pyproject.toml", "README.md", "prefect.yaml"):
        shutil.copy(pytestconfig.rootpath / name, tmp_path / "source")
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", "source"],
        check=True,
        capture_output=True,
    )
    [wheel] = tmp_path.glob("source/dist/*.whl")

    # The new environment borrows our libraries. A path file does not bring along our editable install.
    venv.create("env")
    python = tmp_path / "env/bin/python"
    subprocess.run(
        [sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index", wheel],
        check=True,
    )
    [packages] = tmp_path.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    shutil.rmtree("source")
    lend_compiled_kernels(pytestconfig.rootpath, packages / "chunkwise", tmp_path / "kernels")
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "kernels"))
    assert {path.name for path in packages.iterdir() if path.is_dir() and "-" not in path.name} == {
        "chunkwise"
    }
    assert "nightly" in (packages / "chunkwise/flows/prefect.yaml").read_text()

    for name in ("tasks.py", "flows.py", "pipeline.py", "cli.py"):
        Path(name).write_text("raise SystemExit('the wrong module')")
    with Program(
        tmp_path / "env/bin/chunkwise", "train", "demo", "--effort", "fast", "--vectors", "corpus", "--json"
    ) as command:
        result = command.result()
        command.assert_nothing_is_left()
    assert result["outcome"] == "promoted"
    assert result["test"]["accuracy"] > 0.75
    predict = ("predict", "demo", "--text", "close the event loop", "--json")
    with Program(tmp_path / "env/bin/chunkwise", *predict, PYTHONPROFILEIMPORTTIME=1) as command:
        assert command.result()["label"] == "asyncio"
        imported = set(re.findall(r"\| +(\w+)$", command.stderr, re.MULTILINE))
    assert "numpy" in imported and not imported & {"mlflow", "numba", "prefect"}
