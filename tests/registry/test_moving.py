"""A home folder opens whole wherever it is put, and the place that it came from is left alone."""

import json
import shutil
import signal
from pathlib import Path

import pytest
from support.homes import at_once, contents, die, dump, execute, read_only, released_home
from support.runs import train

from chunkwise.cli.main import main
from chunkwise.pipeline import InputError, load_model
from chunkwise.pipeline.registry import connection, relocation
from chunkwise.pipeline.registry.encoder_files import fetch_encoder, store_encoder
from chunkwise.pipeline.registry.versions import Registry


@pytest.fixture
def database(home):
    connection.import_mlflow()
    return released_home(home)


@pytest.fixture
def use_home(monkeypatch):
    def use(folder):
        monkeypatch.setenv("CHUNKWISE_HOME", str(folder))
        return Path(folder).absolute()

    return use


def answer(model="tickets"):
    return load_model(model).predict(["my parcel is lost"])[0]


def test_a_copy_stands_alone(registry, home, source, use_home, capsys, monkeypatch):
    import mlflow.pyfunc

    train(source)
    Path("encoder").write_bytes(b"weights")
    store_encoder(registry, Path("encoder"), "encoder-1.onnx")
    before = contents(home)
    copy = use_home(shutil.copytree(home, "Zoë's 家"))

    assert train(source, max_features=50)["version"] == 2
    Registry().add_file(Registry().find("tickets/1"), "report.html", b"rewritten")
    store_encoder(Registry(), Path("encoder"), "encoder-2.onnx")
    assert contents(home) == before
    assert not [name for name, content in contents(copy / "work").items() if bytes(home) in content]
    assert home.as_uri() not in dump(copy / "mlflow/mlflow.db")

    shutil.rmtree(home)
    for command in ("promote tickets/2", "rollback tickets", "export tickets out", "list", "show tickets"):
        assert main(["models", *command.split(), "--json"]) == 0
    shown = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert (shown["version"], Path(shown["report"]).read_bytes()) == (1, b"rewritten")
    assert {fetch_encoder(Registry(), f"encoder-{n}.onnx").read_bytes() for n in (1, 2)} == {b"weights"}
    monkeypatch.setenv("MLFLOW_TRACKING_URI", connection.tracking_uri())
    served = mlflow.pyfunc.load_model("models:/tickets/2").predict(["my parcel is lost"])
    assert served["label"][0] == answer() == answer("out") == "delivery"
    assert not home.exists()


def test_a_path_may_hold_the_signs_of_a_url(database, home, use_home):
    use_home(home.rename("100%25 #1?"))
    assert answer() == "delivery"


def test_a_link_is_the_same_home_and_opening_it_again_writes_nothing(database, home, use_home):
    assert answer() == "delivery"
    before = contents(home)
    Path("link").symlink_to(home)
    for path in ("link", home):
        use_home(path)
        assert answer() == "delivery"
        assert contents(home) == before


def test_it_keeps_to_its_own_files_while_another_mount_rewrites_the_paths(database, home, use_home):
    registry = Registry()
    version = registry.find("tickets")
    execute(database, "UPDATE runs SET artifact_uri = replace(artifact_uri, ?, ?)", home.name, "mounted")
    registry.add_file(version, "note.txt", b"here")
    assert registry.fetch(version, "note.txt") in home.rglob("note.txt")


def test_a_read_only_copy_predicts(database, home):
    before = contents(home)
    with read_only(home) as start, start("predict", "tickets", "--text", "my parcel is lost") as command:
        assert command.finish().stdout.startswith("delivery")
    assert contents(home) == before


def test_a_kill_changes_nothing_and_then_several_processes_open_it_at_once(database, home):
    def killed_before_the_commit():
        rewrite = relocation._rewrite
        relocation._rewrite = lambda *arguments: (rewrite(*arguments), die())
        connection.connect()

    before = dump(database)
    assert at_once(killed_before_the_commit) == [-signal.SIGKILL]
    assert dump(database) == before
    assert at_once(*[connection.connect] * 3) == [0, 0, 0]
    assert dump(database) == before.replace("file://{home}", home.as_uri()) != before


def test_only_the_paths_of_a_former_home_are_rewritten(database, home):
    theirs = ["s3://bucket/mlflow/artifacts/a", "file:///srv/mlflow/artifacts/b"]
    client = Registry().client
    for uri in theirs:
        client.create_experiment(f"chunkwise/{uri[-1]}", uri)
    (home / "mlflow/artifacts/c").mkdir()
    client.create_experiment("chunkwise/c", "file:///an/old/link/mlflow/artifacts/c")
    found = [Registry().client.get_experiment_by_name(f"chunkwise/{n}").artifact_location for n in "abc"]
    assert found == [*theirs, (home / "mlflow/artifacts/c").as_uri()]


def test_files_that_stayed_behind_are_named_and_not_read(database, home, use_home, logged):
    lost = Registry().fetch(Registry().find("tickets/2"), "model").parent.relative_to(home)
    shutil.rmtree(use_home(shutil.copytree(home, "copy")) / lost)
    with pytest.raises(InputError, match=r"copy/mlflow.* is missing"):
        load_model("tickets/2")
    assert f"The files of 'tickets/2' did not come along. Copy them from {home}/mlflow" in logged.text


def test_the_variable_may_name_the_homes_database_but_another_is_never_rewritten(
    database, use_home, home, monkeypatch
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{database}")
    before = contents(home)
    use_home("another")
    assert Registry().names() == ["tickets"]
    assert contents(home) == before
    use_home(home)
    assert answer() == "delivery"
    assert "{home}" not in dump(database)
