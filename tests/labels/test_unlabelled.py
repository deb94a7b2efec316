"""`--labels` and `--use-unlabelled`."""

import json
from pathlib import Path

import numpy as np
import pytest
from support.data import TOPICS, relabelled, tickets, write_csv
from support.runs import DEFAULTS, candidate_of, new_run, score, train
from support.tables import customers, saved

from chunkwise.pipeline import InputError, check, load_model, steps
from chunkwise.pipeline.data.rows import pile
from chunkwise.pipeline.data.rows.label_list import read_label_list
from chunkwise.pipeline.data.rows.split import PILE, TEST, has_origin
from chunkwise.pipeline.registry.version_files import read_known_rows
from chunkwise.pipeline.search.guessing import _evened

ROWS, UNSEEN = tickets(240), tickets(100, seed=1)


def inbox(labelled=0, rows=ROWS, name="inbox.csv"):
    return write_csv(Path(name), rows[:labelled] + [(text, "") for text, _ in rows[labelled:]])


def queues(labels=TOPICS, name="queues.csv"):
    return write_csv(Path(name), [(label,) for label in labels], ("label",))


def accuracy(model, rows=UNSEEN):
    return np.mean(
        np.array(load_model(model).predict([text for text, _ in rows])) == [own for _, own in rows]
    )


def test_from_names_alone_to_the_first_tested_champion(registry, encoder, run):
    texts = write_csv(Path("inbox.csv"), [row[:1] for row in ROWS], ("text",))
    first = train(texts, labels=queues(), **DEFAULTS)
    assert (first["outcome"], first["test"], first["unlabelled"]) == ("promoted", None, len(ROWS))
    assert accuracy("tickets") > 0.7
    assert len(read_known_rows(registry, registry.find("tickets"))) == 0
    run("models", "export", "tickets", "folder")
    shown = [
        run("models", "list"),
        run("models", "show", "tickets"),
        run("status"),
        repr(load_model("folder")),
        *score("tickets", texts, "scored.csv")["warnings"],
    ]
    assert all("untested" in each.lower() for each in [*shown, Path(first["report"]).read_text()])
    assert "it had no test rows" in run("drift", "tickets", texts, status=2)
    assert json.loads(run("suggest", "tickets", texts, "--output", "n.csv", "--json"))["unlabelled"] == len(
        ROWS
    )

    again = train(
        write_csv(Path("inbox.csv"), [row[:1] for row in ROWS[::-1]], ("text",)), labels=queues(), **DEFAULTS
    )
    assert (again["outcome"], again["version"]) == ("unchanged", 1)
    cut_short = train(texts, labels=queues(list(TOPICS)[:3], "cut.csv"), **DEFAULTS)
    assert (cut_short["checks"], "'repair'" in cut_short["reason"]) == (["no_test_rows"], True)

    # Nobody has labelled a repair yet, and the champion's list of labels is not given again.
    ordered = sorted(ROWS, key=lambda row: row[1] == "repair")
    tested = train(inbox(80, ordered), use_unlabelled=True, tolerance=0.1, **DEFAULTS)
    assert (tested["outcome"], tested["labels"]) == ("promoted", sorted(TOPICS))
    assert (tested["comparison"]["version"], tested["comparison"]["rows"]) == (1, 80)
    assert sum(tested["rows"].values()) == len(read_known_rows(registry, registry.find("tickets"))) == 80
    assert "with guesses for 160 unlabelled rows" in tested["candidates"][-1]["name"]

    lost_labels = train(inbox(), labels=queues(), seed=1, **DEFAULTS)
    assert (lost_labels["checks"], load_model("tickets").version) == (["no_test_rows"], tested["version"])
    assert "no_test_rows" in run("status")
    run("models", "dismiss", "tickets")
    run("models", "rollback", "tickets")
    run("models", "prune", "--keep", 1)
    assert train(inbox(81, ordered), use_unlabelled=True, **DEFAULTS)["checks"] == ["rolled_back"]


def test_descriptions_stand_in_for_names_that_say_nothing(registry, encoder):
    codes = {label: f"Q{number}" for number, label in enumerate(TOPICS)}
    with pytest.raises(InputError, match="say nothing of their rows"):
        train(inbox(), labels=queues(codes.values()), **DEFAULTS)
    described = [(codes[label], f"problems with {label}") for label in TOPICS]
    labels = write_csv(Path("queues.csv"), described, ("Label", "Description"))
    test = write_csv(Path("test.csv"), relabelled(UNSEEN, codes))
    result = train(inbox(), labels=labels, test=test, **DEFAULTS)
    assert (result["outcome"], result["rows"]) == ("promoted", {"train": 0, "validation": 0, "test": 100})
    assert result["test"]["accuracy"] > 0.7 and not load_model("tickets").is_untested
    # The first labelled rows are not held for being different.
    later = train(inbox(200, relabelled(ROWS, codes)), labels=labels, test=test, **DEFAULTS)
    assert (later["outcome"], later["comparison"]["version"]) == ("promoted", 1)


