"""`--label-map`, and the gate on the night of a reorganisation."""

import json
from pathlib import Path

import pytest
from support.data import relabelled, tagged, tickets, with_joined_labels, write_csv
from support.forms import summary, table, workbook, write
from support.runs import train

from chunkwise.pipeline import InputError, load_model

ROWS = tickets(800, noise=0.2)
NEW_NAMES = {"billing": "office", "login": "office", "repair": ""}
MAPS = {
    "plain.csv": table(NEW_NAMES.items(), None),
    "header.csv": table(NEW_NAMES.items(), ("Old label", "New label"), delimiter=";"),
    "untidy.csv": "\ufeffbilling, office\r\n\r\nlogin ,office\r\nrepair,\r\ndelivery,delivery\r\n",
    "map.json": json.dumps(NEW_NAMES | {"repair": None}),
    "map.xlsx": workbook(rows=[("from", "to"), *NEW_NAMES.items()]),
}


def map_of(new_names):
    return str(write_csv(Path("map.csv").absolute(), new_names.items(), ("old", "new")))


def night(rows, new_names=None, **settings):
    source = write_csv(Path("rows.csv").absolute(), rows)
    return train(source, label_map=new_names and map_of(new_names), **settings)


@pytest.mark.parametrize("name", MAPS)
def test_a_map_gives_the_rows_that_editing_the_file_would(name):
    write(name, MAPS[name])
    mapped = summary("rows.csv", table(ROWS[:100]), label_map=name)
    edited = [row for row in relabelled(ROWS[:100], NEW_NAMES) if row[1]]
    assert mapped["fingerprint"] == summary("edited.csv", table(edited))["fingerprint"]
    assert any(f"{100 - len(edited)} of 100 rows" in each for each in mapped["warnings"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("billing,a\nbilling,b\n", "line 2: 'billing' has two new names"),
        ("billing,login\nlogin,billing\n", "an old name too"),
        ("billing\nlogin\n", "two columns"),
        ("billing,\nlogin,\nrepair,\ndelivery,\n", "that --label-map keeps"),
    ],
)
def test_a_map_that_cannot_be_meant_is_refused(content, message):
    write("map.csv", content)
    with pytest.raises(InputError, match=message):
        summary("rows.csv", table(ROWS[:100]), label_map="map.csv")


@pytest.mark.parametrize(
    "content", ["repair,\n", "old,new\nrepair,\n", "repair;\r\n\r\n", "from\tto\nrepair\t"]
)
def test_a_map_may_only_drop(content):
    write("map.csv", content)
    found = summary("rows.csv", table(ROWS[:100]), label_map="map.csv")
    assert sorted(found["labels"]) == ["billing", "delivery", "login"]


def test_a_misspelt_old_name_gets_a_warning():
    found = summary("rows.csv", table(ROWS[:100]), label_map=map_of({"log-in": "office"}))
    assert any("'log-in', which the rows spell otherwise" in each for each in found["warnings"])


def test_a_reorganisation_is_compared_fairly_and_not_held(registry, run):
    assert night(ROWS[:600])["outcome"] == "promoted"
    edited = [row for row in relabelled(ROWS, NEW_NAMES) if row[1]]
    assert "label_vanished" in night(edited, tolerance=0.05)["checks"]
    assert night(edited, NEW_NAMES, promote=False)["checks"] == [], "the export may have the new names"
    result = night(ROWS, NEW_NAMES, tolerance=0.05)
    assert (result["outcome"], result["labels"]) == ("promoted", ["delivery", "office"])
    comparison = result["comparison"]
    assert (comparison["rows"] - comparison["held_out_rows"], comparison["lost_labels"]) == (
        result["rows"]["test"],
        [],
    )
    assert comparison["champion"] == pytest.approx(comparison["model"], abs=0.05)
    assert load_model("tickets").predict(["refund my invoice"]) == ["office"]
    scores = json.loads(
        run("evaluate", "tickets/1", write_csv(Path("old.csv"), ROWS), "--label-map", "map.csv", "--json")
    )
    assert (sorted(scores["per_label"]), scores["accuracy"] > 0.9) == (["delivery", "office"], True)

    # Later the user leaves the map out, or edits a new name in it.
    assert night(edited, seed=1, promote=False)["checks"] == []
    result = night(ROWS, NEW_NAMES | {"billing": "desk", "login": "desk"})
    assert result["checks"] == [], result["reason"]


def test_a_map_does_not_excuse_a_broken_export(registry):
    night(ROWS[:600])
    swapped = relabelled(ROWS, {"delivery": "repair", "repair": "delivery"})
    assert "labels_changed" in night(swapped, {"billing": "office", "login": "office"})["checks"]


def test_an_edited_map_does_not_excuse_the_loss_of_a_label_that_it_never_named(registry):
    night(ROWS[:600], {"repair": "billing"})
    result = night([row for row in ROWS if row[1] != "billing"], {"repair": "workshop"})
    assert "label_vanished" in result["checks"]


def test_a_map_applies_to_each_of_several_labels(registry):
    rows = with_joined_labels(tagged(800))
    night(rows[:600], multi_label=True)
    result = night(rows, NEW_NAMES, multi_label=True, tolerance=0.02)
    assert (result["outcome"], result["labels"]) == ("promoted", ["delivery", "office"])
