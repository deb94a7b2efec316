"""What is lost or damaged is noticed, and never taken for sound."""

import shutil
import signal
from pathlib import Path

import pytest
from support.data import tickets, write_csv
from support.homes import at_once, die, execute
from support.runs import DEFAULTS, train

from chunkwise.pipeline import InputError, load_model
from chunkwise.pipeline.gate.rivals import remembered_beside
from chunkwise.pipeline.registry import ROLLBACK, champions
from chunkwise.pipeline.registry.history import history
from chunkwise.pipeline.registry.pruning import prune_versions
from chunkwise.pipeline.registry.versions import Registry
from chunkwise.pipeline.run import registration


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def test_a_missing_database_is_refused_until_it_is_restored_or_given_up(
    registry, source, home, run, empty_registry
):
    train(source)
    database = home / "mlflow/mlflow.db"
    database.rename("away.db")
    with pytest.raises(InputError, match=r"mlflow\.db is missing.*Restore it.*start afresh"):
        train(source, seed=1)
    for command in (("models", "list"), ("predict", "tickets", "--text", "a"), ("status",)):
        assert "is missing" in run(*command, status=2)
    assert not database.exists()

    shutil.copy(empty_registry, database)  # MLflow's own tools would make such a one.
    assert at_once(lambda: train(source, seed=1)) == [1]
    assert "does not know the model tickets" in run("predict", "tickets", "--text", "a", status=2)
    Path("away.db").replace(database)
    assert load_model("tickets").version == 1
    (home / "mlflow").rename("given-up")
    assert "No models yet" in run("models", "list")


@pytest.mark.parametrize(
    ("damage", "rows", "outcome"),
    [(flip_a_bit, 300, "promoted"), pytest.param(Path.unlink, 200, "unchanged", marks=pytest.mark.soak)],
)
def test_a_damaged_encoder_in_the_registry_is_replaced(registry, encoder, home, damage, rows, outcome):
    settings = DEFAULTS | {"encoder": encoder.name, "tolerance": 1}
    train(write_csv(Path("rows.csv"), tickets(200)), **settings)
    [stored] = (home / "mlflow").rglob("*.onnx")
    damage(stored)
    with pytest.raises(InputError):
        load_model("tickets")
    assert train(write_csv(Path("rows.csv"), tickets(rows)), **settings)["outcome"] == outcome
    assert load_model("tickets").predict(["my parcel is lost"]) == ["delivery"]


def test_a_version_that_does_not_answer_from_the_registry_is_not_promoted(registry, source, monkeypatch):
    train(source)
    add_version = registration.add_version

    def add_damaged(*arguments):
        flip_a_bit(registry.fetch(version := add_version(*arguments), "model/weights.safetensors"))
        return version

    with monkeypatch.context() as patch, pytest.raises(Exception, match="damaged"):
        patch.setattr(registration, "add_version", add_damaged)
        train(source, seed=1, tolerance=1)
    assert load_model("tickets").version == 1
    assert train(source, seed=1, tolerance=1)["outcome"] == "promoted"
    assert load_model("tickets").predict(["my parcel is lost"]) == ["delivery"]


def test_a_champion_whose_promotion_was_cut_short_is_not_skipped_by_a_rollback(
    registry, source, run, monkeypatch
):
    def cut_short(action):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(champions, "_record", interrupt)
            action()

    def interrupt(*_):
        raise KeyboardInterrupt

    train(source)
    cut_short(lambda: train(source, seed=1, tolerance=1))
    assert load_model("tickets").version == 2
    train(source, seed=2, tolerance=1)
    assert champions.previous_champion(registry, "tickets").number == 2
    cut_short(lambda: champions.make_champion(registry, registry.version("tickets", 2), ROLLBACK))
    assert "tickets/1 is the champion, in place of tickets/2" in run("models", "rollback", "tickets")
    changes = [(each.version, each.by) for each in history(registry, "tickets")]
    assert changes == [(1, "gate"), (2, "gate"), (3, "gate"), (2, "rollback"), (1, "rollback")]


@pytest.mark.parametrize("remedy", ["train", "prune"])
def test_the_rows_of_a_run_that_was_killed_before_its_version_are_removed(registry, source, home, remedy):
    from mlflow import MlflowClient

    def killed():
        MlflowClient.create_model_version = lambda *_: die()
        train(source, seed=1)

    train(source)
    assert at_once(killed) == [-signal.SIGKILL]
    assert len(list(home.glob("mlflow/**/reference.safetensors"))) == 2
    train(source, seed=2) if remedy == "train" else prune_versions(registry, "tickets", 5, remembered_beside)
    assert len(list(home.glob("mlflow/**/reference.safetensors"))) == len(Registry().versions("tickets"))


def test_pruning_removes_the_rows_that_a_hold_shows(registry, source, home):
    train(source)
    held = train(write_csv(Path("few.csv"), tickets(200, seed=7)))
    train(source, seed=1, tolerance=1)
    assert "#7x" in str(held["findings"]) and "#7x" in Path(held["report"]).read_text()
    assert prune_versions(registry, "tickets", 1, remembered_beside).removed == [2]
    stored = [
        path for folder in ("mlflow", "reports") for path in (home / folder).rglob("*") if path.is_file()
    ]
    assert [path for path in stored if b"#7x" in path.read_bytes()] == []
    assert execute(home / "mlflow/mlflow.db", "SELECT * FROM model_version_tags WHERE version = 2") == []


@pytest.mark.parametrize("is_asked_for", [None, True])
def test_another_registry_gets_rows_only_on_request(
    empty_registry, source, tmp_path, monkeypatch, is_asked_for
):
    shared = tmp_path / "shared"
    shared.mkdir()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{shutil.copy(empty_registry, shared)}")
    monkeypatch.setenv("MLFLOW_DEFAULT_ARTIFACT_ROOT", str(shared))
    marked_up = write_csv(Path("markup.csv"), [(f"<p>{text}</p>", label) for text, label in tickets(700)])
    outcomes = [train(each, report_examples=is_asked_for)["outcome"] for each in (source, marked_up)]
    stored = b"".join(path.read_bytes() for path in shared.rglob("*") if path.is_file())
    assert (outcomes, b"#0x" in stored) == (["promoted", "held"], bool(is_asked_for))
