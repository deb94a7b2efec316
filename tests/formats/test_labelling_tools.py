"""A labelling tool's export gives the labels that people chose, and says what it leaves out."""

import json
import zlib
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest
from support.forms import ROWS, clean_fingerprint, parquet, summary, table, write

from chunkwise.pipeline import InputError
from chunkwise.pipeline.data.fetch.local_files import LocalSource
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.formats.labelling.label_studio_tasks import labelling_config, write_tasks
from chunkwise.pipeline.data.formats.reading import read_batches
from chunkwise.pipeline.data.formats.writing import write_batches
from chunkwise.pipeline.data.rows.settings import DataSettings
from chunkwise.pipeline.kinds import batches
from chunkwise.pipeline.kinds.batches import Batch, LabelSet
from chunkwise.pipeline.targets.several_labels import SeveralLabels

NONE_APPLIES = "an empty LabelSet"
FLAT = ("annotation_id", "annotator", "created_at", "id", "lead_time", "text")
NAMES = sorted({label for _, label in ROWS})


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def read(name, content=None, known=(), needs_labels=True, **settings):
    """Return the rows and the warnings."""
    if content is not None:
        write(name, content if isinstance(content, str | bytes) else lines(content))
    reading = Reading(DataSettings(**settings), list(known), needs_labels)
    rows = [
        dict(zip(batch.names, cells, strict=True))
        for batch in read_batches(LocalSource(Path(name), name), reading)
        for cells in zip(*batch.columns.values(), strict=True)
    ]
    return rows, reading.warnings


def labels(*arguments, column="label", **options):
    cells = [row[column] for row in read(*arguments, **options)[0]]
    return [NONE_APPLIES if isinstance(cell, LabelSet) and not cell else cell for cell in cells]


def choice(*chosen, control="topic", kind="choices"):
    return {"from_name": control, "to_name": "text", "type": kind, "value": {kind: list(chosen)}}


def annotation(*chosen, **flags):
    return {"result": [choice(*chosen)] * bool(chosen), **flags}


def task(text, *annotations, **data):
    guess = {"result": [choice("a guess")]}
    return {"id": 1, "data": {"text": text, **data}, "annotations": annotations, "predictions": [guess]}


def answer(text, label, given="accept"):
    return {"text": text, "label": label, "answer": given, "meta": {"score": 0.5}}


def cats(label):
    return {name: float(name == label) for name in NAMES}


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(batches, "BATCH_ROWS", 2)


def exports():
    numbered = [(number, *row) for number, row in enumerate(ROWS)]
    flat = [(n, "ann", "2025-03-01", n, 1.5, text, label) for n, text, label in numbered]
    options = [{"id": number, "text": name} for number, name in enumerate(NAMES)]
    tasks = [task(text, annotation(label), label="") for text, label in ROWS]
    return {
        "tasks.json": ("Label Studio", json.dumps(tasks)),
        "completions.json": ("Label Studio", json.dumps(tasks).replace('"annotations"', '"completions"')),
        "flat.csv": ("Label Studio", table(flat, (*FLAT, "team"))),
        "flat.tsv": ("Label Studio", table(flat, (*FLAT, "sentiment"), delimiter="\t")),
        "min.json": ("Label Studio", pd.DataFrame(flat, columns=[*FLAT, "team"]).to_json(orient="records")),
        "cells.csv": (
            "Label Studio",
            table([(text, json.dumps({"choices": [each]})) for text, each in ROWS]),
        ),
        "binary.jsonl": (
            "Prodigy",
            lines([*(answer(*row) for row in ROWS), answer("no", "login", "reject")]),
        ),
        "options.jsonl": (
            "Prodigy",
            lines(
                {"text": text, "options": options, "accept": [NAMES.index(label)], "answer": "accept"}
                for text, label in ROWS
            ),
        ),
        "cats.jsonl": ("spaCy", lines({"text": text, "cats": cats(label)} for text, label in ROWS)),
        "cats.parquet": ("spaCy", parquet([(text, cats(label)) for text, label in ROWS], ("text", "cats"))),
        "pairs.jsonl": ("spaCy", lines([text, {"cats": cats(label)}] for text, label in ROWS)),
        "pairs.json": ("spaCy", json.dumps([[text, {"cats": cats(label)}] for text, label in ROWS])),
        "older.jsonl": (
            "doccano",
            lines({"id": n, "data": text, "label": [label], "comment": "ok"} for n, text, label in numbered),
        ),
        "all.csv": ("doccano", table([(*row, "") for row in numbered], ("id", "text", "label", "Comments"))),
        "quoted.txt": (
            "fastText",
            table([[f"__label__{label} {text} __comment__well, no"] for text, label in ROWS], None),
        ),
    }


