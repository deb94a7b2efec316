"""A table's default model: trees and a network, weighed beside the linear model."""

import builtins
import csv
import json
import re
from contextlib import closing
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
from support.data import tickets
from support.faults import Killing
from support.runs import DEFAULTS, candidate_of, new_run, score, train, weights_of
from support.tables import customers, saved

from chunkwise.pipeline import InputError, load_model
from chunkwise.pipeline.cluster.connection import Cluster
from chunkwise.pipeline.data.rows.views import FOLDS, parts_of
from chunkwise.pipeline.models.table_network import model as network_model
from chunkwise.pipeline.models.trees import boosting
from chunkwise.pipeline.models.trees import model as trees_model
from chunkwise.pipeline.predict.work_folder import load_trained
from chunkwise.pipeline.settings import Settings

ROWS, NEXT_YEAR = customers(1000), customers(300, seed=1)
CHURN = {"label_column": "Churn"}


def trained(rows, **settings):
    candidate = candidate_of(new_run(saved(rows), **CHURN | settings))
    return load_trained(candidate.folder), candidate.lineage


def accuracy(model, rows):
    return np.mean(model.predict(rows) == rows["Churn"].astype(str))


def test_a_raw_export_needs_only_its_label_and_all_else_works(registry, run):
    result = train(saved(ROWS), **CHURN | DEFAULTS)
    linear, trees, chosen = result["candidates"]
    assert (result["outcome"], chosen["chosen"], "trees" in chosen["model"]) == ("promoted", True, True)
    assert trees["validation"]["log_loss"] < 0.7 * linear["validation"]["log_loss"]

    model = load_model("tickets")
    assert accuracy(model, NEXT_YEAR) > 0.9
    expected, new = model.predict_proba(NEXT_YEAR), saved(NEXT_YEAR, "new.csv")
    for frame in (pd.read_csv(new, parse_dates=["Joined"]), pl.read_csv(new, try_parse_dates=True)):
        np.testing.assert_array_equal(model.predict_proba(frame), expected)
    np.testing.assert_array_equal(model.predict_proba(NEXT_YEAR[5:6].to_dict("records")), expected[5:6])
    with pytest.raises(InputError, match="column 'Joined': '45000' is not a date"):
        model.predict(NEXT_YEAR.assign(Joined=45000))

    report = Path(result["report"]).read_text()
    columns = re.findall(r'<td class="name">(\w+)', report.split('id="columns"')[1].split("</table>")[0])
    assert set(columns[:3]) == {"Fee", "Plan", "Joined"}
    assert "<small>Plan</small>" in report.split('id="mistakes"')[1]

    weekend = {"Joined": "2026-03-07", "Plan": "basic", "Fee": 10, "Postcode": "03130", "Calls": 4}
    answer = json.loads(
        run("predict", "tickets", saved(pd.DataFrame([weekend]), "one.csv"), "--explain", "--json")
    )
    parts = {each["feature"]: each["weight"] for each in answer["why"]}
    assert (answer["label"], next(iter(parts))) == ("yes", "Joined = 2026-03-07")
    assert parts["Fee = 10"] < 0

    score("tickets", new, Path("scored.csv").absolute())
    np.testing.assert_allclose(pd.read_csv("scored.csv")["probability"], expected.max(axis=1))
    assert not json.loads(run("drift", "tickets", new, "--json"))["drifted"]
    run(
        "suggest",
        "tickets",
        saved(NEXT_YEAR.drop(columns="Churn"), "pile.csv"),
        "--output",
        "next.csv",
        "--rows",
        "9",
    )
    assert len(pd.read_csv("next.csv")) == 9


def test_the_suspects_are_found_by_the_ensemble(run):
    rows = ROWS.copy()
    is_sure = (
        (pd.to_datetime(rows["Joined"]).dt.day_of_week < 5) & (rows["Plan"] == "plus") & (rows["Fee"] > 55)
    )
    rows.loc[wrong := rows.index[is_sure & (rows["Churn"] == "no")][:3], "Churn"] = "yes"
    run("check", saved(rows), "--label-column", "Churn", "--suspects", "suspects.csv")
    with Path("suspects.csv").open(encoding="utf-8-sig") as file:
        assert set(rows["CustomerID"][wrong]) <= {
            row["CustomerID"] for row in list(csv.DictReader(file))[:60]
        }


