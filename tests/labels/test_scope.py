"""Marking the inputs to which none of the labels applies."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.data import tickets, write_csv
from support.runs import train

from chunkwise.pipeline import InputError, load_model

ORDINARY = [text for text, _ in tickets(1000, noise=0)[::2]]
FOREIGN = ["Who won the football match?", "A recipe for lemon cake", "Translate this poem into Greek", ""]
CHATTER = {"other": "weather holiday football recipe poem joke music garden"}


def source_of(rows):
    return write_csv(Path("rows.csv").absolute(), rows)


def test_without_examples_it_marks_foreign_texts_and_the_chosen_share_of_the_rest(
    registry, encoder, run, home
):
    source = source_of(tickets(1000, noise=0)[1::2])
    plain = train(source, encoder=encoder.name, epochs=3, name="plain")
    result = train(source, encoder=encoder.name, epochs=3, out_of_scope=True)
    model = load_model("tickets")
    assert result["test"]["accuracy"] == plain["test"]["accuracy"]
    assert all(model.out_of_scope(FOREIGN))
    assert np.mean(model.out_of_scope(ORDINARY)) == pytest.approx(
        result["out_of_scope"]["false_alarms"], abs=0.04
    )
    # The folds chose the threshold, and the final model is a little surer than they are.
    assert 0.15 < np.mean(model.out_of_scope(ORDINARY, false_alarms=0.3)) < 0.35
    answer = json.loads(run("predict", "tickets", "--text", FOREIGN[0], "--json"))
    assert (answer["out_of_scope"], answer["label"] in model.labels) == (True, True)
    assert "\tin scope\t" in run("predict", "tickets", "--text", FOREIGN[0], "--false-alarms", 0)

    mixed = write_csv(Path("mixed.csv"), [*tickets(40, seed=2), *((text, "?") for text in FOREIGN[:3])])
    found = json.loads(run("evaluate", "tickets", mixed, "--json"))["out_of_scope"]
    assert (found["foreign_rows"], found["foreign_marked"]) == (3, 1)
    assert "out_of_scope" not in run("predict", "plain", "--text", "hello", "--json")
    assert "--out-of-scope" in run("predict", "plain", "--text", "hello", "--false-alarms", 0.1, status=2)

    scores = model.answers(ORDINARY[:20])["scope_score"]
    run("models", "export", "tickets", "exported")
    shutil.rmtree(home)
    exported = load_model("./exported")
    assert [exported.answers([text])["scope_score"][0] for text in ORDINARY[:20]] == scores


def test_examples_of_the_other_label_are_marked(registry):
    source = source_of(tickets(600, noise=0) + tickets(100, seed=2, topics=CHATTER))
    assert train(source, other_label="other")["out_of_scope"]["foreign_marked"] == 1
    model = load_model("tickets")
    assert model.out_of_scope(["a joke about the weather", "refund the invoice payment"]) == [True, False]
    with pytest.raises(InputError, match=r"'o-ther' is the label of no training row. .* 'other'"):
        train(source, other_label="o-ther")


def test_a_model_that_stops_marking_is_held(registry, source):
    train(source, out_of_scope=True, refit=True)
    assert train(source, refit=True)["checks"] == ["answers_changed"]
