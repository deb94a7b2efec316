"""The gate over a model's life, with real training and a real registry."""

import os
import random
import time
from pathlib import Path

import pytest
from support.data import (
    TOPICS,
    relabelled,
    tagged,
    tickets,
    with_joined_labels,
    with_shuffled_labels,
    write_csv,
)
from support.runs import rows_of, train

from chunkwise.pipeline.data.rows.split import TEST
from chunkwise.pipeline.gate.assessment import Comparison, Recall
from chunkwise.pipeline.gate.checks.harm import collapsed_recalls

ROWS = tickets(1500)
MANY_TOPICS = {f"queue{number}": f"a{number} b{number} c{number}" for number in range(40)}


def night(rows, header=("text", "label"), **settings):
    return train(write_csv(Path("export.csv").absolute(), rows, header), **settings)


@pytest.fixture
def champion(registry):
    assert night(ROWS)["outcome"] == "promoted"
    return lambda: registry.aliased("tickets").number


def test_a_worse_model_is_kept_unless_within_the_tolerance(champion):
    weak = {"max_features": 40}
    result = night(ROWS, **weak)
    assert (result["outcome"], champion()) == ("kept", 1)
    assert "Worse than the champion" in result["reason"]
    assert "95% interval" in result["reason"]
    loss = -result["comparison"]["gain"]["value"]
    assert night(ROWS, **weak, tolerance=loss * 0.99)["outcome"] == "kept"
    assert (night(ROWS, **weak, tolerance=loss)["outcome"], champion()) == ("promoted", 2)


@pytest.mark.parametrize("metric", ["accuracy", "macro_f1", "log_loss"])
def test_a_better_model_is_promoted_by_each_metric(registry, metric):
    night(ROWS, max_features=40)
    result = night(ROWS, gate_metric=metric)
    assert (result["outcome"], result["comparison"]["metric"]) == ("promoted", metric)


def test_no_promote_keeps_a_version_that_a_later_run_may_promote(registry):
    assert night(ROWS, promote=False)["outcome"] == "kept"
    assert registry.aliased("tickets") is None
    assert night(ROWS, promote=False)["outcome"] == "unchanged"
    assert (night(ROWS)["outcome"], registry.aliased("tickets").number) == ("promoted", 1)


def test_a_model_under_the_floor_is_held_with_its_reason_and_a_rerun_says_the_same(registry):
    rows = tickets(1500, noise=0.4)
    first, again = (night(rows, min_accuracy=0.95) for _ in range(2))
    assert (first["outcome"], first["checks"]) == ("held", ["min_accuracy"])
    assert again == first
    [version] = registry.versions("tickets")
    assert (version.aliases, version.tags["reason"]) == ([], first["reason"])
    assert night(rows)["outcome"] == "promoted"
    assert night(rows, min_accuracy=0.95)["outcome"] == "held"
    assert night(rows)["outcome"] == "unchanged"


@pytest.mark.parametrize("seed", range(4))
def test_a_first_model_on_shuffled_labels_is_held(registry, seed):
    assert night(with_shuffled_labels(tickets(800, seed)))["checks"] == ["baseline"]


def test_a_small_easy_set_passes_the_baseline(registry):
    assert night(tickets(80, noise=0, topics=dict(list(TOPICS.items())[:2])))["outcome"] == "promoted"


@pytest.mark.parametrize(
    ("rows", "checks"),
    [
        (with_shuffled_labels(ROWS), ["baseline", "labels_changed", "champion_dropped"]),
        (relabelled(ROWS, {"login": "repair", "repair": "login"}), ["labels_changed", "champion_dropped"]),
        (relabelled(tickets(1500, seed=1), {"login": "repair", "repair": "login"}), ["champion_dropped"]),
        (ROWS[:1100], ["rows_shrank"]),
        ([row for row in tickets(2000) if row[1] != "login"], ["label_vanished"]),
        (relabelled(ROWS, {"login": "accounts"}), ["label_vanished", "labels_changed"]),
    ],
    ids=["shuffled", "swapped", "swapped in new rows", "truncated", "vanished", "renamed"],
)
def test_suspect_data_is_held_for_the_right_reason(champion, rows, checks):
    result = night(rows)
    assert (result["outcome"], result["checks"], champion()) == ("held", checks, 1)
    assert all(f"[{check}]" in result["reason"] for check in checks)
    assert night(tickets(1600))["outcome"] in ("promoted", "kept")  # the next good export is not held


def test_two_labels_swapped_among_many_are_noticed(registry):
    rows = tickets(2000, topics=MANY_TOPICS)
    night(rows)
    result = night(relabelled(rows, {"queue1": "queue2", "queue2": "queue1"}))
    assert result["checks"] == ["labels_changed"]
    assert "'queue1', 'queue2'" in result["reason"]


def test_an_accepted_reorganisation_goes_through_and_is_not_questioned_again(champion):
    renamed = {"login": "accounts"}
    assert night(relabelled(ROWS, renamed))["outcome"] == "held"
    result = night(relabelled(ROWS, renamed), accept_data_change=True)
    assert (result["outcome"], result["version"], champion()) == ("promoted", 2, 2)
    assert night(relabelled(tickets(1600), renamed))["outcome"] != "held"


def test_accepting_a_change_does_not_let_nonsense_through(champion):
    assert night(with_shuffled_labels(ROWS), accept_data_change=True)["checks"] == ["baseline"]


