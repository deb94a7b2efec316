"""What is taken for the labels and the text, and what is refused for having no real labels."""

import json
from pathlib import Path

import pytest
from support.data import tickets
from support.forms import ONE_LINE_ROWS, ROWS, clean_fingerprint, summary, table, write
from support.processes import Program
from support.runs import train

from chunkwise.pipeline import InputError

TESTS = tickets(40, seed=1)
NUMBERED = [(text, number % 3) for number, (text, _) in enumerate(ROWS)]


@pytest.mark.parametrize(
    "date",
    [
        *("2025-03-0{}", "2025-03-0{}T09:30:00Z", "3/{}/2025 9:30 AM", "0{}.03.25", "March {}, 2025"),
        *(
            "{} Mar 2025",
            "Mon Apr 0{} 22:19:45 PDT 2009",
            "0{}/Mar/24 1:00 PM",
            "2025030{}",
            "2025-0{}",
            "0{}:30",
        ),
        *("2025-W0{}", "2025w{}", "Week {}, 2025", "202{}-Q1", "Q3 202{}", "FY2{} Q2", "1Q202{}", "FY202{}"),
        *("March 202{}", "Mar-2{}", "0{}/2025", "2025M0{}"),
    ],
)
def test_dates_are_not_taken_for_labels(date):
    rows = [(date.format(1 + number % 5), *row) for number, row in enumerate(ROWS)]
    assert summary("a.csv", table(rows, ("created", "text", "team")))["columns"]["label"] == "team"
    with pytest.raises(InputError, match=r"no column of labels.*--label-column"):
        summary("b.csv", table([row[:2] for row in rows], ("created", "text")))


@pytest.mark.parametrize(("name", "cell"), [("Quarter", "Q{}"), ("week_number", "W0{}"), ("year", "202{}")])
def test_a_period_without_its_year_is_known_by_its_name_and_is_a_label_only_when_asked_for(name, cell):
    write(
        "a.csv", table([(cell.format(1 + n % 4), text) for n, (text, _) in enumerate(ROWS)], (name, "text"))
    )
    with pytest.raises(InputError, match="no column of labels"):
        summary("a.csv")
    assert len(summary("a.csv", label_column=name)["labels"]) == 4


@pytest.mark.parametrize("cells", [("0", "1"), ("yes", "no")])
def test_a_name_alone_makes_no_period(cells):
    rows = [(text, cells[number % 2]) for number, (text, _) in enumerate(ROWS)]
    assert len(summary("a.csv", table(rows, ("text", "default next month")))["labels"]) == 2


@pytest.mark.parametrize("cells", [("train", "test", "train"), ("2025-Q1", "2025-Q2", "unknown")])
def test_a_split_or_periods_with_gaps_are_no_labels(cells):
    rows = [(text, cells[number % 3]) for number, (text, _) in enumerate(ROWS)]
    with pytest.raises(InputError, match="no column of labels"):
        summary("a.csv", table(rows, ("text", "when")))


@pytest.mark.parametrize("cell", ["Office 201{}", "Q{}", "H{}", "M{}", "tier {}"])
def test_labels_that_resemble_periods_are_still_found(cell):
    rows = [(text, cell.format(1 + number % 2)) for number, (text, _) in enumerate(ROWS)]
    assert summary("a.csv", table(rows, ("text", "kind")))["columns"]["label"] == "kind"


def test_a_title_and_a_body_without_a_header_are_one_text():
    rows = [(label, text[: text.index(" ", 20)], text[text.index(" ", 20) :]) for text, label in ROWS]
    assert summary("rows.csv", table(rows, None))["fingerprint"] == clean_fingerprint()


@pytest.mark.parametrize("form", ["{0}_queue {1}", "QUEUE:{0} {1}", "{0}: Hello {1}"])
def test_a_label_may_stand_before_a_space(form):
    found = summary("rows.txt", "\n".join(form.format(label, text) for text, label in ONE_LINE_ROWS))
    assert (found["rows"], len(found["labels"])) == (len(ROWS), 4)


@pytest.mark.parametrize("start", ["What about", "Can I", "my", "Dear Sir"])
def test_the_first_words_of_sentences_are_no_labels(start):
    with pytest.raises(InputError, match="--separator space"):
        summary("rows.txt", "\n".join(f"{start} {text}" for text, _ in ONE_LINE_ROWS))


@pytest.mark.parametrize(
    "name", ["{label}.txt", "tickets.{label}", "{part}/{label}.txt", "{label}_{part}.txt"]
)
def test_one_text_file_a_label(name):
    for number, (text, label) in enumerate(ONE_LINE_ROWS):
        path = Path("rows", name.format(label=label, part="train" if number > 19 else "test"))
        write(path, f"{path.read_text() if path.exists() else ''}{text}\n\n")
    found = summary("rows")
    assert found["fingerprint"] == clean_fingerprint()
    assert (found["split"]["test"] == 20) == ("part" in name)


@pytest.mark.parametrize("names", [["day-1", "day-2"], ["ham_1", "ham_2", "spam_1"], ["train", "test"]])
def test_numbered_files_and_bare_parts_are_no_labels(names):
    for name in names:
        write(f"rows/{name}.txt", "\n".join(text for text, _ in ONE_LINE_ROWS))
    with pytest.raises(InputError, match="holds no data"):
        summary("rows")


def test_a_file_of_labels_is_not_the_texts_of_one():
    for column, name in enumerate(("text", "labels")):
        write(f"rows/train_{name}.txt", "\n".join(row[column] for row in ONE_LINE_ROWS))
    with pytest.raises(InputError, match=r"holds no data.*train_labels\.txt"):
        summary("rows")


