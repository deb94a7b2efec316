"""The data sets whose nightly exports the gate's soak breaks or changes. A row is a tuple of its input cells,
and then its label."""

import csv
import functools
import random
import tarfile
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from chunkwise.cli.main import main
from chunkwise.pipeline import load_model
from support.data import tickets, write_csv
from support.runs import train
from support.tables import CRITEO_NAMES, clicks

FIRST_ROWS, NIGHT_ROWS = 3000, 600


@dataclass(frozen=True)
class Subject:
    header: tuple
    pool: list  # the rows that exports are made of
    clean: list  # No export has these, so they tell how good a champion really is.
    settings: dict = field(default_factory=dict)
    first_rows: int = FIRST_ROWS
    night_rows: int = NIGHT_ROWS

    @property
    def is_table(self):
        return len(self.header) > 2

    def shuffled(self, seed):
        return random.Random(seed).sample(self.pool, len(self.pool))

    def night(self, rows, header=None, **settings):
        source = write_csv(Path("export.csv").absolute(), rows, header or self.header)
        return train(source, **self.settings | settings)

    def begin(self, rows, name="tickets", **settings):
        """Make the first champion. A model of a few clicks may miss the baseline by chance."""
        result = self.night(rows, name=name, **settings)
        if result["outcome"] != "promoted":
            assert result["checks"] == ["baseline"]
            assert main(["models", "promote", f"{name}/1"]) == 0

    def clean_score(self):
        """Return the champion's score in the gate's metric. A log loss has its sign turned."""
        model = load_model("tickets")
        inputs = [dict(zip(self.header, row, strict=True)) if self.is_table else row[0] for row in self.clean]
        probabilities, labels = model.predict_proba(inputs), np.array([row[-1] for row in self.clean])
        is_true = np.array(model.labels) == labels[:, None]
        if self.is_table or self.settings.get("gate_metric") == "log_loss":
            return float(np.log((probabilities * is_true).sum(axis=1).clip(1e-15)).mean())
        return float(is_true[np.arange(len(labels)), probabilities.argmax(axis=1)].mean())


@functools.cache
def subject(name, data=None):
    """`data` is the folder of the real data."""
    return SUBJECTS[name](data)


def _intents(folder):
    def rows(name):
        with (folder / name).open(newline="", encoding="utf-8") as file:
            return list(map(tuple, csv.reader(file)))[1:]

    return Subject(("text", "label"), rows("train.csv"), rows("test.csv"))


def _reviews(data):
    sides = {"train": [], "test": []}
    with tarfile.open(data / "aclImdb.tar.gz") as archive:
        for member in archive:
            *_, side, label, name = ["", "", *member.name.split("/")]
            if side in sides and label in ("pos", "neg") and int(name.split("_")[0]) < 4500:
                sides[side].append((archive.extractfile(member).read().decode(), label))
    return Subject(("text", "label"), sorted(sides["train"]), sorted(sides["test"])[::3])


def _emotions(data):
    """These labels are noisy and skewed, and a model gets half of them right."""
    names = (data / "goemotions/labels.txt").read_text().split()

    def rows(name):
        lines = (line.split("\t") for line in (data / "goemotions" / name).read_text().split("\n") if line)
        return [(text, names[int(labels)]) for text, labels, _ in lines if "," not in labels]

    return Subject(("text", "label"), rows("train.tsv"), rows("test.tsv"), {"gate_metric": "log_loss"})


def _accounts(_):
    """This table is synthetic. Its label depends on four of its six columns."""
    chance, count = np.random.default_rng(0), 16_000
    age, spend = chance.normal(42, 12, count).round(), chance.lognormal(3.5, 0.9, count).round(2)
    visits, plan = chance.poisson(4, count), chance.choice(3, count, p=[0.5, 0.3, 0.2])
    region, agent = chance.integers(12, size=count), chance.integers(40, size=count)
    logits = np.stack(
        [
            (age - 42) / 8,
            1.6 * (np.log(spend) - 3.5) + (plan == 2),
            2.0 * (plan == 0) + 1.5 * (region % 3 == 0) - 1.5,
            (42 - age) / 10 + 1.5 * (region % 4 == 1) - 1,
        ]
    )
    labels = np.array(["renew", "upgrade", "cancel", "pause"])[
        (logits + chance.gumbel(size=logits.shape)).argmax(0)
    ]
    plans = np.array(["free", "team", "enterprise"])[plan]
    columns = (
        age,
        spend,
        visits,
        plans,
        np.char.add("r", region.astype(str)),
        np.char.add("a", agent.astype(str)),
    )
    rows = list(zip(*(map(str, each.tolist()) for each in (*columns, labels)), strict=True))
    settings = {"numeric_columns": "age,spend,visits", "categorical_columns": "plan,region,agent"}
    return Subject(
        ("age", "spend", "visits", "plan", "region", "agent", "label"), rows[4000:], rows[:4000], settings
    )


def _clicks(_):
    rows = [(*cells, label) for label, *cells in clicks(26_000)]
    return Subject((*CRITEO_NAMES, "Label"), rows[4000:], rows[:4000], first_rows=8000, night_rows=1600)


def _tickets(_):
    return Subject(("text", "label"), tickets(4000, noise=0.3), tickets(2000, 1, noise=0.3), {}, 1500, 400)


SUBJECTS = {
    "banking": lambda data: _intents(data / "banking77"),
    "banking_in_order": lambda data: replace(_intents(data / "banking77"), settings={"split_by": "order"}),
    "clinc": lambda data: _intents(data / "clinc150"),
    "reviews": _reviews,
    "emotions": _emotions,
    "accounts": _accounts,
    "clicks": _clicks,
    "tickets": _tickets,
}
REAL_TEXTS = ("banking", "banking_in_order", "clinc", "reviews", "emotions")
TABLES = ("accounts", "clicks")
