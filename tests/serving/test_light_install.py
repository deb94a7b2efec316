"""An exported folder in an environment that has only what its requirements.txt asks for."""

import json
import subprocess
import sys
import venv
from importlib import metadata
from pathlib import Path

import httpx
import pandas as pd
from packaging.requirements import Requirement
from support.data import tickets, write_csv
from support.processes import FAST, Program, free_port
from support.runs import train
from support.tables import customers, saved

from chunkwise.pipeline import load_model

NOWHERE = {"cwd": "exported", "CHUNKWISE_HOME": "/dev/null/home", "PYTHONPATH": ""}


def with_dependencies(names):
    found, waiting = {}, list(names)
    while waiting:
        library = metadata.distribution(waiting.pop())
        if found.setdefault(library.name.lower(), library) is library:
            needs = map(Requirement, library.requires or [])
            waiting += [each.name for each in needs if not each.marker or each.marker.evaluate({"extra": ""})]
    return found


def link_into(packages, libraries):
    """Tests reach no index, so the libraries are lent from this environment."""
    for library in libraries:
        for top in {file.parts[0] for file in library.files} - {"..", "__pycache__"}:
            if not (packages / top).exists():
                (packages / top).symlink_to(library.locate_file(top))


def installed(tmp_path):
    """Install the folder `exported` as its Dockerfile says. Return the libraries, and that file's lines."""
    pins = [line for line in Path("exported/requirements.txt").read_text().splitlines() if "==" in line]
    libraries = with_dependencies(Requirement(line).name for line in pins[1:])
    assert not {"prefect", "dask", "mlflow-skinny", "numba", "pandas", "pyarrow", "torch"} & set(libraries)
    venv.create("env")
    link_into(next(tmp_path.glob("env/lib/*/site-packages")), libraries.values())
    lines = dict(line.split(" ", 1) for line in Path("exported/Dockerfile").read_text().splitlines())
    pip = [sys.executable, "-m", "pip", "--isolated", "--python", tmp_path / "env/bin/python"]
    subprocess.run(
        [*pip, *lines["RUN"].split()[1:], "--no-index", "--no-compile"], cwd="exported", check=True
    )
    return libraries, lines


def test_a_tables_ensemble_needs_no_library_of_its_training(registry, run, tmp_path):
    train(saved(customers(200)), label_column="Churn")
    run("models", "export", "tickets", "exported")
    assert not {"lightgbm", "scipy"} & set(installed(tmp_path)[0])
    new = customers(30, seed=1)
    rows = saved(new.assign(Joined=pd.to_datetime(new["Joined"]).dt.strftime("%d %b %Y")), "new.csv")
    with Program(tmp_path / "env/bin/chunkwise", "predict", ".", rows, "--json", **NOWHERE) as command:
        found = [json.loads(line)["probability"] for line in command.finish().stdout.splitlines()]
    assert found == load_model("tickets").predict_proba(new).max(axis=1).tolist()


def test_the_dockerfiles_lines_predict_and_serve(registry, encoder, run, tmp_path):
    train(
        write_csv(Path("tickets.csv"), tickets(120)), encoder=encoder.name, vectors="auto", effort="balanced"
    )
    run("models", "export", "tickets", "exported")
    libraries, lines = installed(tmp_path)
    assert "onnxruntime" in libraries

    rows, expected = write_csv(tmp_path / "new.csv", tickets(20, seed=1)), load_model("tickets")
    texts, program, port = (
        [text for text, _ in tickets(20, seed=1)],
        tmp_path / "env/bin/chunkwise",
        free_port(),
    )
    with Program(program, "predict", ".", rows, "--json", **NOWHERE) as command:
        found = [json.loads(line)["probability"] for line in command.finish().stdout.splitlines()]
    assert found == expected.predict_proba(texts).max(axis=1).tolist()
    arguments = [
        {"0.0.0.0": "127.0.0.1", "8000": port}.get(each, each) for each in json.loads(lines["CMD"])[1:]
    ]
    with Program(program, *arguments, **NOWHERE) as server:
        server.wait_for_log("Serving tickets/1")
        answer = httpx.post(f"http://127.0.0.1:{port}/predict", json={"texts": texts}, timeout=60)
        assert [each["probability"] for each in answer.json()["predictions"]] == found
    with Program(program, "train", rows, *FAST, cwd="exported") as command:
        assert "light install" in command.finish(1).stderr
