"""`--miss-cost`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.data import tagged, tickets, with_joined_labels, write_csv
from support.runs import train
from support.tables import saved

from chunkwise.pipeline import InputError, load_model
from chunkwise.pipeline.settings import Settings

ROWS = tickets(600, noise=0.5)


def churn(count, seed=0):
    """About one row in eight leaves, and many rows are unclear."""
    random = np.random.default_rng(seed)
    numbers = random.normal(size=(count, 2)).round(3)
    leaves = random.random(count) < 1 / (1 + np.exp(2.6 - numbers @ [1.2, 0.8]))
    return pd.DataFrame(numbers, columns=["calls", "spend"]).assign(Churn=np.where(leaves, "yes", "no"))


def test_a_tables_answers_follow_the_costs_and_its_probabilities_stay(registry, run):
    source, new = saved(churn(1200)), churn(3000, seed=1)
    plain, priced = (train(source, label_column="Churn", miss_cost=cost) for cost in (None, 5))
    assert (priced["outcome"], priced["comparison"]["metric"]) == ("promoted", "cost")
    assert priced["comparison"]["model"]["cost"] < priced["comparison"]["champion"]["cost"]
    assert priced["weights_sha256"] == plain["weights_sha256"]

    run("models", "export", "tickets", "exported")
    model, rare = load_model("./exported"), new["Churn"].value_counts().idxmin()
    chances = model.predict_proba(new)[:, model.labels.index(rare)]
    assert chances == pytest.approx(load_model("tickets/1").predict_proba(new)[:, model.labels.index(rare)])
    lines = [
        json.loads(line) for line in run("predict", "tickets", saved(new, "new.csv"), "--json").splitlines()
    ]
    is_given, is_rare = np.array([line["label"] == rare for line in lines]), (new["Churn"] == rare).to_numpy()
    assert is_given.tolist() == (chances > 1 / 6).tolist() == [each == rare for each in model.predict(new)]
    assert [line["probability"] for line in lines] == pytest.approx(np.where(is_given, chances, 1 - chances))
    cost = np.mean(5 * (is_rare & ~is_given) + (is_given & ~is_rare))
    assert json.loads(run("evaluate", "tickets", "new.csv", "--json"))["cost"] == pytest.approx(cost)
    assert "answers_changed" in train(source, label_column="Churn", effort="fast")["checks"]


def test_each_of_more_labels_has_its_own_cost_also_through_a_label_map(registry):
    source = write_csv(Path("rows.csv"), ROWS)
    train(source, miss_cost={"LOGIN": 9, "repair": 0.5})
    model, texts = load_model("tickets"), [text for text, _ in tickets(300, seed=1, noise=0.5)]
    assert model.miss_costs == {"billing": 1, "delivery": 1, "login": 9, "repair": 0.5}
    cheapest = (model.predict_proba(texts) * [1, 1, 9, 0.5]).argmax(axis=1)
    assert model.predict(texts) == [model.labels[at] for at in cheapest]
    assert (cheapest != model.predict_proba(texts).argmax(axis=1)).any()
    merged = write_csv(Path("map.csv").absolute(), [("billing", "delivery")], ("old", "new"))
    assert train(source, miss_cost="login=9", label_map=merged)["comparison"]["metric"] == "cost"


def test_a_label_may_hold_commas_and_equals_signs():
    given = Settings("rows.csv", miss_cost=["a, b=2", " x=y = 1e2"]).given_costs
    assert given == {"a, b": 2, "x=y": 100}


@pytest.mark.parametrize(
    ("rows", "settings", "cause"),
    [
        (ROWS, {"miss_cost": 5}, "there are 4 labels. Give LABEL=COST"),
        (ROWS, {"miss_cost": "logins=5"}, "names 'logins', which no row has"),
        *((ROWS, {"miss_cost": each}, "must be a number such as 5") for each in (0, -1, "login", "2,5")),
        (ROWS, {"miss_cost": "login=5", "class_weight": "balanced"}, "leave out --class-weight"),
        (
            with_joined_labels(tagged(200)),
            {"miss_cost": "login=5", "multi_label": True},
            "rows with one label",
        ),
    ],
)
def test_costs_that_cannot_apply_are_refused(rows, settings, cause):
    with pytest.raises(InputError, match=cause):
        train(write_csv(Path("rows.csv"), rows), **settings)
