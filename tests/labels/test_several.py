"""Several labels a row, from training to every kind of answer."""

import json
from contextlib import closing
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score
from support.data import TOPICS, tagged, tickets, with_joined_labels, write_csv
from support.runs import candidate_of, new_run, score, train, weights_of
from support.sparse import block_of, problem

from chunkwise.pipeline import ChunkwiseClassifier, load_model, steps
from chunkwise.pipeline.cluster.connection import Cluster
from chunkwise.pipeline.core.arrays import sigmoid
from chunkwise.pipeline.models.averaging.protocol import Piece, Step
from chunkwise.pipeline.models.linear.learner import LinearLearner
from chunkwise.pipeline.registry import connection
from chunkwise.pipeline.search import planner as planning
from chunkwise.pipeline.search import trainer, trials
from chunkwise.pipeline.settings import Settings
from chunkwise.pipeline.targets.label_arrays import from_indicator
from chunkwise.pipeline.targets.losses import SIGMOID
from chunkwise.pipeline.targets.several_labels import best_threshold, calibrated

FRESH = tagged(200, seed=1)


def source_of(rows, name="tags.csv"):
    return write_csv(Path(name).absolute(), with_joined_labels(rows))


def night(rows, **settings):
    return train(source_of(rows), multi_label=True, **settings)


def as_matrix(lists):
    return np.array([[label in own for label in TOPICS] for own in lists])


def test_the_gradient_is_that_of_one_logistic_loss_for_each_label():
    random, (inputs, _) = np.random.default_rng(1), problem()
    has, weights = random.random((60, 3)) < 0.4, random.normal(size=(12, 3)).astype(np.float32)
    row_weights, priors = random.random(60) + 0.5, np.array([-1, 0, 2], np.float32)
    block = block_of(inputs, np.zeros(60), row_weights) | {"labels": from_indicator(has), "priors": priors}
    learner = LinearLearner(12, 3, rate=1.0, optimizer="sgd", loss=SIGMOID)
    state = {**learner.initial_state(), "weights": weights}
    result = learner.local_step(state, [Piece(block, np.arange(60))], Step(60, 1.0, (0,)))
    logits, delta = inputs @ weights + priors, result.deltas["weights"]
    gradient = inputs.T @ (row_weights[:, None] * (sigmoid(logits) - has)) / 60
    np.testing.assert_allclose(delta.values, -gradient[delta.rows], atol=1e-5)
    assert result.loss == pytest.approx(row_weights @ (np.logaddexp(0, logits) - has * logits).sum(1), 1e-5)


def test_calibration_finds_the_true_scale_and_a_rare_label_gets_a_low_threshold():
    random, biases, ones = np.random.default_rng(0), np.array([0.5, -4]), np.ones(20_000)
    logits = random.normal(size=(20_000, 2)) * 3
    has = random.random(logits.shape) < (chances := sigmoid(logits / 2 + biases))
    temperature, found = calibrated(logits, has, ones, np.zeros(2), 1.0)
    np.testing.assert_allclose([temperature, *found], [2, *biases], atol=0.15)
    threshold = best_threshold(chances[:, 1], has[:, 1], ones)
    assert f1_score(has[:, 1], chances[:, 1] >= threshold) > f1_score(has[:, 1], chances[:, 1] >= 0.5) + 0.1


def test_the_scores_are_scikit_learns_and_every_output_has_the_same_labels(registry, run):
    noisy = [(text, labels[:1] if n % 3 else labels) for n, (text, labels) in enumerate(FRESH)]
    test, texts = source_of(noisy, "test.csv"), [text for text, _ in noisy]
    result, model = night(tagged(600), test=test, target_precision=0.8), load_model("tickets")
    said, true = model.predict(texts), as_matrix(labels for _, labels in noisy)
    assert f1_score(as_matrix(labels for _, labels in FRESH), as_matrix(said), average="macro") > 0.97
    expected = {
        "micro_f1": f1_score(true, as_matrix(said), average="micro"),
        "macro_f1": f1_score(true, as_matrix(said), average="macro"),
        "accuracy": (true == as_matrix(said)).all(axis=1).mean(),
        "precision_at_1": true[np.arange(len(true)), model.predict_proba(texts).argmax(axis=1)].mean(),
    }
    evaluated = json.loads(run("evaluate", "tickets", test, "--against", "tickets/1", "--json"))
    for scores in (result["test"], evaluated, evaluated["against"]):
        assert {name: scores[name] for name in expected} == pytest.approx(expected)
    assert f"{expected['micro_f1']:.2%}" in Path(result["report"]).read_text()

    lines = run("predict", "tickets", test, "--json").splitlines()
    assert [json.loads(line)["labels"] for line in lines] == said
    assert run("predict", "tickets", "--text", texts[0]).startswith("|".join(said[0]) + "\t")
    assert sum(score("tickets", str(test), "scored.csv")["labels"].values()) == sum(map(len, said))
    assert list(pd.read_csv("scored.csv")["labels"].str.split("|")) == said
    mlflow.set_tracking_uri(connection.tracking_uri())
    try:
        assert list(mlflow.pyfunc.load_model("models:/tickets@champion").predict(texts)["labels"]) == said
    finally:
        mlflow.set_tracking_uri(None)
    run("models", "export", "tickets", "exported")
    assert load_model("./exported").predict(texts) == said
    assert json.loads(Path("exported/model.json").read_text())["target"]["type"] == "several"


