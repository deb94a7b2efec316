"""The gate where test rows are few, or a label is rare."""

import csv
import random
from pathlib import Path

import pytest
from msgspec import structs
from support.data import tickets, write_csv
from support.runs import DEFAULTS, train

from chunkwise.pipeline import InputError
from chunkwise.pipeline.gate.assessment import Comparison
from chunkwise.pipeline.metrics.standard import Gain

ROWS = tickets(400, noise=0.3)


def night(rows, **settings):
    return train(write_csv(Path("export.csv").absolute(), rows), **settings)


def test_a_hundred_rows_are_judged_by_their_folds_with_the_default_settings(registry, encoder):
    assert night(ROWS[:100], **DEFAULTS)["outcome"] == "promoted"
    defaulted = night(ROWS[:100] + [(text, "login") for text, _ in ROWS[100:119]], **DEFAULTS)
    assert defaulted["checks"] == ["new_rows_disagree"]
    burst = night(ROWS[:100] + [row for row in ROWS[100:] if row[1] == "login"][:19], **DEFAULTS)
    assert (burst["outcome"], "in doubt" in burst["reason"]) == ("kept", True)
    sound = night(ROWS[:119], **DEFAULTS)
    assert (sound["outcome"], "chance" in sound["reason"] or "Level" in sound["reason"]) == ("promoted", True)
    assert sound["comparison"]["rows"] >= 100 > 20 > sound["rows"]["test"]


def test_with_times_the_latest_rows_decide_where_they_are_clear(registry):
    def dated(rows, **settings):
        rows = [(number, *row) for number, row in enumerate(rows)]
        source = write_csv(Path("export.csv").absolute(), rows, ("at", "text", "label"))
        return train(source, time_column="at", effort="balanced", **settings)

    dated(ROWS)
    assert dated(ROWS, seed=1)["comparison"]["held_out_rows"] > 300
    comparison = dated(ROWS, max_features=20)["comparison"]
    assert (comparison["rows"], comparison["gain"]["high"] < 0) == (40, True)


def test_a_few_hard_rows_among_many_raise_no_doubt(registry):
    night(ROWS)
    assert night(ROWS + [(text, "login") for text, _ in tickets(9, seed=1)])["outcome"] == "promoted"


def test_newer_rows_may_lose_within_chance_but_such_losses_do_not_add_up():
    slightly_worse = Comparison(1, "accuracy", 100, [], 0, 0, [], [], gain=Gain(-0.02, -0.06, 0.02))
    assert not slightly_worse.passes(0)
    comparison, nights = structs.replace(slightly_worse, newer_rows=5), 0
    assert not structs.replace(comparison, gain=Gain(-0.05, -0.09, -0.01)).passes(0)
    while comparison.passes(0) and nights < 10:
        comparison, nights = structs.replace(comparison, earlier_losses=comparison.losses), nights + 1
    assert nights in (2, 3)
    assert structs.replace(comparison, gain=Gain(0.1, 0.05, 0.15)).losses == pytest.approx(-0.025)


def test_each_champion_hands_its_losses_on(registry):
    night(ROWS)
    lost = -night(ROWS, max_features=25, tolerance=1)["comparison"]["gain"]["value"]
    night(ROWS + tickets(9, seed=1), max_features=25)
    stored = registry.fetch(registry.version("tickets", 3), "validation.json").read_text()
    assert lost > 0 and f'"earlier_losses": {lost}' in stored


def test_a_first_model_of_a_rare_label_passes_and_one_of_noise_does_not(registry, encoder, real_data):
    with (real_data / "clinc150/train.csv").open(newline="") as file:
        rows = random.Random(0).sample(list(csv.reader(file))[1:], 15_000)
    is_rare = {"freeze_account", "report_fraud", "report_lost_card"}.__contains__
    rare = [(text, "rare") for text, label in rows if is_rare(label)][:14]
    rows = rare + [(text, "usual") for text, label in rows if not is_rare(label)][:600]
    result = night(rows, **DEFAULTS)
    assert (result["outcome"], "AUC 0.9" in result["reason"]) == ("promoted", True)
    assert "Precision and recall against the cut" in Path(result["report"]).read_text()
    for metric in (None, "auc"):
        own = night(rows, name=str(metric), gate_metric=metric, effort="balanced")
        again = night(rows[:-1], name=str(metric), gate_metric=metric, effort="balanced")
        assert (own["outcome"], again["comparison"]["metric"]) == ("promoted", metric or "average_precision")
    shuffled = [(text, label) for (text, _), (_, label) in zip(rows[::-1], rows, strict=True)]
    assert night(shuffled, name="noise", effort="balanced")["checks"] == ["baseline"]


@pytest.mark.parametrize(("metric", "cause"), [("auc", "needs two labels"), ("cost", "needs --miss-cost")])
def test_a_metric_that_does_not_fit_is_refused_before_training(metric, cause):
    with pytest.raises(InputError, match=cause):
        night(ROWS, gate_metric=metric)
