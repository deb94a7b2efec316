"""Rows from SQLite, DuckDB, and a real PostgreSQL and MariaDB."""

import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import duckdb
import pytest
from support.data import tickets
from support.mariadb import running_mariadb
from support.postgres import MARK, PASSWORD, running_postgres
from support.processes import Program, free_port, wait_for
from support.runs import score, train, weights_of
from support.soak.relay import Relay

from chunkwise.cli.main import main
from chunkwise.pipeline import InputError
from chunkwise.pipeline.core.errors import TransientError
from chunkwise.pipeline.data.fetch.overwriting import refuse_to_replace
from chunkwise.pipeline.data.fetch.settings import Selection
from chunkwise.pipeline.data.fetch.snapshots import take_snapshot
from chunkwise.pipeline.data.rows.settings import DataSettings
from chunkwise.pipeline.store.outputs import Store

pytestmark = pytest.mark.xdist_group("postgres")

SQLITE = "sqlite:///shop.db"


@pytest.fixture(scope="module")
def postgres():
    with running_postgres() as server:
        server.fill("tickets", tickets(600))
        yield server


def fill_sqlite(rows):
    with closing(sqlite3.connect("shop.db")) as database, database:
        database.executescript("DROP TABLE IF EXISTS tickets; CREATE TABLE tickets (text, label)")
        database.executemany("INSERT INTO tickets VALUES (?, ?)", rows)
    return SQLITE


@pytest.fixture(params=["sqlite", "postgres"])
def database(request):
    if request.param == "sqlite":
        return fill_sqlite(tickets(600))
    return request.getfixturevalue("postgres").url_with()


def rows_in(url, kind=Selection, **settings):
    snapshot = take_snapshot(url, Store(), selection=kind(**settings))
    return list(map(json.loads, snapshot.local().path.read_bytes().splitlines()))


def refusal(url, error=InputError, **settings):
    with pytest.raises(error) as caught:
        rows_in(url, **settings)
    assert MARK not in str(caught.value)
    return str(caught.value)


def test_the_same_rows_give_the_same_model_in_any_order_and_from_any_source(postgres, registry, source):
    first = train(postgres.url_with(), table="tickets")
    again = train(fill_sqlite(tickets(600)[::-1]), table="tickets")
    assert (first["outcome"], again["outcome"]) == ("promoted", "unchanged")
    query = "SELECT * FROM tickets ORDER BY label DESC"
    assert weights_of(SQLITE, query=query, name="other", work_dir="one") == first["weights_sha256"]
    assert weights_of(source, name="other", work_dir="two") == first["weights_sha256"]
    assert main(["predict", "tickets", SQLITE, "--table", "tickets", "--output", "out.jsonl"]) == 0
    answered = [json.loads(line)["text"] for line in Path("out.jsonl").read_text().splitlines()]
    assert answered == [text for text, _ in tickets(600)[::-1]]
    with pytest.raises(InputError, match="would replace"):
        score("tickets", SQLITE, "shop.db")


def test_labelled_rows_are_sorted_unless_the_query_orders_them():
    rows = [("b", "x"), ("a", "y"), ("c", "z"), ("a", "x")]
    forwards = rows_in(fill_sqlite(rows), DataSettings, table="tickets")
    assert rows_in(fill_sqlite(rows[::-1]), DataSettings, table="tickets") == forwards
    assert "ends in ORDER BY" in refusal(SQLITE, kind=DataSettings, table="tickets", split_by="order")
    assert "have the id 'a'" in refusal(SQLITE, kind=DataSettings, table="tickets", id_column="Text")
    query = "SELECT * FROM tickets ORDER BY rowid DESC"
    ordered = rows_in(SQLITE, DataSettings, query=query, id_column="text", split_by="order")
    assert [tuple(row.values()) for row in ordered] == rows
    assert len(rows_in(fill_sqlite([rows[0]] * 2), DataSettings, table="tickets", id_column="text")) == 2


def test_a_query_is_passed_as_it_stands(database):
    query = (
        "SELECT ':a %s 100% ?' AS \"a%b\", 7 % 4 AS n FROM tickets WHERE label LIKE 'log%' LIMIT 1; -- end"
    )
    assert rows_in(database, query=query) == [{"a%b": ":a %s 100% ?", "n": 3}]


