"""Small synthetic data sets."""

import csv
import random

TOPICS = {
    "billing": "invoice refund charge payment card receipt price overcharged",
    "delivery": "parcel courier late tracking address shipped doorstep lost",
    "login": "password account locked reset username code signin blocked",
    "repair": "broken screen battery cracked warranty technician spare noise",
}
FILLER = "my the please help with is and today again still why can you our it about".split()  # noqa: SIM905


def tickets(count, seed=0, topics=TOPICS, noise=0.1):
    """(text, label) rows. A longer list starts with the rows of a shorter one."""
    generator = random.Random(seed)
    words = {label: text.split() for label, text in topics.items()}
    rows = []
    for number in range(count):
        label = generator.choice(list(words))
        sources = [generator.choice(list(words)) if generator.random() < noise else label for _ in range(3)]
        tokens = [generator.choice(words[each]) for each in sources] + generator.choices(FILLER, k=6)
        generator.shuffle(tokens)
        rows.append((f"{' '.join(tokens)} #{seed}x{number}", label))
    return rows


def tagged(count, seed=0, topics=TOPICS):
    """(text, labels) rows. About a third of the tickets are on two topics."""
    generator = random.Random(seed)
    rows = []
    for number in range(count):
        labels = sorted(generator.sample(list(topics), 1 + (generator.random() < 0.35)))
        tokens = [word for label in labels for word in generator.sample(topics[label].split(), 2)]
        tokens += generator.choices(FILLER, k=5)
        generator.shuffle(tokens)
        rows.append((f"{' '.join(tokens)} #{seed}x{number}", labels))
    return rows


def with_joined_labels(rows, separator="|"):
    return [(text, separator.join(labels)) for text, labels in rows]


def relabelled(rows, mapping):
    return [(text, mapping.get(label, label)) for text, label in rows]


def with_shuffled_labels(rows):
    labels = [label for _, label in rows]
    random.Random(1).shuffle(labels)
    return [(text, label) for (text, _), label in zip(rows, labels, strict=True)]


def write_csv(path, rows, header=("text", "label")):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def vectors_text(words=None, dimensions=5):
    generator = random.Random(0)
    words = words or [*FILLER, *" ".join(TOPICS.values()).split()]
    lines = [" ".join([word, *(f"{generator.gauss(0, 1):.4f}" for _ in range(dimensions))]) for word in words]
    return "\n".join(lines) + "\n"
