import numpy as np
import pytest
from sklearn import metrics
from support.data import TOPICS, tickets, write_csv
from support.runs import train

from chunkwise.pipeline import load_model
from chunkwise.pipeline.commands.evaluate import Evaluation
from chunkwise.pipeline.core.records import to_plain
from chunkwise.pipeline.data.fetch.local_files import LocalSource
from chunkwise.pipeline.data.rows.settings import DataSettings
from chunkwise.pipeline.metrics.ranking import RANKING_METRICS, Ranking
from chunkwise.pipeline.metrics.standard import metrics_of
from chunkwise.pipeline.metrics.uncertainty import paired_gain
from chunkwise.pipeline.targets.predictions import Scores


@pytest.mark.parametrize("label_count", [2, 4])
def test_train_and_evaluate_agree_with_scikit_learn(registry, tmp_path, label_count):
    topics = dict(list(TOPICS.items())[:label_count])
    held_out = tickets(300, seed=1, topics=topics, noise=0.4)
    test = write_csv(tmp_path / "test.csv", held_out)
    result = train(write_csv(tmp_path / "train.csv", tickets(500, topics=topics, noise=0.4)), test=test)
    model, (texts, true) = load_model("tickets"), zip(*held_out, strict=True)
    predicted, probabilities = model.predict(texts), model.predict_proba(texts)
    expected = {
        "accuracy": metrics.accuracy_score(true, predicted),
        "macro_f1": metrics.f1_score(true, predicted, average="macro"),
        "log_loss": metrics.log_loss(true, probabilities),
    }
    if label_count == 2:
        rarer = min(model.labels[::-1], key=true.count)
        chances = probabilities[:, model.labels.index(rarer)]
        expected["auc"] = metrics.roc_auc_score(true, probabilities[:, 1])
        expected["average_precision"] = metrics.average_precision_score(true, chances, pos_label=rarer)
    evaluated = to_plain(Evaluation(model).run(LocalSource(test, "test.csv"), DataSettings()))
    assert result["test"] == pytest.approx(expected)
    assert {name: evaluated[name] for name in expected} == pytest.approx(expected)
    recalls = metrics.recall_score(true, predicted, average=None)
    assert [scores["recall"] for scores in evaluated["per_label"].values()] == pytest.approx(recalls)
    matrix = [[evaluated["confusion"][row].get(column, 0) for column in model.labels] for row in model.labels]
    assert matrix == metrics.confusion_matrix(true, predicted).tolist()
    assert result["baseline"]["accuracy"] == pytest.approx(true.count(result["baseline"]["label"]) / 300)


@pytest.mark.parametrize("metric", ["accuracy", "macro_f1", "log_loss"])
def test_the_paired_interval_holds_the_gain_and_is_narrow_for_close_models(metric):
    random = np.random.default_rng(0)
    true = random.integers(3, size=2000)
    old = np.where(random.random(2000) < 0.7, true, (true + 1) % 3)
    new = np.where(random.random(2000) < 0.05, true, old)
    old, new = (
        Scores(true, predicted, 1.0 * (predicted != true), np.zeros(2000), np.ones(2000), np.ones(2000))
        for predicted in (old, new)
    )
    gain = paired_gain(metric, new, old)
    assert gain.value == pytest.approx(abs(metrics_of(new).of(metric) - metrics_of(old).of(metric)))
    assert 0 < gain.low < gain.value < gain.high < gain.low + 0.015  # unpaired, it would be 0.056 wide


@pytest.mark.parametrize("metric", RANKING_METRICS)
def test_a_rows_part_in_a_ranking_is_what_its_weight_moves(metric):
    random = np.random.default_rng(0)
    true, weights = (random.random(60) < 0.3).astype(int), random.uniform(0.5, 2, 60)
    chances = (0.3 * true + 0.7 * random.random(60)).round(1)  # Many of them tie.
    theirs = {"auc": metrics.roc_auc_score, "average_precision": metrics.average_precision_score}[metric]
    value, amounts = Ranking.of(Scores(true, true, chances, chances, chances, weights)).value_and_amounts(
        metric
    )
    moved = [theirs(true, chances, sample_weight=weights * (1 + 1e-6 * own)) for own in np.eye(60)]
    assert value == pytest.approx(theirs(true, chances, sample_weight=weights))
    assert amounts == pytest.approx((np.array(moved) - value) * 1e6, abs=1e-6)


def test_the_cuts_agree_with_scikit_learn():
    random = np.random.default_rng(0)
    true = (random.random(200) < 0.2).astype(int)
    chances = (0.2 * true + 0.6 * random.random(200)).round(1)  # Many lie on a cut.
    cuts = Ranking.of(Scores(true, true, chances, chances, chances, np.ones(200))).cuts(["no", "yes"], (1, 4))
    assert (cuts.label, cuts.used.probability, cuts.curve[-1].precision) == ("yes", 0.2, None)
    for cut in (cuts.used, *cuts.curve[:80:10]):
        given = chances >= cut.probability
        expected = metrics.precision_score(true, given), metrics.recall_score(true, given)
        assert (cut.precision, cut.recall) == pytest.approx(expected)
