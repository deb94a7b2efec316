"""Several and nested labels, what to label next, wrong labels, and rows that are out of scope."""

import argparse
import csv
import json
import random
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import data
import label_peers
from measuring import CHUNKWISE, Measured, measure, print_row
from parts import run_parts

FIRST_ROWS, ROWS_A_ROUND, PICKED_ROWS, RANDOM_ROWS = 400, 200, 2000, 3000
WRONG_SHARE = 0.04
MANY_LABELS, MANY_ROWS = 1000, 100_000


class Bench:
    """All runs share one home folder, so a text is encoded once."""

    def __init__(self, folder: Path, options: argparse.Namespace) -> None:
        self.folder, self.options, self.home = folder, options, options.home or folder / "home"
        self.questions = data.real_rows(options.data, "Banking77")[0]
        self._runs = 0

    @property
    def last_model(self) -> str:
        return f"{self.folder.name}-{self._runs}/1"

    def run(self, *arguments: Any) -> Measured:
        return measure(
            [CHUNKWISE, *arguments, "--json"], CHUNKWISE_HOME=str(self.home), CHUNKWISE_OFFLINE="0"
        )

    def train(self, source: Path, *flags: Any) -> Measured:
        """Each run has a new name, so the test rows never choose between two models."""
        self._runs += 1
        return self.run("train", source, "--name", self.last_model.partition("/")[0], *flags)


def several(bench: Bench) -> None:
    def row(title: str, run: Measured) -> None:
        scores = (f"{run.result['test'][name]:.1%}" for name in ("macro_f1", "micro_f1", "precision_at_1"))
        print_row(title, *scores, run)

    folder = bench.options.data / "goemotions"
    print_row("GoEmotions", "Macro F1", "Micro F1", "Precision at 1", "Time and memory", is_header=True)
    for effort in bench.options.efforts:
        flags = ["--effort", effort, *("--vectors", bench.options.data / data.VECTORS) * (effort == "fast")]
        row(effort, bench.train(folder / "train.tsv", "--test", folder / "test.tsv", "--multi-label", *flags))
    for peer in label_peers.PEERS:
        row(peer, measure([sys.executable, label_peers.__file__, peer, folder]))


def nested(bench: Bench) -> None:
    folder, files = bench.options.data / "clinc150", {}
    areas = dict(data.read_csv(folder / "domains.csv"))
    for part in ("train", "test"):
        rows = [(text, areas[topic], topic) for text, topic in data.read_csv(folder / f"{part}.csv")]
        files[part] = bench.folder / f"nested-{part}.csv"
        with files[part].open("w", newline="") as file:
            csv.writer(file).writerows([("text", "area", "topic"), *rows])
    print_row("CLINC150", "Valid paths", "Whole path right", "Area right", is_header=True)
    for flags in (["--multi-label"], ["--target-precision", "0.99"]):
        run = bench.train(files["train"], "--test", files["test"], "--label-column", "area,topic", *flags)
        output = bench.folder / "answers.jsonl"
        measure(
            [CHUNKWISE, "predict", bench.last_model, files["test"], "--output", output],
            CHUNKWISE_HOME=str(bench.home),
        )
        answers = [json.loads(line) for line in output.read_text().splitlines()]
        valid = statistics.mean(
            any({areas.get(each), each} == set(row["labels"]) for each in row["labels"]) for row in answers
        )
        right = statistics.mean(row["area"] in row["labels"] for row in answers)
        print_row(" ".join(flags), f"{valid:.1%}", f"{run.result['test']['accuracy']:.1%}", f"{right:.1%}")
    for level, name in enumerate(("area", "topic")):
        sure = [row["sure_labels"][level] == row[name] for row in answers if row["sure_labels"][level:]]
        print(f"Sure of their {name}: {len(sure) / len(answers):.1%}. Right: {statistics.mean(sure):.1%}.")


def _rows_with_many_labels(questions: data.Rows) -> Iterator[tuple[str, str]]:
    """Each row is a real question, and for each of its one to five labels two of that label's own words."""
    chance, shares = random.Random(0), [1 / (10 + label) for label in range(MANY_LABELS)]
    for _ in range(MANY_ROWS):
        labels = sorted(set(chance.choices(range(MANY_LABELS), shares, k=chance.randint(1, 5))))
        words = [f"w{label}x{chance.randrange(20)}" for label in labels * 2]
        yield " ".join([chance.choice(questions)[0], *words]), "|".join(f"tag{label}" for label in labels)


