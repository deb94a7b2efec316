"""One file in any form gives the clean file's rows, or a message that names the cause."""

import bz2
import gzip
import json
import lzma
import unicodedata
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.forms import (
    ONE_LINE_ROWS,
    ROWS,
    clean_fingerprint,
    json_lines,
    objects,
    parquet,
    rows_in,
    summary,
    table,
    workbook,
    write,
    zstd,
)

from chunkwise.pipeline import InputError
from chunkwise.pipeline.data.fetch.local_files import LocalSource
from chunkwise.pipeline.data.formats import json_rows, text_files
from chunkwise.pipeline.data.formats.context import Reading
from chunkwise.pipeline.data.formats.reading import read_batches
from chunkwise.pipeline.data.formats.settings import FormSettings

HEADER = ("text", "label")
SWAPPED = [(label, text) for text, label in ROWS]
NUMBERED = [(number, *row) for number, row in enumerate(ROWS)]
RUSSIAN = [(f"где моя посылка {text}", label) for text, label in ROWS[:60]]

FORMS = {
    "lf.csv": table(lineterminator="\n"),
    "cr.csv": table(ONE_LINE_ROWS, lineterminator="\r"),
    "semicolons.csv": table(delimiter=";"),
    "pipes.txt": table(delimiter="|"),
    "tabs.tsv": table(delimiter="\t"),
    "tabs.csv": table(delimiter="\t"),
    "hint.csv": "sep=;\r\n" + table(delimiter=";"),
    "padded.csv": "".join(
        '"{}", "{}"\n'.format(text.replace('"', '""'), label) for text, label in [HEADER, *ROWS]
    ),
    "bom.csv": table().encode("utf-8-sig"),
    "utf16.csv": table().encode("utf-16"),
    "utf16-big-endian.csv": ("\ufeff" + table()).encode("utf-16-be"),
    "windows.csv": table().encode("cp1252"),
    "decomposed.csv": unicodedata.normalize("NFD", table()),
    "reversed.csv": table(ROWS[::-1]),
    "blank-rows.csv": "\n" + table([(), *ROWS, ("", ""), ()]),
    "trailing.csv": table([(*row, "", "") for row in ROWS], (*HEADER, "", "")),
    "trailing-rows-only.csv": table([(*row, "") for row in ROWS]),
    "spaces.csv": table([(text, f" {label}\u00a0") for text, label in ROWS], (" Text", "LABEL ")),
    "worded-names.csv": table(
        [(*row, "a", n % 3) for n, row in enumerate(ROWS)], ("Ticket Text", "Final_Label", "x", "y")
    ),
    "unknown-names.csv": table(SWAPPED, ("team", "ticket")),
    "more-columns.csv": table(NUMBERED, ("n", "ticket", "team")),
    "unused-twins.csv": table([(*row, 1, 2) for row in ROWS], (*HEADER, "x", "x")),
    "title.csv": "Tickets of March,\nexported by: support\n\n" + table(),
    "title-with-commas.csv": "Tickets, March, 2025\n" + table(delimiter=";"),
    "title-unknown-names.csv": "Tickets of March\n" + table(SWAPPED, ("team", "ticket")),
    "no-header.csv": table(header=None),
    "no-header.tsv": table(SWAPPED, None, delimiter="\t"),
    "no-header-ids.csv": table(NUMBERED, None, delimiter=";"),
    "joined.csv": table(ROWS[:30]) + "\ufeff" + table(ROWS[30:]),
    "rows.jsonl": json_lines(),
    "lines.json": json_lines(),
    "export": json_lines(),
    "array.json": json.dumps(objects()),
    "array.jsonl": json.dumps(objects(), indent=2).encode("utf-16"),
    "wrapped.json": json.dumps({"count": 61, "tickets": objects()}, indent=1),
    "columns.json": pd.DataFrame(objects()).to_json(),
    "lists-of-one.jsonl": json_lines([(text, [label]) for text, label in ROWS]),
    "rows.parquet": parquet(row_group_size=7),
    "parquet.bin": parquet(use_dictionary=False),
    "rows.xlsx": workbook(rows=[("Tickets",), (), HEADER, *ROWS, ()], empty=[]),
    "no-header.xlsx": workbook(rows=ROWS),
    "notes.xlsx": workbook(notes=[("About this export",)], rows=[HEADER, *ROWS]),
    "fasttext.txt": "".join(f"__label__{label} {text}\n" for text, label in ONE_LINE_ROWS),
    "labels-last.train": "".join(f"{text}\t__label__{label}\r\n" for text, label in ONE_LINE_ROWS),
    "pairs.json": json.dumps(ROWS),
    "pairs.jsonl": "\n".join(map(json.dumps, [HEADER, *ROWS])),
    "pandas-split.json": pd.DataFrame(objects()).to_json(orient="split"),
    "splits.json": json.dumps({"names": ["a"], "test": objects(ROWS[:9]), "train": objects(ROWS[9:])}),
    "shouted.csv": table(
        [(text, f"{label.upper()}." if n % 9 == 0 else label) for n, (text, label) in enumerate(ROWS)]
    ),
    "errors.csv": table([*ROWS, ("the look-up failed", "#N/A")]),
    "fasttext.csv": "".join(f"__label__{label} {text}\n" for text, label in ONE_LINE_ROWS),
    "fasttext-commas.csv": "".join(f"__label__{label},{text}\n" for text, label in ONE_LINE_ROWS),
    "configured.json": json.dumps({"data": objects(), "train_config": {"rate": [1], "epochs": [3]}}),
    "fasttext-quoted.txt": table([(f"__label__{label}", text) for text, label in ONE_LINE_ROWS], None),
    "rows.csv.gz": gzip.compress(table().encode()),
    "rows.jsonl.bz2": bz2.compress(json_lines().encode(), 1),
    "rows.csv.xz": lzma.compress(table().encode()),
    "rows.csv.zst": zstd(table().encode()),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_rows(name):
    assert summary(name, FORMS[name])["fingerprint"] == clean_fingerprint()


def test_the_fingerprint_notices_one_label():
    changed = [(ROWS[0][0], "login" if ROWS[0][1] != "login" else "repair"), *ROWS[1:]]
    assert summary("a.csv", table(changed))["fingerprint"] != clean_fingerprint()


def test_how_a_file_was_read_is_said():
    found = summary("rows.csv", ("Tickets\n" + table(header=None, delimiter=";")).encode("cp1252"))
    how = {"format": "CSV", "encoding": "cp1252", "separator": ";", "quotes": True, "header": False}
    assert (found["files"], found["columns"]) == (
        {"rows.csv": how},
        {"text": "column 1", "label": "column 2"},
    )
    for warning, words in zip(
        found["warnings"], ("Windows-1252", "starts on line 2", "no header"), strict=True
    ):
        assert words in warning


@pytest.mark.parametrize(
    "odd", [['"never closed'], ['"opens', 'closes"'], ['"whole"', 'a 5" disk'], ['"said" she']]
)
def test_bare_quote_marks_in_tsv_swallow_nothing(odd):
    rows = [*((text, "login") for text in odd), *ROWS[:60]]
    content = "".join(f"{label}\t{text}\n" for text, label in [HEADER, *rows])
    assert summary("rows.tsv", content)["fingerprint"] == clean_fingerprint(rows)


def test_a_label_that_is_a_columns_usual_name_makes_no_header():
    rows = [(text, ("review", "comment")[number % 2]) for number, (text, _) in enumerate(ROWS)]
    assert summary("rows.csv", table(rows, None))["fingerprint"] == clean_fingerprint(rows)


def test_several_text_columns_are_joined():
    halves = [(*text.split(" ", 1), label) for text, label in ROWS[1:]] + [(ROWS[0][0], "", ROWS[0][1])]
    found = summary("rows.csv", table(halves, ("Subject", "Body", "queue")), text_column="subject, body")
    assert (found["fingerprint"], found["columns"]["text"]) == (clean_fingerprint(), "Subject,Body")


def test_a_second_column_of_text_is_pointed_out():
    found = summary(
        "rows.csv", table([(text, text, label) for text, label in ROWS], ("subject", "body", "queue"))
    )
    assert "--text-column 'subject,body'" in found["warnings"][0]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["1", "1.0", "2.00", "-1"], {"1", "2", "-1"}),
        (["1.0", "007", "2"], {"1.0", "007", "2"}),
        (["NA", "null", "None", "1.0"], {"NA", "null", "None", "1.0"}),
        (["Health, Safety", "Other"], {"Health, Safety", "Other"}),
    ],
)
def test_label_spellings(labels, expected):
    rows = [(f"text {number}", labels[number % len(labels)]) for number in range(40)]
    assert set(summary("rows.csv", table(rows))["labels"]) == expected


