"""The files of other tools give the clean file's rows, or a message that names their format."""

import io
import json
import pickle
import sqlite3
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from support.data import tickets
from support.forms import ROWS, clean_fingerprint, rows_in, summary, table, write
from support.runs import train

from chunkwise.pipeline import InputError

EXAMPLES = Path(__file__).with_name("examples")
NAMES = sorted({label for _, label in ROWS}, reverse=True)
ARFF_HEADER = (
    f"% Tickets\n@RELATION t\n\n@attribute 'a note' STRING\n@attribute team {{{', '.join(NAMES)}}}\n@data\n"
)


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def hugging_face(labels, feature):
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": feature, "gone": feature}}})}
    rows = pa.table({"text": [text for text, _ in ROWS][: len(labels)], "label": labels}, metadata=metadata)
    pq.write_table(rows, content := io.BytesIO())
    return content.getvalue()


def rasa(rows):
    content = 'version: "3.1"\nnlu:\n- synonym: card\n  examples: |\n    - plastic\n'
    for text, label in rows:
        first, rest = " ".join(text.split()).split(" ", 1)
        marks = ["(thing)", '{"entity": "thing"}', '[{"entity": "a"}, {"entity": "b"}]'][len(text) % 3]
        content += f"- intent: {label}\n  examples: |\n    - [{first}]{marks} {rest}\n"
    return content


def chat(text, label):
    turns = [("system", "Name the team."), ("user", "An example"), ("assistant", "other")]
    turns += [("user", [{"type": "text", "text": text}]), ("assistant", f" {label}\n")]
    return {"messages": [{"role": role, "content": content} for role, content in turns]}


def nested(number, text, label):
    return {"id": number, "ticket": {"text": text, "via": "mail"}, "label": {"id": len(label), "name": label}}


FORMS = {
    "hub.parquet": hugging_face([NAMES.index(label) for _, label in ROWS], {"names": NAMES}),
    "dense.arff": ARFF_HEADER + "".join(f"{text!r}, {label} % a note\n" for text, label in ROWS),
    "sparse.txt": ARFF_HEADER
    + "".join(f"{{0 {text!r}{f', 1 {label}' * (label != NAMES[0])}}}\n" for text, label in ROWS),
    "nlu.yml": rasa(ROWS),
    "chat.jsonl": lines(chat(*row) for row in ROWS),
    "sharegpt.json": json.dumps(
        [{"conversations": [{"from": "human", "value": a}, {"from": "gpt", "value": b}]} for a, b in ROWS]
    ),
    "completions.jsonl": lines({"prompt": text, "completion": f" {label}"} for text, label in ROWS),
    "nested.jsonl": lines(nested(number, *row) for number, row in enumerate(ROWS)),
    "wrapped.jsonl": lines({"row": {"body": text, "category": label}} for text, label in ROWS),
    "beside.jsonl": lines(
        {
            "ticket": {"text": text, "category": label},
            "open": at % 2,
            "kind": {"description": f"Kind number {at % 2}"},
        }
        for at, (text, label) in enumerate(ROWS)
    ),
    "tabs.xls": table(delimiter="\t"),
    "empty-ends.csv": table(
        [
            (at, label, text, *["2025-03-04"] * (at % 3), *[""] * (2 - at % 3))
            for at, (text, label) in enumerate(ROWS)
        ],
        ("Case ID", "Case Type", "Case Details", "Answered", "Solved"),
    ),
}


@pytest.mark.parametrize("name", FORMS)
def test_it_gives_the_clean_rows_without_a_flag(name):
    assert summary(name, FORMS[name])["fingerprint"] == clean_fingerprint()


@pytest.mark.parametrize("name", ["days.xls", "days.ods"])
def test_older_and_open_workbooks(name):
    assert rows_in(EXAMPLES / name) == [
        (f"café number {n}", str(n % 2), f"2025-01-{n + 1:02}T00:00:00") for n in range(24)
    ]


def test_hugging_face_names_lists_of_labels_and_marks_a_missing_one():
    write("lists.parquet", hugging_face([[0, 1], []], {"feature": {"names": ["a", "b"]}}))
    assert [label for _, label in rows_in("lists.parquet")] == ['["a", "b"]', "[]"]
    write("test.parquet", hugging_face([-1, 1], {"names": ["a", "b"]}))
    assert [label for _, label in rows_in("test.parquet")] == ["", "b"]


