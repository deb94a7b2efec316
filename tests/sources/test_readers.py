import bz2
import csv
import gzip
import io
import json
import shutil
import tarfile
import unicodedata
import zipfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.data import tickets, write_csv

from chunkwise.pipeline import InputError
from chunkwise.pipeline.sources import containers
from chunkwise.pipeline.sources.reading import read_batches
from chunkwise.pipeline.sources.summary import summarize

ROWS = [*tickets(60), ('a "quoted", café;\nsecond line', "billing")]


def summary(name, content=None, text=None, label=None):
    if content is not None:
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return summarize(Path(name), str(name), text, label)


def table(rows=ROWS, header=("text", "label"), **dialect):
    content = io.StringIO()
    csv.writer(content, **dialect).writerows([header, *rows])
    return content.getvalue()


def json_lines(rows=ROWS):
    return "".join(json.dumps({"label": label, "text": text}) + "\n" for text, label in rows)


def write_tree(root, rows):
    for number, (text, label) in enumerate(rows):
        Path(root, label).mkdir(parents=True, exist_ok=True)
        Path(root, label, f"{number}.txt").write_text(text)


FORMS = {
    "lf.csv": table(lineterminator="\n"),
    "semicolons.csv": table(delimiter=";"),
    "tabs.tsv": table(delimiter="\t"),
    "bom.csv": table().encode("utf-8-sig"),
    "utf16.csv": table().encode("utf-16"),
    "windows.csv": table().encode("cp1252"),
    "decomposed.csv": unicodedata.normalize("NFD", table()),
    "reversed.csv": table(ROWS[::-1]),
    "blank-rows.csv": "\n" + table([(), *ROWS, ("", ""), ()]),
    "spaces.csv": table([(text, f" {label} ") for text, label in ROWS], (" Text", "LABEL ")),
    "unknown-names.csv": table([(label, text) for text, label in ROWS], ("team", "ticket")),
    "more-columns.csv": table([(number, *row) for number, row in enumerate(ROWS)], ("n", "ticket", "team")),
    "title.csv": "Tickets of March,\nexported by: support\n\n" + table(),
    "joined.csv": table(ROWS[:30]) + table(ROWS[30:]),
    "rows.jsonl": json_lines(),
    "export": json_lines(),
    "rows.csv.gz": gzip.compress(table().encode()),
    "rows.jsonl.bz2": bz2.compress(json_lines().encode()),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_rows(name):
    assert summary(name, FORMS[name])["fingerprint"] == summary("clean.csv", table())["fingerprint"]


def test_the_fingerprint_notices_one_label():
    changed = [(ROWS[0][0], "login" if ROWS[0][1] != "login" else "repair"), *ROWS[1:]]
    assert summary("a.csv", table(changed))["fingerprint"] != summary("b.csv", table())["fingerprint"]


@pytest.mark.parametrize("packing", [None, "zip", "tar", "gztar"])
def test_label_folders_with_parts_and_clutter(packing):
    write_tree("corpus/set/train", [*ROWS[:45], ("no label", "unsup")])
    write_tree("corpus/set/test", ROWS[45:])
    write_tree("corpus/__MACOSX", [("junk", "billing")])
    for stray in ("README", "train/urls.txt", "train/login/.DS_Store", "index.csv"):
        Path("corpus/set", stray).write_text("stray")
    found = summary(shutil.make_archive("packed", packing, "corpus") if packing else "corpus")
    assert found["fingerprint"] == summary("clean.csv", table())["fingerprint"]
    assert found["split"]["test"] == len(ROWS[45:])


def test_folders_named_train_and_test_may_be_labels():
    write_tree(
        "transport", [(f"text {number}", ("bus", "test", "train")[number % 3]) for number in range(30)]
    )
    assert summary("transport")["labels"] == {"bus": 10, "test": 10, "train": 10}


def test_tables_in_an_archive_have_their_parts_found():
    with zipfile.ZipFile("set.zip", "w") as archive:
        archive.writestr("set/train.csv", table(ROWS[:40]))
        archive.writestr("set/latest.csv", table(ROWS[40:50]))
        archive.writestr("set/test.jsonl", json_lines(ROWS[50:]))
        archive.writestr("set/README.md", "about")
    assert (summary("set.zip")["rows"], summary("set.zip")["split"]["test"]) == (len(ROWS), len(ROWS[50:]))


def test_links_in_an_archive_are_not_followed(tmp_path):
    write_tree("corpus", ROWS)
    Path("private.txt").write_text("not for training")
    Path("corpus/login/link.txt").symlink_to(tmp_path / "private.txt")
    with tarfile.open("corpus.tar", "w") as archive:
        archive.add("corpus")
    assert summary("corpus.tar")["rows"] == len(ROWS)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["1", "1.0", "2.00", "-1"], {"1", "2", "-1"}),
        (["1.0", "007", "2"], {"1.0", "007", "2"}),
        (["NA", "null", "None", "1.0"], {"NA", "null", "None", "1.0"}),
    ],
)
def test_label_spellings(labels, expected):
    rows = [(f"text {number}", labels[number % len(labels)]) for number in range(40)]
    assert set(summary("rows.csv", table(rows))["labels"]) == expected