def test_numbers_are_the_same_labels_in_every_format():
    rows = [(text, number % 3) for number, (text, _) in enumerate(ROWS)]
    floats = [*((text, float(label)) for text, label in rows), ("no label", float("nan"))]
    forms = {
        "a.jsonl": json_lines(floats),
        "a.parquet": parquet(floats),
        "a.xlsx": workbook(rows=[HEADER, *rows]),
    }
    assert {summary(*form)["fingerprint"] for form in forms.items()} == {clean_fingerprint(rows)}


def test_a_few_incomplete_rows_are_skipped_and_reported():
    found = summary("rows.csv", table([*ROWS, ("no label", " "), ("", "login")]))
    assert found["rows"] == len(ROWS)
    assert "Skipped 2 of 63 rows" in found["warnings"][0]
    assert "rows.csv, line 64: the label is empty" in found["warnings"][0]


@pytest.mark.parametrize(
    ("row", "fault"),
    [
        (("lost", "#REF!", ""), "#REF! counts as nothing, so the label is empty"),
        (("lost", "", "#N/A"), "the label is empty"),
        (("", "login", "#N/A"), "the text is empty"),
    ],
)
def test_a_spreadsheet_error_is_blamed_only_where_it_is_the_label(row, fault):
    rows = [*((*each, "") for each in ROWS), row]
    assert f"line 64: {fault}" in summary("rows.csv", table(rows, ("text", "label", "note")))["warnings"][0]