@pytest.mark.parametrize("name", exports())
def test_an_export_gives_the_clean_files_rows(name):
    tool, content = exports()[name]
    found = summary(name, content)
    assert found["fingerprint"] == clean_fingerprint()
    assert found["files"][name]["format"] == tool
    write_batches(read_batches(LocalSource(Path(name), name), Reading()), "written.jsonl")
    assert summary("written.jsonl")["fingerprint"] == found["fingerprint"]


@pytest.mark.parametrize(
    "row",
    [
        {"text": "a", "label": "b", "answer": "Reject it"},
        {"text": "a", "answer": "reject"},
        {"text": "a", "label": "b", "cats": {"tabby": 1}},
        {"text": "a", "cats": {"tabby": 3}},
        {"text": "a", "label": "b", "data": {"text": "c"}, "annotations": []},
        {"id": 1, "data": "a", "label": "b"},
        {"data": {"note": "a"}, "label": "b", "predictions": [0.2]},
        {"text": "a", "label": "b", "lead_time": 3, "created_at": "d", "updated_at": "e"},
        {"id": 1, "text": "a", "team": "b", "annotator": "c", "created_at": "d", "updated_at": "e"},
    ],
)
def test_a_file_that_only_shares_a_column_name_is_left_alone(row):
    assert read("rows.jsonl", [row, row]) == ([row, row], [])


def test_a_csv_file_is_not_prodigys():
    assert labels("a.csv", table([("a", "b", "reject")], ("text", "label", "answer"))) == ["b"]


def test_label_studio_counts_ground_truth_then_the_majority_and_never_a_prediction(small_batches):
    tasks = [
        task("new"),
        task("new too", label="came with it"),
        task("truth", annotation("a"), annotation("a"), annotation("b", ground_truth=True)),
        task("majority", annotation("b"), annotation("b", "a"), annotation("a", "b")),
        task("one cancelled", annotation("a", was_cancelled=True), annotation("b")),
        task("nothing", annotation()),
        task("path", {"result": [choice(["a", "b"], kind="taxonomy")]}),
        task("cancelled", annotation("a", was_cancelled=True)),
        task("split", annotation("a"), annotation("b")),
    ]
    assert labels("t.json", tasks) == [None, None, "b", ["a", "b"], "b", NONE_APPLIES, "a / b"]
    assert read("t.json")[1] == [
        "t.json: left out 2 of 9 rows: 1 cancelled, 1 on which the annotators are evenly split."
    ]
    assert len(labels("t.json", needs_labels=False)) == 9
    assert labels("one-choice.json", tasks[4:6]) == ["b", None]
    assert labels("one-task.json", tasks[4:5]) == ["b"]


def test_several_controls_need_a_choice_even_if_one_appears_late(small_batches):
    both = {"result": [choice("a"), choice("high", control="urgency")]}
    write("t.json", lines(task("x", each, queue="q") for each in (annotation("a"), annotation("b"), both)))
    with pytest.raises(InputError, match="--label-column one of: 'topic', 'urgency'"):
        read("t.json")
    assert labels("t.json", column="urgency", label_column="urgency") == [None, None, "high"]
    assert labels("t.json", column="topic", known=["text", "topic"]) == ["a", "b", "a"]
    assert labels("t.json", column="data.queue", label_column="data.queue") == ["q"] * 3
    with pytest.raises(InputError, match=r"'urgency', 'data\.queue'"):
        read("t.json", label_column="queue")
    assert len(read("t.json", needs_labels=False)[0]) == 3


def test_the_lines_of_one_task_are_merged_except_for_predicting(small_batches):
    rows = [(1, 1, "x", "a"), (2, 1, "x", "b"), (3, 1, "x", "b"), (4, 1, "y", '{"choices": ["a", "b"]}')]
    rows = [(n, n, "", *row[:1], 2.5, *row[1:]) for n, *row in [*rows, (5, 3, "z", ""), ("", 4, "new", "")]]
    assert labels("t.csv", table(rows, (*FLAT, "team"))) == ["b", ["a", "b"], NONE_APPLIES, None]
    assert len(labels("t.csv", needs_labels=False)) == 6


