"""What a release stored still opens and gives the same answers, and the same runs give the same weights."""

import json
import shutil
from pathlib import Path

import pytest
from support import release
from support.release import assert_holds
from support.runs import job_for, train, weights_of

from chunkwise.cli.main import main
from chunkwise.pipeline import load_model
from chunkwise.pipeline.cluster.executor import InProcess
from chunkwise.pipeline.core.arrays import arrays_sha256
from chunkwise.pipeline.models.averaging.checkpoints import StoredCheckpoints
from chunkwise.pipeline.models.averaging.model import run_job
from chunkwise.pipeline.registry.connection import tracking_uri
from chunkwise.pipeline.store.outputs import Store


@pytest.mark.parametrize("name", release.EXPORTED)
def test_an_exported_folder_gives_the_same_answers(fixtures, pinned, capsys, name):
    assert main(["predict", str(fixtures / name), release.RUNS[name][1], "--json"]) == 0
    lines = map(json.loads, capsys.readouterr().out.splitlines()[:12])
    answers = [[line["label"], line["probability"], line.get("unsure")] for line in lines]
    assert_holds(answers, pinned["answers"][name], tolerance=1e-5)


@pytest.mark.parametrize("name", ["text", "lstm"])
def test_a_model_keeps_its_tokenizer_and_a_new_one_has_the_latest(fixtures, registry, name):
    texts = ["PAẞWORD", "password"]
    odd, usual = load_model(fixtures / name).predict_proba(texts)
    assert (odd != pytest.approx(usual)) == (fixtures.name == "be5241e")
    if name == "text":
        train("texts.csv", name="new")
        odd, usual = load_model("new").predict_proba(texts)
        assert odd == pytest.approx(usual)


@pytest.mark.parametrize("name", release.RUNS)
def test_a_run_gives_the_same_result_and_weights(registry, pinned, pinned_weights, name):
    source, _, settings = release.RUNS[name]
    result, expected = train(source, name=name, **settings), pinned["runs"][name]
    if pinned_weights:
        assert result["weights_sha256"] == pinned_weights[name]
    if result["weights_sha256"] == expected["weights_sha256"]:
        assert_holds(result, expected, tolerance=1e-6)
    else:
        assert (result["rows"], result["fingerprint"]) == (expected["rows"], expected["fingerprint"])
        assert result["test"]["log_loss"] == pytest.approx(expected["test"]["log_loss"], abs=0.05)


def test_the_registry_loads_through_mlflow_and_its_champion_gates_the_next_night(
    old_registry, pinned, monkeypatch
):
    import mlflow.pyfunc

    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri())
    texts = ["my parcel is lost", "reset my password"]
    ours = load_model("tickets").predict(texts)  # This tells the registry where it is now.
    served = mlflow.pyfunc.load_model("models:/tickets@champion").predict(texts)
    assert served["label"].tolist() == ours == ["delivery", "login"]
    assert_holds(train(release.NEXT_NIGHT[0], **release.NEXT_NIGHT[1]), pinned["next_night"], tolerance=1e-3)


def test_the_files_of_a_version_keep_their_keys(old_registry, home):
    """Users read these files from MLflow, with programs of their own."""

    def keys(value):
        if isinstance(value, dict):
            return {f"{key}/{inner}" for key in value for inner in {""} | keys(value[key])}
        return set().union(*map(keys, value)) if isinstance(value, list) else set()

    def stored_keys():
        files = [*home.glob("mlflow/artifacts/**/*.json"), *home.glob("mlflow/artifacts/**/*.jsonl")]
        texts = [(path.name, path.read_text()) for path in files]
        values = [(name, text.splitlines() if name.endswith("l") else [text]) for name, text in texts]
        return keys([{name: list(map(json.loads, lines))} for name, lines in values])

    before = stored_keys()
    shutil.rmtree(home)
    for settings in release.NIGHTS:
        train("texts.csv", **settings)
    assert "validation.json/comparison/gain/low/" in before
    # Format 2 has the profile of the inputs under `inputs`, in the form of drift.json.
    assert {key for key in before - stored_keys() if not key.startswith("validation.json/profile/")} == set()


def test_a_checkpoint_resumes_to_the_same_weights(fixtures, pinned, pinned_weights, logged):
    shutil.unpack_archive(fixtures / "checkpoint.tar.xz", "old")
    job = job_for("texts.csv", **release.CHECKPOINTED)
    resumed = run_job(job, InProcess(), StoredCheckpoints(str(Path("old").absolute()))).state()
    assert ("Resuming from the checkpoint" in logged.text, "Epoch 1" in logged.text) == (True, False)
    whole = run_job(job, InProcess(), StoredCheckpoints(Store().folder("checkpoints", "new"))).state()
    assert resumed["weights"] == pytest.approx(whole["weights"], abs=1e-3)
    if pinned["machine"] == release.machine():
        assert arrays_sha256(resumed) == arrays_sha256(whole)
    if pinned_weights:
        assert weights_of("texts.csv", **release.CHECKPOINTED) == pinned_weights["checkpointed"]


def test_an_earlier_registry_is_shown_and_pruned(fixtures, old_registry, run):
    before = json.loads(run("models", "list", "tickets", "--json"))
    [status] = json.loads(run("status", "tickets", "--json"))["models"]
    assert status["versions"] == before
    if fixtures.name == "be5241e":  # It stored no baseline.
        assert "--reference" in run("drift", "tickets", "new.csv", status=2)
    [pruned] = json.loads(run("models", "prune", "tickets", "--keep", 1, "--json"))["models"]
    assert len(pruned["removed"]) + len(pruned["spared"]) == len(before) - 1
    assert load_model("tickets").version == status["champion"]["version"]
