"""What is known of a database source before any connection is made."""

from pathlib import Path

import pytest

from chunkwise.pipeline import InputError
from chunkwise.pipeline.commands.preflight import refuse_to_schedule
from chunkwise.pipeline.core.database_urls import database_url
from chunkwise.pipeline.core.errors import describe, redact
from chunkwise.pipeline.data.fetch.overwriting import refuse_to_replace
from chunkwise.pipeline.data.fetch.queries import has_order, require_one_select
from chunkwise.pipeline.settings import Settings

PASSWORDS = [
    "hush",
    "a@hush",
    "a/hush",
    "a#hush",
    "a?hush",
    "a hush",
    "1/hush",
    "a@b?c=hush",
    "[hush",
    "a::hush@",
]
OPTIONS = ["password=a@hush", "sslmode=require&password=a hush", "odbc_connect=UID%3Dann%3BPWD%3Dhush"]


@pytest.mark.parametrize(
    "url",
    [
        *(f"postgresql://ann@corp:{each}@127.0.0.1:5/shop?application_name=a@b" for each in PASSWORDS),
        *(f"postgresql://ann:{each}@127.0.0.1:5/shop" for each in PASSWORDS),
        *(f"postgresql://{user}127.0.0.1:5/shop?{each}" for each in OPTIONS for user in ("", "ann@")),
    ],
)
def test_a_password_is_never_shown_or_scheduled(url):
    assert redact(url) == "postgresql://127.0.0.1:5/shop"
    assert database_url(url).password in ("", *PASSWORDS)
    settings = Settings.from_values({"source": url, "query": "SELECT 1"}, Path.cwd())
    assert (settings.source, settings.run_name) == (url, "shop")
    refuse_to_replace("out.csv", [url])
    with pytest.raises(InputError, match="CHUNKWISE_DATABASE_PASSWORD for the worker, or use --secret"):
        refuse_to_schedule(settings)


def test_a_url_that_is_malformed_or_inside_a_message_hides_its_password_too():
    assert redact("postgresql://ann:hush/shop") == redact("postgresql:///a;password=hush") == "postgresql://…"
    for password in PASSWORDS:
        assert "hush" not in describe(ValueError(f"bad postgresql://ann:{password}@127.0.0.1/shop, sorry"))


def test_a_schedule_may_name_a_user_but_needs_a_selection_and_no_standard_input():
    url = "postgresql://ann@127.0.0.1/shop?sslmode=require&sslkey=/keys/ann.key"
    refuse_to_schedule(Settings(url, table="tickets"))
    for settings, message in ((Settings(url), "give --table or"), (Settings("-"), "no standard input")):
        with pytest.raises(InputError, match=message):
            refuse_to_schedule(settings)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"query": "SELECT 1", "table": "t"}, "not both"),
        ({"query": "DELETE FROM t"}, "single SELECT"),
        ({"source": "rows.csv", "table": "t"}, "--table is for a database"),
        (
            {"table": "t", "test": "postgres://ann:hush@127.0.0.1/shop"},
            "^postgres://127.0.0.1/shop: only SOURCE",
        ),
        ({"source": "-", "test": "-"}, "not both"),
    ],
)
def test_settings_that_do_not_fit_are_refused(values, message):
    with pytest.raises(InputError, match=message):
        Settings.from_values({"source": "sqlite:///shop.db", **values}, Path.cwd())


def test_a_sqlite_path_is_anchored_and_names_the_model():
    for given in ("sqlite:///a@b/shop.db", "sqlite:///file:a@b/shop.db?uri=true"):
        settings = Settings.from_values({"source": given}, Path("/why? 100%"))
        assert (database_url(settings.source).file, settings.run_name) == ("/why? 100%/a@b/shop.db", "shop")
    assert Settings("sqlite:///shop.db", table="My Tickets").run_name == "My-Tickets"


@pytest.mark.parametrize(
    ("dialect", "query", "is_ordered"),
    [
        ("sqlite", "-- it's mine\n select * from t order\nby id; ", True),
        (
            "sqlite",
            "WITH a AS (SELECT * FROM t ORDER BY id) SELECT rank() OVER (ORDER BY f(x)) FROM a",
            False,
        ),
        ("postgresql", """SELECT '; order by', $$;$$, E'\\';', ";", 'into' /* order by */ FROM t""", False),
        ("postgresql", "(SELECT a #> '{b}' FROM t) UNION (TABLE u) ORDER BY 1", True),
        ("mysql", "# mine; all\nSELECT 'it\\'s; ok', `into` FROM t", False),
        (
            "mssql",
            ";WITH a AS (SELECT TOP 5 [delete; it], N'drop' AS b FROM t) SELECT * FROM a ORDER BY b",
            True,
        ),
        ("duckdb", "FROM t", False),
        ("snowflake", "SELECT a:b::string FROM t", False),
        ("hana", "SELECT a FROM t", False),
    ],
)
def test_only_the_code_of_a_query_counts(dialect, query, is_ordered):
    require_one_select(query, dialect)
    assert has_order(query, dialect) == is_ordered


@pytest.mark.parametrize(
    ("dialect", "query"),
    [
        ("postgresql", "SELECT 1; COMMIT; DROP TABLE t"),
        ("postgresql", "SELECT 'it\\'; DROP TABLE t; --'"),
        ("postgresql", "SELECT 'open"),
        ("sqlite", "VACUUM INTO 'copy.db'"),
        ("sqlite", "-- nothing"),
        ("mysql", "SELECT * FROM t INTO OUTFILE 'rows.csv'"),
        ("mssql", "SELECT text, label FROM t DELETE FROM t COMMIT"),
        ("mssql", "SELECT 1 DELETE FROM t COMMIT"),
        ("mssql", "SELECT * INTO copy FROM t"),
        ("mssql", "SELECT 1 SELECT 2"),
        ("snowflake", "WITH a AS (SELECT 1) DELETE FROM t"),
        ("redshift", "WITH a AS (DELETE FROM t RETURNING *) SELECT * FROM a"),
    ],
)
def test_anything_but_one_select_is_refused(dialect, query):
    with pytest.raises(InputError, match="single SELECT"):
        require_one_select(query, dialect)


@pytest.mark.parametrize("host", ["localhost\\SQLEXPRESS", "localhost\\SQLEXPRESS:1433", "localhost,1433"])
def test_sql_servers_own_addresses_are_taken(host):
    address = database_url(f"mssql+pyodbc://ann:a@hush@{host}/shop?driver=ODBC+Driver+18")
    assert (address.password, str(address)) == ("a@hush", f"mssql+pyodbc://{host}/shop")
