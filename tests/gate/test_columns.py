"""A champion's columns on later nights."""

from pathlib import Path

import numpy as np
import pytest
from support.runs import train
from support.tables import customers, saved

from chunkwise.pipeline import load_model

ROWS = customers(900)
ROWS.loc[ROWS["Postcode"] < "06", "Churn"] = "no"  # A linear model can learn this much.


def night(rows, **settings):
    """The roles and the checks are the same for every model, so the quickest will do."""
    return train(saved(rows), label_column="Churn", **{"effort": "fast", **settings})


@pytest.fixture
def champion(registry):
    assert night(ROWS[:700])["outcome"] == "promoted"
    return load_model("tickets")


def test_the_roles_hold_and_a_new_column_is_not_asked_of_callers(champion, logged):
    rows = ROWS.assign(Country=np.where(ROWS.index % 2, "FR", "DE"), Visits=ROWS.index % 7)
    result = night(
        rows.assign(Postcode=ROWS["Postcode"].astype(int)).rename(columns={"Postcode": "POSTCODE"})
    )
    assert (result["checks"], result["comparison"]["rows"] > 0) == ([], True)
    assert load_model("tickets/2").kind.reads_the_same_as(champion.kind)
    assert "Left out 'Country,Visits': the champion does not read it" in logged.text
    assert night(rows, all_columns=True)["checks"][-1] == "needs_columns"


def test_a_linear_champion_is_followed_by_the_default_model(champion):
    result = night(ROWS, effort=None)
    assert (result["outcome"], result["comparison"]["gain"]["low"] > 0) == ("promoted", True)
    assert "trees" in result["candidates"][-1]["model"]


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("Fee", ROWS.assign(Fee=ROWS["Fee"].map("{} per month".format))),
        ("Fee", ROWS.assign(Fee=np.where(ROWS.index == 800, "free", ROWS["Fee"]))),
        ("Joined", ROWS.assign(Joined=45000 + ROWS.index)),
        ("Plan", ROWS.drop(columns="Plan")),
    ],
)
def test_a_column_that_no_longer_fits_holds_the_run_and_is_named(champion, name, rows):
    result = night(rows)
    assert (result["outcome"], result["checks"][0]) == ("held", "column_misfit")
    assert repr(name) in result["reason"].split("[")[1]


def test_a_word_for_no_value_is_accepted_once(champion):
    rows = ROWS.assign(Fee=np.where(ROWS.index == 750, "free", ROWS["Fee"]))
    assert "line 752" in night(rows[:800])["reason"]
    assert night(rows[:800], accept_data_change=True)["outcome"] != "held"
    assert night(rows)["checks"] == []


@pytest.mark.parametrize("name", ["State", "Plan"])
def test_a_new_leak_holds_the_run_until_it_is_accepted(champion, name):
    rows = ROWS.assign(**{name: np.where(ROWS["Churn"] == "yes", "closed", "open")})
    result = night(rows[:700])
    assert "label_leak" in result["checks"]
    assert f"{name!r} alone gives the label away" in result["reason"]
    night(rows[:700], accept_data_change=True)
    assert "label_leak" not in night(rows)["checks"]


def test_a_leak_on_the_first_night_is_named_first_and_can_be_left_out(registry):
    rows = ROWS.assign(State=np.where(ROWS["Churn"] == "yes", "closed", "open"))
    result = night(rows)
    assert "'State' alone gives the label away" in result["warnings"][0]
    assert "alone gives the label away" in Path(result["report"]).read_text().split("<h2>")[0]
    assert night(rows, exclude_columns="State")["outcome"] == "promoted"
    assert night(rows, exclude_columns="State,Plan")["outcome"] == "kept"
