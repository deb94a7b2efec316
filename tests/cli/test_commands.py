"""The commands that start no server."""

import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import pytest
from support.data import tickets, write_csv
from support.processes import BIN
from support.runs import train

from chunkwise.cli.main import main


@pytest.fixture
def trained(registry, source):
    return train(source)


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        captured = capsys.readouterr()
        assert not (status and captured.out)
        return captured.err if status else captured.out

    return run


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


def test_evaluate_counts_unknown_labels_as_wrong(trained, run):
    write_csv(Path("new.csv"), [("parcel lost", "delivery"), ("reset password", "login"), ("hello", "sales")])
    result = json.loads(run("evaluate", "tickets", "new.csv", "--json"))
    assert (result["rows"], result["accuracy"]) == (3, pytest.approx(2 / 3))
    assert "'sales'" in result["warnings"][0]
    assert "accuracy 66.67%" in run("evaluate", "tickets", "new.csv")


def test_check_agrees_with_training(trained, run, source):
    result = json.loads(run("check", source, "--json"))
    assert (result["rows"], result["split"], result["fingerprint"]) == (
        600,
        trained["rows"],
        trained["fingerprint"],
    )
    assert "billing" in run("check", source)


def test_models_list_and_show(registry, source, run):
    assert json.loads(run("models", "list", "--json")) == []
    results = [train(source), train(source, max_features=40), train(source, name="other")]
    listed = [
        (each["name"], each["version"], each["aliases"])
        for each in json.loads(run("models", "list", "--json"))
    ]
    assert listed == [("other", 1, ["champion"]), ("tickets", 1, ["champion"]), ("tickets", 2, [])]
    shown = json.loads(run("models", "show", "tickets/2", "--json"))
    assert (shown["reason"], shown["settings"]["max_features"]) == (results[1]["reason"], 40)
    assert results[0]["weights_sha256"] in run("models", "show", "tickets")
    assert "tickets/2" in run("models", "list")


def test_none_of_them_imports_prefect_or_dask(trained, source):
    commands = [
        ["predict", "tickets", "--text", "a"],
        ["evaluate", "tickets", str(source)],
        ["models", "list"],
        ["models", "show", "tickets"],
    ]
    program = (
        f"import sys; from chunkwise.cli.main import main; assert not any(map(main, {commands!r}));"
        "print([name for name in ('prefect', 'dask', 'distributed') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()[-1] == "[]"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train missing.csv", "missing.csv: no such file"),
        ("train tickets.csv --label-column queue", "no column 'queue'"),
        ("train tickets.csv --vectors glove.7B", "--vectors"),
        ("train tickets.csv --chunks 0", "--chunks must be at least 1"),
        ("train tickets.csv --config missing.toml", "--config"),
        ("train", "No source"),
        ("predict tickets --text a", "no model named 'tickets'"),
        ("predict tickets", "Give one of"),
    ],
)
def test_obvious_bad_input_is_refused_before_anything_is_written(source, home, run, arguments, message):
    assert message in run(*arguments.split(), status=2)
    assert not home.exists()
