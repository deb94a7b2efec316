"""The roles that a table's columns find by themselves, and the flags that correct them."""

import json

import numpy as np
import pandas as pd
import pytest
from support.data import tickets
from support.forms import summary
from support.tables import customers, saved

from chunkwise.pipeline import InputError
from chunkwise.pipeline.data.rows import column_sample

ROWS = customers(300)
ROLES = {"numbers": "Calls,Fee", "categories": "Plan,Postcode", "dates": "Joined", "label": "Churn"}
TEXTS = [text for text, _ in tickets(300)]
DAYS = pd.to_datetime(ROWS["Joined"])


def checked(frame, **settings):
    return summary(saved(frame), label_column="Churn", **settings)


def role_of(name, cell, **settings):
    found = checked(ROWS.assign(**{name: list(map(cell, range(len(ROWS))))}), **settings)
    roles = [role for role, names in found["columns"].items() if name in str(names).split(",")]
    return roles[0] if roles else found["left_out"][name]


def test_check_shows_each_role_and_why_a_column_is_left_out(run):
    command = ("check", saved(ROWS), "--label-column", "Churn")
    found = json.loads(run(*command, "--json"))
    assert (found["columns"], list(found["left_out"])) == (ROLES, ["CustomerID", "Country"])
    printed = " ".join(run(*command).split())
    assert "dates Joined" in printed
    assert "CustomerID: it is an id" in printed
    assert "Country: it has only one value" in printed