def test_rasas_folder_is_read_and_its_intents_stay_words():
    write("data/nlu.yml", rasa([(text, ["yes", "no"][at % 2]) for at, (text, _) in enumerate(ROWS)]))
    write("data/rules.yml", "version: '3.1'\nrules:\n- rule: greet\n  steps:\n  - intent: yes\n")
    assert summary("data")["labels"] == {"no": 30, "yes": 31}
    write("data/domain.yml", "intents: []")
    with pytest.raises(InputError, match="Rasa project"):
        summary("data")


def test_a_copy_beside_a_csv_file_is_not_read_twice():
    write("set/rows.arff", FORMS["dense.arff"])
    write("set/rows.csv", table())
    assert summary("set")["fingerprint"] == clean_fingerprint()


def test_an_excluded_object_gives_no_text():
    rows = (
        {"age": at % 9, "visits": at % 7, "after": {"comment": a}, "label": b}
        for at, (a, b) in enumerate(ROWS)
    )
    assert "text" not in summary("rows.jsonl", lines(rows), exclude_columns="after")["columns"]


def test_a_nested_field_never_replaces_a_plain_label():
    rows = ({"note": text, "team": label, "meta": {"category": len(text) % 2}} for text, label in ROWS)
    assert summary("rows.jsonl", lines(rows))["columns"]["label"] == "team"


@pytest.mark.parametrize("form", [chat, lambda *row: nested(1, *row)])
def test_a_model_predicts_from_the_form_that_it_learned_from(run, registry, form):
    write("rows.jsonl", lines(form(*row) for row in tickets(300, noise=0)))
    train("rows.jsonl")
    write("new.jsonl", lines(form(text, "") for text, _ in tickets(20, noise=0)))
    answers = [
        json.loads(line)["label"] for line in run("predict", "tickets", "new.jsonl", "--json").splitlines()
    ]
    assert answers == [label for _, label in tickets(20, noise=0)]


def feather():
    pyarrow.feather.write_feather(pa.table({"text": ["a"]}), content := io.BytesIO())
    return content.getvalue()


def document():
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("[Content_Types].xml", "<Types/>")
    return content.getvalue()


def database():
    connection = sqlite3.connect(":memory:")
    connection.execute("CREATE TABLE t (a)")
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("shop.db", connection.serialize())
    connection.close()
    return content.getvalue()


REFUSED = {
    "report.csv": ("%PDF-1.4\n" + table(), "is a PDF file"),
    "rows.feather": (feather(), "Feather"),
    "rows.pkl": (pickle.dumps(ROWS), "pickle"),
    "shop.zip": (database(), "is a database"),
    "letter.docx": (document(), "is a document"),
    "letter.xlsx": (document(), "no workbook"),
    "dump.sql": ("".join(f"INSERT INTO t VALUES ({a!r},{b!r});\n" for a, b in ROWS), "SQL script"),
    "rows.yaml": ("".join(f"- text: {a!r}\n  label: {b}\n" for a, b in ROWS), "YAML without"),
    "tags.conll": ("EU\tB-ORG\nrejects\tO\n" * 30, "tagged words"),
    "unknown.parquet": (hugging_face([0, 7], {"names": NAMES}), "row 2.*no label 7"),
    "short.arff": (ARFF_HEADER + "'a text'\n", "line 7: 1 values"),
    "open.arff": (ARFF_HEADER + "'a text, login\n", "line 7: a quote is not closed"),
    "cut.arff": (ARFF_HEADER + "'a text', log", "line 7: 'team' does not declare 'log'"),
    "twice.yml": (rasa(ROWS) * 2, "`nlu` twice"),
    "desk.jsonl": (
        lines(chat(text, "Sorry.") | {"team": label} for text, label in ROWS),
        "also the column 'team'",
    ),
    "sparse.arff": (ARFF_HEADER + "{5 a}\n", "line 7: a sparse row"),
    "indent.yml": ("nlu:\n- intent: a\n examples: b\n", "line 3: not valid YAML"),
    "dashless.yml": ("nlu:\n- intent: a\n  examples: |\n    hello\n", "example 1: start each"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_not_read_is_named(name):
    content, message = REFUSED[name]
    with pytest.raises(InputError, match=message):
        summary(name, content)
