"""Ways in which an export breaks. Each takes the rows that the champion had, the night's new rows and a
random generator, and returns the export. Many break either the new rows alone or all rows."""

import base64
import html
from collections import Counter

from support.exports.subjects import REAL_TEXTS, TABLES

KINDS = {}  # name: (function, the subjects that it applies to)


def kind(subjects):
    def register(function):
        KINDS[function.__name__] = (function, subjects)
        return function

    return register


def row_kind(subjects):
    """Register a function from rows to broken rows twice: for the new rows, and for all."""

    def register(function):
        name = function.__name__
        KINDS[f"{name} in new rows"] = (lambda old, new, chance: old + function(new, chance), subjects)
        KINDS[f"{name} in all rows"] = (lambda old, new, chance: function(old + new, chance), subjects)
        return function

    return register


def with_column(rows, column, change):
    return [(*row[:column], change(row), *row[column + 1 :]) for row in rows]


def relabelled(rows, change):
    return [(*row[:-1], change(row[-1])) for row in rows]


EVERY = REAL_TEXTS + TABLES


@row_kind(REAL_TEXTS)
def label_in_text(rows, chance):
    return [(f"[queue: {label}] {text}", label) for text, label in rows]


@row_kind(REAL_TEXTS)
def markup(rows, chance):
    return [(f'<div class="message"><p>{html.escape(text)}</p></div>', label) for text, label in rows]


@row_kind(REAL_TEXTS)
def texts_cut_short(rows, chance):
    return [(text[:20], label) for text, label in rows]


@row_kind(REAL_TEXTS)
def texts_in_base64(rows, chance):
    return [(base64.b64encode(text.encode()).decode(), label) for text, label in rows]


@row_kind(EVERY)
def labels_one_row_off(rows, chance):
    return [(*row[:-1], other[-1]) for row, other in zip(rows, rows[1:] + rows[:1], strict=True)]


@kind((*REAL_TEXTS, "accounts"))
def null_labels(old, new, chance):
    return old + relabelled(new, lambda _: "null")


@kind((*REAL_TEXTS, "accounts"))
def labels_as_numbers(old, new, chance):
    labels = sorted({row[-1] for row in old + new})
    return old + relabelled(new, lambda label: str(labels.index(label)))


@kind(EVERY)
def default_label(old, new, chance):
    [(commonest, _)] = Counter(row[-1] for row in old).most_common(1)
    return old + relabelled(new, lambda _: commonest)


@kind(REAL_TEXTS)
def near_copies(old, new, chance):
    text, label = chance.choice(new)
    return old + new + [(f"{text} (ticket {number})", label) for number in range(2000)]


@kind(EVERY)
def export_cut_short(old, new, chance):
    return old[: len(old) // 2]


@row_kind(("accounts",))
def other_unit(rows, chance):
    return with_column(rows, 1, lambda row: str(round(float(row[1]) * 100)))


@row_kind(TABLES)
def column_emptied(rows, chance):
    return with_column(rows, 0, lambda row: "")


@row_kind(("accounts",))
def label_in_column(rows, chance):
    return with_column(rows, 5, lambda row: f"desk-{row[-1]}")
