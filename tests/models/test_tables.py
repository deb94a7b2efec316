"""Tables through training, the gate, the registry and prediction."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from sklearn import datasets, metrics
from support.data import tickets, write_csv
from support.runs import candidate_of, new_run, train, weights_of
from support.tables import CRITEO_NAMES, clicks, write_log

from chunkwise.cli.main import main
from chunkwise.pipeline import InputError, load_model
from chunkwise.pipeline.registry.pyfunc import _load_pyfunc

LOG = clicks(12_000)


@pytest.fixture
def log(tmp_path):
    return write_log(tmp_path / "train.txt", LOG[:10_000])


def stored(registry, version):
    return safetensors.numpy.load_file(
        registry.fetch(registry.version("tickets", version), "model/weights.safetensors")
    )


def test_a_click_log_needs_no_flag_and_is_judged_by_log_loss(registry, log, capsys):
    result = train(log, vectors="auto")
    assert (result["outcome"], "log loss" in result["reason"], result["warnings"]) == ("promoted", True, [])
    assert result["test"]["accuracy"] < result["baseline"]["accuracy"] + 0.01
    assert result["test"]["auc"] > 0.68

    write_log(Path("test.txt"), [row[1:] for row in LOG[9000:10_000]])
    assert main(["predict", "tickets", "test.txt", "--json"]) == 0
    lines = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert [line["C26"] for line in lines] == [row[-1] for row in LOG[9000:10_000]]
    clicked = [line["probability"] if line["label"] == "1" else 1 - line["probability"] for line in lines]
    assert metrics.log_loss([row[0] for row in LOG[9000:10_000]], clicked) == pytest.approx(
        result["test"]["log_loss"]
    )

    grown = train(write_log(log, LOG))
    assert (grown["checks"], grown["comparison"]["rows"], grown["comparison"]["metric"]) == (
        [],
        1200,
        "log_loss",
    )


def test_clicks_that_nothing_predicts_are_held(registry, tmp_path):
    shifted = [[other[0], *row[1:]] for row, other in zip(LOG[:5000], LOG[5000:], strict=False)]
    assert train(write_log(tmp_path / "train.txt", shifted))["checks"] == ["baseline"]


@pytest.mark.parametrize("optimizer", ["adagrad", "ftrl"])
def test_l1_stores_few_weights_and_loses_nothing(registry, log, optimizer):
    plain, sparse = (train(log, optimizer=optimizer, chunks=4, l1=l1)["test"]["log_loss"] for l1 in (0, 3))
    whole, kept = stored(registry, 1), stored(registry, 2)
    assert kept["weights"].all()
    assert len(kept["field_places"]) < kept["weights"].size < whole["weights"].size / 5
    assert sparse < 1.005 * plain


@pytest.mark.soak
def test_a_delay_spoils_no_model_where_an_epoch_has_few_rounds(registry, tmp_path):
    log = write_log(tmp_path / "train.txt", clicks(40_000))
    prompt, *late = (train(log, chunks=4, max_delay=each)["test"]["log_loss"] for each in (0, 1, 2, 4))
    assert max(late) < 1.005 * prompt


def test_bits_and_the_least_count_bound_the_features(registry, log):
    for settings in ({"min_count": 1}, {"min_count": 50}, {"hash_bits": 6}):
        train(log, epochs=1, **settings)
    every, common, few = (len(stored(registry, version)["field_places"]) for version in (1, 2, 3))
    assert (every > 5000, 300 < common < 1000, few) == (True, True, 64)


@pytest.mark.parametrize(
    "settings", [{}, {"numbers": "scaled", "batch_size": "all"}, {"numbers": "bucketed"}]
)
@pytest.mark.soak
def test_real_digits_as_a_table(registry, tmp_path, settings):
    frame = datasets.load_digits(as_frame=True).frame
    frame.to_csv(source := tmp_path / "digits.csv", index=False)
    assert train(source, numeric_columns="pixel*", **settings)["test"]["accuracy"] > 0.92
    model, rows = load_model("tickets"), frame[:20].iloc[:, ::-1]
    assert model.predict(rows) == model.predict(rows.to_dict("records"))
    served = _load_pyfunc(str(registry.fetch(registry.aliased("tickets"), "model")))
    assert served.predict(rows)["label"].tolist() == model.predict(rows)
    with pytest.raises(InputError, match="lacks the column 'pixel_0_1'"):
        model.predict(rows.drop(columns="pixel_0_1"))


@pytest.mark.parametrize("first", [0, 1, 2**63])
def test_real_digits_as_libsvm(registry, tmp_path, first):
    lines = [
        " ".join(
            [
                str(label),
                *(f"{first + at}:{value * 10.0 ** (at % 7 - 3)}" for at, value in enumerate(row) if value),
            ]
        )
        for row, label in zip(*datasets.load_digits(return_X_y=True), strict=True)
    ]
    (source := tmp_path / "digits").write_text("\n".join(lines))
    assert train(source)["test"]["accuracy"] > 0.92
    assert load_model("tickets").predict([lines[7][2:], ""])[0] == "7"


def test_a_column_beside_the_text_is_compared_fairly_with_the_text_alone(registry, tmp_path):
    rows = [
        (text, plan, n % 3, f"{label}-vip" if plan == "gold" else label)
        for n, (text, label) in enumerate(tickets(800, noise=0))
        for plan in ["gold" if n % 2 else "free"]
    ]
    source = write_csv(tmp_path / "tickets.csv", rows, ("text", "plan", "age", "label"))
    alone = train(source)
    [advice] = alone["warnings"]
    assert re.search(r"'plan', 'age', would lower its log loss .* by about \d+%.*--all-columns", advice)
    both = train(source, all_columns=True, effort="fast", strip_mail=True, accept_data_change=True)
    assert alone["test"]["accuracy"] < 0.6 < 0.95 < both["test"]["accuracy"]
    assert (both["outcome"], both["comparison"]["rows"]) == (
        "promoted",
        alone["rows"]["test"] + alone["rows"]["validation"],
    )
    row = {"text": "parcel\tlost\n> invoice refund charge price", "plan": "gold", "age": None}
    assert load_model("tickets").predict([row]) == ["delivery-vip"]
    again = train(source, text_column="text", seed=1)
    assert (again["outcome"], "needs 'age', 'plan'" in again["reason"]) == ("kept", True)


def test_weights_count_in_training_and_in_the_scores(registry, tmp_path):
    frame = pd.DataFrame(LOG[:6000], columns=["label", *CRITEO_NAMES])
    frame["weight"] = np.where(frame["label"] == "0", 10, 1)  # as if nine in ten of them were left out
    frame.to_csv(source := tmp_path / "sampled.csv", index=False)
    result, test = train(source, weight_column="weight"), frame[5400:]
    clicked = load_model("tickets/1").predict_proba(test)[:, 1]
    rate = np.average(test["label"] == "1", weights=test["weight"])
    assert np.average(clicked, weights=test["weight"]) == pytest.approx(rate, rel=0.35)
    for name, metric in (("log_loss", metrics.log_loss), ("auc", metrics.roc_auc_score)):
        assert result["test"][name] == pytest.approx(
            metric(test["label"], clicked, sample_weight=test["weight"])
        )


def test_the_order_of_rows_and_columns_changes_nothing(tmp_path):
    frame = datasets.load_wine(as_frame=True).frame
    frame = pd.concat([frame, frame]).assign(weight=np.linspace(0.1, 3, 356))
    frame.to_csv(tmp_path / "one.csv", index=False)
    frame.iloc[::-1, ::-1].to_json(
        tmp_path / "other.jsonl", orient="records", lines=True, double_precision=15
    )
    settings = {"numeric_columns": "*", "weight_column": "weight", "epochs": 2}
    # In one work folder the second run would find the first one's model, and train nothing.
    one, other = (
        candidate_of(new_run(tmp_path / name, work_dir=tmp_path / f"work-{name}", **settings))
        for name in ("one.csv", "other.jsonl")
    )
    assert one.folder != other.folder
    assert one.lineage.weights_sha256 == other.lineage.weights_sha256


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "cnn"}, "does not take tables"),
        ({"l1": 1, "optimizer": "sgd"}, "--l1 needs"),
        ({"batch_size": "most"}, "a whole number or all"),
        ({"char_ngrams": 3}, "does not apply"),
    ],
)
def test_settings_that_do_not_fit_are_refused(log, settings, message):
    with pytest.raises(InputError, match=message):
        weights_of(log, **settings)
