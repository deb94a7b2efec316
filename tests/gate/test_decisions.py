"""What people decide on a hold or a champion, and how long that lasts."""

import getpass
import json
import os
from pathlib import Path

import pytest
from support.data import relabelled, tickets, with_shuffled_labels, write_csv
from support.runs import train

ROWS = tickets(1200, noise=0.3)
OLD = ROWS[:600]


def night(rows, header=("text", "label"), **settings):
    return train(write_csv(Path("export.csv").absolute(), rows, header), **settings)


@pytest.fixture
def status(registry, run):
    return lambda: json.loads(run("status", "tickets", "--json"))["models"][0]


def standings(status):
    return [each["standing"] for each in status()["versions"]]


@pytest.mark.parametrize("by", ["command", "flag"])
def test_an_accepted_cut_is_never_held_again(status, run, by):
    night(ROWS)
    cut = ROWS[:150]
    assert night(cut)["checks"] == ["rows_shrank"]
    if by == "command":
        assert "does not replace the champion" in run("models", "accept", "tickets")
    else:
        assert night(cut, accept_data_change=True)["outcome"] == "kept"
    [action] = status()["versions"][1]["actions"]
    assert (action["action"], action["who"], status()["waiting"]) == ("accepted", getpass.getuser(), [])
    later = [night(cut), night(cut, min_accuracy=0.1), night(ROWS[:155])]
    assert [each["outcome"] for each in later] == ["unchanged", "kept", "kept"]
    assert night(ROWS[:90])["checks"] == ["rows_shrank"]


def test_a_dismissed_export_raises_no_alarm_again_and_is_never_promoted(status, run):
    night(OLD)
    night(ROWS, tolerance=1)
    short = ROWS[:700]
    assert night(short)["outcome"] == "held"
    run("models", "dismiss", "tickets")
    assert "No hold of tickets waits" in run("models", "accept", "tickets", status=2)
    assert [night(short)["outcome"], night(short, seed=1)["outcome"]] == ["unchanged", "kept"]
    run("models", "rollback", "tickets")  # Beside this champion, the export would pass.
    assert night(short, tolerance=1)["outcome"] == "unchanged"
    assert (standings(status), status()["waiting"]) == (
        ["champion", "rolled back", "dismissed", "dismissed"],
        [],
    )
    assert night(short, tolerance=1, accept_data_change=True)["outcome"] == "promoted"


def test_a_hold_waits_until_a_sound_night(status, run):
    night(OLD)
    night(OLD[:200])
    run("train", "mistyped.csv", "--name", "tickets", status=2)
    run("models", "prune", "tickets", "--keep", 1)
    assert status()["hold"]["version"] == 2 and "models accept tickets" in status()["waiting"][0]
    assert (night(OLD)["outcome"], status()["hold"]) == ("unchanged", None)
    assert (night(OLD[:200])["outcome"], status()["hold"]["version"]) == ("held", 2)
    run("models", "promote", "tickets/2")
    assert (status()["hold"], standings(status)) == (None, ["replaced", "champion"])


def test_a_hold_of_the_champions_own_data_can_be_dismissed_but_not_accepted(status, run):
    night(OLD)
    assert night(OLD, min_accuracy=0.999)["checks"] == ["min_accuracy"]
    assert status()["hold"]["can_be_accepted"] is False
    run("models", "dismiss", "tickets")
    assert (night(OLD, min_accuracy=0.999)["outcome"], standings(status)) == ("unchanged", ["champion"])


def test_a_dismissed_export_that_stalls_is_held_for_its_age(status, run):
    night(OLD)
    night(OLD[:200])
    run("models", "dismiss", "tickets")
    os.utime("export.csv", (0, 1e9))
    assert train("export.csv", max_data_age="1d")["checks"] == ["data_too_old"]
    run("models", "dismiss", "tickets")
    assert (train("export.csv", max_data_age="1d")["outcome"], status()["waiting"]) == ("unchanged", [])


def test_one_fault_hides_no_other_and_rows_keep_their_numbers(registry):
    night(OLD)
    rows = [(text, "") for text, _ in ROWS[-9:]] + OLD + with_shuffled_labels(ROWS[600:760])
    result = night(rows := [row for row in rows if row[1] != "login"], skip_unlabelled=True)
    assert result["checks"][0] == "label_vanished" and {"new_rows_disagree", "champion_dropped"} & set(
        result["checks"]
    )
    number, label, *_, text = result["findings"][-1]["table"]["rows"][0]
    assert rows[int(number) - 1] == (text, label)


def test_an_acceptance_beside_another_champion_is_left_to_the_next_run(status, run):
    night(ROWS[:1190])
    night(ROWS[:1190], seed=1, tolerance=1)
    night(OLD)
    run("models", "rollback", "tickets")
    assert "the next run decides" in run("models", "accept", "tickets")
    assert (standings(status)[-1], night(ROWS[:610])["checks"]) == ("accepted", [])


def test_what_a_rejected_version_brought_waits_for_a_person(status, run):
    night(OLD)
    assert night(ROWS[:700], tolerance=1)["outcome"] == "promoted"
    run("models", "rollback", "tickets")
    [finding] = night(ROWS[:703])["findings"]
    assert (finding["check"], finding["table"]["count"]) == ("rolled_back", 100)
    assert night(OLD + ROWS[700:760], promote=False)["checks"] == []
    assert night(ROWS[:763], tolerance=1)["checks"] == ["rolled_back"]
    assert "is the champion" in run("models", "accept", "tickets")
    run("models", "rollback", "tickets")
    assert night(ROWS[:763], tolerance=1, seed=1)["checks"] == ["rolled_back"]
    run("models", "accept", "tickets")
    assert night(ROWS[:800])["checks"] == []


@pytest.mark.parametrize("time_column", ["at", pytest.param(None, marks=pytest.mark.soak)])
def test_an_accepted_change_lasts_but_excuses_no_other_fault(registry, run, time_column):
    """The greeting has words of one topic, so the champion is often wrong on the new rows."""
    rows = tickets(1500, noise=0.2)
    rows[900:] = [(f"Dear team, about my invoice and payment: {text}", label) for text, label in rows[900:]]

    def window(rows, day):
        dated = [(1.7e9 + 4000 * number, *row) for number, row in enumerate(rows)]
        return night(dated[30 * day :][:900], ("at", "text", "label"), time_column=time_column)

    window(rows, 0)
    assert window(rows, 2)["outcome"] == "held"
    assert "is the champion" in run("models", "accept", "tickets")
    assert [window(rows, day)["checks"] for day in (4, 6)] == [[], []]
    swapped = relabelled(rows[1080:], {"login": "repair", "repair": "delivery", "delivery": "login"})
    assert window(rows[:1080] + swapped, 9)["outcome"] == "held"
