"""Nested labels: two columns become a path, from reading to every kind of answer."""

import json
import random
import re
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from support.data import FILLER, write_csv
from support.runs import DEFAULTS, rows_of, score, train

from chunkwise.pipeline import InputError, check, load_model
from chunkwise.pipeline.data.rows import piecewise
from chunkwise.pipeline.registry import connection
from chunkwise.pipeline.targets.label_path import LabelPath

AREAS = {"money": ("refund", "invoice", "fee"), "parcel": ("late", "lost"), "account": ("password",)}
PATHS = [[area, topic] for area, topics in AREAS.items() for topic in topics]
NESTED = {"label_column": "area,topic"}


def requests(count, seed=0):
    """Each text names its area. Three in four name their topic too."""
    generator, rows = random.Random(seed), []
    for number in range(count):
        area, topic = generator.choice(PATHS)
        words = [area, topic if generator.random() < 0.75 else "help", *generator.choices(FILLER, k=4)]
        rows.append((f"{' '.join(words)} #{seed}x{number}", area, topic))
    return rows


def source_of(rows, name="requests.csv", header=("text", "area", "topic")):
    return write_csv(Path(name).absolute(), rows, header)


def target_of(rows, **settings):
    found = check(source_of(rows), **NESTED | settings)
    return found["target"], any("nested, but for" in each for each in found["warnings"])


FRESH = requests(300, seed=1)
TEXTS = [text for text, *_ in FRESH]


def test_with_defaults_every_output_gives_one_valid_path_with_a_probability_a_level(registry, run, encoder):
    result = train(source_of(requests(300)), **NESTED, **DEFAULTS)
    model = load_model("tickets")
    said = model.predict([*TEXTS, "", "zebra", "money late"])
    assert (result["outcome"], model.multi_label) == ("promoted", True)
    assert all(path in PATHS for path in said)
    assert np.mean([path == row[1:] for path, row in zip(map(tuple, said), FRESH, strict=False)]) > 0.8
    chances = pd.DataFrame(model.predict_proba(TEXTS), columns=model.labels)
    for area, topics in AREAS.items():
        np.testing.assert_allclose(chances[area], chances[list(topics)].sum(axis=1), atol=1e-12)
    np.testing.assert_allclose(chances[list(AREAS)].sum(axis=1), 1)

    test, said = source_of(FRESH[:50], "new.csv"), said[:50]
    answers = [
        json.loads(line) for line in run("predict", "tickets", test, "--json", "--top", "9").splitlines()
    ]
    for row, (answer, path) in enumerate(zip(answers, said, strict=True)):
        assert (answer["labels"], answer["label"]) == (path, path[-1])
        assert answer["probabilities"] == pytest.approx(list(chances.loc[row, path]))
        assert {each["label"] for each in answer["top"]} == {topic for _, topic in PATHS}
    assert re.match(r"parcel\|lost\t[\d.]+\|[\d.]+\t", run("predict", "tickets", "--text", "parcel lost"))
    assert sum(score("tickets", str(test), "scored.csv")["labels"].values()) == 100
    assert list(pd.read_csv("scored.csv")["labels"].str.split("|")) == said
    right = np.mean([path == list(row[1:]) for path, row in zip(said, FRESH, strict=False)])
    assert json.loads(run("evaluate", "tickets", test, "--json"))["accuracy"] == pytest.approx(right)
    mlflow.set_tracking_uri(connection.tracking_uri())
    try:
        assert (
            list(mlflow.pyfunc.load_model("models:/tickets@champion").predict(TEXTS[:50])["labels"]) == said
        )
    finally:
        mlflow.set_tracking_uri(None)


def test_a_row_that_is_unsure_of_its_topic_is_still_sure_of_its_area(registry):
    train(source_of(requests(3000)), **NESTED, target_precision=0.97, epochs=3)
    answers = pd.DataFrame(load_model("tickets").answers([*TEXTS, "zebra"]))
    assert answers["sure_labels"].iloc[-1] == []
    answers = answers[:-1].assign(true=[list(row[1:]) for row in FRESH])
    sure, unsure = answers[~answers["unsure"]], answers[answers["unsure"]]
    assert list(sure["sure_labels"]) == list(sure["labels"])
    assert (sure["labels"] == sure["true"]).mean() > 0.95
    assert len(unsure) > 20
    assert list(unsure["sure_labels"]) == [path[:1] for path in unsure["true"]]


def test_the_area_comes_first_whatever_the_order_of_the_columns_and_three_levels_nest_too(registry):
    rows = [
        (text, topic, "shop" if area != "account" else "site", area) for text, area, topic in requests(400)
    ]
    train(source_of(rows, header=("text", "topic", "team", "area")), label_column="topic,team,area")
    said = load_model("tickets").predict(["account password", "money fee"])
    assert said == [["site", "account", "password"], ["shop", "money", "fee"]]


def test_a_path_may_end_at_its_area(registry):
    spam = [(f"win a prize {number}", "spam", "spam" if number % 2 else "") for number in range(40)]
    vague = [(f"money in general {number}", "money", "") for number in range(60)]
    train(source_of(requests(400) + spam + vague), **NESTED)
    said = load_model("tickets").predict(["win a prize", "money in general", "money fee"])
    assert said == [["spam"], ["money"], ["money", "fee"]]