def test_the_test_rows_choose_nothing(registry):
    for name, rows in (("a", FRESH), ("b", [(text, ["login"]) for text, _ in FRESH[:50]])):
        night(tagged(300), test=source_of(rows, "test.csv"), name=name)
    assert load_model("a/1").description.target == load_model("b/1").description.target


@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": "ftrl", "max_delay": 1, "chunks": 3, "class_weight": "balanced"},
        {"batch_size": "all", "epochs": 30},
        {"effort": "balanced", "encoder": "none", "refit": True},
        {"model": "cnn", "width": 16, "batch_size": 8, "epochs": 6},
    ],
    ids=["averaged", "full batch", "searched", "cnn"],
)
def test_each_way_of_training_learns_them(registry, settings):
    result = night(tagged(500), test=source_of(FRESH, "test.csv"), **settings)
    assert (result["outcome"], result["test"]["macro_f1"] > 0.9) == ("promoted", True)


def test_a_refit_on_small_data_learns_a_label_that_only_test_rows_have(registry):
    test = source_of(FRESH + [(f"cancel my plan {number}", ["cancel"]) for number in range(20)], "test.csv")
    night(tagged(300), test=test, effort="balanced", encoder="none", refit=True, epochs=3)
    assert load_model("tickets/1").predict(["cancel my plan"]) == [["cancel"]]


@pytest.mark.soak
def test_a_fine_tuned_encoder_and_its_blends_learn_them(registry, shallow_encoder, monkeypatch):
    for module in (planning, trainer, trials):
        monkeypatch.setattr(module, "is_small", lambda rows: False)
    monkeypatch.setattr("chunkwise.pipeline.models.neural.transformer._TEXTS_TO_SEE", 1)
    run = new_run(source_of(tagged(400)), multi_label=True, effort="best", encoder=shallow_encoder, epochs=3)
    candidate = candidate_of(run)
    assert sum(each.name.startswith("a blend") for each in candidate.lineage.candidates) == 3
    assert steps.validate(run, candidate).test.macro_f1 > 0.9


@pytest.mark.soak
def test_neither_the_cluster_nor_the_order_of_rows_changes_the_weights(scheduler, tmp_path):
    run = new_run(source_of(tagged(300)), multi_label=True, chunks=3, work_dir=tmp_path / "other")
    with closing(Cluster(Settings("unused", scheduler=scheduler), run.store)) as run.workers:
        on_cluster = candidate_of(run).lineage.weights_sha256
    assert on_cluster == weights_of(source_of(tagged(300)[::-1]), multi_label=True, chunks=3)


def test_with_two_labels_a_row_may_have_both_or_neither(registry):
    rows = [(text, [each for each in own if each in ("billing", "login")]) for text, own in tagged(500)]
    night(rows, keep_unlabelled=True)
    said = load_model("tickets").predict(["refund invoice, locked password", "parcel late", "refund price"])
    assert list(map(sorted, said)) == [["billing", "login"], [], ["billing"]]


def test_a_table_may_have_several_labels(registry):
    rows = [(n, "abc"[n % 3], "abc"[n % 3] + "|old" * (n > 400)) for n in range(800)]
    source = write_csv(Path("rows.csv").absolute(), rows, ("age", "plan", "label"))
    train(source, multi_label=True, numeric_columns="age", categorical_columns="plan")
    said = load_model("tickets").predict([{"age": 20, "plan": "b"}, {"age": 700, "plan": "a"}])
    assert list(map(sorted, said)) == [["b"], ["a", "old"]]


def test_the_gate_holds_exports_that_lose_or_add_labels(registry):
    old, new = tagged(1200)[:1000], tagged(1200)[1000:]
    assert night(old)["outcome"] == "promoted"
    broken = {
        "labels_changed": [(text, own[:1]) for text, own in old + new],
        "new_rows_disagree": old + [(text, own[:1]) for text, own in new],
        "label_vanished": [
            (text, [each for each in own if each != "login"] or ["repair"]) for text, own in old
        ],
    }
    for check, rows in broken.items():
        result = night(rows)
        assert check in result["checks"], result["reason"]
    assert (
        "new_rows_disagree" in night(old + [(text, sorted({*own, "login"})) for text, own in new])["checks"]
    )
    result = night(old + new)
    assert (result["checks"], result["comparison"]["metric"]) == ([], "micro_f1")


def test_a_change_between_one_label_and_several_needs_a_person(registry):
    rows = [(text, [label]) for text, label in tickets(600)]
    assert train(source_of(rows))["outcome"] == "promoted"
    assert "answers_changed" in night(rows + tagged(200))["checks"]
    assert night(rows + tagged(200), accept_data_change=True, tolerance=0.2)["outcome"] == "promoted"


@pytest.mark.parametrize("rows", [300, 2000])
def test_the_estimator_takes_a_matrix_of_labels(rows):
    random = np.random.default_rng(0)
    inputs = random.normal(size=(rows + 500, 8))
    y = (inputs @ random.normal(size=(8, 3)) > [0, 1, 2]).astype(int)
    model = ChunkwiseClassifier().fit(inputs[:rows], y[:rows])
    said, chances = model.predict(inputs[rows:]), model.predict_proba(inputs[rows:])
    assert f1_score(y[rows:], said, average="macro") > 0.9
    np.testing.assert_array_equal(said, chances >= model.thresholds_)
