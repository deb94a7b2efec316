"""The ways in which a file can give a row several labels, or none yet."""

import json

import pytest
from support.data import TOPICS, relabelled, tagged, tickets, with_joined_labels
from support.forms import json_lines, parquet, summary, table, workbook

from chunkwise.pipeline import InputError

ROWS = tagged(60)


def spelled(write):
    return table([(text, write(labels)) for text, labels in ROWS])


def marks(yes, no):
    return [(text, *(yes if label in labels else no for label in TOPICS)) for text, labels in ROWS]


def in_columns(*header):
    return table([(text, *[*labels, ""][:2]) for text, labels in ROWS], ("text", *header))


IMPLIED = {
    "lists.jsonl": json_lines(ROWS),
    "lists.parquet": parquet(ROWS),
    "python.csv": spelled(repr),
    "json.csv": spelled(json.dumps),
    "fasttext.txt": "".join(f"__label__{' __label__'.join(labels)} {text}\n" for text, labels in ROWS),
}
WITH_THE_FLAG = {
    **{f"joined{n}.csv": spelled(each.join) for n, each in enumerate(["|", ",", "#", ";", ", ", " | "])},
    "reversed.csv": spelled(lambda labels: "|".join(labels[::-1])),
    "untidy.csv": spelled(lambda labels: "|".join([*labels, labels[0], ""])),
    "mixed.csv": table([(text, ",;"[n % 2].join(labels)) for n, (text, labels) in enumerate(ROWS)]),
    "repeated.csv": in_columns("label", "label"),
    "numbered.csv": in_columns("Tag 1", "Tag 2"),
    "marks.csv": table(marks(1, 0), ("text", *TOPICS)),
    "formatted.csv": table(marks("1,00", "0.00E+00"), ("text", *TOPICS)),
    "ticks.csv": table(marks("x", ""), ("text", *TOPICS)),
    "marks.xlsx": workbook(rows=[("text", *TOPICS), *marks(True, False)]),
    "marks.parquet": parquet(marks(1.0, 0.0), ("text", *TOPICS)),
}


@pytest.mark.parametrize("name", IMPLIED | WITH_THE_FLAG)
def test_every_form_gives_the_same_rows(name):
    settings = {"multi_label": True} if name in WITH_THE_FLAG else {}
    found = summary(name, (IMPLIED | WITH_THE_FLAG)[name], **settings)
    assert (found["multi_label"], found["rows"]) == (True, len(ROWS))
    assert found["labels"] == {label: sum(label in own for _, own in ROWS) for label in TOPICS}
    assert found["fingerprint"] == summary("clean.jsonl", json_lines(ROWS))["fingerprint"]


@pytest.mark.parametrize("name", IMPLIED)
def test_lists_are_refused_if_the_user_insists_on_one_label(name):
    with pytest.raises(InputError, match=r"(line|row) \d+: .* are several labels"):
        summary(name, IMPLIED[name], multi_label=False)


@pytest.mark.parametrize("name", ["joined0.csv", "joined1.csv", "joined2.csv", "marks.csv"])
def test_a_form_that_leaves_doubt_names_the_flag(name):
    with pytest.raises(InputError, match="--multi-label"):
        summary(name, WITH_THE_FLAG[name])


@pytest.mark.parametrize("name", ["joined0.csv", "lists.jsonl"])
def test_combined_labels_stay_one_label_each(name):
    found = summary(name, (IMPLIED | WITH_THE_FLAG)[name], combined_labels=True)
    assert not found["multi_label"]
    assert set(found["labels"]) == {label for _, label in with_joined_labels(ROWS)}


def test_a_comma_inside_a_label_does_not_split_it():
    content = spelled(lambda labels: "|".join(labels).replace("login", "login, password"))
    assert "login, password" in summary("rows.csv", content, multi_label=True)["labels"]
    assert "login, password" in summary("own.csv", content.replace("|", "+"), label_separator="+")["labels"]


def test_a_mark_that_is_neither_yes_nor_no_is_named():
    content = table([*marks(1, 0), ("odd", 1, 0, "maybe", 0)], ("text", *TOPICS))
    for named in (None, ",".join(TOPICS)):
        with pytest.raises(InputError, match=r"line 62: 'maybe' is neither 0 nor 1"):
            summary("rows.csv", content, multi_label=True, label_column=named)


def test_rows_without_a_label_are_refused_skipped_or_kept():
    waiting = [(text, "") for text, _ in tickets(200, seed=1)]
    content = table(with_joined_labels(ROWS) + waiting)
    with pytest.raises(
        InputError, match=r"line 62: the label is empty.*--skip-unlabelled.*--keep-unlabelled"
    ):
        summary("rows.csv", content, multi_label=True)
    skipped = summary("rows.csv", multi_label=True, skip_unlabelled=True)
    assert skipped["fingerprint"] == summary("clean.jsonl", json_lines(ROWS))["fingerprint"]
    assert "Left out the 200 of 260 rows of rows.csv that have no label yet." in skipped["warnings"]
    assert summary("rows.csv", keep_unlabelled=True)["rows"] == 260
    with pytest.raises(InputError, match=r"None of the 200 rows .* has a label yet"):
        summary("none.csv", table(waiting), skip_unlabelled=True)


def test_a_file_that_waits_for_its_labels_may_lack_the_column():
    summary("export/done.csv", table(tickets(60)))
    with pytest.raises(InputError):
        summary("export/new.jsonl", json.dumps({"text": "no label yet"}))
    assert summary("export", skip_unlabelled=True)["rows"] == 60


def test_a_label_column_is_found_though_its_first_mark_comes_late():
    rows = [(f"{text} {n}", *cells, "") for n in range(80) for text, *cells in marks("x", "")]
    rows += [(f"late {n}", "", "", "", "", "x") for n in range(5)]
    found = summary("rows.csv", table(rows, ("text", *TOPICS, "rare")), multi_label=True)
    backwards = summary("other.csv", table(rows[::-1], ("text", *TOPICS, "rare")), multi_label=True)
    assert (found["labels"]["rare"], found["fingerprint"]) == (5, backwards["fingerprint"])


def test_labels_that_only_look_like_several_stay_whole():
    names = dict(zip(TOPICS, ["(0, 18]", "C", "C#m", "[a] and [b]"], strict=True))
    found = summary("rows.csv", table(relabelled(tickets(60), names)))
    assert (found["multi_label"], set(found["labels"])) == (False, set(names.values()))
    with pytest.raises(InputError, match="--combined-labels"):
        summary("ranges.csv", table(relabelled(tickets(60), {"login": "[0, 18]"})))


def test_one_stray_list_is_pointed_out():
    found = summary("rows.jsonl", json_lines([*tickets(60), ("both", ["billing", "login"])]))
    assert any("line 61" in each and "lists of labels" in each for each in found["warnings"])