def test_the_order_of_the_rows_and_the_labels_of_test_rows_reach_no_weight(encoder):
    def weights(rows):
        run = new_run(write_csv(Path("rows.csv"), rows), use_unlabelled=True, **DEFAULTS)
        candidate = candidate_of(run)
        return candidate.lineage, candidate.rows

    rows = ROWS[:30] + [(text, "") for text, _ in ROWS[30:]]
    lineage, stored = weights(rows)
    assert "with guesses" in next(each.name for each in lineage.candidates if each.chosen)
    tested = set(stored.gather(np.flatnonzero(stored.index()["sides"] == TEST)).strings())
    changed = [(text, "login" if text in tested else label) for text, label in rows[::-1]]
    assert tested and weights(changed)[0].weights_sha256 == lineage.weights_sha256


def test_the_pile_is_bounded_and_has_no_text_that_is_labelled_dropped_or_must_pass(monkeypatch):
    rows = ROWS[:100] + [(text, "") for text, _ in ROWS[50:200]] + [("buy now", "spam"), ("", "")]
    flags = {"label_map": write_csv(Path("map.csv"), [("spam", "")], ("old", "new")), "use_unlabelled": True}
    run = new_run(
        write_csv(Path("rows.csv"), rows), must_pass=write_csv(Path("golden.csv"), ROWS[190:200]), **flags
    )
    data = steps.tokenize(run, steps.download(run))
    stored = data.recipe.rows
    piled = stored.gather(np.flatnonzero(has_origin(stored.index(), PILE))).strings()
    assert sorted(piled) == sorted(text for text, _ in ROWS[100:190])
    assert "The 90 rows without a label are not used" in data.warnings[0]
    monkeypatch.setattr(pile, "MOST_ROWS", 40)
    assert check(inbox(), labels=queues())["unlabelled"] == 40


def test_listed_labels_are_found_in_any_column_and_spelling():
    labels = queues(["Card arrival", "Top-up", "Other"])
    rows = [(text, "web", ["card_arrival", "TOPUP", ""][at % 3]) for at, (text, _) in enumerate(ROWS)]
    found = check(write_csv(Path("rows.csv"), rows, ("text", "channel", "team")), labels=labels)
    assert (found["labels"], found["unlabelled"]) == ({"Card arrival": 80, "Other": 0, "Top-up": 80}, 80)
    without = write_csv(Path("rows.csv"), [row[:2] for row in rows], ("text", "channel"))
    assert check(without, labels=labels)["unlabelled"] == len(ROWS)
    with pytest.raises(InputError, match="no column 'teem'"):
        check(without, labels=labels, label_column="teem")


@pytest.mark.parametrize(
    "content",
    [
        "label,description\nbilling,About money\nlogin,\n",
        "\ufeffOur queues\n\nDescription;Queue\r\nAbout  money;billing\r\n;\r\n;login\r\n;Login\r\n",
        "```csv\nlabel,description\nbilling,About money\nlogin,\n```\n",
        '[{"label": "billing", "description": "About money"}, {"label": "login"}]',
    ],
)
def test_a_list_of_labels_as_people_save_it(content):
    Path("queues.csv").write_text(content)
    assert read_label_list("queues.csv") == {"billing": "About money", "login": ""}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("billing\nlogin\nrepair\n", "needs a column named label"),
        ("label\nbilling\n", "must name 2 to 5,000 labels"),
        ("label,description\nbilling,money\n,lost\n", "line 3: the label is empty"),
        ("label,description\nbilling,money\nBilling,cards\n", "line 3: 'billing' is described twice"),
    ],
)
def test_a_bad_list_is_refused(content, message):
    Path("queues.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        read_label_list("queues.csv")


def test_what_cannot_work_without_labelled_rows_is_refused():
    for source, flags, message in (
        (inbox(), {"use_unlabelled": True}, "list the labels with --labels"),
        (inbox(), {"labels": queues()}, "only the linear model with an encoder"),
        (inbox(), {"labels": queues(), "target_precision": 0.9}, "--target-precision needs more labelled"),
        (inbox(rows=ROWS[:10], name="few.csv"), {"labels": queues()}, "too few rows"),
        (saved(customers(100)), {"use_unlabelled": True, "label_column": "Churn"}, "are for texts"),
    ):
        with pytest.raises(InputError, match=message):
            candidate_of(new_run(source, **flags))


def test_shares_are_evened_only_as_far_as_mistakes_explain_them():
    def first_share(rows_of_first, sureness):
        labels = np.repeat([0, 1], [rows_of_first, 1000 - rows_of_first])
        chances = np.where(np.eye(2)[labels], sureness, 1 - sureness)
        return chances.mean(axis=0)[0], _evened(chances).mean(axis=0)[0]

    assert first_share(600, 0.7) == pytest.approx((0.54, 0.5), abs=0.005)
    assert first_share(950, 0.95) == pytest.approx((0.905, 0.905), abs=0.005)