@pytest.mark.parametrize(
    ("name", "cell", "role"),
    [
        ("branch", lambda n: f"{n % 30:03}", "categories"),
        ("ZIP Code", lambda n: 90210 + n % 40, "categories"),
        ("storeId", lambda n: 1 + n % 9, "categories"),
        ("card", lambda n: 4000123412340000 + n % 50 * 977, "categories"),
        ("invoice", lambda n: f"{'C' * (n % 50 == 0)}{53000 + n // 3}", "categories"),
        ("children", lambda n: ("0", "1", "2", "3+")[n % 4], "categories"),
        ("flag", lambda n: "x" * (n % 3 == 0), "categories"),
        ("answer", lambda n: f"I would recommend it to {n % 5} of my friends and colleagues", "categories"),
        ("ZIP4", lambda n: f"{10001 + n % 90}{'-1234' * (n % 70 == 0)}", "categories"),
        ("version", lambda n: f"1.{1 + n % 5}.{10 + n % 9}", "categories"),
        ("message", lambda n: f"E{1000 + n * 2 // 3}", "categories"),
        (
            "agent",
            lambda n: f"Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 Chrome/{n}.0 Safari/537",
            "id",
        ),
        ("street", lambda n: f"{n} Oak Street, Apt 3, Springfield", "id"),
        ("customerid", lambda n: 100_000 + 997 * n, "id"),
        ("mobile", lambda n: f"+49170{1_000_000 + 997 * n}", "id"),
        ("revenue", lambda n: 100_000_000 + 999_331 * n, "numbers"),
        ("age", lambda n: ("-", "unknown", "refused", "missing")[n % 4] if n < 20 else n % 60, "numbers"),
        ("last_login", lambda n: 1_700_000_000 + 7919 * n, "dates"),
        ("number of calls", lambda n: n % 25, "numbers"),
        ("body mass index", lambda n: 18 + n % 25, "numbers"),
        ("income", lambda n: 20_000 + 331 * n, "numbers"),
        ("price", lambda n: f"${1000 + n / 4:,.2f}", "numbers"),
        ("weight", lambda n: n / 4 if n % 3 else "not recorded", "numbers"),
        ("active", lambda n: bool(n % 2), "numbers"),
        ("created_at", lambda n: 1_700_000_000 + 7919 * n, "dates"),
        ("opens", lambda n: f"{n % 24}:30", "dates"),
        ("billed", lambda n: f"2025-{1 + n % 12:02}", "dates"),
        ("paid", lambda n: f"2025-03-{1 + n % 28:02}" if n % 4 else "0000-00-00", "dates"),
        ("row", lambda n: n + 1, "id"),
        ("account", lambda n: 7_100_000_000 + 7919 * n, "id"),
        ("email", lambda n: f"user{n}@example.org", "id"),
        ("Passenger", lambda n: f"Oak{'a' * (n % 20)}, Mr. Alder B{'e' * (n // 20)}", "id"),
        ("unused", lambda n: "NA", "empty"),
        ("part", lambda n: ("train", "test")[n % 2], "split"),
        ("note", lambda n: TEXTS[n] * (n % 4 == 0), "text"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_column_finds_its_role(name, cell, role):
    assert role in role_of(name, cell)


def test_names_whose_words_go_with_the_label_are_a_text_among_the_columns():
    shops = np.where(ROWS["Churn"] == "yes", "CORNER CAFE", "CITY FUEL")
    rows = ROWS.assign(Payee=[f"{shop} #{n} LEEDS" for n, shop in enumerate(shops)])
    assert checked(rows)["columns"] == ROLES | {"text": "Payee"}
    assert checked(rows.assign(Payee=rows["Payee"].to_numpy()[::-1]))["columns"] == ROLES


def test_a_text_that_many_rows_lack_is_one_of_the_columns():
    assert checked(ROWS.assign(Notes=np.where(ROWS.index % 3, TEXTS, "")))["columns"] == ROLES | {
        "text": "Notes"
    }


def test_a_time_column_that_only_counts_is_no_input():
    assert "in order" in role_of("step", lambda n: n // 7, time_column="step")


def test_a_mistyped_number_is_named():
    with pytest.raises(InputError, match=r"line 9, column 'size': '1O.5' is not a finite number"):
        role_of("size", lambda n: "1O.5" if n == 7 else n / 4)


@pytest.mark.parametrize(
    "form", ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%Y%m%d", "%d-%b-%y", "%B %d, %Y", "%Y-%m-%dT00:00:00Z"]
)
def test_dates_in_any_spelling_give_the_same_rows(form):
    assert checked(ROWS.assign(Joined=DAYS.dt.strftime(form)))["fingerprint"] == checked(ROWS)["fingerprint"]


def test_dates_that_leave_the_order_in_doubt_are_named():
    with pytest.raises(InputError, match=r"column 'Joined'.*the day or the month first"):
        checked(ROWS.assign(Joined=DAYS.dt.strftime("01/%m/%Y")))


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y"])
def test_only_dates_that_span_many_years_give_their_year(form):
    born = (DAYS - pd.to_timedelta(61 * ROWS.index, "D")).dt.strftime(form)
    assert list(checked(ROWS.assign(Born=born))["columns"]["with_years"]) == ["Born"]


def test_other_formats_and_orders_give_the_same_rows():
    typed = ROWS.assign(Joined=DAYS, Calls=pd.to_numeric(ROWS["Calls"], errors="coerce"))
    typed.to_parquet("rows.parquet")
    typed.to_excel("rows.xlsx", index=False)
    saved(typed.iloc[::-1, ::-1], "german.csv", sep=";", decimal=",", date_format="%d.%m.%Y")
    names = ("rows.parquet", "rows.xlsx", "german.csv")
    assert {summary(name, label_column="Churn")["fingerprint"] for name in names} == {
        checked(ROWS)["fingerprint"]
    }


def test_a_sorted_file_is_judged_by_more_than_its_start(monkeypatch):
    rows = customers(5000).assign(Country=lambda rows: np.where(rows.index < 4500, "FR", "DE"))
    rows["Grade"] = np.where(rows.index < 4500, rows.index % 3, "B")
    assert checked(rows)["columns"]["categories"] == "Country,Grade,Plan,Postcode"
    monkeypatch.setattr(column_sample, "MOST_ROWS", 1000)
    assert "Country" not in checked(rows.drop(columns="Grade"))["left_out"]


def test_the_flags_correct_single_columns():
    found = checked(ROWS, categorical_columns="calls", numeric_columns="Post*", exclude_columns="joined")
    assert found["columns"] == {"numbers": "Fee,Postcode", "categories": "Calls,Plan", "label": "Churn"}
    assert found["left_out"]["Joined"] == "--exclude-columns names it"
    assert "no such column" in checked(ROWS, exclude_columns="Region")["left_out"]["Region"]
    with pytest.raises(InputError, match="has no column 'Plam'"):
        checked(ROWS, exclude_columns="Plam")
    with pytest.raises(InputError, match="no column to learn from"):
        checked(ROWS[["CustomerID", "Country", "Churn"]], all_columns=True)


@pytest.mark.parametrize("name", ["text", "Complaint"])
def test_a_real_text_is_read_alone_until_a_flag_adds_columns(name):
    rows = ROWS.assign(**{name: TEXTS})
    alone = checked(rows)
    assert alone["columns"] == {"text": name, "label": "Churn"}
    assert "--all-columns" in alone["left_out"]["Plan"]
    assert checked(rows, all_columns=True)["columns"] == ROLES | {"text": name}
    assert checked(rows, text_column="none")["columns"] == ROLES
    assert checked(rows, numeric_columns="Fee")["columns"] == {
        "text": name,
        "numbers": "Fee",
        "label": "Churn",
    }


@pytest.mark.parametrize(
    "cells",
    [
        lambda left: np.where(left, "closed", "open"),
        lambda left: np.where(left, ROWS["Joined"], ""),
        lambda left: np.where(left, ROWS["Joined"], "9999-12-31"),
        lambda left: np.where(left, 5 + ROWS["Fee"], 0),
        lambda left: np.where(left, 100, 0) + ROWS["Fee"],
        lambda left: np.where(left ^ (ROWS.index % 60 == 0), "closed", "open"),
    ],
)
def test_a_column_that_gives_the_label_away_is_named_first(cells):
    rows = ROWS.assign(State=cells(ROWS["Churn"] == "yes"))
    assert checked(rows)["warnings"][0].startswith("The column 'State' alone gives the label away")
    assert not any("away" in each for each in checked(rows, exclude_columns="State")["warnings"])


def test_neither_many_values_nor_a_rare_label_pass_for_a_leak():
    rows = ROWS.assign(Shop=[f"s{n * 3 // 4}" for n in ROWS.index], Churn=np.arange(300) % 25 == 0)
    found = checked(rows.sample(frac=1, random_state=0))
    assert "Shop" in found["columns"]["categories"]
    assert not any("away" in each for each in found["warnings"])
