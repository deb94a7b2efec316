"""Tables with no flag but the label, beside CatBoost and LightGBM with their defaults."""

import argparse
import os
import statistics
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from measuring import CHUNKWISE, Measured, measure, print_row
from parts import run_parts
from sklearn.metrics import log_loss

from chunkwise.pipeline import load_model

LABELS = {
    "adult": "income",
    "bank-marketing": "deposit",
    "telco-churn": "Churn",
    "credit-g": "class",
    "magic": "Class",
    "letter": "letter",
    "wine-quality": "quality",
}
ANSWERS = 300


class Score(NamedTuple):
    loss: float
    seconds: float

    def __str__(self) -> str:
        return f"{self.loss:.4f}, {self.seconds:.0f} s"


class Bench:
    """The runs share a home, in which a first run has made the databases and compiled the kernels."""

    def __init__(self, folder: Path, options: argparse.Namespace) -> None:
        self.folder, self.tables, self.efforts = folder, options.data / "tables", options.efforts.split(",")
        os.environ["CHUNKWISE_HOME"] = str(folder / "home")
        self._runs = 0
        self.train(self.synthetic(1000), "label")

    def train(self, source: Path, label: str, *flags: Any) -> Measured:
        """Each run has a work folder of its own, so that it finds nothing cached."""
        self._runs += 1
        own = ["--name", f"run{self._runs}", "--work-dir", self.folder / f"work{self._runs}", "--json"]
        command = [CHUNKWISE, "train", source, "--label-column", label, *own, *flags]
        return measure(
            command, may_be_held=True, CHUNKWISE_HOME=os.environ["CHUNKWISE_HOME"], CHUNKWISE_OFFLINE=""
        )

    def on_its_split(self, name: str, label: str, *flags: Any) -> Measured:
        folder = self.tables / name
        return self.train(folder / "train.csv", label, "--test", folder / "test.csv", *flags)

    def synthetic(self, rows: int) -> Path:
        """It has 20 numbers, and 10 categories with 4 to 5,000 values."""
        random = np.random.default_rng(0)
        numbers, values = random.normal(size=(rows, 20)), (4, 5, 8, 12, 20, 30, 50, 200, 1000, 5000)
        codes = [(count ** random.random(rows)).astype(int) for count in values]
        logits = numbers[:, 0] * numbers[:, 1] + np.sin(2 * numbers[:, 2]) + numbers[:, 3:8].sum(axis=1) / 3
        logits += sum(np.random.default_rng(at).normal(0, 0.5, max(values))[codes[at]] for at in (0, 3, 6, 9))
        frame = pd.DataFrame(numbers.round(3)).add_prefix("number")
        frame = frame.assign(
            **{f"kind{at}": np.char.add("k", own.astype(str)) for at, own in enumerate(codes)}
        )
        frame["label"] = logits + random.logistic(size=rows) > 0
        frame.to_csv(path := self.folder / f"{rows}.csv", index=False)
        return path


def _peer_scores(folder: Path, label: str) -> list[Score]:
    """The peers are told the categories, and spared the id. Their times leave out imports and reading."""
    sides = [pd.read_csv(folder / f"{side}.csv", na_values=[" "]) for side in ("train", "test")]
    rows = pd.concat(sides).drop(columns="customerID", errors="ignore")
    labels, cut = rows.pop(label), len(sides[0])
    categories = [name for name in rows if not pd.api.types.is_numeric_dtype(rows[name])]
    rows[categories] = rows[categories].fillna("").astype("category")
    scores = []
    for peer in (
        CatBoostClassifier(cat_features=categories, verbose=False, allow_writing_files=False),
        LGBMClassifier(verbosity=-1),
    ):
        began = time.perf_counter()
        chances = peer.fit(rows[:cut], labels[:cut]).predict_proba(rows[cut:])
        scores.append(
            Score(log_loss(labels[cut:], chances, labels=peer.classes_), time.perf_counter() - began)
        )
    return scores


def _milliseconds_a_row(name: str, source: Path) -> float:
    model, seconds = load_model(name), []
    for row in pd.read_csv(source, nrows=ANSWERS).to_dict("records"):
        began = time.perf_counter()
        model.predict([row])
        seconds.append(time.perf_counter() - began)
    return 1000 * statistics.median(seconds)


def peers(bench: Bench) -> None:
    print_row("", "CatBoost", "LightGBM", *bench.efforts, "One row", is_header=True)
    table = []
    for name, label in LABELS.items():
        scores, answers = _peer_scores(bench.tables / name, label), []
        for effort in bench.efforts:
            run = bench.on_its_split(name, label, "--effort", effort)
            scores.append(Score(run.result["test"]["log_loss"], run.seconds))
            milliseconds = _milliseconds_a_row(run.result["name"], bench.tables / name / "test.csv")
            answers.append(f"{milliseconds:.1f} ms")
        print_row(name, *scores, ", ".join(answers))
        table.append(scores)
    losses, seconds = np.array(table).T
    ratios = losses / losses[0]
    print_row("Loss / CatBoost's, geometric mean", *np.exp(np.log(ratios).mean(axis=1)).round(3), "")
    print_row("The worst set", *ratios.max(axis=1).round(3), "")
    print_row("Time / CatBoost's", *(seconds.sum(axis=1) / seconds[0].sum()).round(2), "")


def text(bench: Bench) -> None:
    """Every model is tested on the reviews that have a text."""
    folder, label = bench.tables / "clothing-reviews", "Recommended IND"
    test = pd.read_csv(folder / "test.csv").dropna(subset="Review Text")
    test.to_csv(path := bench.folder / "reviews.csv", index=False)
    print_row("", "Log loss", "AUC", is_header=True)
    for title, flags in {
        "The table alone": ["--text-column", "none"],
        "The review alone": [],
        "The title and the review": ["--text-column", "Title,Review Text"],
        "All columns": ["--all-columns"],
    }.items():
        scores = bench.train(folder / "train.csv", label, "--test", path, *flags).result["test"]
        print_row(title, f"{scores['log_loss']:.4f}", f"{scores['auc']:.4f}")


def size(bench: Bench) -> None:
    print_row("Rows", "Time", "Largest process", "Log loss", "Model", "One row", is_header=True)
    for rows in (100_000, 1_000_000):
        run = bench.train(source := bench.synthetic(rows), "label")
        print_row(
            f"{rows:,}",
            f"{run.seconds:.0f} s",
            f"{max(run.own_gigabytes, run.helper_gigabytes):.1f} GB",
            f"{run.result['test']['log_loss']:.4f}",
            run.result["candidates"][-1]["name"],
            f"{_milliseconds_a_row(run.result['name'], source):.1f} ms",
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--efforts", default="fast,balanced,best")
    run_parts(parser, Bench, [peers, text, size])
