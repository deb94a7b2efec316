"""A short slice of the gate's soak, and the night after a hold or a bad promotion."""

import json
import random
from dataclasses import replace
from pathlib import Path

import pytest
from support.data import TOPICS, relabelled, tickets, write_csv
from support.exports import breakages, later_breakages, ordinary
from support.exports.subjects import subject
from support.runs import rows_of, train

from chunkwise.cli.main import main
from chunkwise.pipeline import InputError
from chunkwise.pipeline.data.rows.split import TEST

TICKETS = subject("tickets")
# The checks are the same for every model, so the quickest will do.
ACCOUNTS = replace(subject("accounts"), settings=subject("accounts").settings | {"effort": "fast"})
OLD, NEW = TICKETS.pool[:1500], TICKETS.pool[1500:1900]
night = TICKETS.night


def broken(kind):
    return breakages.KINDS[kind][0](OLD, NEW, random.Random(0))


@pytest.fixture
def champion(registry):
    assert night(OLD)["outcome"] == "promoted"
    return lambda: registry.aliased("tickets").number


def test_each_hold_names_the_cause_shows_rows_and_says_how_to_accept(champion):
    causes = {
        "label_in_text in new rows": ("label_leak", "hold their own label"),
        "markup in all rows": ("inputs_changed", """100% of the rows have '"', against 0% before"""),
        "texts_cut_short in new rows": ("inputs_changed", "100% of the rows have under"),
        "null_labels": ("unreal_labels", "('null'), with 400 rows, look like missing values"),
        "labels_as_numbers": ("unreal_labels", "'0', '1'"),
        "near_copies": ("rows_repeated", "near-copies"),
    }
    for kind, (check, cause) in causes.items():
        result = night(broken(kind))
        assert (result["outcome"], champion()) == ("held", 1), kind
        assert check in result["checks"]
        [finding] = [each for each in result["findings"] if each["check"] == check]
        assert cause in finding["sentence"] and "chunkwise models accept tickets" in result["reason"]
        number, label, *_, text = finding["table"]["rows"][0]
        assert (text, label) == broken(kind)[int(number) - 1]
    assert night(OLD + NEW)["checks"] == []


def test_a_reason_is_shown_with_each_check_apart(champion, capsys):
    result = night(broken("label_in_text in all rows"))
    assert main(["models", "show", "tickets/2"]) == 0
    lines = [line.removeprefix("reason").strip() for line in capsys.readouterr().out.splitlines()]
    named = [line[1:].partition("]")[0] for line in lines if line.startswith("[")]
    assert named[: len(result["checks"])] == result["checks"]
    assert any(line.split() == ["row", "label", "input"] for line in lines)
    assert any(line.startswith("If the change is meant") for line in lines)


def test_wrong_labels_in_a_few_new_rows_are_noticed_among_many_old_ones(champion):
    result = night(OLD + relabelled(NEW[:120], {"login": "repair", "repair": "login"}))
    assert result["checks"] == ["new_rows_disagree"]


def test_a_table_is_held_for_the_column_that_broke(registry):
    table = ACCOUNTS
    old, new = table.pool[:1500], table.pool[1500:1800]
    table.night(old)
    for kind, cause in (
        ("other_unit", "have 'spend' over"),
        ("column_emptied", "have no value in 'age'"),
    ):
        result = table.night(breakages.KINDS[f"{kind} in new rows"][0](old, new, None))
        assert (result["checks"], cause in result["reason"]) == (["inputs_changed"], True)


def test_a_column_that_is_filled_in_after_the_outcome_is_held(registry):
    table = ACCOUNTS
    old, new = table.pool[:3000], table.pool[3000:3600]
    table.night(old)
    result = table.night(old + later_breakages.state_after_the_outcome(new, random.Random(0)))
    assert result["checks"] == ["column_changed"]
    assert "in the column 'plan'" in result["reason"]