def test_mistakes_are_named_and_not_retried(database):
    assert "give --table or --query. Its tables are: tickets." in refusal(database)
    assert "has no table 'a.b'. Its tables are: tickets." in refusal(database, table="a.b")
    assert "nothing" in refusal(database, query="SELECT nothing_here FROM tickets")
    assert "syntax error" in refusal(database, query="SELECT * FORM tickets")
    assert "named 'text'" in refusal(database, query="SELECT text, label AS text FROM tickets")
    assert "returns no rows" in refusal(database, query="SELECT * FROM tickets WHERE 1 = 0")


def test_a_query_cannot_write(postgres):
    assert "readonly" in refusal(fill_sqlite(tickets(5)), query="WITH a AS (SELECT 1) DELETE FROM tickets")
    postgres.run("CREATE SEQUENCE numbers")  # A rollback would not undo its step.
    assert "read-only" in refusal(postgres.url_with(), query="SELECT nextval('numbers')")
    refusal(postgres.url_with(), query="WITH a AS (DELETE FROM tickets RETURNING *) SELECT * FROM a")
    assert postgres.run("SELECT count(*) FROM tickets") == [(600,)]


def test_a_missing_file_is_not_created_and_a_missing_driver_is_named(source):
    assert "no such database file" in refusal(SQLITE, table="tickets")
    assert not Path("shop.db").exists()
    assert "not a database" in refusal(f"sqlite:///{source}", table="tickets")
    place = f"ann:hush@127.0.0.1:{free_port()}/shop"
    assert "pip install pymssql" in refusal(f"mssql+pymssql://{place}", table="tickets")
    assert "does not know" in refusal(f"mysql+nothing://{place}", table="tickets")
    assert "not a usable database URL" in refusal("postgresql://ann:hush/shop", table="tickets")


def test_cells_keep_their_types(postgres):
    postgres.run("""
        CREATE SCHEMA "My Shop"; CREATE TYPE topic AS ENUM ('a', 'b c');
        CREATE VIEW "My Shop"."Order" AS SELECT
            NULL AS nothing, 1.5 AS price, 12345678901234567890 AS id, true AS flag, 'é'::bytea AS bytes,
            DATE '2025-03-31' AS day, TIMESTAMPTZ '2025-03-31 14:05+02' AS moment, ARRAY['x', NULL] AS tags,
            ARRAY['a', 'b c']::topic[] AS topics, '{}'::text[] AS none, '{"a": [1, {}]}'::jsonb AS nested
    """)
    url = f"{postgres.url_with()}?options=-c%20TimeZone%3DAsia/Tokyo"
    assert rows_in(url, table="My Shop.Order") == [
        {"nothing": None, "price": 1.5, "id": 12345678901234567890, "flag": True, "bytes": "é"}
        | {"day": "2025-03-31", "moment": "2025-03-31T12:05:00+00:00", "tags": ["x", None]}
        | {"topics": ["a", "b c"], "none": [], "nested": {"a": [1, {}]}}
    ]


def test_the_password_comes_from_the_url_or_the_environment(postgres, monkeypatch):
    assert "no password supplied" in refusal(postgres.url, table="tickets")
    monkeypatch.setenv("CHUNKWISE_DATABASE_PASSWORD", PASSWORD)
    assert "password authentication failed" in refusal(postgres.url_with("wrong@hush"), table="tickets")
    assert "does not exist" in refusal(f"{postgres.url}x", table="tickets")
    assert "invalid connection option" in refusal(f"{postgres.url}?colour=red", table="tickets")
    assert rows_in(postgres.url.replace("postgresql:", "postgres:"), query="SELECT 1 AS one")
    monkeypatch.setenv("CHUNKWISE_DATABASE_PASSWORD", "wrong")
    escaped = quote(PASSWORD, safe="")
    for url in (postgres.url_with(escaped), f"{postgres.url}?password={escaped}"):
        assert rows_in(url, query="SELECT 1 AS one")


