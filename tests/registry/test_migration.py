"""A home from another release of MLflow is upgraded safely, or refused untouched."""

import shutil
import signal
import sqlite3
from contextlib import closing

import pytest
from support.homes import at_once, contents, die, dump, execute, released_home

from chunkwise.cli.main import main
from chunkwise.pipeline import ChunkwiseError, InputError, load_model
from chunkwise.pipeline.registry import connection
from chunkwise.pipeline.registry import database as schema
from chunkwise.pipeline.registry.versions import Registry

OLD_REVISION = "dc11669786a5"  # MLflow 3.17's


@pytest.fixture(scope="module")
def old_home(tmp_path_factory):
    connection.import_mlflow()
    from alembic import command
    from mlflow.store.db.utils import _get_alembic_config

    folder = tmp_path_factory.mktemp("old-home")
    command.downgrade(_get_alembic_config(f"sqlite:///{released_home(folder)}"), OLD_REVISION)
    return folder


@pytest.fixture
def database(old_home, home):
    return shutil.copytree(old_home, home) / "mlflow/mlflow.db"


def backups(home):
    return list(home.glob("mlflow/backups/*"))


def assert_whole():
    assert [version.outcome for version in Registry().versions("tickets")] == ["promoted", "kept", "held"]
    assert load_model("tickets").predict(["my parcel is lost"]) == ["delivery"]


def test_it_is_backed_up_and_upgraded_once(database, home, logged, monkeypatch):
    before = dump(database)
    database.chmod(0o600)
    with closing(sqlite3.connect(database)) as open_all_along:
        assert_whole()
        assert open_all_along.execute("SELECT * FROM alembic_version").fetchone() != (OLD_REVISION,)
    [backup] = backups(home)
    assert dump(backup) == before
    assert {path.stat().st_mode & 0o777 for path in (backup, database)} == {0o600}
    assert logged.text.count(f"Its backup is {backup}.") == 1
    monkeypatch.setattr(schema, "_known_revisions", None)  # The usual path must not need this slow step.
    assert_whole()


def test_a_kill_changes_nothing_and_then_several_processes_open_it_at_once(database, home):
    from sqlalchemy import Engine, event

    def killed_at_the_first_change():
        @event.listens_for(Engine, "after_cursor_execute")
        def strike(_connection, _cursor, statement, *_):
            if statement.lstrip().startswith(("CREATE", "ALTER")):
                die()

        connection.connect()

    before = dump(database)
    assert at_once(killed_at_the_first_change) == [-signal.SIGKILL]
    assert dump(database) == before
    assert list(home.glob("mlflow/unfinished-*"))
    assert at_once(*[connection.connect] * 3) == [0, 0, 0]
    assert list(map(dump, backups(home))) == [before]
    assert not list(home.glob("mlflow/unfinished-*"))
    assert_whole()


def test_meanwhile_others_can_read_but_cannot_write_what_would_be_lost(database, monkeypatch):
    upgrade, read = schema._upgrade, []

    def upgrade_beside_another_program(copy):
        read.extend(execute(database, "SELECT name FROM registered_models"))
        with pytest.raises(sqlite3.OperationalError, match="locked"):
            execute(database, "UPDATE registered_models SET description = 'lost'")
        upgrade(copy)

    monkeypatch.setattr(schema, "_upgrade", upgrade_beside_another_program)
    connection.connect()
    assert read == [("tickets",)]


def test_an_upgrade_that_fails_leaves_it_as_it_was(database):
    execute(database, "CREATE TABLE skills (in_the_way)")
    before = database.read_bytes()
    with pytest.raises(ChunkwiseError, match=r"(?s)could not be upgraded.*already exists.*left as it is"):
        connection.connect()
    assert database.read_bytes() == before


def test_one_from_a_newer_mlflow_is_refused_untouched_and_its_backup_opens(database, home, capsys):
    backup = home / f"mlflow/backups/mlflow-{OLD_REVISION}.db"
    backup.parent.mkdir()
    shutil.copy(database, backup)
    execute(database, "UPDATE alembic_version SET version_num = 'future'")
    (home / "mlflow/schema.json").write_text('{"release": "3.99.0", "revision": "future"}')
    before = contents(home)
    assert main(["models", "list"]) == 2
    error = capsys.readouterr().err
    assert all(
        part in error for part in ("newer MLflow", '"mlflow-skinny>=3.99.0"', f"copy {backup} over it")
    )
    assert contents(home) == before
    shutil.copy(backup, database)
    assert_whole()


@pytest.mark.parametrize("content", [b"", b"no database" * 100])
def test_a_damaged_one_is_refused_untouched(database, content):
    database.write_bytes(content)
    with pytest.raises(InputError, match=r"is damaged.*Restore it from a backup"):
        connection.connect()
    assert database.read_bytes() == content


@pytest.mark.parametrize(("revision", "remedy"), [(OLD_REVISION, "mlflow db upgrade"), ("future", "Upgrade")])
def test_a_users_own_database_is_not_ours_to_upgrade(database, home, monkeypatch, tmp_path, revision, remedy):
    execute(database, "UPDATE alembic_version SET version_num = ?", revision)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{database}")
    monkeypatch.setenv("CHUNKWISE_HOME", str(tmp_path / "another"))
    before = contents(home)
    with pytest.raises(InputError, match=remedy):
        Registry().names()
    assert contents(home) == before