def test_a_few_incomplete_rows_are_skipped_and_reported():
    found = summary("rows.csv", table([*ROWS, ("no label", " "), ("", "login")]))
    assert found["rows"] == len(ROWS)
    assert "Skipped 2 of 63 rows" in found["warnings"][0]
    assert "rows.csv, line 64: the label is empty" in found["warnings"][0]


REFUSALS = {
    "empty.csv": ("", "has no rows"),
    "header.csv": ("text,label\n", "has no rows"),
    "ragged.csv": ('text,label\n"two\nlines",a\nbare, comma,b\n', "ragged.csv, line 4: 3 cells"),
    "open-quote.csv": (
        'text,label\nfine,a\n"never closed,b\nmore,a\n',
        "line 3: a quoted cell is not closed",
    ),
    "twice.csv": ("text,text,label\na,b,c\n", "two columns are named 'text'"),
    "no-header.csv": (table(ROWS[1:], ROWS[0]), "no header"),
    "unclear.csv": ("a,b,c\n1,2,3\n", "--text-column"),
    "no-text.csv": ("id,label\n1,a\n2,b\n", "which column is the text"),
    "unlabelled.csv": (table([*ROWS[:10], ("text", "")]), "line 12: the label is empty.*at most 5%"),
    "mixed.csv": ("text,label\ncafé,a\n".encode() + "café,b\n".encode("cp1252"), "line 3: this is not UTF-8"),
    "broken.jsonl": ('{"text": "a", "label": "b"}\n{"text": \n', "line 2: not valid JSON"),
    "deep.jsonl": ("[" * 100_000, "nested too deeply"),
    "several.jsonl": ('{"text": "a", "label": ["b", "c"]}\n', "line 1: 'label' holds several values"),
    "page.csv": ("<!DOCTYPE html>\n<p>Please log in", "web page"),
    "picture.csv": (b"\x89PNG\r\n" + bytes(100), "not a text file"),
    "cut.csv.gz": (gzip.compress(table().encode())[:-30], "cut short"),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_bad_files_are_refused_with_the_place_and_cause(name):
    content, message = REFUSALS[name]
    with pytest.raises(InputError, match=message):
        summary(name, content)


def test_a_missing_column_lists_the_real_ones():
    with pytest.raises(InputError, match=r"no column 'queue'.*--label-column one of: 'text', 'label'"):
        summary("rows.csv", table(), label="queue")


def test_an_archive_that_expands_without_bound_is_refused(monkeypatch):
    monkeypatch.setattr(containers, "_ALWAYS_ALLOWED_BYTES", 1000)
    with pytest.raises(InputError, match="expands to over"):
        summary("bomb.csv.gz", gzip.compress(b"a" * 10_000_000))


@settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")), min_size=1, max_size=5))
def test_any_text_is_read_back_as_written(texts):
    rows = [(text, "a") for text in texts]
    Path("rows.jsonl").write_text(json_lines(rows))
    for path in (write_csv(Path("rows.csv"), rows), Path("rows.jsonl")):
        assert [text for batch in read_batches(path, path.name) for text in batch.column("text")] == texts