@pytest.mark.parametrize(
    "names", [("valid/a", "not_valid/b"), ("blood_test/a", "sales_training/b"), ("bus", "train")]
)
def test_a_label_may_sound_like_a_part(names):
    for name in names:
        write(f"rows/{name}.txt", f"one {name}\ntwo {name}")
    assert set(summary("rows")["labels"]) == {name.partition("/")[0] for name in names}


@pytest.mark.parametrize("names", [("train", "test"), ("amazon", "yelp")])
def test_tables_without_a_header_are_read_from_a_folder(names):
    write(f"rows/{names[0]}.txt", table(ROWS[20:], None, delimiter="\t"))
    write(f"rows/{names[1]}.txt", table(ROWS[:20], None, delimiter="\t"))
    assert summary("rows")["fingerprint"] == clean_fingerprint()


UNLABELLED = {
    "index": (table([(n, text) for n, (text, _) in enumerate(TESTS)], ("index", "text")), "has no labels"),
    "no header": (table([(n, text) for n, (text, _) in enumerate(TESTS)], None), "has no labels"),
    "codes": (
        table([(f"t{n}", text) for n, (text, _) in enumerate(TESTS)], ("ref", "text")),
        "has no labels",
    ),
    "a field": (
        table([(text, n % 2) for n, (text, _) in enumerate(TESTS)], ("text", "verified")),
        "has no labels",
    ),
    "texts alone": (table([row[:1] for row in TESTS], ["text"]), "has no labels"),
    "question marks": (table([(text, "?") for text, _ in TESTS]), "has no real labels"),
    "other names": (table(TESTS), "--label-map"),
}


@pytest.mark.parametrize(
    ("form", "header"),
    [
        *((form, ("text", "label")) for form in UNLABELLED),
        *((form, None) for form in UNLABELLED if form != "a field"),
    ],
)
def test_a_test_file_without_real_labels_is_refused(form, header):
    content, message = UNLABELLED[form]
    write("test.csv", content)
    with pytest.raises(InputError, match=message):
        summary("rows.csv", table(NUMBERED, header), "test.csv")


def test_a_test_part_without_labels_can_be_replaced():
    write("rows/train.csv", table(NUMBERED))
    write("rows/test.csv", UNLABELLED["index"][0])
    write("dev.csv", table([(text, 1) for text, _ in TESTS]))
    with pytest.raises(InputError, match=r"rows/test\.csv has no labels"):
        summary("rows")
    assert summary("rows", test="dev.csv")["split"]["test"] == len(TESTS)


def test_test_labels_take_the_spelling_of_the_training_rows():
    write("test.csv", table([(text, f"{label.title()}.") for text, label in tickets(200, seed=1)]))
    found = summary("rows.csv", table(), "test.csv")
    assert (list(found["labels"]), found["test_only_labels"]) == (sorted({row[1] for row in ROWS}), [])
    assert "'Login.' as 'login'" in found["warnings"][-1]


def test_single_letters_and_mapped_labels_keep_their_case():
    rows = [(text, ("a", "A", "us", "US")[number % 4]) for number, (text, _) in enumerate(ROWS)]
    assert len(summary("rows.csv", table(rows))["labels"]) == 3
    write("apart.csv", "us,us\nUS,US\n")
    assert len(summary("rows.csv", label_map="apart.csv")["labels"]) == 4
    write("renamed.csv", "Us,we\n")
    assert set(summary("rows.csv", label_map="renamed.csv")["labels"]) == {"a", "A", "we"}


def test_evaluate_reads_labels_as_training_does(run, registry, source):
    train(source)
    write("clean.csv", table(TESTS))
    write("shouted.csv", table([(text, f"{label.upper()}.") for text, label in TESTS]))
    clean, shouted = (
        json.loads(run("evaluate", "tickets", f"{each}.csv", "--json")) for each in ("clean", "shouted")
    )
    assert shouted["per_label"] == clean["per_label"]
    for form in ("index", "question marks"):
        write("test.csv", UNLABELLED[form][0])
        assert UNLABELLED[form][1] in run("evaluate", "tickets", "test.csv", status=2)


def test_a_champion_with_two_spellings_of_a_label_is_compared_fairly(registry):
    rows = tickets(900)
    typed = [(text, label if number % 6 else label.title()) for number, (text, label) in enumerate(rows)]
    write("apart.csv", "".join(f"{label},{label}\n" for label in {label for _, label in typed}))
    write("rows.csv", table(typed[:600]))
    train("rows.csv", label_map="apart.csv")
    write("rows.csv", table(typed))
    assert train("rows.csv")["outcome"] != "held"
    write("rows.csv", table([(text, label.upper()) for text, label in rows]))
    result = train("rows.csv")  # Callers keep the names that they know.
    assert (result["outcome"] != "held", set(result["labels"])) == (True, {label for _, label in rows})


@pytest.mark.parametrize("environment", [{"LC_ALL": "C", "PYTHONUTF8": 0}, {"PYTHONIOENCODING": "ascii"}])
def test_any_label_can_be_printed_where_the_output_is_ascii(environment):
    write("rows/café/1.txt", "one")
    write("rows/tea/1.txt", "two")
    for flags, label in (([], "caf"), (["--json"], r'"caf\u00e9"')):
        with Program("chunkwise", "check", "rows", *flags, **environment) as check:
            assert check.process.wait(240) == 0, check.stderr
            assert label in check.stdout
