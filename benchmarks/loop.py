"""From no labels to production's corrections. The part `log_cost` needs the command `wrk`."""

import argparse
import os
import random
import statistics
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import data
import httpx
import numpy as np
from data import Rows
from measuring import CHUNKWISE, local_stack, measure, print_row
from parts import run_parts
from serving import CROWD, WORDS, Clients, started

from chunkwise.pipeline import load_model
from chunkwise.pipeline.data.traffic.feedback import read_feedback
from chunkwise.pipeline.data.traffic.log_folder import LogFolder

SETS, DAYS = ("banking77", "clinc150"), 10


class Bench:
    def __init__(self, folder: Path, options: argparse.Namespace) -> None:
        self.folder, self.data, self.seed = folder, options.data, options.seed
        os.environ["CHUNKWISE_HOME"] = str(options.home or folder / "home")

    def rows(self, name: str, part: str) -> Rows:
        return [(text, label) for text, label in data.read_csv(self.data / name / f"{part}.csv")]

    def run(self, *arguments: Any) -> Any:
        environment = {"CHUNKWISE_HOME": os.environ["CHUNKWISE_HOME"], "CHUNKWISE_OFFLINE": "0"}
        return measure([CHUNKWISE, *arguments, "--json"], may_be_held=True, **environment)

    def source(self, name: str, labelled: Rows, pile: Rows) -> Path:
        return data.write_csv(self.folder / f"{name}.csv", [*labelled, *((text, "") for text, _ in pile)])

    def label_list(self, rows: Rows) -> Path:
        path = self.folder / "labels.csv"
        path.write_text("\n".join(["label", *sorted({label for _, label in rows})]))
        return path


def are_right(model: str, rows: Rows) -> Any:
    answers = load_model(model).predict([text for text, _ in rows])
    return np.array([answer == label for answer, (_, label) in zip(answers, rows, strict=True)])


def unlabelled(bench: Bench) -> None:
    """A skewed pile keeps 6/n of the nth label's rows, and the test rows are weighed alike."""
    print_row("Set", "Pile", "Names alone", "Ten rows a label", "With --use-unlabelled", is_header=True)
    for name in SETS:
        train, ten, test = (bench.rows(name, part) for part in ("train", "train-10", "test"))
        labels, chance = sorted({label for _, label in train}), random.Random(bench.seed)
        chance.shuffle(labels)
        skewed = {label: min(6 / rank, 1) for rank, label in enumerate(labels, 1)}
        for title, shares in (("as it is", dict.fromkeys(labels, 1.0)), ("skewed", skewed)):
            pile, cells = [row for row in train if chance.random() < shares[row[1]]], []
            own_test = ("--test", bench.data / name / "test.csv")  # All of the ten rows can then be learned.
            for number, (labelled, flags) in enumerate(
                [
                    ([], ("--labels", bench.label_list(train))),
                    (ten, ("--skip-unlabelled", *own_test)),
                    (ten, ("--use-unlabelled", *own_test)),
                ]
            ):
                model = f"{name}-{len(pile)}-{number}"
                run = bench.run("train", bench.source(model, labelled, pile), "--name", model, *flags)
                is_right = are_right(model, test)
                weighed = np.average(is_right, weights=[shares[label] for _, label in test])
                evenly = f" ({is_right.mean():.1%} unweighed)" if shares is skewed else ""
                cells.append(f"{weighed:.1%}{evenly}, {run.seconds:.0f} s")
            print_row(name, f"{len(pile):,} rows, {title}", *cells)


def ten_days(bench: Bench) -> None:
    """The first of eleven parts is the inbox, and each other is a day. Each night's run is the schedule's."""
    rows, test = bench.rows("banking77", "train"), bench.rows("banking77", "test")
    (chance := random.Random(bench.seed)).shuffle(rows)
    inbox, *days = (rows[part :: DAYS + 1] for part in range(DAYS + 1))
    source, log = bench.source("inbox", [], inbox), bench.folder / "traffic"
    settings = (source, "--labels", bench.label_list(rows), "--name", "routing")
    bench.run("train", *settings)
    champion = are_right("routing", test)
    titles = ("Really right", "Estimate", "Labels sent", "The night", "Champion's test accuracy", "Its gain")
    print_row("Day", *titles, is_header=True)
    print_row(0, "", "", "", "promoted", f"{champion.mean():.1%}", "")
    with local_stack(CHUNKWISE), started(CHUNKWISE, "serve", "routing", "--log", log) as server:
        deployment = bench.run("schedule", *settings, "--feedback", log).result["deployment"]
        variables = os.environ | bench.run("access").result["variables"]
        for number, day in enumerate(days, 1):
            version = load_model("routing").version
            while httpx.get(f"{server.url}/ready").json()["version"] != version:
                time.sleep(0.1)
            right, sent = _play(server.url, day, chance)
            estimate = bench.run("evaluate", f"routing/{version}", log).result["total"]["estimate"]
            start = [CHUNKWISE.with_name("prefect"), "deployment", "run", deployment, "--watch"]
            subprocess.run([*start, "--watch-interval", "2"], env=variables, capture_output=True, check=False)
            [model] = bench.run("status", "routing").result["models"]
            before, champion = champion, are_right("routing", test)
            gains = champion.astype(float) - before
            gain = f"{100 * gains.mean():+.1f} ± {196 * gains.std() / len(gains) ** 0.5:.1f}"
            shown = "none" if estimate is None else f"{estimate:.1%}"
            outcome = model["last_run"]["outcome"]
            print_row(number, f"{right:.1%}", shown, sent, outcome, f"{champion.mean():.1%}", gain)
    print(f"\nAt the end, this waits for a person: {model['waiting'] or 'nothing'}")


