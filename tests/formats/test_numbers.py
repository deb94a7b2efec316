"""Numbers as people write them."""

import random

import pytest
from support.forms import summary, table, write
from support.runs import train

from chunkwise.pipeline import InputError
from chunkwise.pipeline.kinds.batches import BATCH_ROWS, Batch
from chunkwise.pipeline.kinds.table import TableInput

SPELLINGS = {
    "comma": lambda number: f"{number:.2f}".replace(".", ","),
    "english": lambda number: f"{number:,.2f}",
    "german": lambda number: f"{number:,.2f} €".translate(str.maketrans(",.", ".,")),
    "french": lambda number: f"{number:,.2f}\u00a0EUR".translate(str.maketrans(",.-", "\u202f,\u2212")),
    "swiss": lambda number: f"CHF {number:,.2f}".replace(",", "'"),
    "accounts": lambda number: f"(${-number:,.2f})" if number < 0 else f"${number:,.2f}",
}


def read(*cells):
    return TableInput(("n",)).read(Batch("t.csv", {"n": list(cells)}, range(1, len(cells) + 1))).strings()


def fingerprint(cells, **flags):
    rows = [(cell, "ab"[row % 2]) for row, cell in enumerate(cells)]
    content = table(rows, ("amount", "label"), delimiter=";")
    return summary("rows.csv", content, numeric_columns="amount", **flags)["fingerprint"]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_table(spelling):
    chance = random.Random(0)
    numbers = [round(chance.uniform(-1, 1) * 10 ** chance.randrange(9), 2) for _ in range(200)]
    assert fingerprint(map(SPELLINGS[spelling], numbers)) == fingerprint(numbers)


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1,234", "0.5"], ["1234", "0.5"]),
        (["1,234", "0,5"], ["1.234", "0.5"]),
        (["1.234", "1.234.567"], ["1234", "1234567"]),
        (["1.234", "2"], ["1.234", "2"]),
        ([1.234, "0,5"], ["1.234", "0.5"]),
        (["$1,234"], ["1234"]),
        (["₹12,34,567", "#DIV/0!"], ["1234567", ""]),
        (["12,5 %", "1,5E+3"], ["0.125", "1500"]),
    ],
)
def test_the_other_cells_tell_the_decimal_mark(cells, numbers):
    assert read(*cells) == numbers


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["12", "1,234"], "line 2, column 'n': cannot tell .* --decimal"),
        (["815", "1.230"], "cannot tell whether '1.230'"),
        (["850 €", "1.648 €"], "cannot tell"),
        (["0.5", "0,5", "1.234"], "cannot tell"),
        (["$5", "¥500"], "'¥500' has another unit"),
        (["1,2,3"], "not a finite number"),
        (["31.03.2025"], "not a finite number"),
    ],
)
def test_doubtful_numbers_are_refused(cells, message):
    with pytest.raises(InputError, match=message):
        read(*cells)


def test_semicolons_and_a_model_that_knows_commas_raise_a_doubt(run, registry):
    with pytest.raises(InputError, match="--decimal"):
        fingerprint(["39.563", "12.104"])
    write("rows.csv", table([(f"{n * 50},5", "small" if n < 30 else "large") for n in range(150)]))
    train("rows.csv", numeric_columns="text")
    write("new.csv", "text\n7.301\n")
    assert "--decimal" in run("predict", "tickets/1", "new.csv", status=2)
    assert run("predict", "tickets/1", "new.csv", "--decimal", "comma").startswith("large")


def test_a_mark_that_shows_late_is_not_missed():
    cells = ["1.234"] * BATCH_ROWS + ["0,5"]
    with pytest.raises(InputError, match="--decimal"):
        fingerprint(cells)
    assert fingerprint(cells, decimal="comma") == fingerprint([1234] * BATCH_ROWS + [0.5])