# Each is refused with the name of a flag, and read once that is given.
AMBIGUOUS = {
    "unmarked.csv": (table().encode("utf-16-le"), "--encoding utf-16-le", {"encoding": "utf-16-le"}, ROWS),
    "cyrillic.csv": (
        table(RUSSIAN).encode("cp1251"),
        "line 2: .*--encoding",
        {"encoding": "cp1251"},
        RUSSIAN,
    ),
    "survey.csv": (table(header=("What can we do for you?", "Team")), "--header", {"header": True}, ROWS),
    "carets.csv": (table(ROWS[:60], delimiter="^"), "--separator", {"separator": "^"}, ROWS[:60]),
    "preamble.csv": ("note\n" * 30 + table(), "--skip-lines", {"skip_lines": 30}, ROWS),
    "twice.csv": (
        table([(text, "x y", label) for text, label in ROWS], ("text", "text", "label")),
        "--text-column",
        {"text_column": "1"},
        ROWS,
    ),
    "sheets.xlsx": (
        workbook(a=[HEADER, *ROWS[:9]], b=[HEADER, *ROWS]),
        "--sheet one of: 'a', 'b'",
        {"sheet": "B"},
        ROWS,
    ),
    "bare.csv": (
        table(ROWS[:60]) + '"so" it goes,login\n',
        "--no-quotes",
        {"quotes": False},
        [*ROWS[:60], ('"so" it goes', "login")],
    ),
    "spaced.txt": (
        "label text\n" + "".join(f"{label} {text}\n" for text, label in ONE_LINE_ROWS),
        "--separator space",
        {"separator": "space"},
        ROWS,
    ),
    "combined.csv": (
        table([*ROWS, ("both", "login|repair")]),
        "line 64: 'login|repair' is several labels.*--combined-labels",
        {"combined_labels": True},
        None,
    ),
}


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_an_ambiguous_file_names_the_flag_that_settles_it(name):
    content, message, flags, rows = AMBIGUOUS[name]
    with pytest.raises(InputError, match=message.replace("|", r"\|")):
        summary(name, content)
    found = summary(name, **flags)
    assert found["fingerprint"] == clean_fingerprint(rows) if rows else found["rows"] == len(ROWS) + 1