def many(bench: Bench) -> None:
    source = data.write_csv(bench.folder / "many.csv", _rows_with_many_labels(bench.questions))
    run = bench.train(source, "--multi-label", "--effort", "fast", "--vectors", "none")
    print_row("Labels", "Micro F1", "Time", "Largest worker", "Client", is_header=True)
    memory = (f"{each:.1f} GB" for each in (run.helper_gigabytes, run.own_gigabytes))
    print_row(
        len(run.result["labels"]), f"{run.result['test']['micro_f1']:.1%}", f"{run.seconds:.0f} s", *memory
    )


def suggest(bench: Bench) -> None:
    """The published labels stand in for the person who labels the picked rows."""
    test, labels = bench.options.data / "banking77/test.csv", dict(bench.questions)
    pool = data.write_csv(bench.folder / "pool.csv", ((text, "") for text in labels))

    def accuracy_with(texts: list[str]) -> float:
        source = data.write_csv(bench.folder / "labelled.csv", ((text, labels[text]) for text in texts))
        return bench.train(source, "--test", test).result["test"]["accuracy"]

    titles = (f"{PICKED_ROWS} picked", f"{PICKED_ROWS} random", f"{RANDOM_ROWS} random")
    print_row("Banking77", *titles, is_header=True)
    for seed in range(bench.options.seeds):
        shuffled = random.Random(seed).sample(list(labels), len(labels))
        texts = shuffled[:FIRST_ROWS]
        while len(texts) < PICKED_ROWS:
            accuracy_with(texts)
            picked = bench.folder / f"picked-{seed}-{len(texts)}.csv"
            bench.run("suggest", bench.last_model, pool, "--rows", ROWS_A_ROUND, "--output", picked)
            texts += [row[0] for row in data.read_csv(picked)]
        found = map(accuracy_with, (texts, shuffled[:PICKED_ROWS], shuffled[:RANDOM_ROWS]))
        print_row(f"seed {seed}", *(f"{each:.2%}" for each in found))


def suspects(bench: Bench) -> None:
    names, output = sorted({label for _, label in bench.questions}), bench.folder / "suspects.csv"
    print_row("Banking77", "Found", "With the right suggestion", "Time", is_header=True)
    for title, flags in (("default", []), ("--encoder none", ["--encoder", "none"])):
        results = []
        for seed in range(bench.options.seeds):
            chance, rows, true = random.Random(seed), list(bench.questions), {}
            for number in chance.sample(range(len(rows)), round(WRONG_SHARE * len(rows))):
                text, true[text] = rows[number]
                rows[number] = text, chance.choice([name for name in names if name != true[text]])
            run = bench.run(
                "check", data.write_csv(bench.folder / "wrong.csv", rows), "--suspects", output, *flags
            )
            with output.open(newline="", encoding="utf-8") as file:
                found = [row for row in list(csv.DictReader(file))[: len(true)] if row["text"] in true]
            mended = sum(row["suggested_label"] == true[row["text"]] for row in found)
            results.append((len(found) / len(true), mended / len(true), run.seconds))
        found_share, mended_share, seconds = map(statistics.mean, zip(*results, strict=True))
        print_row(title, f"{found_share:.1%}", f"{mended_share:.1%}", f"{seconds:.0f} s")


def scope(bench: Bench) -> None:
    parts = json.loads((bench.options.data / "clinc150/data_full.json").read_text())
    test = data.write_csv(
        bench.folder / "test.csv", parts[bench.options.part] + parts[f"oos_{bench.options.part}"]
    )
    print_row(
        "CLINC150", "--false-alarms", "Foreign marked", "Ordinary right", "Ordinary marked", is_header=True
    )
    for rows, flags in (
        (parts["train"], ["--out-of-scope"]),
        (parts["train"] + parts["oos_train"], ["--other-label", "oos"]),
        (parts["train"], ["--out-of-scope", "--effort", "fast", "--vectors", "none"]),
    ):
        bench.train(data.write_csv(bench.folder / "train.csv", rows), "--refit", *flags)
        for moved in ([], *(["--false-alarms", share] for share in bench.options.false_alarms)):
            found = bench.run("evaluate", bench.last_model, test, *moved).result["out_of_scope"]
            shares = (
                f"{found[name]:.1%}" for name in ("foreign_marked", "ordinary_right", "ordinary_marked")
            )
            print_row(" ".join(flags), found["false_alarms"], *shares)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--efforts", nargs="*", default=["fast", "balanced", "best"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--part", default="test", choices=["val", "test"], help="of CLINC150, to score on")
    parser.add_argument("--false-alarms", nargs="*", type=float, default=[0.01, 0.05])
    parser.add_argument("--home", type=Path, help="to keep the cached vectors between runs")
    run_parts(parser, Bench, [several, nested, many, suggest, suspects, scope])


if __name__ == "__main__":
    main()
