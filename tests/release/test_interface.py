"""The public surface: commands, flags, settings, JSON keys, Python names and the environment."""

import importlib
import json
import pkgutil
import re

import pytest
import yaml
from support import release
from support.release import assert_holds
from support.runs import score

from chunkwise.cli.main import main


@pytest.fixture
def manual(pytestconfig):
    """The text of each section of the page."""
    page = (pytestconfig.rootpath / "docs/interface.md").read_text()
    return dict(section.split("\n", 1) for section in page.split("\n## ")[1:])


def flags_of(command, capsys):
    def shown_by(flag):
        with pytest.raises(SystemExit, match="0"):
            main([*command.split(), flag])
        return set(release.flags_in(capsys.readouterr().out))

    flags = shown_by("--help")
    return shown_by("--help-all") if "--help-all" in flags else flags


def flow_parameters():
    flows = [pkgutil.resolve_name(f"chunkwise.flows.{name}:{name}") for name in ("train", "score", "drift")]
    return {flow.name: flow.parameters.model_dump_for_openapi()["properties"] for flow in flows}


def test_every_command_keeps_its_flags(pinned, capsys):
    for command, released in pinned["flags"].items():
        assert not set(released) - flags_of(command, capsys), command


def test_the_flows_keep_their_parameters(pinned):
    parameters = flow_parameters()
    # This one still takes what a schedule has stored. Its default now depends on the registry.
    examples = parameters["chunkwise-train"]["report_examples"]
    assert (examples["anyOf"], examples["default"]) == ([{"type": "boolean"}, {"type": "null"}], None)
    examples |= {"type": "boolean", "default": True}
    assert_holds(parameters, pinned["parameters"])


def test_stored_schedules_find_their_entry_points(pytestconfig):
    shipped = yaml.safe_load((pytestconfig.rootpath / "prefect.yaml").read_text())["deployments"]
    found = {each["entrypoint"]: pkgutil.resolve_name(each["entrypoint"]).name for each in shipped}
    assert found == {
        "chunkwise.flows.train.train": "chunkwise-train",
        "chunkwise.flows.score.score": "chunkwise-score",
        "chunkwise.flows.drift.drift": "chunkwise-drift",
    }


def test_the_commands_print_the_same_json(old_registry, pinned, capsys):
    """The result of `train` is held by the tests of the runs."""
    for command, expected in pinned["commands"].items():
        assert main([*command.split(), "--json"]) == 0
        assert_holds(list(map(json.loads, capsys.readouterr().out.splitlines())), expected, path=command)
    assert_holds(score("tickets", "new.csv", "scored.csv"), pinned["score"])


def test_every_json_key_of_the_manual_is_pinned(pinned, manual):
    results = json.dumps([pinned[part] for part in ("runs", "nights", "commands", "score")])
    rows = [line.split("|")[2] for line in manual["JSON"].splitlines() if line.startswith("| `")]
    documented = set(re.findall(r"`(\w+)`", "".join(rows)))
    assert len(documented) > 60
    assert not documented - set(re.findall(r'"(\w+)"', results)) - {"labels"}


def test_the_python_names(fixtures):
    pipeline = importlib.import_module("chunkwise.pipeline")
    assert issubclass(pipeline.InputError, ValueError)
    assert all(
        issubclass(each, pipeline.ChunkwiseError) for each in (pipeline.InputError, pipeline.HeldError)
    )
    assert pipeline.HeldError({"reason": "why"}).result == {"reason": "why"}
    assert pipeline.ChunkwiseClassifier().get_params() == {
        **dict.fromkeys(("estimator", "chunks", "epochs", "average_every", "learning_rate")),
        **{"max_delay": 0, "batch_size": 1, "optimizer": "adagrad", "l1": 0, "l2": 0, "random_state": 0},
    }
    model = pipeline.load_model(fixtures / "text", trust_code=False)
    assert (model.name, model.version, 0 < model.threshold < 1) == ("text", 1, True)
    assert model.predict(["parcel lost", None])[0] == "delivery"
    assert model.labels[model.predict_proba(["parcel lost"]).argmax()] == "delivery"


def test_every_variable_of_the_manual_is_read(manual, pytestconfig):
    code = "".join(
        path.read_text()
        for folder in ("cli", "flows", "pipeline")
        for path in (pytestconfig.rootpath / folder).rglob("*.py")
    )
    variables = set(re.findall(r"`([A-Z]+_[A-Z_]+)", manual["Environment"]))
    ours = ("HOME", "OFFLINE", "SOURCE_AUTHORIZATION", "MIRROR_GB", "TRUST_CODE", "DEBUG")
    assert variables >= {"PREFECT_API_URL", "MLFLOW_TRACKING_URI", *(f"CHUNKWISE_{name}" for name in ours)}
    assert [name for name in variables if f'"{name}"' not in code] == []
