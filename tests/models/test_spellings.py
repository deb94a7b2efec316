"""The same row gets the same answer, however it arrives."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.data import tickets, write_csv
from support.forms import summary, write
from support.runs import score, train, weights_of
from support.tables import MEMBER_COLUMNS, MEMBER_FIELDS, members

from chunkwise.cli.main import main
from chunkwise.pipeline import InputError, evaluate, load_model

NEW = members(100, seed=1)


def write_members(name, rows, header=MEMBER_COLUMNS):
    return write_csv(Path(name).absolute(), rows, header)


def as_in_a_spreadsheet(rows):
    return [
        (visits, pays.upper(), branch[1:], cover.lower(), label)
        for visits, pays, branch, cover, label in rows
    ]


def as_json(rows):
    typed = [(int(visits), pays == "True", float(branch), *rest) for visits, pays, branch, *rest in rows]
    return [dict(zip(MEMBER_COLUMNS, row, strict=True)) for row in typed]


@pytest.fixture
def model(registry):
    train(write_members("members.csv", members(600)), name="members", **MEMBER_FIELDS)
    return load_model("members")


def test_every_way_of_predicting_reads_a_cell_alike(model, run):
    def probabilities(name):
        return [
            json.loads(line)["probability"] for line in run("predict", "members", name, "--json").splitlines()
        ]

    expected = probabilities(plain := write_members("new.csv", NEW))
    assert evaluate("members", plain)["accuracy"] > 0.8
    write_members("excel.csv", as_in_a_spreadsheet(NEW), [name.upper() for name in MEMBER_COLUMNS])
    write("new.jsonl", "\n".join(map(json.dumps, as_json(NEW))))
    frame = pd.read_csv(plain)  # It makes `01` into 1, and `None` into NaN.
    frame.to_parquet("new.parquet")
    frame.to_excel("new.xlsx", index=False)
    for name in ("excel.csv", "new.jsonl", "new.parquet", "new.xlsx"):
        assert probabilities(name) == expected, name
    for rows in (frame, frame.rename(columns=str.title), frame.to_dict("records"), as_json(NEW)):
        assert model.predict_proba(rows).max(axis=1) == pytest.approx(expected)
    score("members", "excel.csv", "scored.csv")
    assert pd.read_csv("scored.csv")["probability"].tolist() == pytest.approx(expected)


def test_an_export_that_changes_its_spelling_is_an_ordinary_night(model):
    rows, header = as_in_a_spreadsheet(members(900)), [name.title() for name in MEMBER_COLUMNS]
    result = train(write_members("members.csv", rows, header), name="members", tolerance=1, **MEMBER_FIELDS)
    assert (result["outcome"], result["checks"]) == ("promoted", [])
    assert result["comparison"]["rows_seen"] > 0  # The champion's own rows are still known as such.


def test_a_column_may_mix_spellings_in_training(registry):
    rows = members(600)
    mixed = rows[:300] + as_in_a_spreadsheet(rows[300:])
    train(write_members("members.csv", mixed), name="members", **MEMBER_FIELDS)
    first, second = (
        load_model("members").predict_proba([dict(zip(MEMBER_COLUMNS, row, strict=True)) for row in each])
        for each in (NEW, as_in_a_spreadsheet(NEW))
    )
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("grades", [("a", "A"), ("1.1", "1.10"), ("NA", "")])
def test_spellings_that_training_holds_apart_stay_apart(registry, grades):
    rows = [(number, grades[number % 2], ("low", "high")[number % 2]) for number in range(300)]
    source = write_members("grades.csv", rows, ("size", "grade", "label"))
    train(source, numeric_columns="size", categorical_columns="grade")
    assert load_model("tickets").predict([{"size": 5, "grade": each} for each in grades]) == ["low", "high"]


def test_codes_whose_case_matters_stay_apart_though_each_has_few_rows(registry):
    codes = [(f"k{number}{letter}", letter.isupper()) for number in range(100) for letter in "aA"]
    rows = [(number, *row) for number, row in enumerate(codes * 6)]
    source = write_members("codes.csv", rows, ("size", "code", "label"))
    assert train(source, numeric_columns="size", categorical_columns="code")["test"]["accuracy"] > 0.9


def test_a_column_of_unknown_values_is_named(model, capsys):
    odd = write_members("odd.csv", [(*row[:2], f"B-{row[2]}", *row[3:]) for row in NEW])
    for source, is_named in ((odd, True), (write_members("new.csv", NEW), False)):
        assert main(["predict", "members", str(source)]) == 0
        warnings = score("members", source, "scored.csv")["warnings"], evaluate("members", source)["warnings"]
        for said in (capsys.readouterr().err, *map(" ".join, warnings)):
            assert ("Most values of 'branch' are unknown" in said) == is_named


def test_a_row_that_lacks_a_cell_is_refused_with_its_line(model, run):
    rows = [row[:4] for row in NEW[:5]]
    rows[1] = rows[1][1:]
    short = write_members("short.csv", rows, MEMBER_COLUMNS[:4])
    assert "short.csv, line 3: this row has too few cells" in run("predict", "members", short, status=2)
    with pytest.raises(InputError, match="line 3"):
        score("members", short, "scored.csv")


def test_a_text_may_lack_its_last_cells_unless_it_has_shifted(registry, source, run):
    train(source)
    write("new.csv", "id,text,note\n1,my parcel is lost,\n2,reset my password\n")
    assert [line.split()[0] for line in run("predict", "tickets", "new.csv").splitlines()] == [
        "delivery",
        "login",
    ]
    write("new.csv", "id,text,note\n1,my parcel is lost,\nreset my password,urgent\n")
    assert "line 3" in run("predict", "tickets", "new.csv", status=2)


def test_a_misspelled_key_is_refused_with_its_row(model, run):
    first, second = as_json(NEW[:2])
    second["brnach"] = second.pop("branch")
    with pytest.raises(InputError, match=r"row 2 lacks the column 'branch'.*'brnach'"):
        model.predict([first, second])
    write("new.jsonl", "\n".join(map(json.dumps, (first, second))))
    assert "line 2 has 'brnach' and lacks 'branch'" in run("predict", "members", "new.jsonl", status=2)


def test_a_label_that_has_slipped_out_of_a_later_column_is_refused():
    rows = [(text, label, "mail") for text, label in tickets(60)]
    write_members("rows.csv", [*rows, ("my parcel is lost", "delivery")], ("text", "label", "channel"))
    assert summary("rows.csv")["rows"] == 61
    write_members("rows.csv", [*rows, ("my parcel is lost", "mail")], ("text", "label", "channel"))
    with pytest.raises(InputError, match="line 62: this row has too few cells"):
        summary("rows.csv")


def test_keys_that_are_only_alike_are_no_misspelling():
    rows = [{("debit_amount", "credit_amount")[n % 2]: n, "label": n % 3} for n in range(60)]
    assert summary("a.jsonl", "\n".join(map(json.dumps, rows)), numeric_columns="debit_amount")["rows"] >= 30


def test_true_is_one_label_in_json_and_in_a_spreadsheet(registry):
    rows = [(text, label == "login") for text, label in tickets(900)]
    write("rows.jsonl", "\n".join(json.dumps({"text": text, "label": label}) for text, label in rows[:600]))
    labels = train("rows.jsonl")["labels"]
    for count, spell in ((750, str), (900, lambda label: str(label).upper())):
        source = write_csv(Path("rows.csv"), [(text, spell(label)) for text, label in rows[:count]])
        result = train(source, tolerance=1)
        assert (result["outcome"], list(result["labels"])) == ("promoted", list(labels))
        assert result["weights_sha256"] == weights_of(source, name="without-a-champion")
    assert evaluate("tickets", source)["accuracy"] > 0.9
