"""Small made-up files in the forms that users bring. `examples/expected.json` has their right values."""

import json
from pathlib import Path

import pytest
from support.forms import rows_in
from support.runs import train

EXAMPLES = Path(__file__).with_name("examples")
EXPECTED = json.loads((EXAMPLES / "expected.json").read_text())


def having(key):
    return pytest.mark.parametrize("name", [name for name in EXPECTED if key in EXPECTED[name]])


@having("rows")
def test_the_rows_and_labels(run, name):
    expected = EXPECTED[name]
    found, clean = (
        json.loads(run("check", EXAMPLES / each, "--json", *expected["flags"]))
        for each in (name, expected.get("same_as", name))
    )
    assert (found["rows"], found["labels"]) == (expected["rows"], expected.get("labels", found["labels"]))
    assert found["fingerprint"] == clean["fingerprint"]


@having("refused")
def test_the_refusals(run, name):
    expected = EXPECTED[name]
    before = [EXAMPLES / expected["test_of"], "--test"] if "test_of" in expected else []
    message = run("check", *before, EXAMPLES / name, status=2)
    assert expected["refused"] in message.replace(f" {name}", "").lower()


def test_every_row_gets_a_prediction(run, registry, source):
    train(source)
    lines = (EXAMPLES / "one-column.csv").read_text().splitlines()
    for first in (lines[0], "Thanks", "Help me"):
        Path("new.csv").write_text("\n".join([first, *lines[1:]]))
        answers = map(json.loads, run("predict", "tickets", "new.csv", "--json").splitlines())
        assert [answer["column 1"] for answer in answers] == [first, *lines[1:]]


@having("after_split")
@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet"])
def test_split_writes_the_same_rows(run, name, ending):
    run("split", EXAMPLES / name, "parts", "--format", ending)
    assert sorted(rows_in("parts")) == sorted(rows_in(EXAMPLES / name))
    assert all(row[2].startswith("9999-12-31") for row in rows_in("parts") if name == "far-dates.parquet")
