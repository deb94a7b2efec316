import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.data import tickets, vectors_text
from support.runs import train

import chunkwise.pipeline
from chunkwise.cli.main import main
from chunkwise.pipeline import InputError, load_model
from chunkwise.pipeline.registry.connection import tracking_uri

TEXTS = [text for text, _ in tickets(50, seed=9)]


@pytest.fixture
def model(registry, source):
    Path("vectors.txt").write_text(vectors_text())
    train(source, vectors="vectors.txt")
    Path("vectors.txt").unlink()
    return load_model("tickets")


@pytest.fixture
def exported(model):
    assert main(["models", "export", "tickets", "exported"]) == 0
    return Path("exported")


def test_every_way_to_name_a_model(model, exported):
    for name in ("tickets@champion", "tickets/1", "exported", exported.absolute()):
        other = load_model(name)
        assert (other.name, other.version) == ("tickets", 1)
        np.testing.assert_array_equal(other.predict_proba(TEXTS), model.predict_proba(TEXTS))
    for name, message in (
        ("ticket", "no model named 'ticket'.*has: tickets"),
        ("tickets/7", "no version 7"),
        ("tickets@best", "no alias best"),
        ("./nowhere", "not a model folder"),
        ("x' or '1", "not a model"),
    ):
        with pytest.raises(InputError, match=message):
            load_model(name)


def test_an_exported_folder_needs_no_home_and_no_heavy_library(model, exported, home):
    shutil.rmtree(home)
    program = (
        "import sys, json; from chunkwise.pipeline import load_model;"
        f"print(json.dumps([load_model('exported').predict({TEXTS!r}), list(sys.modules)]))"
    )
    labels, modules = json.loads(subprocess.check_output([sys.executable, "-c", program]))
    assert labels == model.predict(TEXTS)
    assert not {"prefect", "dask", "distributed", "mlflow", "torch", "pandas", "pyarrow"} & set(modules)
    assert not {"numba", "fsspec", "platformdirs"} & set(modules)
    ours = [name.split(".")[2:3] for name in modules if name.startswith("chunkwise")]
    assert len(ours) <= 35
    assert not {"data", "cluster", "features", "models", "search", "gate", "monitor"} & set().union(*ours)
    assert {path.name for path in exported.iterdir() if path.suffix != ".whl"} == {
        "conda.yaml",
        "Dockerfile",
        "drift.json",
        "MLmodel",
        "model.json",
        "python_env.yaml",
        "requirements.txt",
        "weights.safetensors",
    }
    assert not home.exists()


def test_it_loads_where_nothing_can_be_written(model, exported, tmp_path):
    # Permissions do not bind root, so each place that a cache could go is blocked by a file instead.
    package = Path(
        shutil.copytree(
            chunkwise.pipeline.__path__[0],
            tmp_path / "site/chunkwise/pipeline",
            ignore=shutil.ignore_patterns("__pycache__"),
        )
    )
    for folder in [package, *(path for path in package.rglob("*") if path.is_dir())]:
        (folder / "__pycache__").touch()
    for path in (*exported.iterdir(), exported):
        path.chmod(0o555)
    nowhere = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "CHUNKWISE_HOME"), f"{os.devnull}/home")
    before = set(tmp_path.rglob("*"))
    program = (
        "import chunkwise.pipeline as p; assert '/site/' in p.__file__;"
        f"print(*p.load_model('exported').predict({TEXTS!r}))"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", program], env={"PYTHONPATH": "site", **nowhere}, text=True
    )
    assert (printed.split(), set(tmp_path.rglob("*"))) == (model.predict(TEXTS), before)


def test_mlflow_loads_it_as_a_pyfunc(model, monkeypatch):
    import mlflow.pyfunc

    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri())
    pyfunc = mlflow.pyfunc.load_model("models:/tickets@champion")
    for data in (
        TEXTS,
        np.array(TEXTS),
        pd.Series(TEXTS),
        {"text": TEXTS},
        pd.DataFrame({"id": 1, "text": TEXTS}),
    ):
        answer = pyfunc.predict(data)
        assert answer["label"].tolist() == model.predict(TEXTS)
        np.testing.assert_array_equal(answer["probability"], model.predict_proba(TEXTS).max(axis=1))


def test_threads_get_the_same_answers(model):
    batches = [[f"{text} {chr(0x400 + number)}" for text in TEXTS] for number in range(64)]
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(model.predict_proba, batches))
    np.testing.assert_array_equal(answers, [model.predict_proba(batch) for batch in batches])


def test_it_takes_a_dataframe_or_dictionaries(model):
    frame = pd.DataFrame({"id": range(len(TEXTS)), "Text": TEXTS})
    for rows in (
        frame,
        frame[["Text"]],
        frame.Text,
        frame.to_dict("records"),
        iter(frame.to_dict("records")),
    ):
        np.testing.assert_array_equal(model.predict_proba(rows), model.predict_proba(TEXTS))


def test_odd_inputs(model):
    probabilities = model.predict_proba(["", None, float("nan"), "\ud800", "word " * 100_000])
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert (model.predict([]), model.predict_proba([]).shape) == ([], (0, 4))
    for bad in ("one text", pd.DataFrame({"id": 1, "body": TEXTS}), {"text": "a"}, [{"body": "a"}], [7]):
        with pytest.raises(InputError):
            model.predict(bad)


def test_a_damaged_or_newer_folder_is_refused(exported):
    weights, description = exported / "weights.safetensors", exported / "model.json"
    whole = weights.read_bytes()
    for content in (whole[:-100], whole[:-1] + bytes([whole[-1] ^ 1])):
        weights.write_bytes(content)
        with pytest.raises(InputError, match="damaged"):
            load_model(exported)
    description.write_text(json.dumps(json.loads(description.read_text()) | {"format_version": 5}))
    with pytest.raises(InputError, match=r"format version 5.*upgrade"):
        load_model(exported)


def test_export_overwrites_nothing(exported, capsys):
    assert main(["models", "export", "tickets", "exported"]) == 2
    assert "exists already" in capsys.readouterr().err