def test_a_flat_export_does_not_choose_among_columns_in_silence():
    rows = [(n, "ann", "", n, 2.5, f"text {n}", "ab"[n % 2], "cd"[n % 2]) for n in range(4)]
    with pytest.raises(InputError, match="one of: 'topic', 'sentiment'"):
        read("t.csv", table(rows, (*FLAT, "topic", "sentiment")))
    assert labels("t.csv", column="sentiment", label_column="8") == list("cdcd")
    assert "pass --label-column 'team'" in read("t.csv", table(rows, (*FLAT, "topic", "team")))[1][0]


def test_prodigys_answers_about_one_text_are_merged_across_files(small_batches):
    given = {
        "a": {"both": "accept", "one": "reject", "none": "reject", "open": "reject", "odd": "ignore"},
        "b": {"both": "accept", "one": "accept", "none": "reject"},
    }
    for label, answers in given.items():
        write(f"days/{label}.jsonl", lines(answer(text, label, each) for text, each in answers.items()))
    assert labels("days") == [["a", "b"], NONE_APPLIES, "b"]
    assert read("days")[1] == [
        "days: left out 5 of 8 rows: 2 rejected, 2 merged with another answer about the same text, 1 ignored."
    ]
    assert len(read("days", needs_labels=False)[0]) == 8
    assert labels("days/b.jsonl") == ["b", "b", "not b"]


def test_a_mistyped_answer_does_not_let_rejections_in():
    given = ("Accept ", "reject", "acept")
    assert labels("p.jsonl", [answer(each, "a", each) for each in given]) == ["a", "not a"]
    assert "1 with an unknown answer" in read("p.jsonl")[1][0]


def test_prodigys_options_count_only_if_accepted():
    def row(ticked, given="accept", style="multiple"):
        return {"text": "x", "accept": ticked, "answer": given, "config": {"choice_style": style}}

    rows = [row(["a", "b"]), row([]), row(["a"], "reject"), row([], style="single")]
    assert labels("p.jsonl", rows) == [["a", "b"], NONE_APPLIES]
    with pytest.raises(InputError, match="no row to learn from: 1 rejected, 1 with nothing ticked"):
        read("p.jsonl", rows[2:])


def test_cats_tell_no_label_from_not_labelled():
    rows = [{"a": True, "b": 1}, {"a": 0, "b": False}, {"a": 0}, {}]
    assert labels("c.jsonl", [{"text": "x", "cats": row} for row in rows]) == [
        ["a", "b"],
        NONE_APPLIES,
        None,
        None,
    ]
    assert labels("c.jsonl", [{"text": "x", "cats": {"a": value}} for value in (1, 0)]) == ["a", "not a"]


def test_glued_labels_are_a_list():
    assert labels("f.txt", "__label__a__label__b one\n__label__a two\n") == [["a", "b"], "a"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("train.spacy", zlib.compress(bytes(range(256))), "is a DocBin.*Export it as JSON Lines"),
        ("scores.jsonl", [{"text": "x", "cats": {"a": 0.4}}], "line 1: 'cats' gives 'a' the value '0.4'"),
        ("spans.jsonl", [{"id": 1, "data": "x", "label": [[0, 1, "ORG"]]}], "marks parts of the text"),
        ("cut.txt", '"__label__a one, two\n', "line 1: the quote is not closed"),
    ],
)
def test_what_holds_no_labels_is_refused(name, content, message):
    with pytest.raises(InputError, match=message):
        read(name, content)


def test_a_dotted_name_reaches_a_nested_field():
    rows = [({"body": text}, {"a.b": {"queue": label}}) for text, label in ROWS]
    objects = lines({"data": data, "meta": meta} for data, meta in rows)
    for name, content in (("n.jsonl", objects), ("n.parquet", parquet(rows, ("data", "meta")))):
        found = summary(name, content, text_column="data.body", label_column="meta.a.b.queue")
        assert found["fingerprint"] == clean_fingerprint()


