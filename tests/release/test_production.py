"""What a release left behind in production: its richer models, a registry's history, a log and pickles."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from support import release
from support.release import assert_holds
from support.runs import train

from chunkwise.cli.main import main


@pytest.fixture(
    params=sorted(Path(__file__).parent.glob("*/production.json")), ids=lambda path: path.parent.name
)
def fixtures(request):
    release.write_sources()
    return request.param.parent


@pytest.fixture
def pinned(fixtures):
    return json.loads((fixtures / "production.json").read_text())


@pytest.fixture
def history(fixtures, home):
    """`members` has a champion, a version that was rolled back and one that was held."""
    release.restore_registry(fixtures / "history.tar.xz", home)


@pytest.mark.parametrize("name", release.LATER_RUNS)
def test_a_model_gives_the_same_answers_from_its_folder_and_the_registry(
    fixtures, pinned, history, run, name
):
    for model in (fixtures / name, f"{name}/1"):
        lines = run("predict", model, release.LATER_RUNS[name][1], "--json").splitlines()[:12]
        assert_holds(list(map(json.loads, lines)), pinned["answers"][name], tolerance=1e-3)


def test_the_history_is_whole(pinned, history, run):
    assert_holds(json.loads(run("models", "list", "--json")), pinned["versions"])
    assert_holds(json.loads(run("models", "show", "members", "--json"))["history"], pinned["history"])


def test_its_rollback_and_its_hold_outlast_the_upgrade(history, run):
    rolled_back, held = (train(source, name="members", **own) for source, own in release.MEMBER_NIGHTS)
    assert (rolled_back["outcome"], rolled_back["version"], held["outcome"]) == ("unchanged", 2, "held")
    result = train("members-1200.csv", name="members", tolerance=1, **release.MEMBER_FIELDS)
    assert (result["checks"], result["comparison"]["version"]) == (["rolled_back"], 1)
    assert "is the champion" in run("models", "accept", "members")


def test_its_hold_waits_and_can_be_dismissed(history, run):
    assert "Version 3 was held" in run("status", "members")
    assert json.loads(run("models", "dismiss", "members", "--json"))["standing"] == "dismissed"
    source, settings = release.MEMBER_NIGHTS[1]
    assert train(source, name="members", **settings)["outcome"] == "kept"


def test_its_baseline_and_its_log_give_the_same_drift(fixtures, pinned, history, capsys):
    for model in (fixtures / "members", "members"):
        assert main(["drift", str(model), str(fixtures / "traffic"), "--json"]) == 3
        assert_holds(json.loads(capsys.readouterr().out), pinned["drift"], tolerance=1e-6)


def test_the_log_has_no_labels(fixtures, run):
    fields = release.flags_of(release.MEMBER_FIELDS)
    assert "no column of labels" in run("check", fixtures / "traffic", *fields, status=2)


def test_a_pickled_estimator_gives_the_same_answers(fixtures, pinned):
    new = release.estimator_inputs(1)
    for name, estimator in pickle.loads((fixtures / "estimators.pickle").read_bytes()).items():
        found = estimator.predict_proba(new[name][0][:5])
        np.testing.assert_allclose(found, pinned["estimators"][name], atol=1e-5)


def test_a_pickled_estimator_for_several_labels_gives_the_same_answers():
    """The file holds the estimator, some rows, and what the release answered."""
    content = (Path(__file__).parent / "027ac55/several-labels.pickle").read_bytes()
    estimator, rows, answers, probabilities = pickle.loads(content)
    np.testing.assert_array_equal(estimator.predict(rows), answers)
    np.testing.assert_allclose(estimator.predict_proba(rows), probabilities)
