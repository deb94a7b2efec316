"""`predict --explain`."""

import json
from pathlib import Path

import pandas as pd
from support.data import tagged, tickets, with_joined_labels, write_csv
from support.encoders import things
from support.runs import train


def explained(run, *arguments):
    return json.loads(run("predict", *arguments, "--explain", "--json"))


def test_the_telling_words_come_first_however_long_the_text(registry, source, run):
    train(source)
    for padding in ("", " ".join(f"word{n}" for n in range(300))):
        answer = explained(run, "tickets", "--text", f"{padding} Please REFUND my invoice today")
        assert {each["feature"] for each in answer["why"][:2]} == {"refund", "invoice"}
        assert ({each["label"] for each in answer["why"]}, "nearest" in answer) == ({"billing"}, False)
    assert explained(run, "tickets", "--text", "?")["why"] == []
    assert "\n  why     parcel +" in run("predict", "tickets", "--text", "my parcel", "--explain")
    run("predict", "tickets", write_csv(Path("new.csv"), tickets(5, 1)), "--explain", "--output", "out.csv")
    assert pd.read_csv("out.csv")["why"].str.contains(r"\w+ \+\d").all()


def test_each_of_several_labels_has_its_own_words(registry, run):
    train(write_csv(Path("rows.csv").absolute(), with_joined_labels(tagged(500))), multi_label=True)
    why = explained(run, "tickets", "--text", "refund invoice and parcel courier")["why"]
    first = {each["label"]: each["feature"] for each in reversed(why)}
    assert first["billing"] in ("refund", "invoice")
    assert first["delivery"] in ("parcel", "courier")


def test_a_table_is_explained_by_its_fields(registry, run):
    header, rows = ("age", "plan", "label"), [(n, "abc"[n % 3], "xyz"[n % 3]) for n in range(600)]
    train(
        write_csv(Path("rows.csv").absolute(), rows, header),
        numeric_columns="age",
        categorical_columns="plan",
    )
    assert (
        explained(run, "tickets", write_csv(Path("new.csv"), rows[1:2], header))["why"][0]["feature"]
        == "plan = b"
    )


def test_an_encoder_shows_the_nearest_rows_only_if_texts_may_be_stored(registry, encoder, run, home):
    source, (text, label) = write_csv(Path("rows.csv").absolute(), things()), things()[0]
    train(source, encoder=encoder.name, epochs=3, name="private", report_examples=False, refit=True)
    assert "nearest" not in explained(run, "private", "--text", text)
    assert not any(
        text.encode() in each.read_bytes() for each in (home / "mlflow").rglob("*") if each.is_file()
    )

    train(source, encoder=encoder.name, epochs=3, refit=True)
    nearest = explained(run, "tickets", "--text", text)["nearest"]
    assert (nearest[0]["text"], nearest[0]["label"], len(nearest)) == (text, label, 3)
    assert nearest[0]["similarity"] > 0.98 > nearest[1]["similarity"]
    run("models", "export", "tickets", "exported")
    assert "nearest" not in explained(run, "./exported", "--text", text)
