"""`check --suspects`."""

import json
from pathlib import Path

import pandas as pd
from support.data import tagged, tickets, with_joined_labels, write_csv

WRONG = range(7, 400, 40)


def suspects(run, rows, *flags):
    source = write_csv(Path("rows.csv"), rows)
    result = json.loads(run("check", source, "--suspects", "found.csv", "--json", *flags))
    found = pd.read_csv("found.csv", keep_default_na=False)
    assert result["suspects"] == len(found)
    return found


def test_planted_errors_come_first_with_their_place_and_their_true_label(run, home, encoder):
    rows = tickets(400, noise=0)
    planted = [
        (text, "login" if n in WRONG and label != "login" else "repair" if n in WRONG else label)
        for n, (text, label) in enumerate(rows)
    ]
    found = suspects(run, planted)
    top = {
        (each.text, each.given_label, each.suggested_label, each.place) for each in found[:10].itertuples()
    }
    assert top == {(*planted[n], rows[n][1], f"rows.csv, line {n + 2}") for n in WRONG}
    assert list(suspects(run, planted[::-1])["text"]) == list(found["text"])
    assert not (home / "mlflow").exists()


def test_a_missing_one_of_several_labels_is_found(run):
    rows = tagged(500)
    cut = [n for n, (_, own) in enumerate(rows) if len(own) == 2][:5]
    planted = [(text, own[:1] if n in cut else own) for n, (text, own) in enumerate(rows)]
    top = suspects(run, with_joined_labels(planted), "--multi-label")[:5]
    assert set(zip(top["text"], top["suggested_label"], strict=True)) == {
        with_joined_labels(rows)[n] for n in cut
    }


def test_sound_labels_give_a_file_with_a_header_alone_and_the_source_is_safe(run):
    found = suspects(run, tickets(400, noise=0))
    assert (len(found), "suggested_label" in found) == (0, True)
    assert "rows.csv" in run("check", "rows.csv", "--suspects", "rows.csv", status=2)
