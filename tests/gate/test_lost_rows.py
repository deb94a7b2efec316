"""`label_shrank` where no label is large."""

from pathlib import Path

import pytest
from support.data import tickets, write_csv
from support.runs import DEFAULTS, train

TOPICS = {f"queue{number}": f"a{number} b{number} c{number}" for number in range(60)}
ROWS = tickets(3000, topics=TOPICS)


def checks(rows):
    return train(write_csv(Path("export.csv").absolute(), rows), epochs=2)["checks"]


def thinned(rows, left):
    """Keep only so many rows of one label, from all over the file."""
    own = [row for row in rows if row[1] == "queue7"]
    lost = set(own) - set(own[:: len(own) // left][:left])
    return [row for row in rows if row not in lost]


@pytest.mark.parametrize("order", [list, lambda rows: sorted(rows, key=lambda row: row[1])])
def test_a_small_label_that_loses_its_known_rows_is_held(registry, order):
    checks(order(ROWS[:2400]))
    assert checks(order(thinned(ROWS[:2700], 4))) == ["label_shrank"]
    assert checks(order(thinned(ROWS[600:], 4))) == ["label_shrank"]  # in a window too
    assert checks(order(ROWS[:2700])) == []


@pytest.mark.soak
def test_it_is_held_with_the_default_settings_too(registry, encoder):
    def night(rows):
        return train(write_csv(Path("export.csv").absolute(), rows), **DEFAULTS)

    assert night(ROWS[:1200])["outcome"] == "promoted"
    assert night(thinned(ROWS[:1350], 3))["checks"] == ["label_shrank"]


def test_the_first_label_of_a_sorted_file_is_no_edge_of_a_window(registry):
    rows = sorted(ROWS[:2400], key=lambda row: (row[1] != "queue7", row[1])) + ROWS[2400:2550]
    checks(rows)
    assert checks(rows[35:]) == ["label_shrank"]


def test_a_window_and_a_season_pass(registry):
    burst = tickets(60, seed=1, topics={"queue7": TOPICS["queue7"]})
    checks(burst + ROWS[:2400])
    assert checks(ROWS[300:2700] + burst[:1]) == []  # The burst has left the window, though one text recurs.
    assert checks(ROWS[:2400] + [row for row in ROWS[2400:] if row[1] < "queue3"]) == []
