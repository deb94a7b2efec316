"""`make install` on a tiny project, with the real uv and a folder of wheels in place of an index."""

import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

UV = Path(sys.executable).with_name("uv")
# It builds with no library, since no index can be reached.
PROJECT = """
project = {name = "tiny", version = "1", dependencies = ["library>=1"]}
build-system = {requires = [], build-backend = "backend", backend-path = ["."]}
"""
BACKEND = """
import os, shutil
def build_editable(folder, *settings, **more):
    return os.path.basename(shutil.copy("tiny-1-py3-none-any.whl", folder))
"""


def write_wheel(folder, name, version, tag="py3-none-any", needs=""):
    info = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(f"{folder}/{name}-{version}-{tag}.whl", "w") as wheel:
        wheel.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}"
        )
        wheel.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n")
        wheel.writestr(f"{info}/RECORD", "")


@pytest.mark.skipif(not UV.exists(), reason="this environment was not made by make")
@pytest.mark.parametrize(
    ("with_wheels", "installed", "said"),
    [([1, 2, 3], ["2"], ""), ([1], ["1"], "pyproject.toml's ranges"), ([], [], "use an older Python")],
)
def test_it_takes_the_tested_versions_or_else_says_why_not(
    pytestconfig, monkeypatch, with_wheels, installed, said
):
    shutil.copy(pytestconfig.rootpath / "Makefile", ".")
    for name, text in {
        "pyproject.toml": PROJECT,
        "backend.py": BACKEND,
        "constraints.txt": "library==2",
    }.items():
        Path(name).write_text(text)
    write_wheel(".", "tiny", 1, needs="Requires-Dist: library>=1\n")
    Path("wheels").mkdir()
    for version in (1, 2, 3):
        write_wheel(
            "wheels", "library", version, "py3-none-any" if version in with_wheels else "py3-none-win32"
        )
    Path("uv.toml").write_text('no-index = true\nno-cache = true\nfind-links = ["wheels"]\n')
    venv.create(".venv", symlinks=True)
    Path(".venv/bin/uv").symlink_to(UV)
    monkeypatch.delenv("MAKEFLAGS", raising=False)
    made = subprocess.run(["make", "install", "PACKAGES=wheels"], capture_output=True, text=True)
    found = [each.stem.removeprefix("library-") for each in Path(".venv").rglob("library-*.dist-info")]
    assert (found, made.returncode == 0) == (installed, bool(installed)), made.stderr
    assert said in made.stdout + made.stderr
