"""What keeps a small change small: keys that follow their records, and tables whose lines are enough."""

import copy
import dataclasses
import re
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest
from support.data import tickets, write_csv
from support.runs import new_run, train

from chunkwise.pipeline import InputError, load_model, models, predict, steps
from chunkwise.pipeline.core.jit import compiled
from chunkwise.pipeline.data import formats
from chunkwise.pipeline.data.formats.reading import READERS
from chunkwise.pipeline.kinds.kind import KINDS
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
    assert all(
        callable(resolve_name(f"chunkwise.pipeline.data.formats.{place}")) for place in READERS.values()
    )
    settings = {each.name for each in ModelSettings.declared()}
    from_the_plan = {
        "encoders",
        "encoder_weight",
        "shapes",
    }
    for entry in MODELS.values():
        assert hasattr(resolve_name(f"chunkwise.pipeline.{entry.predictor}"), "logits")
        for kind, place in entry.models.items():
            model = resolve_name(f"chunkwise.pipeline.{place}")
            assert kind in KINDS
            assert issubclass(model, Model)
            assert {field.name for field in dataclasses.fields(model)} <= settings | from_the_plan


@pytest.fixture
def add_example(pytestconfig, tmp_path, monkeypatch):
    """Save an example from the development guide as if it lay in that package."""
    guide = (pytestconfig.rootpath / "docs/development.md").read_text()

    def add(package, module):
        code = re.search(rf"/{module}\.py`.*?```python\n(.*?)```", guide, re.DOTALL)[1]
        (tmp_path / f"{module}.py").write_text(code)
        monkeypatch.setattr(package, "__path__", [*package.__path__, str(tmp_path)])
        return re.search(rf'"\.?{module}": .*,', guide)[0]

    return add


def test_the_guides_format_and_model_each_take_one_file_and_one_line(add_example, registry, monkeypatch):
    for table, line in ((READERS, add_example(formats, "arrows")), (MODELS, add_example(models, "centroid"))):
        monkeypatch.setitem(table, *eval(f"{{{line}}}", vars(predict)).popitem())
    Path("rows.arrows").write_text("".join(f"{label} -> {text}\n" for text, label in tickets(300)))
    result = train("rows.arrows", model="centroid")
    assert result["outcome"] == "promoted"
    assert load_model("tickets").predict(["my parcel is lost", "reset my password"]) == ["delivery", "login"]
    table = [(number % 2 * 50 + number / 100, number % 2) for number in range(200)]
    source = write_csv(Path("table.csv"), table, ("age", "label"))
    assert train(source, name="table", model="centroid", numeric_columns="age")["outcome"] == "promoted"
    assert train("rows.arrows", model="centroid", refit=True, target_precision=0.9, seed=1)["comparison"][
        "gain"
    ]
    for setting in ({"epochs": 3}, {"hash_bits": 8}):
        with pytest.raises(InputError, match="does not apply to the model centroid on texts"):
            train("rows.arrows", model="centroid", **setting)


def test_help_imports_no_slow_library():
    program = (
        "import atexit, sys; from chunkwise.cli.main import main;"
        "atexit.register(lambda: print(*sys.modules)); main(['train', '--help'])"
    )
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()[-1].split()
    assert "chunkwise.cli.main" in modules
    assert not {"numpy", "prefect", "mlflow"} & set(modules)


def test_kernels_check_their_bounds_in_the_tests():
    @compiled
    def beyond_the_end(array):
        return array[len(array)]

    with pytest.raises(IndexError):
        beyond_the_end(np.zeros(3))