def test_a_new_label_is_reported_and_shared_ones_are_compared(champion):
    result = night(ROWS + tickets(300, seed=2, topics={"sales": "quote discount demo upgrade"}))
    comparison = result["comparison"]
    assert (comparison["new_labels"], result["checks"]) == (["sales"], [])
    assert 0 < comparison["rows"] - comparison["held_out_rows"] < result["rows"]["test"]
    assert comparison["rows_of_other_labels"] > 0
    assert "'sales'" in result["reason"]


def test_rows_that_the_champion_saw_are_left_out_and_too_few_keep_it(champion, tmp_path):
    sides = rows_of("export.csv").index()["sides"]
    seen = [row for row, side in zip(ROWS, sides, strict=True) if side != TEST]
    fresh = tickets(1500, seed=1)
    mixed = night(
        fresh, test=write_csv(tmp_path / "mixed.csv", seen[:70] + tickets(50, seed=2)), promote=False
    )
    assert (mixed["comparison"]["rows"], mixed["comparison"]["rows_seen"]) == (50, 70)
    stale = night(fresh, test=write_csv(tmp_path / "stale.csv", seen[:70] + tickets(5, seed=2)), tolerance=1)
    assert (stale["outcome"], champion()) == ("kept", 1)
    assert "Too few test rows (5)" in stale["reason"]


@pytest.mark.soak
@pytest.mark.parametrize("by", [None, "id_column", "time_column"])
def test_ten_nights_of_growth_and_corrections_are_never_held(registry, by):
    generator, rows, outcomes = random.Random(0), [], []
    arriving = tickets(1500, noise=0.3)
    for number in range(11):
        new = arriving[len(rows) : 700 + 80 * number]
        rows += [[len(rows) + offset, *row] for offset, row in enumerate(new)]
        for row in generator.sample(rows, len(rows) // 50):
            row[2] = generator.choice(list(TOPICS))
        outcomes.append(night(rows, ("serial", "text", "label"), **({by: "serial"} if by else {}))["outcome"])
    assert set(outcomes) <= {"promoted", "kept"}
    assert len(registry.versions("tickets")) == 11


def test_a_collapsed_label_is_noticed_though_the_total_improves():
    def collapsed(rare_rows_right):
        return collapsed_recalls(
            Comparison(
                *(1, "accuracy", 1040, [], 0, 0, [], []),
                model_recall={"common": Recall(900, 1000), "rare": Recall(rare_rows_right, 40)},
                champion_recall={"common": Recall(700, 1000), "rare": Recall(36, 40)},
            )
        )

    assert collapsed(5) == {"rare": "'rare' from 90% to 12% of 40 rows"}
    assert collapsed(30) == {}


def test_a_model_that_loses_a_label_is_held(champion):
    rare = tickets(4000, seed=3, topics={"login": TOPICS["login"]})
    words = dict(zip(TOPICS["login"].split(), "abcdefgh", strict=True))
    hidden = [(" ".join(words.get(word, word) for word in text.split()), label) for text, label in rare[:400]]
    test = write_csv(Path("test.csv").absolute(), tickets(300, seed=2))
    result = night([row for row in ROWS if row[1] != "login"] + hidden, test=test)
    assert "recall_collapsed" in result["checks"]
    assert "Recall collapsed: 'login' from" in result["reason"]


def test_a_stalled_export_is_held_though_nothing_changed(champion):
    assert train("export.csv", max_data_age="1h")["outcome"] == "unchanged"
    os.utime("export.csv", (time.time() - 3 * 86400,) * 2)
    result = train("export.csv", max_data_age="1h")
    assert (result["checks"], result["version"], champion()) == (["data_too_old"], 1, 1)
    assert "3 days" in result["reason"]


def test_rewriting_the_same_rows_does_not_make_them_fresh(champion, monkeypatch):
    tomorrow = time.time() + 86400
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    os.utime(write_csv(Path("export.csv"), ROWS[::-1]), (tomorrow, tomorrow))
    assert train("export.csv", max_data_age="12h")["checks"] == ["data_too_old"]


def test_the_time_column_gives_the_age_and_a_longer_limit_releases_the_hold(registry):
    rows = [(time.time() - 10 * 86400 - number, *row) for number, row in enumerate(ROWS)]
    options = {"header": ("at", "text", "label"), "time_column": "at"}
    assert night(rows, **options, max_data_age="1w")["checks"] == ["data_too_old"]
    assert night(rows, **options, max_data_age="2w")["outcome"] == "promoted"


@pytest.mark.parametrize("settings", [{"class_weight": "balanced"}, {"multi_label": True}])
def test_guessing_does_not_pass_the_baseline_by_its_f1(registry, settings):
    rows = with_joined_labels(tagged(800)) if "multi_label" in settings else tickets(800)
    assert night(with_shuffled_labels(rows), **settings)["checks"] == ["baseline"]


def test_the_baseline_is_the_commonest_label_of_the_judged_rows(registry):
    """A coin is right on half of these test rows, and the training rows' commonest label on a tenth."""
    texts = [text for text, _ in tickets(6000)]
    coin = with_shuffled_labels([(text, "ab"[at % 100 >= 51]) for at, text in enumerate(texts[:4000])])
    test = write_csv(Path("test.csv"), [(text, "ab"[at % 10 > 0]) for at, text in enumerate(texts[4000:])])
    result = night(coin, test=str(test))
    assert (result["checks"], result["baseline"]["label"]) == (["baseline"], "b")
