"""What `check` and `train` say is wrong with the rows."""

import subprocess
import sys

import pytest
from support.data import tickets, write_csv
from support.forms import summary, table, write
from support.runs import train

from chunkwise.pipeline import load_model
from chunkwise.pipeline.kinds.text import strip_mail

ROWS = tickets(400)
MAIL = """From: someone@example.org
Newsgroups: {label}
Subject: a long
  subject

On Monday, someone wrote:
> about {label}
{text}
-- 
The {label} team
"""  # noqa: W291


def test_clean_rows_give_no_warning():
    found = summary("rows.csv", table(ROWS))
    lengths = sorted(len(text) for text, _ in ROWS)
    assert (found["warnings"], found["lengths"]["min"], found["lengths"]["max"]) == (
        [],
        lengths[0],
        lengths[-1],
    )


def test_each_fault_is_counted_and_warned_of():
    other = "login" if ROWS[2][1] != "login" else "repair"
    write("test.csv", table([*tickets(30, seed=1), ROWS[9], ("odd one", "sales")]))
    found = summary(
        "rows.csv",
        table([*ROWS, ROWS[0], (ROWS[2][0], other), ("shouted", "LOGIN"), ("hyphened", "log-in")]),
        "test.csv",
    )
    expected = {
        "duplicates": 3,
        "conflicts": 1,
        "overlap": 1,
        "rare_labels": ["log-in"],
        "test_only_labels": ["sales"],
        "case_variants": [["LOGIN", "log-in", "login"]],
    }
    assert {key: found[key] for key in expected} == expected
    words = (
        "only in test",
        "overlap",
        "Duplicates: 3",
        "conflicting",
        "look alike",
        "too rare",
        "only in case",
    )
    assert all(each in warning for each, warning in zip(words, found["warnings"], strict=True))


def test_one_label_that_dwarfs_the_others_is_warned_of():
    rows = [(text, "ham" if number % 20 else "spam") for number, (text, _) in enumerate(ROWS)]
    assert "95.0% of the rows are 'ham'" in summary("rows.csv", table(rows))["warnings"][0]


@pytest.mark.parametrize(
    ("form", "message"),
    [
        (MAIL, "'Newsgroups:' header"),
        ("{text} [{label}]", "hold their own label"),
        ("q{code} {text}", "the word 'q"),
    ],
)
def test_text_that_gives_its_label_away_is_found(form, message):
    rows = [(form.format(text=text, label=label, code=label[:2]), label) for text, label in ROWS]
    [warning] = summary("rows.csv", table(rows))["warnings"]
    assert message in warning


@pytest.mark.parametrize("source", ["20news-bydate.tar.gz", "banking77/train.csv"])
def test_honest_real_data_is_not_accused(real_data, source):
    assert not [warning for warning in summary(real_data / source)["warnings"] if "label away" in warning]


def test_stripping_leaves_the_authors_own_words():
    assert strip_mail(MAIL.format(text="My words.", label="x").replace("\n", "\r\n")) == "My words."
    assert strip_mail("Yes.\n-----Original Message-----\nFrom: a\n\nNo?") == "Yes."
    assert strip_mail("Error: disk full\n\n3 > 2 -- really") == "Error: disk full\n\n3 > 2 -- really"


def test_the_model_strips_mail_as_its_training_did(registry, tmp_path, logged):
    source = write_csv(
        tmp_path / "mail.csv", [(MAIL.format(text=text, label=label), label) for text, label in ROWS]
    )
    leaky, stripped = train(source), train(source, strip_mail=True)
    assert (leaky["warnings"], stripped["warnings"]) == (summary(source)["warnings"], [])
    assert "gives its label away" in logged.text
    assert (stripped["fingerprint"], stripped["rows"]) == (leaky["fingerprint"], leaky["rows"])
    assert (
        stripped["comparison"]["champion"]["accuracy"] == leaky["test"]["accuracy"]
    )  # it got its texts whole
    misleading = MAIL.format(text="my parcel", label="login")
    assert load_model("tickets/1").predict([misleading]) == ["login"]
    whole, bare = load_model("tickets/2").predict_proba([misleading, "my parcel"])
    assert whole.tolist() == bare.tolist()


def test_check_imports_no_heavy_library(source):
    program = (
        f"import sys; from chunkwise.cli.main import main; assert not main(['check', {str(source)!r}]);"
        "print({'prefect', 'dask', 'mlflow', 'numba', 'pandas', 'sklearn'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).endswith("set()\n")
