"""The gate on small data, rare labels, windows and people's decisions. docs/soak.md has the figures."""

import os
import random
import zlib

import pytest
from support.exports import later_breakages
from support.exports.breakages import KINDS, relabelled
from support.exports.lives import Life, Tally, drawn, with_a_rare_label
from support.exports.subjects import subject

from chunkwise.cli.main import main

pytestmark = [pytest.mark.soak, pytest.mark.timeout(3600)]

OF_LABELS = ("default_label", "labels_one_row_off in new rows", "null_labels", "labels_as_numbers")
OF_TEXTS = ("texts_cut_short in new rows", "texts_in_base64 in new rows", "label_in_text in new rows")
OF_TABLES = ("column_emptied in new rows", "other_unit in new rows", "label_in_column in new rows")
A_DAY, DAYS = 86400, 90


def seed_of(*names):
    return zlib.crc32(" ".join(map(str, names)).encode(), int(os.environ.get("CHUNKWISE_SOAK_SEED", "0")))


def break_each_way(life, old, new, dated=lambda rows: rows):
    for kind in OF_LABELS + (OF_TABLES if life.own.is_table else OF_TEXTS):
        life.broken(kind, dated(KINDS[kind][0](old, new, random.Random(0))))


def in_window(rows, day, a_day):
    """Return the rows of the last 90 days, each after its time."""
    return [(1.7e9 + number * A_DAY // a_day, *row) for number, row in enumerate(rows)][day * a_day :][
        : DAYS * a_day
    ]


def greeted(rows):
    greeting = "Hello dear support team, I hope you are well and that you can help me with my account today."
    return [(f"{greeting} {text}", label) for text, label in rows]


def small_data(data, tally):
    """100 rows grow to 200. The broken nights add 19 rows to the first 100."""
    subjects = [
        ("banking", 12),
        ("clinc", 20),
        ("banking", 6),
        ("clinc", 12),
        ("reviews", None),
        ("accounts", None),
    ]
    for number, (name, labels) in enumerate(subjects):
        own = drawn(subject(name, data), seed_of("small", number), 400, labels)
        life, rows = Life(own, f"small-{number}", tally), own.pool
        first = 200 if name == "reviews" else 100  # Fewer reviews do not beat the baseline.
        life.begin(old := rows[:first])
        break_each_way(life, old, rows[first : first + 19])
        label = rows[0][-1]
        life.broken(
            "one label on all", old + relabelled(rows[first : first + 19], lambda _, label=label: label)
        )
        life.broken("rows of one label", old + [row for row in rows[first:] if row[-1] == label][:19])
        for count in range(first + 15, first + 101, 5):
            life.ordinary(rows[:count])


def rare_labels(data, tally):
    """About 44 of 2,000 rows are rare, and each night adds 150."""
    for number, name in enumerate(["clinc", "banking"] * 3):
        own = drawn(with_a_rare_label(name, data, seed := seed_of("rare", number)), seed, 5000)
        life, rows = Life(own, f"rare-{number}", tally), own.pool
        life.begin(old := rows[:2000])
        new, chance = rows[2000:2400], random.Random(seed)
        break_each_way(life, old, new)
        life.broken(
            "usual rows marked rare",
            old + relabelled(new, lambda own, chance=chance: "rare" if chance.random() < 0.1 else own),
        )
        life.broken(
            "rare rows lost", [row for row in old + new if row[-1] == "usual" or chance.random() < 0.2]
        )
        for count in range(2150, 4600, 150):
            life.ordinary(rows[:count])


def windows(data, tally):
    """A window of 90 days moves on by three days a night, with and without its times."""
    for number, (name, labels, a_day) in enumerate(
        [("banking", 30, 8), ("clinc", 60, 20), ("emotions", None, 15)] * 2
    ):
        own = drawn(subject(name, data), seed_of("window", number), (DAYS + 60) * a_day, labels)
        has_times = number < 3
        life = Life(own, f"window-{number}", tally, **({"time_column": "at"} if has_times else {}))

        def window(rows, day, has_times=has_times, a_day=a_day):
            return [row if has_times else row[1:] for row in in_window(rows, day, a_day)]

        life.begin(window(own.pool, 0))
        old, new = own.pool[: DAYS * a_day], own.pool[DAYS * a_day :][: 7 * a_day]
        break_each_way(life, old, new, lambda rows, window=window: window(rows, 7))
        for day in range(3, 52, 3):
            life.ordinary(window(own.pool, day))


def decisions(data, tally):
    """After each decision come ordinary nights, and broken ones."""

    def decide(life, rows, action):
        result = life.night(rows)
        assert result["outcome"] == "held", f"{life.name}: {result['reason']}"
        assert main(["models", action, life.name]) == 0
        assert life.night(rows)["outcome"] == "unchanged"

    for name in ("banking", "clinc"):
        own = drawn(subject(name, data), seed_of("decisions", name), 3000, 30)
        rows = own.pool

        life = Life(own, f"cut-{name}", tally)
        life.begin(rows[:1600])
        decide(life, rows[800:1600], "accept")
        break_each_way(life, rows[800:1600], rows[1600:1700])
        for count in range(1700, 2700, 100):
            life.ordinary(rows[800:count])

        life = Life(own, f"dismissed-{name}", tally)
        life.begin(rows[:800])
        decide(life, later_breakages.neighbours_glued_on(rows[:880], None), "dismiss")
        for count in range(880, 1300, 80):
            life.ordinary(rows[:count])

        life = Life(own, f"rolled-back-{name}", tally)
        life.begin(rows[:800])
        bad = rows[:800] + later_breakages.stale_label_lookup(rows[800:1000], random.Random(0))
        life.night(bad)
        for action in (["promote", f"{life.name}/2"], ["rollback", life.name]):
            assert main(["models", *action]) == 0
        assert "rolled_back" in life.night(bad + rows[1000:1003])["checks"]
        for count in range(1400, 1800, 80):
            life.ordinary(rows[:800] + rows[1300:count])

        for settings in ({"time_column": "at"}, {}):
            life, changed = (
                Life(own, f"greeting-{name}-{len(settings)}", tally, **settings),
                rows[:1800] + greeted(rows[1800:]),
            )

            def window(rows, day, start=0 if settings else 1):
                return [row[start:] for row in in_window(rows, day, 20)]

            life.begin(window(changed, 0))
            life.change_truth(greeted)
            decide(life, window(changed, 2), "accept")
            break_each_way(
                life, changed[:1840], changed[1840:1900], lambda rows, window=window: window(rows, 5)
            )
            for day in range(3, 18):
                life.ordinary(window(changed, day))


@pytest.mark.parametrize("nights", [small_data, rare_labels, windows, decisions])
def test_the_gate_by_true_accuracy(nights, real_data, registry, record_property):
    nights(real_data, tally := Tally())
    for name, value in vars(tally).items():
        record_property(name, value)
    print(nights.__name__, tally.figures, *tally.held, *tally.let_through, *tally.passed_over, sep="\n")
    assert tally.ordinary >= 100
    assert not tally.costly
    assert len(tally.held) <= 0.02 * tally.ordinary
    assert len(tally.passed_over) <= 0.1 * tally.better
