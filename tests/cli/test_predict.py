import csv
import io
import json
import subprocess
import sys
from datetime import date
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.data import tickets, write_csv
from support.forms import ROWS, table, workbook, write
from support.processes import BIN
from support.runs import train

from chunkwise.pipeline import load_model
from chunkwise.pipeline.kinds import batches


def lines(output):
    return [json.loads(line) for line in output.splitlines()]


def test_predict_answers_every_row_in_order(trained, run):
    write_csv(
        Path("new.csv"),
        [(1, "parcel lost", "x"), (2, "", ""), (3, "reset password", "")],
        ("id", "text", "label"),
    )
    answers = lines(run("predict", "tickets", "new.csv", "--json", "--top", 9))
    assert [(each["id"], each["version"]) for each in answers] == [("1", 1), ("2", 1), ("3", 1)]
    assert (answers[0]["label"], answers[0]["input_label"], answers[2]["label"]) == ("delivery", "x", "login")
    probabilities = [each["probability"] for each in answers[0]["top"]]
    assert (sum(probabilities), max(probabilities)) == (pytest.approx(1), answers[0]["probability"])


@pytest.mark.parametrize(
    "content",
    [
        "parcel lost, sadly\n\nreset password\n",
        "text\nparcel lost\n\nreset password\n",
        'id,text\n1,parcel lost\n2,\n3,"reset\npassword"\n',
        '{"text": "parcel lost"}\n{"text": null}\n{"text": "reset password"}\n',
    ],
)
def test_predict_reads_standard_input(trained, run, monkeypatch, content):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content.encode())))
    labels = [each["label"] for each in lines(run("predict", "tickets", "-", "--json"))]
    assert (len(labels), labels[0], labels[2]) == (3, "delivery", "login")


def test_predict_shows_text_without_its_control_characters(trained, run):
    label, _, text = run("predict", "tickets", "--text", "refund\x1b[2J\tinvoice\n").split("\t")
    assert (label, text) == ("billing", "refund [2J invoice \n")


def test_output_files_keep_the_input_and_never_hold_a_formula(trained, run):
    Path("new.jsonl").write_text('{"id": -7, "tags": [true], "text": "=cmd|refund invoice"}\n')
    run("predict", "tickets", "new.jsonl", "--output", "out.csv", "--top", 2)
    run("predict", "tickets", "new.jsonl", "--output", "out.jsonl")
    [row] = csv.DictReader(Path("out.csv").read_text().splitlines())
    assert (row["id"], row["text"], row["label"]) == ("-7", "'=cmd|refund invoice", "billing")
    assert row["label_2"] != "billing"
    [line] = lines(Path("out.jsonl").read_text())
    assert (line["id"], line["tags"], line["text"]) == (-7, [True], "=cmd|refund invoice")


def test_a_fault_in_the_input_leaves_the_old_output(trained, run):
    Path("new.jsonl").write_text('{"text": "fine"}\n' * 5000 + "broken\n")
    Path("out.csv").write_text("old")
    assert "line 5001" in run("predict", "tickets", "new.jsonl", "--output", "out.csv", status=2)
    assert Path("out.csv").read_text() == "old"


def test_a_closed_pipe_gives_no_traceback(trained, run):
    run("models", "export", "tickets", "model")
    write_csv(Path("many.csv"), tickets(20_000))
    shell = subprocess.run(
        f"{BIN}/chunkwise predict model many.csv | head -1", shell=True, capture_output=True
    )
    assert (shell.stdout.count(b"\n"), shell.stderr) == (1, b"")


@pytest.mark.parametrize("output", ["out.csv", "out.jsonl", "out.parquet"])
def test_columns_that_come_late_or_change_their_type_are_kept(trained, run, monkeypatch, output):
    monkeypatch.setattr(batches, "BATCH_ROWS", 1)
    rows = [{"text": "parcel", "n": 1, "code": 7}, {"text": "refund", "n": 2.5, "code": "x", "late": "yes"}]
    write("new.json", json.dumps(rows))
    run("predict", "tickets", "new.json", "--output", output)
    read = {
        ".csv": pd.read_csv,
        ".parquet": pd.read_parquet,
        ".jsonl": lambda path: pd.read_json(path, lines=True),
    }
    found = read[Path(output).suffix](output).fillna("")
    assert found[["label", "n", "late"]].to_numpy().tolist() == [["delivery", 1, ""], ["billing", 2.5, "yes"]]
    assert list(map(str, found["code"])) == ["7", "x"]