def test_rows_come_from_a_cursor_on_the_server(postgres):
    assert rows_in(postgres.url_with(), query="SELECT count(*) FROM pg_cursors WHERE name != ''") == [
        {"count": 1}
    ]


def test_a_server_that_drops_is_away_or_is_silent_is_a_transient_fault(postgres):
    slow = "SELECT pg_sleep(n / 2000 * 5) FROM generate_series(1, 2000) AS n"
    sleepers = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    with Relay(postgres.url) as relay, ThreadPoolExecutor(1) as pool:
        url = relay.url.replace("//", f"//ann:{PASSWORD}@")
        message = pool.submit(refusal, url, TransientError, query=slow)
        wait_for(lambda: postgres.run(sleepers), 30)
        relay.refuse()
        assert "was cut short" in message.result()
        assert "does not answer" in refusal(url, TransientError, table="tickets")
        relay.restore()
        assert len(rows_in(url, table="tickets")) == 600
        relay.fall_silent()
        assert "raise --query-timeout" in refusal(url, TransientError, table="tickets", query_timeout=1)


def fill_duckdb(name, rows):
    with duckdb.connect(name) as database:
        database.execute(
            "CREATE TABLE tickets AS SELECT unnest(?) AS text, unnest(?) AS label", [*zip(*rows, strict=True)]
        )
    return name


def test_a_database_file_is_taken_by_its_path(run, registry):
    fill_sqlite(tickets(300))
    fill_duckdb("duck? 100%.db", tickets(300))
    first, second = (
        json.loads(run("check", each, "--table", "main.tickets", "--json"))
        for each in ("shop.db", "duck? 100%.db")
    )
    assert (first["rows"], first["fingerprint"]) == (300, second["fingerprint"])
    assert "Its tables are: tickets." in run("check", "shop.db", status=2)
    assert "no such database file" in run("check", "missing.db", "--table", "tickets", status=2)
    assert train("shop.db", query="SELECT * FROM tickets")["outcome"] == "promoted"
    assert len(run("predict", "tickets", "shop.db", "--table", "tickets", "--json").splitlines()) == 300
    with pytest.raises(InputError, match="would replace"):
        refuse_to_replace(str(Path("shop.db").absolute()), ["shop.db"])


def test_duckdb_is_only_read_and_so_shares_its_file():
    name = fill_duckdb("shop.duckdb", tickets(50))
    assert "read-only" in refusal(name, query="WITH a AS (SELECT 1) DELETE FROM tickets")
    Path("cut.duckdb").write_bytes(Path(name).read_bytes()[:5000])
    assert "Check the file" in refusal("cut.duckdb", table="tickets")
    with (
        duckdb.connect(name, read_only=True),
        Program("chunkwise", "check", name, "--table", "tickets") as check,
    ):
        assert check.process.wait(120) == 0, check.stderr


def test_a_missing_dialect_names_its_package():
    assert "pip install snowflake-sqlalchemy" in refusal("snowflake://ann:hush@127.0.0.1/shop", table="t")


def test_mariadb():
    with running_mariadb(
        "CREATE TABLE tickets (text TEXT, label BIT(1), flags BIT(12), price DECIMAL(5, 2), day DATE)",
        "INSERT INTO tickets VALUES ('café 100%', 1, 300, 1.50, '2025-01-02'), ('b', 0, NULL, 2, NULL)",
        "CREATE SEQUENCE numbers",
    ) as url:
        assert rows_in(url, table="tickets") == [
            {"text": "café 100%", "label": 1, "flags": 300, "price": 1.5, "day": "2025-01-02"},
            {"text": "b", "label": 0, "flags": None, "price": 2, "day": None},
        ]
        query = "# mine; all\nSELECT 'it\\'s; ok' AS a FROM tickets WHERE text LIKE 'caf%'"
        assert rows_in(url.replace("mysql+", "mariadb+"), query=query) == [{"a": "it's; ok"}]
        assert "READ ONLY" in refusal(url, query="SELECT NEXTVAL(numbers)")
        assert "Its tables are: tickets" in refusal(url, table="other")
        assert "Access denied" in refusal(url.replace(PASSWORD, "a hush"), table="tickets")
    assert "does not answer" in refusal(url, TransientError, table="tickets")
