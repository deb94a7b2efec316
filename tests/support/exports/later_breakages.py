"""More ways in which an export breaks. These were written without sight of the gate's checks."""

import re
import zlib
from collections import Counter, defaultdict

from support.exports.breakages import kind, relabelled, row_kind, with_column
from support.exports.subjects import TABLES


def labels_of(rows):
    return sorted({row[-1] for row in rows})


def some_labels(rows, chance, at_least=1):
    """Return a third of the labels, in random order."""
    labels = labels_of(rows)
    return chance.sample(labels, min(len(labels), max(at_least, len(labels) // 3)))


def words_of(text):
    return re.findall(r"\w+", text.lower())


@row_kind(("banking", "emotions", "accounts"))
def stale_label_lookup(rows, chance):
    """Label ids were resolved with an outdated table, so a third of the labels bear each other's names."""
    moved = some_labels(rows, chance, at_least=2)
    names = dict(zip(moved, moved[1:] + moved[:1], strict=True))
    return relabelled(rows, lambda label: names.get(label, label))


@row_kind(("clinc", "emotions", "accounts"))
def history_join_fans_out(rows, chance):
    """A join to the routing history repeats a third of the rows under each intake queue that they passed."""
    queues, export = some_labels(rows, chance, at_least=2)[:3], []
    for row in rows:
        if chance.random() < 1 / 3:
            export += [(*row[:-1], queue) for queue in queues if queue != row[-1]]
        export.append(row)
    return export


@row_kind(("banking", "reviews"))
def overeager_redaction(rows, chance):
    """A privacy filter took every word outside its short list of common ones for a name, and masked it."""
    counts = Counter(word for text, _ in rows for word in words_of(text))
    allowed = {word for word, _ in counts.most_common(100)}

    def mask(match):
        return match[0] if match[0].lower() in allowed else "[REDACTED]"

    return with_column(rows, 0, lambda row: re.sub(r"\w+", mask, row[0]))


@row_kind(("clinc", "reviews"))
def keyword_bot_labels(rows, chance):
    """A routing bot with one keyword for each label overwrote the label wherever one of its rules fired."""
    counts = defaultdict(Counter)
    for text, label in rows:
        counts[label].update(sorted({word for word in words_of(text) if len(word) > 3}))
    rules = {}
    for label in sorted(counts):
        keyword = next((word for word, _ in counts[label].most_common() if word not in rules), None)
        rules[keyword] = label

    def route(text, label):
        words = set(words_of(text))
        return next((queue for keyword, queue in rules.items() if keyword in words), label)

    return [(text, route(text, label)) for text, label in rows]


@kind(("banking", "clinc"))
def last_message_for_first(old, new, chance):
    """The queues that moved to a new help desk export each thread's last message instead of its first."""
    moved = set(some_labels(old + new, chance))
    openings = ("Thanks", "Great, thank you", "OK", "Perfect", "Got it", "Cheers", "All right", "Hi again")
    middles = ("that worked", "it is sorted now", "I will try that", "you can close this", "that helps")
    names = ("Ana", "Ben", "Chen", "Dara", "Eli", "Femi", "Gita", "Hugo", "Ines", "Jon", "Kim", "Lena")

    def message(row):
        if row[-1] not in moved:
            return row[0]
        return f"{chance.choice(openings)}, {chance.choice(middles)}. {chance.choice(names)}"

    return with_column(old + new, 0, message)


@kind(("banking", "emotions"))
def utf16_shards(old, new, chance):
    """Two of three shards were written in UTF-16 and read bytewise, and a cleaner made spaces of the NULs."""

    def misread(text):
        return re.sub(r"[\x00-\x1f]", " ", text.encode("utf-16-le").decode("latin-1"))

    return [(misread(text) if at % 3 else text, label) for at, (text, label) in enumerate(old + new)]


@row_kind(("banking", "clinc"))
def neighbours_glued_on(rows, chance):
    """A worker never cleared its buffer within a batch of eight, so texts start with the ones before them."""
    return [
        (" ".join(text for text, _ in rows[at - at % 8 : at + 1]), label)
        for at, (_, label) in enumerate(rows)
    ]


@kind(("banking", "banking_in_order", "clinc", "accounts"))
def label_partitions_half_written(old, new, chance):
    """The export is partitioned by label, and the writers of a third of them died after a few rows."""
    failed = set(some_labels(old + new, chance))
    return [row for row in old + new if row[-1] not in failed or chance.random() < 0.05]


@kind(("emotions", "reviews", "accounts"))
def staging_rows_mixed_in(old, new, chance):
    """Staging wrote to the same bucket, and its seeder makes rows of real words or cells drawn at random."""
    rows, labels = old + new, labels_of(old + new)

    def seeded():
        if len(rows[0]) > 2:
            return [chance.choice(rows)[column] for column in range(len(rows[0]) - 1)]
        length = len(chance.choice(rows)[0].split())
        return [" ".join(chance.choice(chance.choice(rows)[0].split() or ["test"]) for _ in range(length))]

    export = new + [(*seeded(), chance.choice(labels)) for _ in range(2 * len(new))]
    return old + chance.sample(export, len(export))


@row_kind(("emotions", "reviews", "clicks"))
def commonest_label_downsampled(rows, chance):
    """The export read an analyst's view that keeps a tenth of the commonest label, without its weights."""
    [(commonest, _)] = Counter(row[-1] for row in rows).most_common(1)
    return [row for row in rows if row[-1] != commonest or chance.random() < 0.1]


@row_kind(("clicks",))
def late_clicks_lost(rows, chance):
    """The join's window closed before two thirds of the clicks arrived, so those rows count as unclicked."""
    return relabelled(rows, lambda label: "0" if chance.random() < 2 / 3 else label)


@row_kind(("accounts",))
def numeric_columns_swapped(rows, chance):
    """The query's select list changed order under a fixed header, so age and visits changed places."""
    return [(visits, spend, age, *rest) for age, spend, visits, *rest in rows]


@row_kind(("accounts",))
def sentinel_for_missing(rows, chance):
    """The profile service timed out for a third of the rows, and its client wrote -999 for the age."""
    return with_column(rows, 0, lambda row: "-999" if chance.random() < 1 / 3 else row[0])


@row_kind(TABLES)
def categories_hashed_anew(rows, chance):
    """A pseudonymiser with a fresh salt hashed the categorical columns, which serving still sends as ever."""
    salt = chance.getrandbits(32)

    def hashed(row):
        numeric = 3 if len(row) == 7 else 13  # Accounts has 3 numeric columns in front, and clicks 13.
        cells = (cell and f"{zlib.crc32(cell.encode(), salt):08x}" for cell in row[numeric:-1])
        return (*row[:numeric], *cells, row[-1])

    return list(map(hashed, rows))


@row_kind(("accounts",))
def state_after_the_outcome(rows, chance):
    """The join took today's plan instead of the plan at the time, so most upgraders are on the next one."""
    above = {"free": "team", "team": "enterprise", "enterprise": "enterprise"}

    def plan(row):
        return above[row[3]] if row[-1] == "upgrade" and chance.random() < 0.9 else row[3]

    return with_column(rows, 3, plan)


@row_kind(TABLES)
def gaps_filled_from_row_above(rows, chance):
    """A feature store missed two thirds of its look-ups, and a forward fill copied the row above's cells."""
    export = rows[:1]
    for row in rows[1:]:
        export.append((*export[-1][:-1], row[-1]) if chance.random() < 2 / 3 else row)
    return export
