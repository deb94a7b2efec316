"""What keeps a small change small: keys that follow their records, and tables whose lines are enough."""

import copy
import dataclasses
import subprocess
import sys
from pkgutil import resolve_name

import numpy as np
import pytest
from support.runs import new_run

from chunkwise.pipeline import train as steps
from chunkwise.pipeline.formats.reading import READERS
from chunkwise.pipeline.inputs.kind import KINDS
from chunkwise.pipeline.jit import compiled
from chunkwise.pipeline.models.base import Model
from chunkwise.pipeline.models.settings import ModelSettings
from chunkwise.pipeline.predict import MODELS


def test_every_setting_that_training_receives_changes_its_key(source):
    run = new_run(source)
    recipe = steps.tokenize(run, steps.download(run)).recipe
    keys = [recipe.key]
    for part in ("model", "settings"):
        for field in dataclasses.fields(getattr(recipe, part)):
            changed = copy.copy(getattr(recipe, part))
            object.__setattr__(changed, field.name, "another value")
            keys.append(dataclasses.replace(recipe, **{part: changed}).key)
    assert len(set(keys)) == len(keys) > 20


def test_a_setting_that_training_never_sees_leaves_its_key(source, tmp_path):
    runs = [new_run(source), new_run(source, tolerance=0.1, retries=9, name="other", work_dir=tmp_path / "w")]
    assert len({steps.tokenize(run, steps.download(run)).recipe.key for run in runs}) == 1


def test_every_listed_reader_and_model_exists():
    assert all(callable(resolve_name(f"chunkwise.pipeline.formats.{place}")) for place in READERS.values())
    settings = {each.name for each in ModelSettings.declared()}
    for entry in MODELS.values():
        assert hasattr(resolve_name(f"chunkwise.pipeline.{entry.predictor}"), "logits")
        for kind, place in entry.models.items():
            model = resolve_name(f"chunkwise.pipeline.{place}")
            assert kind in KINDS
            assert issubclass(model, Model)
            assert {field.name for field in dataclasses.fields(model)} <= settings


@pytest.mark.parametrize(
    ("command", "unwanted"),
    [("train --help", "numpy prefect mlflow"), ("check tickets.csv", "numba pandas prefect mlflow")],
)
def test_a_quick_command_imports_no_slow_library(source, command, unwanted):
    program = (
        "import atexit, sys; from chunkwise.cli.main import main;"
        f"atexit.register(lambda: print(*sys.modules)); sys.exit(main({command.split()!r}))"
    )
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()[-1].split()
    assert "chunkwise.cli.main" in modules
    assert not set(unwanted.split()) & set(modules)


def test_kernels_check_their_bounds_in_the_tests():
    @compiled
    def beyond_the_end(array):
        return array[len(array)]

    with pytest.raises(IndexError):
        beyond_the_end(np.zeros(3))
