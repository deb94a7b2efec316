"""Prefect's database holds the schedules, so it is never deleted, and upgraded only after a backup."""

import json
import os

import pytest
from support.homes import contents, dump, execute
from support.processes import Program

from chunkwise.flows.stack import prefect_database as ours
from chunkwise.flows.stack.prefect_server import own_prefect_environment
from chunkwise.pipeline import InputError


@pytest.fixture
def database(prefect_database):
    execute(prefect_database, "INSERT INTO flow (name) VALUES ('precious')")
    return prefect_database


def is_whole(database):
    return ("precious",) in execute(database, "SELECT name FROM flow")


def test_one_that_was_restored_without_its_marker_is_kept(database, run):
    database.with_name("migrated").unlink()
    database.with_name("prefect.db.bak").write_text("a backup")
    assert json.loads(run("status", "--json"))["warnings"] == []
    assert is_whole(database) and database.with_name("prefect.db.bak").read_text() == "a backup"
    assert list(database.parent.glob("*-wal")) == []  # It would damage a backup that is put back.


def test_one_that_is_missing_is_not_replaced_in_silence(database, run):
    database.rename("away.db")
    [warning] = json.loads(run("status", "--json"))["warnings"]
    assert "prefect.db is missing, and with it your schedules. Restore it" in warning
    assert not database.exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("UPDATE alembic_version SET version_num = 'future'", "newer Prefect"),
        ("DROP TABLE alembic_version", "damaged"),
    ],
)
def test_a_newer_or_damaged_one_is_refused_untouched(database, change, message):
    execute(database, change)
    before = contents(database.parent)
    with pytest.raises(InputError, match=message):
        ours.make_ready()
    assert contents(database.parent) == before


def test_an_older_one_is_backed_up_and_upgraded(database, monkeypatch):
    newest = execute(database, "SELECT * FROM alembic_version")
    Program("prefect", "server", "database", "downgrade", "--yes", PREFECT_HOME=database.parent).finish()
    before = dump(database)
    monkeypatch.setattr(os, "environ", own_prefect_environment())
    ours.make_ready()
    [backup] = database.parent.glob("backups/*")
    assert dump(backup) == before and execute(backup, "SELECT * FROM alembic_version") != newest
    assert is_whole(database) and execute(database, "SELECT * FROM alembic_version") == newest
