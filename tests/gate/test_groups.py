"""What must not get worse: slices, other groups of rows, and the rows of `--must-pass`."""

import json
import re
from pathlib import Path

import pytest
from support.data import tickets, write_csv
from support.runs import DEFAULTS, rows_of, train

from chunkwise.pipeline import InputError
from chunkwise.pipeline.gate.reruns import settings_tag
from chunkwise.pipeline.gate.settings import GateSettings
from chunkwise.pipeline.registry.version_files import read_known_rows


def spoken(language, count, noise=0.1):
    """No two of these languages have a word in common."""
    rows = tickets(count, seed=ord(language[0]), noise=noise)
    return [(re.sub(r"[a-z]{2,}", rf"\g<0>{language}", text), language, label) for text, label in rows]


def night(languages, **settings):
    rows = [row for language in languages for row in language]
    return train(write_csv(Path("export.csv").absolute(), rows, ("text", "language", "label")), **settings)


@pytest.mark.parametrize("slice_column", [pytest.param("language", marks=pytest.mark.soak), None])
def test_a_language_that_vanishes_is_held_once(registry, run, slice_column):
    first = night([spoken(each, 150) for each in ("de", "fi", "sw", "ta")], slice_column=slice_column)
    assert [each["rows"] for each in first["slices"].values()] == ([150] * 4 if slice_column else [])
    result = night([spoken(each, 240) for each in ("de", "fi", "ta")], slice_column=slice_column)
    [finding] = result["findings"]
    assert finding["check"] == "group_vanished"
    if slice_column:
        assert finding["table"]["rows"] == [["sw", "150", "0"]]
    run("models", "accept", "tickets")
    assert (
        night([spoken(each, 260) for each in ("de", "fi", "ta")], slice_column=slice_column)["checks"] == []
    )


def test_an_emptied_slice_column_is_held_and_its_mended_export_is_not_dismissed_with_it(registry, run):
    night([spoken("de", 100), spoken("fi", 100)], slice_column="language")
    rows = spoken("de", 120) + spoken("fi", 120)
    emptied = [(text, "", label) for text, _, label in rows]
    assert night([emptied], slice_column="language")["checks"] == ["group_vanished"]
    run("models", "dismiss", "tickets")
    assert night([rows], slice_column="language")["outcome"] == "promoted"


def test_the_token_in_the_address_of_rows_that_must_pass_is_not_stored():
    settings = GateSettings(must_pass="http://127.0.0.1/golden.csv?token=SECRET")
    assert json.loads(settings_tag(settings))["must_pass"] == "http://127.0.0.1/golden.csv"


def test_a_slice_that_falls_is_held_though_the_whole_gains(registry):
    settings = {"slice_column": "language", "effort": "balanced"}
    night([spoken("de", 60, 0.4), spoken("fi", 60, 0.4), spoken("sw", 150)], **settings)
    # The new model has room only for the words of the two large languages.
    result = night([spoken("de", 600), spoken("fi", 600), spoken("sw", 150)], max_features=100, **settings)
    assert "slice_worse" in result["checks"] and "'sw' from" in result["reason"]
    own = result["slices"]["sw"]
    assert own["model"]["accuracy"] < own["champion"]["accuracy"] - 0.2


def test_rows_that_must_pass_are_never_learned_and_are_named_when_lost(registry, encoder):
    rows = tickets(200)
    vague = [(f"velvet chimney {number}", "repair") for number in range(12)]
    golden = write_csv(Path("golden.csv").absolute(), [*rows[:5], ("velvet chimney", "Repair")])
    settings = {"must_pass": golden, "refit": True, **DEFAULTS}
    first = train(write_csv(source := Path("export.csv").absolute(), rows + vague), **settings)
    assert (first["outcome"], sum(first["rows"].values())) == ("promoted", 207)
    known = read_known_rows(registry, registry.aliased("tickets"))
    assert not known.has(rows_of(source).index())[:5].any()

    relearned = [(f"velvet chimney {number}", "login") for number in range(100, 140)]
    others = [(f"broken hinge {number}", "repair") for number in range(12)]
    result = train(
        write_csv(source, rows + others + relearned), accept_data_change=True, tolerance=1, **settings
    )
    assert (result["checks"], registry.aliased("tickets").number) == (["must_pass"], 1)
    assert result["findings"][0]["table"]["rows"] == [
        ["golden.csv, line 7", "repair", "login", "velvet chimney"]
    ]
    assert "golden.csv, line 7" in result["reason"]


def test_a_mended_file_of_such_rows_releases_the_hold(registry, source, run):
    golden = write_csv(Path("golden.csv").absolute(), tickets(60, seed=1, noise=0))
    train(source, must_pass=golden)
    weak = {"must_pass": golden, "max_features": 25, "tolerance": 1, "accept_data_change": True}
    assert train(source, **weak)["checks"] == ["must_pass"]
    assert "no change in the data" in run("models", "accept", "tickets", status=2)
    write_csv(golden, [("hello", "another"), ("parcel courier late lost", "login")])
    result = train(source, **weak)
    assert (result["outcome"], result["version"]) == ("promoted", 2)
    assert any("2 of the 2 rows of --must-pass" in each for each in result["warnings"])


@pytest.mark.parametrize(
    ("rows", "cause"), [(tickets(600), "Too few rows are left"), ([("a", "x")], "the same labels")]
)
def test_a_file_that_cannot_be_such_rows_is_refused(source, rows, cause):
    with pytest.raises(InputError, match=cause):
        train(source, must_pass=write_csv(Path("golden.csv").absolute(), rows))
