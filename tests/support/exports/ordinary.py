"""Ways in which data changes when nothing is wrong. Each takes a subject's rows in random order, and yields
the first export and then that of each night."""

import re
from collections import Counter

NIGHTS = 4


def growth(rows, first, night, chance):
    for number in range(NIGHTS + 1):
        yield rows[: first + number * night]


def sliding_window(rows, first, night, chance):
    for number in range(NIGHTS + 1):
        yield rows[number * night : first + number * night]


def new_label(rows, first, night, chance):
    """One label begins on the first night. On the third, all its earlier rows are filled in as well."""
    counts = Counter(row[-1] for row in rows)
    label = chance.choice(sorted(each for each in counts if 100 <= counts[each] < len(rows) / 4))
    others = [row for row in rows[:first] if row[-1] != label]
    for number in range(NIGHTS + 1):
        yield (others if number < 3 else rows[:first]) + rows[first : first + number * night]


def season(rows, first, night, chance):
    """A tenth of the labels gets more and more common, up to eight times, and then less so."""
    labels = sorted({row[-1] for row in rows})
    hot = set(chance.sample(labels, max(len(labels) // 10, 1)))
    export, waiting = rows[:first], rows[first:]
    yield export
    # A model of two labels that is as weak as a click model cannot tell a strong season from wrong labels.
    for factor in (2, 4, 8, 3) if len(labels) > 2 or len(rows[0]) == 2 else (1.5, 2, 2, 1.5):
        waiting.sort(key=lambda row: chance.expovariate(factor if row[-1] in hot else 1))
        export, waiting = export + waiting[:night], waiting[night:]
        yield export


def slow_drift(rows, first, night, chance):
    """Each night, more words have been replaced by new ones. In a table, the first number creeps up."""

    def drifted(row, number):
        if len(row) > 2:
            return (row[0] and str(float(row[0]) + 1.5 * number), *row[1:])
        return re.sub(r"\w{4,}", lambda word: word[0] + "o" * (turn(word[0]) < 0.04 * number), row[0]), row[1]

    turns = {}
    turn = lambda word: turns.setdefault(word.lower(), chance.random())  # noqa: E731
    export = rows[:first]
    yield export
    for number in range(1, NIGHTS + 1):
        export = export + [drifted(row, number) for row in rows[len(export) : len(export) + night]]
        yield export


def corrected_labels(rows, first, night, chance):
    """At first one label in six is random. The nights correct a few, a few more, and then the rest."""
    wrong = {at: chance.choice(rows)[-1] for at in chance.sample(range(first), first // 6)}
    for number, share in enumerate((1, 0.95, 0.8, 0, 0)):
        left = dict(list(wrong.items())[: int(share * len(wrong))])
        yield [(*row[:-1], left.get(at, row[-1])) for at, row in enumerate(rows[: first + number * night])]


CHANGES = (growth, sliding_window, new_label, season, slow_drift, corrected_labels)