def test_only_columns_that_are_nested_make_a_path():
    rows, paths, lists = requests(600), "a path of labels", "several labels"
    assert target_of(rows) == (paths, False)
    assert target_of(rows, multi_label=True)[0] == lists
    shared = [(f"anything else {number}", area, "other") for number in range(4) for area in AREAS]
    assert target_of(rows + shared) == (lists, True)
    assert target_of(
        [
            (text, "" if at < 6 else area, "fee" if at < 6 else topic)
            for at, (text, area, topic) in enumerate(rows)
        ]
    ) == (paths, True)
    assert target_of([(text, area, rows[at - 1][2]) for at, (text, area, _) in enumerate(rows)]) == (
        lists,
        False,
    )
    assert target_of([*rows, ("slip one", "parcel", "fee"), ("slip two", "", "late")]) == (paths, True)
    joined = write_csv(Path("joined.csv"), [(text, json.dumps(path)) for text, *path in rows])
    assert check(joined)["target"] == lists


def test_a_topic_alone_can_be_evaluated_and_picked_rows_get_both_columns(registry, run):
    train(source_of([*requests(400), ("money fee typo", "mony", "fee")]), **NESTED, epochs=3)
    whole, topics = (
        json.loads(run("evaluate", "tickets", source_of(FRESH, "new.csv"), "--json", *flags))
        for flags in ((), ("--label-column", "topic"))
    )
    assert topics["accuracy"] == whole["accuracy"] > 0.8
    assert "mony" not in run("predict", "tickets", "--text", "money fee typo", "--top", "20")
    run(
        "suggest",
        "tickets",
        write_csv(Path("pile.csv"), zip(TEXTS, strict=True), ("text",)),
        "--output",
        "s.csv",
    )
    assert list(pd.read_csv("s.csv"))[:3] == ["text", "area", "topic"]


def test_merged_topics_add_up_their_probabilities():
    target = LabelPath(parents=(-1, 0, 0, 0), ends=(1, 2, 3))
    found = target.predictions(np.log([[1, 0.45, 0.45, 0.1]]))
    merged = target.pooled(found.logs, found.answers, np.array([0, 1, 1, 2]))
    np.testing.assert_allclose([*np.exp(merged.logs[0]), *merged.confidence], [1, 0.9, 0.1, 0.9])


def test_the_test_rows_do_not_decide_whether_the_labels_are_nested():
    wrong = source_of([(text, "money", topic) for text, _, topic in FRESH], "test.csv")
    assert target_of(requests(300), test=wrong)[0] == "a path of labels"


def test_a_source_that_is_read_in_pieces_has_the_same_paths(monkeypatch, tmp_path):
    source = source_of(sorted(requests(600), key=lambda row: row[1:]))
    whole = rows_of(source, label="area,topic").target
    monkeypatch.setenv("CHUNKWISE_HOME", str(tmp_path / "other"))
    monkeypatch.setattr(piecewise, "LEAST_PIECE_BYTES", 4000)
    in_pieces = rows_of(source, label="area,topic")
    assert (len(in_pieces.part_rows) > 1, in_pieces.target) == (True, whole)


def test_a_path_takes_over_from_several_labels_and_the_gate_holds_the_way_back(registry):
    rows = requests(1500)
    train(source_of(rows[:1200]), **NESTED, multi_label=True, epochs=2)
    assert train(source_of(rows[:1300]), **NESTED, epochs=2, tolerance=0.1)["outcome"] == "promoted"
    back = train(source_of(rows), **NESTED, multi_label=True, epochs=2)
    assert (back["outcome"], back["checks"]) == ("held", ["answers_changed"])
    swapped = [(text, area, {"late": "lost", "lost": "late"}.get(topic, topic)) for text, area, topic in rows]
    assert "labels_changed" in train(source_of(swapped), **NESTED, epochs=2)["checks"]


@pytest.mark.parametrize(
    "settings",
    [
        {"class_weight": "balanced", "out_of_scope": True},
        {"effort": "balanced", "refit": True, "epochs": 3},
        {"model": "cnn", "width": 16, "batch_size": 8, "epochs": 6},
    ],
    ids=["balanced", "searched", "cnn"],
)
def test_each_way_of_training_learns_paths(registry, settings):
    result = train(source_of(requests(500)), test=source_of(FRESH, "test.csv"), **NESTED, **settings)
    assert (result["outcome"], result["test"]["accuracy"] > 0.78) == ("promoted", True)


def test_a_model_whose_paths_are_damaged_is_refused(registry, run):
    train(source_of(requests(200)), **NESTED, epochs=2)
    run("models", "export", "tickets", "exported")
    description = json.loads(Path("exported/model.json").read_text())
    del description["description_sha256"]
    for parents in ([1, 0] + [-1] * 7, [-1] * 3, [40] * 9):
        description["target"]["parents"] = parents
        Path("exported/model.json").write_text(json.dumps(description))
        with pytest.raises(InputError, match="is damaged: its paths"):
            load_model("./exported")
