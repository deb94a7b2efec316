import csv
import json
from pathlib import Path

import pytest
from support.data import tickets, write_csv
from support.forms import write
from support.runs import train

from chunkwise.pipeline import load_model

FRESH = tickets(300, seed=1)


@pytest.fixture
def evaluate(trained, run):
    rows = [(number, ("en", "de")[number % 3 == 0], *row) for number, row in enumerate(FRESH)]
    write_csv(Path("new.csv"), rows, ("id", "language", "text", "label"))
    return lambda *flags: json.loads(run("evaluate", "tickets/1", "new.csv", "--json", *flags))


def test_evaluate_counts_unknown_labels_as_wrong(trained, run):
    write_csv(Path("new.csv"), [("parcel lost", "delivery"), ("reset password", "login"), ("hello", "sales")])
    result = json.loads(run("evaluate", "tickets", "new.csv", "--json"))
    assert (result["rows"], result["accuracy"]) == (3, pytest.approx(2 / 3))
    assert "'sales'" in result["warnings"][0]
    assert "accuracy 66.67%" in run("evaluate", "tickets", "new.csv")


def test_against_another_model(evaluate, source, run):
    train(source, max_features=30)
    result, alone = (
        evaluate("--against", "tickets/2"),
        json.loads(run("evaluate", "tickets/2", "new.csv", "--json")),
    )
    other = result["against"]
    assert (other["accuracy"], other["log_loss"]) == (alone["accuracy"], alone["log_loss"])
    assert 0 < other["gain"]["accuracy"]["low"] < other["gain"]["accuracy"]["value"]
    assert other["only_model_right"] - other["only_other_right"] == round(
        300 * (result["accuracy"] - alone["accuracy"])
    )
    assert "95% interval" in run("evaluate", "tickets/1", "new.csv", "--against", "tickets/2")


THEIRS = [(number, text, label if number % 4 else "other") for number, (text, label) in enumerate(FRESH)]
FILES = {
    "lines.txt": ("position", "".join(f"{label}\n" for _, _, label in THEIRS)),
    "fasttext.txt": ("position", "".join(f"__label__{label} 0.93\n" for _, _, label in THEIRS)),
    "labels.csv": ("position", "prediction\n" + "".join(f"{label}\n" for _, _, label in THEIRS)),
    "ids.csv": ("id", "id,label,predicted\n" + "".join(f"{id},x,{label}\n" for id, _, label in THEIRS[::-1])),
    "texts.jsonl": (
        "text",
        "".join(json.dumps({"text": text, "label": label}) + "\n" for _, text, label in THEIRS[::-1]),
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_against_a_file_of_predictions(evaluate, name):
    write(name, FILES[name][1])
    result = evaluate("--against", name, "--id-column", "id")
    assert (result["against"]["accuracy"], result["against"]["matched_by"]) == (0.75, FILES[name][0])
    assert result["against"]["gain"]["accuracy"]["value"] == pytest.approx(result["accuracy"] - 0.75)
    assert "other" not in result["per_label"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("login\n" * 299, "no prediction for new.csv, line 301"),
        ("login\n" * 301, "301 predictions for 300"),
        ("3\n" * 300, "none of which"),
    ],
    ids=["short", "long", "numbers"],
)
def test_predictions_that_do_not_fit_the_rows_are_refused(evaluate, run, content, message):
    write("theirs.txt", content)
    assert message in run("evaluate", "tickets", "new.csv", "--against", "theirs.txt", status=2)


def test_slices(evaluate):
    slices = evaluate("--slice-column", "language")["slices"]
    texts, labels = zip(*FRESH[::3], strict=True)
    right = sum(
        said == label for said, label in zip(load_model("tickets").predict(texts), labels, strict=True)
    )
    assert (slices["en"]["rows"], slices["de"]["rows"], slices["de"]["accuracy"]) == (200, 100, right / 100)


def test_wrong_labels_are_exported_first_with_their_ids(trained, run):
    rows = [[f"T-{number}", *row] for number, row in enumerate(tickets(300, seed=1, noise=0))]
    for row in rows[::50]:
        row[2] = "login" if row[2] != "login" else "repair"
    write_csv(Path("new.csv"), rows, ("ticket", "text", "label"))
    run("evaluate", "tickets", "new.csv", "--suspects", "suspects.csv")
    suspects = list(csv.DictReader(Path("suspects.csv").read_text().splitlines()))
    assert {each["ticket"] for each in suspects[:6]} == {row[0] for row in rows[::50]}
    assert suspects[0]["place"] == f"new.csv, line {int(suspects[0]['ticket'][2:]) + 2}"


@pytest.mark.parametrize("format", ["jsonl", "csv", "parquet"])
def test_the_exported_split_is_the_one_that_training_used(trained, run, source, format):
    assert json.loads(run("split", source, "parts", "--format", format, "--json"))["rows"] == trained["rows"]
    result = json.loads(run("evaluate", "tickets", f"parts/test.{format}", "--json"))
    assert (result["rows"], result["warnings"]) == (trained["rows"]["test"], [])
    assert result["log_loss"] == pytest.approx(trained["test"]["log_loss"])
    assert "was trained on" in json.loads(run("evaluate", "tickets", source, "--json"))["warnings"][0]
    again = train(f"parts/train.{format}", test=f"parts/test.{format}", name="again")
    assert again["rows"]["train"] + again["rows"]["validation"] == trained["rows"]["train"]
    assert "exists already" in run("split", source, "parts", "--format", format, status=2)
