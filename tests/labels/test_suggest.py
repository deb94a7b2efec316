"""`chunkwise suggest`, and the way of its rows back into training."""

import json
from pathlib import Path

import pandas as pd
import pytest
from support.data import TOPICS, tagged, tickets, with_joined_labels, write_csv
from support.forms import summary
from support.runs import train

LABELLED, CLEAR = tickets(300), [text for text, _ in tickets(200, seed=1, noise=0)]
DOUBTFUL = ["refund or parcel", "password and battery", "=warranty, courier"]


@pytest.fixture
def export(registry):
    rows = LABELLED + [(text, "") for text in CLEAR + DOUBTFUL]
    source = write_csv(
        Path("labels/export.csv").absolute(),
        [(n, *row) for n, row in enumerate(rows)],
        ("id", "body", "queue"),
    )
    train(source, text_column="body", label_column="queue", skip_unlabelled=True)
    return source


def test_the_doubtful_rows_are_picked_and_train_reads_them_back(export, run):
    result = json.loads(
        run("suggest", "tickets", export, "--rows", 3, "--output", "labels/next.csv", "--json")
    )
    assert (result["rows"], result["unlabelled"]) == (3, 203)
    picked = pd.read_csv("labels/next.csv", keep_default_na=False)
    assert list(picked) == ["id", "body", "queue", "guess", "guess_probability"]
    assert (sorted(picked["id"]), set(picked["queue"])) == ([500, 501, 502], {""})
    assert set(picked["guess"]) <= set(TOPICS)
    assert "exists already" in run("suggest", "tickets", export, "--output", "labels/next.csv", status=2)

    columns = {"text_column": "body", "label_column": "queue", "skip_unlabelled": True}
    assert summary("labels", **columns)["rows"] == 300, "a guess is no label"
    picked = picked.sort_values("id", ascending=False)  # The first is now the one with an apostrophe.
    picked.assign(queue=["login", "repair", ""]).to_csv("labels/next.csv", index=False)
    assert summary("labels", **columns)["rows"] == 302
    run("suggest", "tickets", "labels", "--rows", 1000, "--output", "later.csv")
    assert set(pd.read_csv("later.csv")["id"]) == set(range(300, 503)) - set(picked["id"][:2])


def test_the_gate_expects_picked_rows_to_be_hard_but_not_to_be_mislabelled(registry, run):
    topics = {f"topic{n}": " ".join(f"{word}{n}" for word in "abcd") for n in range(20)}
    pool = dict(tickets(3000, seed=1, topics=topics, noise=0.3))
    train(write_csv(Path("labels/first.csv").absolute(), tickets(1500, topics=topics, noise=0.3)))
    write_csv(Path("pool.csv"), [(text,) for text in pool], ("text",))
    run("suggest", "tickets", "pool.csv", "--rows", 400, "--output", "next.csv")
    texts = list(pd.read_csv("next.csv")["text"])
    labels = [pool[text] for text in texts]

    def failed_checks(labels):
        write_csv(Path("labels/next.csv"), zip(texts, labels, strict=True))
        return train(Path("labels").absolute(), promote=False)["checks"]

    assert "new_rows_disagree" in failed_checks(labels[1:] + labels[:1])
    assert failed_checks(labels) == []


def test_near_copies_of_one_doubtful_row_do_not_fill_the_list(export, run):
    Path("new.txt").write_text("\n".join([f"refund or parcel{'!' * n}" for n in range(8)] + DOUBTFUL[1:]))
    run("suggest", "tickets", "new.txt", "--rows", 3, "--output", "next.csv")
    assert pd.read_csv("next.csv")["text"].str.startswith("refund").sum() == 1


def test_rows_that_the_model_was_made_from_are_never_picked(export, run):
    known = write_csv(Path("known.csv"), [(text,) for text, _ in LABELLED], ("body",))
    assert "None of the 300 rows" in run("suggest", "tickets", known, "--output", "next.csv", status=2)


def test_tasks_for_label_studio_hold_the_guesses_as_predictions(registry, run):
    train(write_csv(Path("rows.csv").absolute(), with_joined_labels(tagged(400))), multi_label=True)
    Path("new.txt").write_text("\n".join(CLEAR + DOUBTFUL))
    result = json.loads(run("suggest", "tickets", "new.txt", "--rows", 20, "--output", "next.json", "--json"))
    assert 'choice="multiple"' in Path(result["labelling_config"]).read_text()
    tasks = json.loads(Path("next.json").read_text())
    guesses = [task["predictions"][0]["result"] for task in tasks]
    assert {task["data"]["text"] for task in tasks} >= set(DOUBTFUL)

    # This is the export of a project in which someone has agreed with every guess.
    done = [task | {"annotations": [{"result": own}]} for task, own in zip(tasks, guesses, strict=True)]
    found = summary("export.json", json.dumps(done), multi_label=True)
    assert (found["rows"], sum(found["labels"].values())) == (
        20,
        sum(len(own[0]["value"]["choices"]) for own in guesses),
    )