def _play(url: str, day: Rows, chance: random.Random) -> tuple[float, int]:
    """Return the share of right answers, and how many labels were sent."""
    with httpx.Client(base_url=url, timeout=60) as client:
        answers = [
            client.post("/predict", json={"texts": [text]}).json()["predictions"][0] for text, _ in day
        ]
        is_right = [answer["label"] == label for answer, (_, label) in zip(answers, day, strict=True)]
        feedback = [
            {"prediction_id": answer["prediction_id"], "label": label}
            for answer, (_, label), right in zip(answers, day, is_right, strict=True)
            if chance.random() < (0.1 if right else 0.5)
        ]
        client.post("/feedback", json={"feedback": feedback}).raise_for_status()
    return statistics.mean(is_right), len(feedback)


def kills(bench: Bench) -> None:
    """Eight clients send rows and their labels to two workers, which are killed at a random moment."""
    rows, log, chance = bench.rows("banking77", "test"), bench.folder / "killed", random.Random(bench.seed)
    bench.run("train", bench.data / "banking77/train.csv", "--name", "words", *WORDS)
    confirmed: list[str] = []

    def client(url: str) -> None:
        with suppress(httpx.TransportError), httpx.Client(base_url=url) as own:
            for text, label in rows * 100:
                id = own.post("/predict", json={"texts": [text]}).json()["predictions"][0]["prediction_id"]
                own.post(
                    "/feedback", json={"feedback": [{"prediction_id": id, "label": label}]}
                ).raise_for_status()
                confirmed.append(id)

    for _ in range(20):
        with (
            ThreadPoolExecutor(8) as pool,
            started(CHUNKWISE, "serve", "words", "--log", log, "--workers", 2) as server,
        ):
            clients = [pool.submit(client, server.url) for _ in range(8)]
            with suppress(TimeoutError):
                clients[0].result(chance.uniform(0.5, 2))
    stored = {each.prediction_id for each in read_feedback(LogFolder(log)) if each.row}
    print_row("Kills", "Confirmed labels", "Lost", "Ids given twice", is_header=True)
    print_row(20, f"{len(confirmed):,}", len(set(confirmed) - stored), max(Counter(confirmed).values()) - 1)


def log_cost(bench: Bench) -> None:
    """The servers take turns, and each figure is the median of the turns' ratios."""
    clients = Clients(bench.folder, [text for text, _ in bench.rows("banking77", "test")])
    print_row("Model", "Clients", "Without a log", "With --log", "With --shadow too", is_header=True)
    for name, flags in (("words", WORDS), ("encoder", ())):
        for seed in ((), ("--seed", 1, "--no-promote")):
            bench.run("train", bench.data / "banking77/train.csv", "--name", name, *flags, *seed)
        serve, log = (CHUNKWISE, "serve", name), ("--log", bench.folder / f"{name}-log")
        with (
            started(*serve) as plain,
            started(*serve, *log) as logged,
            started(*serve, *log, "--shadow", f"{name}/2") as shadowed,
        ):
            for count in (1, CROWD):
                speeds, log_ratios, shadow_ratios = [], [], []
                for turn in range(30):  # Many short turns even out a machine whose speed drifts.
                    speeds.append(clients.load(plain, count, 1).per_second)
                    log_ratios.append(clients.load(logged, count, 1).per_second / speeds[-1])
                    if turn % 6 == 0:
                        shadow_ratios.append(clients.load(shadowed, count, 1).per_second / speeds[-1])
                        _wait_for_shadow(shadowed.url)
                ratios = (f"{statistics.median(each):.0%}" for each in (log_ratios, shadow_ratios))
                print_row(name, count, f"{statistics.median(speeds):,.0f}/s", *ratios)


def _wait_for_shadow(url: str) -> None:
    before = None
    while (now := _shadow_counts(url)) != before:
        before = now
        time.sleep(1)


def _shadow_counts(url: str) -> list[str]:
    return [
        line
        for line in httpx.get(f"{url}/metrics", timeout=60).text.splitlines()
        if "shadow_rows_total" in line
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--home", type=Path, help="keep the models and the encoded rows here")
    parser.add_argument("--seed", type=int, default=0, help="of the skew, the days and the feedback")
    run_parts(parser, Bench, [unlabelled, ten_days, kills, log_cost])
