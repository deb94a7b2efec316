"""An earlier release of chunkwise, to compare with in the same run."""

import subprocess
import sysconfig
import venv
from pathlib import Path


def install_release(release: str, folder: Path) -> Path:
    """Install it from git into a new environment, which uses this environment's libraries."""
    checkout, environment = folder / "checkout", folder / "environment"
    checkout.mkdir()
    archive = subprocess.check_output(["git", "archive", release], cwd=Path(__file__).parents[1])
    subprocess.run(["tar", "-x", "-C", checkout], input=archive, check=True)
    venv.create(environment, symlinks=True)
    [packages] = environment.glob("lib/python*/site-packages")
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    flags = ("--quiet", "--no-deps", "--no-build-isolation", "--no-index", "--ignore-installed")
    subprocess.run([environment / "bin/python", "-m", "pip", "install", *flags, checkout], check=True)
    return environment
