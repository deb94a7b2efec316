"""`check`, `evaluate` and `drift` from Python."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest
from support.data import tickets, write_csv
from support.runs import train

from chunkwise.pipeline import InputError, check, drift, evaluate, load_model


def test_the_manuals_examples(registry, encoder, source, prefect, scheduler, pytestconfig):
    from distributed import Client

    write_csv(Path("new.csv"), tickets(200, seed=1))
    training, *others = re.findall(
        r"```python(.*?)```", (pytestconfig.rootpath / "docs/python.md").read_text(), re.S
    )
    names = {}
    with Client(scheduler):
        exec(training, names)
    exec("".join(others), names)
    assert (names["result"]["outcome"], names["findings"]["rows"]) == ("promoted", 600)
    assert names["from_frame"] == names["from_dictionaries"] == names["model"].predict(names["new"].text)
    assert min(names["scores"]["accuracy"], names["accuracy"]) > 0.9
    assert (len(names["scores"]["slices"]), names["traffic"]["outcome"]) == (4, "steady")


def test_they_return_what_their_commands_print_for_any_form_of_the_rows(registry, source, run):
    train(source)
    first = load_model("tickets")
    frame = pd.read_csv(new := write_csv(Path("new.csv"), tickets(200, seed=1)))
    assert check(new, label_column="label") == json.loads(run("check", new, "--json"))
    expected = json.loads(run("evaluate", "tickets", new, "--json"))
    for rows in (new, frame, frame.to_dict("records")):
        assert check(rows)["fingerprint"] == check(new)["fingerprint"]
        assert evaluate("tickets", rows) == expected
        assert drift("tickets", rows) == json.loads(run("drift", "tickets", new, "--json"))
    theirs = pd.DataFrame({"text": frame.text, "prediction": "billing"})
    assert evaluate(first, frame, against=theirs)["against"]["accuracy"] < 0.4

    train(source, seed=1, tolerance=1)
    assert (drift(first, frame)["version"], drift("tickets", frame)["version"]) == (1, 2)
    assert evaluate(first, frame, against=first)["against"]["only_model_right"] == 0
    for call, words in (
        (lambda: check(frame, lable_column="label"), "Did you mean label_column"),
        (lambda: check({"text": ["a"]}), "not dict"),
        (lambda: drift(first, frame, notify="https://example.org"), "setting of the flow"),
    ):
        with pytest.raises(InputError, match=words):
            call()