def test_a_stored_dotted_name_works_through_gaps_and_gives_way_to_a_real_column(small_batches):
    rows = [{"a": {"b": ["x"]}}, {"a": None}, {"a": 1}]
    assert labels("n.jsonl", rows, column="a.b.0", known=["a.b.0"], needs_labels=False) == ["x", None, None]
    assert labels("n.jsonl", [{"a": {"b": 1}, "a.b": 2}] * 2, column="a.b", label_column="a.b") == [2, 2]


def test_written_tasks_are_unlabelled_until_someone_annotates_them():
    cells = {"title": ["t", "u"], "text": ["x", "y"], "queue": ["", None], "suggested_label": ["a", "b"]}
    rows = Batch("rows.csv", cells | {"size": [float("nan"), 1]}, [1, 2])
    write_tasks("t.json", rows, ["t x", "u y"], [["a", "b"], []], [0.5, 0.1], ["a", "b"], "tickets")
    assert labels("t.json") == [None, None]
    tasks = json.loads(Path("t.json").read_text(), parse_constant=pytest.fail)
    assert [each["data"]["text"] for each in tasks] == ["t x", "u y"]
    write("t.json", json.dumps([each | {"annotations": each["predictions"]} for each in tasks]))
    for named in ({"known": ["title,text", "queue"]}, {"label_column": "queue"}):
        assert labels("t.json", column="queue", **named) == [["a", "b"], NONE_APPLIES]
    assert labels("t.json", column="text") == ["x", "y"]

    text, control = ElementTree.fromstring(labelling_config(['R&D <"x">', "b"], SeveralLabels()))
    assert [each.get("value") for each in control] == ['R&D <"x">', "b"]
    result = tasks[0]["predictions"][0]["result"][0]
    assert (result["from_name"], result["to_name"]) == (control.get("name"), text.get("name"))


ANSWERS = [  # of the annotators 1, 2 and 3
    *[("login", "login", "login")] * 20,
    *[("billing", "billing", "login")] * 10,
    *[("billing", "login")] * 2,
    ("billing",),
]


def answers_as(tool):
    votes = [(at, who, label) for at, own in enumerate(ANSWERS) for who, label in enumerate(own, 1)]
    if tool == "prodigy.jsonl":
        return lines(
            {"text": f"=text {at}", "accept": [label], "answer": "accept", "_annotator_id": who}
            for at, who, label in votes
        )
    if tool == "studio.csv":
        rows = [(1, who, "", at, 1, f"=text {at}", label) for at, who, label in votes]
        return table(rows, (*FLAT, "topic"))
    cancelled = annotation("other", completed_by=4, was_cancelled=True)
    return json.dumps(
        [
            task(
                f"=text {at}",
                cancelled,
                *(annotation(each, completed_by=who) for who, each in enumerate(own, 1)),
            )
            for at, own in enumerate(ANSWERS)
        ]
    )


@pytest.mark.parametrize("name", ["studio.json", "studio.csv", "prodigy.jsonl"])
def test_check_gives_the_agreement_and_writes_the_disputed_tasks(run, name):
    write(name, answers_as(name))
    found = json.loads(run("check", name, "--json", "--disputed", "disputed.csv"))["agreement"]
    share, chance = (20 + 10 / 3) / 32, (72 / 94) ** 2 + (22 / 94) ** 2
    assert (found["tasks"], found["disputed"], found["share"]) == (32, 12, pytest.approx(share))
    assert found["kappa"] == pytest.approx((share - chance) / (1 - chance))
    assert found["labels"] == {
        "billing": {"tasks": 12, "share": 5 / 12},
        "login": {"tasks": 32, "share": 20 / 32},
    }
    assert next(iter(found["annotators"].items())) == ("3", {"tasks": 30, "share": 20 / 30})
    disputed = pd.read_csv("disputed.csv")
    assert disputed["text"].tolist() == [f"'=text {at}" for at in range(20, 32)]
    assert disputed["answers"][0] == "1: billing; 2: billing; 3: login"
    assert "two annotators agree 72.9% of the time" in run("check", name)
    assert "would replace" in run("check", "disputed.csv", "--disputed", "disputed.csv", status=2)


def test_disputed_tasks_need_several_annotators(run, source):
    assert "no such task" in run("check", source, "--disputed", "disputed.csv", status=2)
