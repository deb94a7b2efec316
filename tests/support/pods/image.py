"""The container file, followed by hand. A folder that is mounted at /srv stands for the image."""

import json
import os
import shlex
import shutil
import sys
from pathlib import Path
from string import Template
from typing import NamedTuple

from support.pods.example import ROOT, instructions
from support.pods.machines import Machine

PLACE = "/srv"
# This machine's Python stands for the base image's.
_BASE = {"PATH": f"{PLACE}/base:/usr/local/bin:/usr/bin:/bin", "LANG": "C.UTF-8"}
_OF_THE_TESTS = ("PYTHON", "NUMBA_", "CHUNKWISE_HOME", "PREFECT_", "VIRTUAL_ENV", "XDG_")


class Image(NamedTuple):
    folder: Path
    variables: dict
    user: str
    working_folder: str
    entrypoint: list


def build_context():
    """Return the files that .dockerignore lets through. It lists them after a `*`."""
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    listed = [ROOT / line[1:] for line in lines if line.startswith("!")]
    paths = [path for each in listed for path in (each.rglob("*") if each.is_dir() else [each])]
    return [path.relative_to(ROOT) for path in paths if not path.is_dir() and "__pycache__" not in path.parts]


def build(scratch):
    """It installs the libraries, so it needs a package index."""
    folder = scratch / "image"
    (folder / "base").mkdir(parents=True)
    (folder / "base/python").symlink_to(Path(sys.executable).resolve())
    # The build keeps the variables that lead to this machine's package index.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(_OF_THE_TESTS)}
    variables, arguments, said = dict(_BASE), {}, {"WORKDIR": "/"}
    with Machine("builder", scratch, [(folder, PLACE)], has_own_network=False) as builder:
        for verb, rest in instructions():
            said[verb] = rest
            if verb in ("ARG", "ENV"):
                pairs = shlex.split(Template(rest).substitute(variables))
                (variables if verb == "ENV" else arguments).update(each.split("=", 1) for each in pairs)
            elif verb == "COPY":
                *sources, target = rest.split()
                for path in build_context():
                    if "." in sources or str(path) in sources:
                        copy = folder / Path(said["WORKDIR"], target, path).relative_to(PLACE)
                        copy.parent.mkdir(parents=True, exist_ok=True)
                        shutil.copy(ROOT / path, copy)
            elif verb == "RUN":
                all_variables = inherited | arguments | variables
                step = builder.start(["sh", "-c", rest], all_variables, folder=said["WORKDIR"])
                assert step.process.wait() == 0, f"{rest}\n{step.stderr}"
    return Image(folder, variables, said["USER"], said["WORKDIR"], json.loads(said["ENTRYPOINT"]))