def test_the_best_effort_adds_the_network_and_says_so_if_it_cannot(monkeypatch):
    model, lineage = trained(ROWS[:500], effort="best")
    losses = {each.model: each.loss for each in lineage.candidates[:-1]}
    assert losses["table-network"] < losses["linear"]
    assert lineage.candidates[-1].loss < 1.01 * min(losses.values())
    assert accuracy(model, NEXT_YEAR) > 0.88
    monkeypatch.setattr(network_model, "is_installed", lambda name: False)
    assert "needs PyTorch" in trained(ROWS[:100], effort="best")[1].warnings[-1]


def test_the_weights_are_the_same_after_a_worker_is_killed_and_with_any_chunks(scheduler, tmp_path):
    source = saved(ROWS[:400])
    prepared = new_run(source, **CHURN, work_dir=tmp_path / "other")
    with closing(Cluster(Settings("unused", scheduler=scheduler), prepared.store)) as cluster:
        prepared.workers = Killing(cluster, "grow-trees", mark := tmp_path / "died")
        assert candidate_of(prepared).lineage.weights_sha256 == weights_of(source, **CHURN)
    assert mark.exists()
    assert len({weights_of(source, **CHURN, model="trees", chunks=chunks) for chunks in (1, 3)}) == 1


def test_our_arrays_give_what_lightgbm_gives():
    random = np.random.default_rng(0)
    features = random.normal(size=(700, 4)).astype(np.float32)
    labels = (features[:, 0] > 0) + (features[:, 1] * features[:, 2] > 0).astype(int)
    settings = {"objective": "multiclass", "num_class": 4, "verbosity": -1, "num_threads": 1}
    booster = lightgbm.train(settings, lightgbm.Dataset(features, labels), 12)
    forest, depth = boosting.level_by_level(boosting._forest_of(booster.model_to_string(), 4))
    limits = forest.node_limits[np.isfinite(forest.node_limits)]
    at_limits = np.tile(limits[np.abs(limits) > 1e-30, None], 4)  # LightGBM rounds smaller numbers to 0.
    rows = np.vstack([features, at_limits, np.nextafter(at_limits, np.float32(9))])
    np.testing.assert_allclose(forest.sums(rows, depth), booster.predict(rows, raw_score=True), atol=1e-5)


@pytest.mark.parametrize("spelled", ["c{}".format, int], ids=["categories", "codes that look like amounts"])
def test_many_categories_and_their_pairs_are_learned_and_noise_is_not(spelled):
    random = np.random.default_rng(0)
    shop, item, noise = (random.integers(0, count, 5000) for count in (120, 4, 1500))
    logits = random.normal(0, 1, 120)[shop] + random.choice([-4, 4], (120, 4))[shop, item]
    rows = pd.DataFrame({"shop": list(map(spelled, shop)), "item": item.astype(str), "noise": noise})
    rows = rows.assign(item="i" + rows["item"], noise=rows["noise"].map("n{}".format))
    rows["Churn"] = logits + random.logistic(size=5000) > 0
    model, lineage = trained(rows[:4000], model="trees")
    assert accuracy(model, rows[4000:]) > 0.88
    assert lineage.candidates[0].validation.accuracy == pytest.approx(accuracy(model, rows[4000:]), abs=0.03)


def test_the_out_of_fold_loss_flatters_no_model_of_noise():
    random = np.random.default_rng(0)
    rows = pd.DataFrame(
        {f"c{n}": np.char.add("v", random.integers(0, 12, 400).astype(str)) for n in range(15)}
    )
    _, lineage = trained(rows.assign(Churn=random.random(400) < 0.5))
    assert min(each.loss for each in lineage.candidates) > 0.97 * np.log(2)


@pytest.mark.parametrize("model", [None, "table-network"])
def test_several_labels_with_weights_routing_and_a_refit(registry, model):
    tags = np.char.add(np.where(ROWS["Fee"] > 45, "dear|", "cheap|"), ROWS["Churn"].to_numpy(str))
    rows = ROWS.assign(Churn=tags, Weight=1 + ROWS.index % 3)[:600]
    settings = {"multi_label": True, "weight_column": "Weight", "target_precision": 0.8, "refit": not model}
    result = train(saved(rows), **CHURN, **settings, model=model)
    assert (result["outcome"], result["test"]["micro_f1"] > 0.85) == ("promoted", True)
    assert result["routing"]["share"] > 0.3
    assert "dear" in load_model("tickets").predict(NEXT_YEAR.assign(Fee=80)[:1])[0]