def test_parquet_keeps_its_types_and_json_stays_valid(trained, run):
    columns = {"id": pa.array([7, None], pa.int16()), "day": [date(2025, 3, 1)] * 2, "tags": [["a"], []]}
    given = pa.table(columns | {"score": [float("inf"), 0.5], "text": ["parcel lost", None]})
    pq.write_table(given, "new.parquet")
    run("predict", "tickets", "new.parquet", "--output", "out.parquet")
    assert pq.read_table("out.parquet").select(given.schema.names) == pq.read_table("new.parquet")
    first, _ = lines(run("predict", "tickets", "new.parquet", "--json"))
    assert (first["day"], first["score"], first["label"]) == ("2025-03-01", None, "delivery")


@pytest.mark.parametrize("name", ["no-header.csv", "one-column.csv", "rows.xlsx", "texts"])
def test_no_row_is_taken_for_a_header(trained, run, name):
    texts = [text for text, _ in ROWS[:10]]
    write("no-header.csv", table(list(enumerate(texts)), None))
    write("one-column.csv", table([[text] for text in texts], None))
    write("rows.xlsx", workbook(rows=[[text] for text in texts]))
    for number, text in enumerate(texts):
        write(f"texts/{number}.txt", text)
    answers = lines(run("predict", "tickets", name, "--json"))
    assert [each["label"] for each in answers] == load_model("tickets").predict(texts)


def test_a_source_without_rows_gives_a_file_with_a_header(trained, run):
    write("new.csv", "text\n")
    run("predict", "tickets", "new.csv", "--output", "out.csv")
    assert Path("out.csv").read_text() == "text,label,probability,version\n"


def test_the_columns_that_training_joined_are_joined_again(registry, run):
    header = ("subject", "body", "queue")
    write_csv(Path("mail.csv"), [(text, "thank you", label) for text, label in tickets(600)], header)
    train("mail.csv", text_column=["subject", "body"])
    write_csv(Path("new.csv"), [("hello", "parcel lost")], ("Body", "Subject"))
    assert lines(run("predict", "tickets", "new.csv", "--json"))[0]["label"] == "delivery"
    write_csv(Path("new.csv"), [("hello", 1)], ("body", "id"))
    assert "only some of the text columns" in run("predict", "tickets", "new.csv", status=2)


def test_rows_below_the_threshold_are_marked_unsure(registry, run):
    source = write_csv(Path("noisy.csv"), tickets(4000, noise=0.5))
    routing = train(source, target_precision=0.9)["routing"]
    fresh = write_csv(Path("new.csv"), tickets(3000, seed=1, noise=0.5))
    answers = lines(run("predict", "tickets", fresh, "--json"))
    assert all(each["unsure"] == (each["probability"] < routing["threshold"]) for each in answers)
    sure = [each["label"] == each["input_label"] for each in answers if not each["unsure"]]
    assert sum(sure) / len(sure) >= 0.88
    assert 0.1 < len(sure) / 3000 == pytest.approx(routing["share"], abs=0.1)
    assert "\tunsure\t" in run("predict", "tickets", "--text", "hello")


def test_a_precision_out_of_reach_makes_every_row_unsure_and_says_so(registry, source, logged):
    assert train(source, target_precision=0.9999)["routing"]["share"] == 0
    assert "No confidence reaches" in logged.text


def test_a_precision_that_the_test_rows_miss_is_warned_of(registry, source):
    harder = write_csv(Path("harder.csv"), tickets(500, seed=1, noise=0.6))
    assert "short of the target of 90.0%" in train(source, test=harder, target_precision=0.9)["warnings"][0]