def test_a_weekend_is_no_change(registry):
    table = ACCOUNTS
    rows = [(*row[:3], str(number // 100 % 7 > 4), *row[4:]) for number, row in enumerate(table.pool[:2000])]
    assert [table.night(rows[:count])["checks"] for count in (1900, 2000)] == [[], []]


def test_a_label_that_loses_its_old_rows_is_held(champion):
    rows = [row for number, row in enumerate(OLD + NEW) if row[1] != "login" or number % 8 == 0]
    assert night(rows, split_by="order")["checks"] == ["label_shrank"]


def test_weights_that_move_between_labels_are_held_and_a_decay_is_not(registry):
    def weighed(rows, weight):
        rows = [(*row, weight(number, row[1])) for number, row in enumerate(rows)]
        return night(rows, ("text", "label", "weight"), weight_column="weight")["checks"]

    assert weighed(OLD, lambda number, label: 0.999 ** (len(OLD) - number)) == []
    assert weighed(OLD + NEW, lambda number, label: 20 if label == "login" else 1) == ["weights_changed"]
    assert weighed(OLD + NEW, lambda number, label: 0.999 ** (len(OLD + NEW) - number)) == []


@pytest.mark.soak
def test_a_champion_that_had_seen_all_its_test_rows_has_no_record_to_keep(registry):
    night(OLD, test=write_csv(Path("test.csv").absolute(), OLD))
    assert night(OLD + NEW, test=write_csv(Path("test.csv").absolute(), TICKETS.clean))["checks"] == []


def test_a_column_that_moves_by_its_nature_holds_no_run(registry):
    table = ACCOUNTS
    rows = [(*row[:2], str(number // 100), *row[3:]) for number, row in enumerate(table.pool[:1900])]
    assert [table.night(rows[:count])["checks"] for count in (1500, 1700, 1900)] == [[]] * 3


@pytest.mark.parametrize("change", [ordinary.season, ordinary.corrected_labels])
@pytest.mark.soak
def test_ordinary_nights_pass(registry, change):
    exports = change(TICKETS.pool, 1500, 300, random.Random(0))
    assert [night(rows)["checks"] for rows in exports] == [[]] * 5


@pytest.mark.parametrize("spelled", ["{text}{spaces}", "{text} (ticket {number})"], ids=["equal", "near"])
def test_copies_count_once_in_the_scores(registry, spelled):
    alone = night(OLD, name="alone")
    sides = rows_of("export.csv").index()["sides"]
    tested = [row for row, side in zip(OLD, sides, strict=True) if side == TEST]
    text, label = tested[0][0], next(label for label in TOPICS if label != tested[0][1])
    copies = [(spelled.format(text=text, spaces=" " * n, number=n), label) for n in range(500)]
    result = night(OLD, test=write_csv(Path("test.csv").absolute(), tickets(150, 2, noise=0.3) + copies))
    assert result["test_copies"] == 499
    assert result["test"]["accuracy"] == pytest.approx(alone["test"]["accuracy"], abs=0.1)
    assert any("499 of the 650 test rows are copies" in warning for warning in result["warnings"])


@pytest.mark.parametrize(
    "kind", [pytest.param("label_in_text in all rows", marks=pytest.mark.soak), "null_labels"]
)
def test_a_mended_export_replaces_a_champion_that_was_made_from_a_broken_one(champion, kind):
    assert night(broken(kind))["outcome"] == "held"
    assert main(["models", "promote", "tickets/2"]) == 0
    assert night(OLD[:700])["outcome"] == "held"  # It is like neither.
    result = night(OLD + NEW, tolerance=0.03)
    assert (result["outcome"], champion()) == ("promoted", 4)
    assert "Version 2 was made from suspect data" in result["reason"]


@pytest.mark.soak
def test_an_export_that_was_broken_for_two_nights_can_be_mended(champion):
    night(breakages.markup(OLD + NEW[:200], None), accept_data_change=True, tolerance=1)
    assert night(breakages.markup(OLD + NEW[:300], None), tolerance=1)["outcome"] == "promoted"
    assert night(OLD + NEW, tolerance=0.03)["outcome"] == "promoted"


def test_a_stale_export_does_not_pass_for_a_mended_one(champion):
    night(breakages.markup(TICKETS.pool[:3000], None), accept_data_change=True, tolerance=1)
    assert ("rows_shrank" in night(OLD + NEW)["checks"], champion()) == (True, 2)


@pytest.mark.soak
def test_an_accepted_change_does_not_excuse_the_loss_of_a_later_label(champion):
    sales = tickets(300, seed=2, topics={"sales": "quote discount demo upgrade"})
    assert "Accepted" in night(OLD + OLD[:1] * 300, accept_data_change=True, tolerance=1)["reason"]
    assert night(OLD + OLD[:1] * 300 + sales, tolerance=1)["outcome"] == "promoted"
    assert "label_vanished" in night(OLD + NEW)["checks"]


def test_an_export_that_falls_back_to_an_earlier_one_is_held_if_the_champion_was_sound(champion):
    sales = tickets(300, seed=2, topics={"sales": "quote discount demo upgrade"})
    assert night(OLD + sales, tolerance=1)["outcome"] == "promoted"
    assert night(OLD + NEW)["checks"] == ["label_vanished"]


def test_a_version_that_was_rolled_back_vouches_for_nothing(champion):
    assert night(OLD[:900], accept_data_change=True, tolerance=1)["outcome"] == "promoted"
    assert main(["models", "rollback", "tickets"]) == 0
    assert night(OLD[:950])["checks"] == ["rows_shrank", "rolled_back"]


def test_a_held_version_is_judged_again_beside_another_champion(champion):
    assert night(TICKETS.pool[:2500], tolerance=1)["outcome"] == "promoted"
    assert night(OLD + NEW)["checks"] == ["rows_shrank"]
    assert main(["models", "rollback", "tickets"]) == 0
    assert (night(OLD + NEW)["checks"], champion()) in [([], 1), ([], 3)]


def test_an_accepted_change_of_form_is_compared_fairly_and_not_questioned_again(registry):
    def noted(
        rows, form="{}"
    ):  # A model learns these notes by heart, and so gets every row right that it saw.
        return [
            (form.format(f"{text} x{n}y x{n}z x{n}y x{n}z"), label) for n, (text, label) in enumerate(rows)
        ]

    rows = tickets(2300, noise=0.6)
    first = night(noted(rows[:1500]))
    result = night(noted(rows[:1900], "<p>{}</p>"), accept_data_change=True)
    assert "Accepted: inputs_changed, champion_flattered." in result["reason"]
    assert result["comparison"]["is_by_record"]
    assert result["comparison"]["champion"]["accuracy"] == pytest.approx(first["test"]["accuracy"], abs=0.03)
    result = night(noted(rows, "<p>{}</p>"))
    assert result["checks"] == []
    assert result["comparison"]["champion"]["accuracy"] < first["test"]["accuracy"] + 0.1


@pytest.mark.parametrize("stores_texts", [True, False])
def test_the_champions_own_test_rows_judge_a_model_that_wins_on_todays(registry, stores_texts):
    """Today's rows have lost half of the words, and most of today's test rows have new ones. Too few stay
    for the lost ones to count as a group."""
    halves = [{label: " ".join(words.split()[at::2]) for label, words in TOPICS.items()} for at in (0, 1)]
    others = {label: f"{words} {label}0 {label}1" for label, words in halves[0].items()}
    old = tickets(700, topics=halves[0]) + tickets(700, 1, topics=halves[1])
    night(old, report_examples=stores_texts)
    sides = rows_of("export.csv").index()["sides"]
    tested = [row for row, side in zip(old, sides, strict=True) if side == TEST]
    test = write_csv(
        Path("test.csv").absolute(), tickets(1500, 3, topics=others) + tested * (not stores_texts)
    )
    result = night(old[:500] + tickets(1700, 2, topics=others), test=test, report_examples=stores_texts)
    assert result["checks"] == ["reference_worse"]


def test_no_text_reaches_the_registry_with_no_report_examples(registry, home):
    night(OLD, report_examples=False)
    for kind in ("label_in_text in new rows", "markup in all rows", "null_labels"):
        result = night(broken(kind), report_examples=False)
        assert result["findings"][0]["table"]["columns"] == ["row", "label"]
    stored = b"".join(path.read_bytes() for path in (home / "mlflow").rglob("*") if path.is_file())
    assert b"inputs_changed" in stored
    assert [word for word in (b"#0x", b"courier", b"overcharged", b"'div'") if word in stored] == []


def test_routing_that_collapses_or_goes_is_held(registry):
    assert night(OLD, target_precision=0.9)["routing"]["share"] > 0.5
    for target in (None, 0.99999):
        assert night(OLD + NEW, target_precision=target)["checks"] == ["routing_collapsed"]
    assert night(OLD + NEW, target_precision=0.9)["checks"] == []


@pytest.mark.soak
def test_a_change_that_was_accepted_for_a_losing_version_is_not_questioned_again(registry):
    night(OLD, target_precision=0.9)
    assert night(OLD + NEW[:100], accept_data_change=True, promote=False)["outcome"] == "kept"
    assert [night(OLD + NEW[:count], promote=False)["checks"] for count in (200, 300)] == [[], []]


def test_the_loss_of_a_small_routed_share_keeps_the_champion(registry, monkeypatch):
    monkeypatch.setattr("chunkwise.pipeline.gate.checks.callers._POINTS_THAT_HOLD", 1)
    night(OLD, target_precision=0.9)
    result = night(OLD + NEW, target_precision=0.99999, tolerance=1)
    assert (result["outcome"], "is sure of 0%" in result["reason"]) == ("kept", True)


def test_a_model_that_needs_another_column_is_held(champion):
    rows = [(text, "ab"[number % 2], label) for number, (text, label) in enumerate(OLD)]
    result = night(rows, ("text", "plan", "label"), categorical_columns="plan")
    assert (result["checks"], "reads 'plan'" in result["reason"]) == (["needs_columns"], True)
    assert (
        "needs_columns"
        in night(rows, ("text", "topic", "label"), text_column="topic,text", label_column="label")["checks"]
    )
    assert night(OLD + NEW, ("body", "label"))["checks"] == []


def test_strip_mail_moves_no_row_and_a_body_that_was_seen_is_not_compared(registry):
    mails = [
        (f"From: user{n}@example.org\n\n{text}", label) for n, (text, label) in enumerate(OLD + OLD[:300])
    ]
    plain, stripped = (night(mails, strip_mail=each) for each in (False, True))
    assert (stripped["rows"], stripped["fingerprint"], stripped["checks"]) == (
        plain["rows"],
        plain["fingerprint"],
        [],
    )
    sides = rows_of("export.csv").index()["sides"]
    split_pairs = sum((sides[n] == TEST) != (sides[len(OLD) + n] == TEST) for n in range(300))
    assert stripped["comparison"]["rows_seen"] == split_pairs > 0


def test_a_champion_with_a_newer_kind_of_row_key_is_refused(champion, registry):
    path = registry.fetch(registry.aliased("tickets"), "lineage.json")
    lineage = json.loads(path.read_text())
    lineage["split_rule"]["key_version"] = 2
    path.write_text(json.dumps(lineage))
    with pytest.raises(InputError, match=r"row key of tickets/1 has format version 2.*upgrade"):
        train(write_csv(Path("next.csv").absolute(), OLD + NEW))