def test_weights_move_the_probabilities():
    rows = ROWS.assign(Weight=np.where(ROWS["Churn"] == "yes", 1, 20))
    plain, weighted = (
        trained(each, model="trees", **flag)[0]
        for each, flag in ((ROWS, {}), (rows, {"weight_column": "Weight"}))
    )
    assert weighted.predict_proba(NEXT_YEAR)[:, 1].mean() < plain.predict_proba(NEXT_YEAR)[:, 1].mean() - 0.1


def test_the_distance_between_two_dates_is_learned():
    days = np.random.default_rng(0).integers(0, 30, len(ROWS))
    paid = pd.to_datetime(ROWS["Joined"]) + pd.to_timedelta(days, "D")
    rows = ROWS.assign(Paid=paid.dt.strftime("%d/%m/%Y"), Churn=days > 14)
    for model in ("linear", "trees"):
        assert accuracy(trained(rows[:800], model=model)[0], rows[800:]) > 0.93


def test_with_a_time_column_the_folds_are_periods():
    rows = candidate_of(new_run(saved(ROWS), **CHURN, time_column="Joined", effort="fast")).rows
    index = rows.index()
    used = np.flatnonzero(index["labels"] == 0)
    folds = parts_of(rows, index, used) % FOLDS
    assert rows.columns.dates == "Joined"
    assert all(
        index["times"][used][folds == n].max() <= index["times"][used][folds > n].min() for n in range(4)
    )


def test_a_text_joins_in_through_the_logits_of_its_model(encoder):
    """The text tells only on one plan, which no linear model can learn."""

    def with_text(rows):
        is_angry, luck = rows.index % 2 == 0, rows["Churn"] == "yes"
        words = np.where(is_angry, "this is awful and I want to cancel", "thank you for the lovely service")
        texts = [
            f"{each}, order {number}"
            for each, number in zip(words, rows["CustomerID"].str.replace("-", ""), strict=True)
        ]
        return rows.assign(Message=texts, Churn=np.where(rows["Plan"] == "team", luck, is_angry))

    model, lineage = trained(with_text(ROWS[:400]), all_columns=True, **DEFAULTS)
    *_, linear, trees, _ = lineage.candidates
    assert trees.loss < 0.9 * linear.loss
    new = with_text(NEXT_YEAR)
    assert accuracy(model, new[new["Plan"] != "team"]) > 0.95


def test_data_that_is_too_large_gets_the_linear_model_and_a_line(monkeypatch, logged):
    monkeypatch.setattr(trees_model, "MOST_CELLS", 1000)
    _, lineage = trained(ROWS)
    assert lineage.settings["model"] == "linear"
    assert "would not fit a worker's memory. The linear model streams its rows" in logged.text
    with pytest.raises(InputError, match="--model trees cannot be used, as"):
        trained(ROWS, model="trees")


@pytest.mark.parametrize("settings", [{"effort": "fast"}, {"l1": 0.1}])
def test_a_fast_run_or_a_setting_of_the_linear_model_trains_that_alone(settings):
    assert [each.model for each in trained(ROWS, **settings)[1].candidates] == ["linear"]


def test_the_worth_of_the_other_columns_is_measured_row_by_row_where_texts_repeat():
    texts = [text for text, _ in tickets(100)]
    _, lineage = trained(ROWS.assign(text=texts * 10))
    assert int(re.search(r"by about (\d+)%", lineage.warnings[-1])[1]) > 40
    _, lineage = trained(ROWS[:300].assign(text=texts * 3, Churn=[label for _, label in tickets(100)] * 3))
    assert not any("--all-columns" in each for each in lineage.warnings)


def test_without_openmp_a_table_gets_a_remedy_and_a_text_trains_as_before(monkeypatch):
    def without_openmp(name, *arguments, real=builtins.__import__, **options):
        if name == "lightgbm":
            raise OSError("libomp.dylib not found")
        return real(name, *arguments, **options)

    monkeypatch.setattr(builtins, "__import__", without_openmp)
    with pytest.raises(InputError, match="brew install libomp"):
        trained(ROWS[:200])
    assert trained(ROWS[:200].assign(text=[text for text, _ in tickets(200)]))[0].kind.is_plain_text
