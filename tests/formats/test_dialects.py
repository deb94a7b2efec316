"""One table, in every dialect and encoding that the manual claims, has one fingerprint."""

import csv
import itertools
import random
import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.forms import ROWS, json_lines, rows_in, summary, table, write

from chunkwise.pipeline.data.formats.writing import write_batches
from chunkwise.pipeline.kinds.batches import Batch

seeded = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))

ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252")
QUOTINGS = [
    {"quotechar": mark, "quoting": quoting} | escapes
    for mark in "\"'"
    for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_ALL)
    for escapes in ({}, {"doublequote": False, "escapechar": "\\"})
]
ODD = [
    "café",
    "Größe",
    "€5",
    "it's",
    '"so"',
    "'so'",
    '5"',
    "a,b",
    "x; y",
    "|",
    "\t",
    "\n",
    "\r\n",
    "C:\\temp",
    "\\",
]


def odd_rows(chance):
    """The first row has every separator and both quote marks, so that a file shows which of them it uses."""
    rows = [(f"{text} {' '.join(chance.sample(ODD, 3))}", label) for text, label in ROWS[:30]]
    return [("she said \"yes\", it's 'fine'; a|b\tc", "login"), *rows]


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("seed", range(2))
def test_every_dialect_and_encoding_gives_one_fingerprint(separator, seed):
    chance = random.Random(f"{seed}{separator}")
    rows = odd_rows(chance)
    clean = summary("clean.jsonl", json_lines(rows))["fingerprint"]
    for quoting, encoding in itertools.product(QUOTINGS, ENCODINGS):
        ending, header = chance.choice(["\n", "\r\n"]), chance.choice([("text", "label"), None])
        content = table(rows, header, delimiter=separator, lineterminator=ending, **quoting)
        found = summary("rows.csv", content.encode(encoding))["fingerprint"]
        assert found == clean, (quoting, encoding, ending, header)


def test_an_escaped_quote_may_come_late_and_other_backslashes_stay():
    rows = [(f"ticket {n} in C:\\temp", "ab"[n % 2]) for n in range(3000)]
    write("rows.csv", table(rows) + '"she said \\"no\\"",a\n')
    assert rows_in("rows.csv") == [*rows, ('she said "no"', "a")]


def test_single_quotes_may_enclose_only_the_few_cells_with_an_apostrophe():
    rows = [*ROWS[:40], ("it's late", "login")]
    write("rows.csv", table(rows, quotechar="'"))
    assert rows_in("rows.csv") == rows


def test_two_stray_apostrophes_swallow_no_rows():
    rows = [('"Great" she said', "a"), ("'Tis the season", "b"), *ROWS[:40], ("like the Joneses'", "a")]
    write("rows.tsv", "".join(f"{text}\t{label}\n" for text, label in [("text", "label"), *rows]))
    assert rows_in("rows.tsv") == rows


def test_quotations_and_paths_are_no_dialect():
    rows = [("'to be or not'", "a"), ("it's in C:\\", "b"), ('a \\"raw\\" string, so', "a"), *ROWS]
    write("rows.csv", table(rows))
    assert rows_in("rows.csv") == rows


@seeded
@given(st.lists(st.tuples(*[st.text("'=+-@ \t1a,\"\\", min_size=1)] * 2), min_size=1, max_size=5))
def test_what_we_write_is_safe_in_a_spreadsheet_and_comes_back(rows):
    rows = [*ROWS[:3], *rows]
    texts, labels = map(list, zip(*rows, strict=True))
    write_batches([Batch("", {"text": texts, "=label": labels}, range(len(rows)))], "rows.csv")
    assert rows_in("rows.csv") == rows
    with Path("rows.csv").open(newline="") as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert all(re.fullmatch(r"[+-]1+", cell) for cell in cells if cell.lstrip().startswith(tuple("=+-@")))