REFUSALS = {
    "empty.csv": ("", "has no rows"),
    "header.csv": ("text,label\n", "has no rows"),
    "ragged.csv": ('text,label\n"two\nlines",a\nbare, comma,b\n', "ragged.csv, line 4: 3 cells"),
    "open-quote.csv": (
        'text,label\nfine,a\n"never closed,b\nmore,a\n',
        "line 3: a quoted cell is not closed",
    ),
    "unclear.csv": ("a,b,c\n1,2,3\n", "--text-column"),
    "no-text.csv": ("id,label\n1,a\n2,b\n", "which column is the text"),
    "unlabelled.csv": (table([*ROWS[:10], ("text", "")]), "line 12: the label is empty.*at most 5%"),
    "mixed.csv": ("text,label\ncafé,a\n".encode() + "café,b\n".encode("cp1252"), "line 3: this is not UTF-8"),
    "mixed-later.csv": ("text,label\né,a\n".encode("cp1252") + "é,b\n".encode(), "line 2: this is not UTF-8"),
    "stray-byte.json": (b'[\n{"text": "\xc3\xa9"},\n{"text": "\xe9"}]', "line 3: this is not UTF-8"),
    "old-workbook.csv": (b"\xd0\xcf\x11\xe0" + bytes(100), "no workbook"),
    "broken.jsonl": ('{"text": "a", "label": "b"}\n{"text": \n', "line 2: not valid JSON"),
    "broken.json": ('[\n{"text": "a", "label": "b"},\n{"text": oops}]', "line 3: not valid JSON"),
    "cut.json": (json.dumps(objects())[:-1], "cut short"),
    "deep.jsonl": ("[" * 100_000, "nested too deeply"),
    "deep-cell.jsonl": (
        '{"text": "a", "label": "b", "x": ' + "[" * 101 + "]" * 101 + "}",
        "beyond 100 levels",
    ),
    "page.csv": ("<!DOCTYPE html>\n<p>Please log in", "web page"),
    "picture.csv": (b"\x89PNG\r\n" + bytes(100), "is an image"),
    "cut.csv.gz": (gzip.compress(table().encode())[:-30], "cut short"),
    "cut.csv.zst": (zstd(table().encode())[:-30], "cut short"),
    "cut.parquet": (parquet()[:-30], "cut short"),
    "cut.xlsx": (workbook(rows=ROWS)[:-30], "cut short"),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_bad_files_are_refused_with_the_place_and_cause(name):
    content, message = REFUSALS[name]
    with pytest.raises(InputError, match=message):
        summary(name, content)


def test_a_missing_column_lists_the_real_ones():
    with pytest.raises(InputError, match=r"no column 'queue'.*--label-column one of: 'text', 'label'"):
        summary("rows.csv", table(), label_column="queue")


@settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(
    st.lists(
        st.text(st.characters(codec="utf-8", exclude_characters="\0")) | st.text('a ,;|\t"\n\r'),
        min_size=1,
        max_size=5,
    )
)
def test_any_text_is_read_back_as_written(monkeypatch, texts):
    monkeypatch.setattr(json_rows, "_PIECE_CHARACTERS", 7)
    rows = [(text, "a") for text in texts]
    forms = {f"{number}.csv": table(rows, delimiter=each) for number, each in enumerate(",;\t|")}
    forms |= {
        "a.jsonl": json_lines(rows),
        "a.json": json.dumps(objects(rows), indent=1),
        "a.parquet": parquet(rows),
    }
    for name, content in forms.items():
        write(name, content)
        batches = read_batches(LocalSource(Path(name), name), Reading(FormSettings(quotes=True)))
        assert [text for batch in batches for text in batch.strings("text")] == texts, name


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize(
    "text", ["Er sagte „Viel Spaß“ und ging", "£5", "´", "½ × ©", "Zoë", "don’t", "café"]
)
def test_a_lone_accent_or_sign_is_read_exactly(text, encoding):
    rows = [*((str(number % 2), str(number)) for number in range(200)), ("1", text)]
    write("rows.csv", table(rows, ("label", "text")).rstrip().encode(encoding))
    assert rows_in("rows.csv") == rows


def test_utf8_is_found_wherever_its_sample_ends(monkeypatch):
    rows = [(f"😊 ਊ {text}", label) for text, label in ROWS]
    write("rows.csv", table(rows))
    for size in range(12, 22):
        monkeypatch.setattr(text_files, "_JUDGED_BYTES", size)
        assert rows_in("rows.csv") == rows


def test_an_accent_beyond_the_sample_is_refused_with_its_line(monkeypatch):
    monkeypatch.setattr(text_files, "_JUDGED_BYTES", 1000)
    rows = [*ROWS[:60] * 30, ("café", "login")]
    write("rows.csv", table(rows).encode("cp1252"))
    with pytest.raises(InputError, match=r"rows.csv, line 1802: this is not UTF-8.*--encoding"):
        rows_in("rows.csv")
    assert rows_in("rows.csv", encoding="cp1252") == rows


def test_a_named_encoding_that_does_not_fit_is_refused():
    with pytest.raises(InputError, match=r"line 1: this is not UTF-16.*--encoding"):
        summary("rows.csv", table().encode("utf-16-le"), encoding="utf-16")
