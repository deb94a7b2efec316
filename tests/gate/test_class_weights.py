"""The gate beside `--class-weight balanced`, whose probabilities take all labels to be equally common."""

from pathlib import Path

import numpy as np
import pytest
from support.data import tickets, write_csv
from support.runs import train


def churn(count, seed=1):
    """About one row in fourteen leaves, and the best AUC is about 0.8."""
    random = np.random.default_rng(seed)
    numbers = random.normal(size=(count, 2))
    leaves = random.random(count) < 1 / (1 + np.exp(3.2 - numbers @ [1.0, 0.8]))
    return [(*row.round(4), "leaves" if own else "stays") for row, own in zip(numbers, leaves, strict=True)]


def night(rows, class_weight="balanced", effort="fast"):
    source = write_csv(Path("export.csv").absolute(), rows, ("calls", "spend", "label"))
    return train(source, numeric_columns="calls,spend", class_weight=class_weight, effort=effort)


def test_a_good_model_passes_the_baseline_and_one_of_noise_does_not(registry):
    rows = churn(8000)
    shuffled = [(*row[:2], other[2]) for row, other in zip(rows, churn(8000, seed=2), strict=True)]
    assert night(shuffled)["checks"] == ["baseline"]
    result = night(rows, effort=None)
    assert (result["outcome"], result["test"]["auc"]) == ("promoted", pytest.approx(0.8, abs=0.06))
    assert result["test"]["log_loss"] > result["baseline"]["log_loss"]  # That is what its callers get.


@pytest.mark.parametrize("class_weight", ["none", "balanced"])
def test_rows_set_at_random_to_the_rare_label_are_held_and_sound_ones_are_not(registry, class_weight):
    old, new = churn(8000), churn(2000, seed=2)
    assert night(old, class_weight)["outcome"] == "promoted"
    is_broken = np.random.default_rng(0).random(len(new)) < 0.15
    broken = [(*row[:2], "leaves" if own else row[2]) for row, own in zip(new, is_broken, strict=True)]
    assert night(old + broken, class_weight)["checks"] == ["new_rows_disagree"]
    assert night(old + new, class_weight)["checks"] == []


def test_weights_alone_neither_win_nor_lose_a_comparison(registry):
    night(rows := churn(8000), "none")
    assert night(rows)["comparison"]["gain"]["value"] == pytest.approx(
        0, abs=0.02
    )  # The served losses differ by 0.3.


def test_a_model_of_skewed_texts_is_judged_by_macro_f1(registry):
    rows = [(text, "rare" if label == "login" else "usual") for text, label in tickets(4000, noise=0.7)]
    skewed = [row for number, row in enumerate(rows) if row[1] == "usual" or number % 3 == 0]
    result = train(write_csv(Path("rows.csv"), skewed), class_weight="balanced")
    assert result["test"]["accuracy"] < result["baseline"]["accuracy"]
    assert (result["outcome"], "macro F1" in result["reason"]) == ("promoted", True)


@pytest.mark.parametrize("class_weight", ["none", "balanced"])
def test_known_rows_set_to_the_rare_label_are_no_correction(registry, class_weight):
    old = churn(20_000)
    night(old, class_weight)
    is_broken = np.random.default_rng(0).random(len(old)) < 0.08
    broken = [(*row[:2], "leaves" if own else row[2]) for row, own in zip(old, is_broken, strict=True)]
    assert "labels_changed" in night(broken, class_weight)["checks"]
